//! Git's framing: four hex digits of length, then the payload.

use std::{collections::BTreeSet, pin::Pin};

use tokio::io::{AsyncRead, AsyncReadExt};

use super::{Error, ErrorKind};
use crate::support::mask;

/// How much of a server's error is shown, in characters.
const MAX_QUOTED: usize = 300;

#[derive(Default)]
pub struct Request(pub Vec<u8>);

impl Request {
    pub fn line(&mut self, text: impl AsRef<str>) -> &mut Self {
        let text = text.as_ref();
        self.0.extend(format!("{:04x}{text}\n", text.len() + 5).bytes());
        self
    }

    pub fn delimiter(&mut self) -> &mut Self {
        self.0.extend(b"0001");
        self
    }

    pub fn flush(&mut self) -> &mut Self {
        self.0.extend(b"0000");
        self
    }
}

pub struct Reader {
    from: Pin<Box<dyn AsyncRead + Send>>,
    payload: Vec<u8>,
    secrets: BTreeSet<String>,
}

impl Reader {
    pub fn new(from: impl AsyncRead + Send + 'static) -> Self {
        Self { from: Box::pin(from), payload: Vec::new(), secrets: BTreeSet::new() }
    }

    /// Masks `secrets` in the server's errors.
    pub fn hiding(self, secrets: BTreeSet<String>) -> Self {
        Self { secrets, ..self }
    }

    /// The error that the last payload holds after its first `skipped` bytes.
    pub fn refusal(&self, skipped: usize) -> Error {
        let message = &self.payload[skipped..self.payload.len().min(mask::MARGIN)];
        let text: String = mask::masked(message, 0, &self.secrets).chars().take(MAX_QUOTED).collect();
        Error::new(ErrorKind::Refused, format!("the server says {:?}", text.trim()))
    }

    /// The next payload, or nothing at the end of a section. An `ERR` packet is an error.
    pub async fn next(&mut self) -> Result<Option<&[u8]>, Error> {
        let mut prefix = [0; 4];
        self.from.read_exact(&mut prefix).await.map_err(Error::of_read)?;
        let mut length = [0; 2];
        hex::decode_to_slice(prefix, &mut length).map_err(|_| not_git())?;
        let Some(length) = usize::from(u16::from_be_bytes(length)).checked_sub(4) else { return Ok(None) };
        self.payload.resize(length, 0);
        self.from.read_exact(&mut self.payload).await.map_err(Error::of_read)?;
        if self.payload.starts_with(b"ERR ") { Err(self.refusal("ERR ".len())) } else { Ok(Some(&self.payload)) }
    }

    /// The next payload as a line of text.
    pub async fn line(&mut self) -> Result<Option<String>, Error> {
        Ok(self.next().await?.map(|payload| String::from_utf8_lossy(payload).trim_end_matches('\n').to_owned()))
    }

    /// Reads a response to its end, which lets its connection serve the next request.
    pub async fn finish(mut self) {
        let _ = self.from.read(&mut [0; 16]).await;
    }
}

pub fn not_git() -> Error {
    Error::unreachable("the answer is not Git's smart protocol; check that the URL is the repository's clone URL")
}
