//! The bearer token: given, or in a file that may be replaced at any time.

use std::path::{Path, PathBuf};

use http::HeaderValue;
use parking_lot::Mutex;

use super::Error;
use crate::support::{work, yaml::encoding};

pub struct Token {
    file: Option<PathBuf>,
    last: Mutex<HeaderValue>,
}

impl Token {
    pub fn given(token: &str) -> Result<Self, Error> {
        let header = header(token.as_bytes()).map_err(|why| Error::Invalid(format!("cannot use the token: {why}")))?;
        Ok(Self { file: None, last: Mutex::new(header) })
    }

    /// Blocks.
    pub fn in_file(file: PathBuf) -> Result<Self, Error> {
        let unusable = |why| Error::Invalid(format!("cannot use the token file {}: {why}", file.display()));
        let last = Mutex::new(read(&file).map_err(unusable)?);
        // A pipe gives its content only once.
        Ok(Self { file: file.is_file().then_some(file), last })
    }

    /// While the file is missing or half written, the last token that it held.
    pub async fn header(&self) -> HeaderValue {
        if let Some(file) = self.file.clone()
            && let Ok(header) = work::blocking(move || read(&file)).await
        {
            *self.last.lock() = header;
        }
        self.last.lock().clone()
    }
}

fn read(file: &Path) -> Result<HeaderValue, String> {
    header(&std::fs::read(file).map_err(|error| error.to_string())?)
}

/// A token that is given may have come from a file too, as in `$(cat FILE)`.
fn header(saved: &[u8]) -> Result<HeaderValue, String> {
    let text = encoding::decode(saved)?;
    let token = text.trim();
    let is_word = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    let header = HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| is_word);
    let mut header = header.ok_or("it must be one word of ASCII characters")?;
    header.set_sensitive(true);
    Ok(header)
}
