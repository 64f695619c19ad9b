//! Git's SSH transport. A connection lasts for one poll.

mod algorithms;
mod dial;
mod identity;
pub(super) mod known_hosts;
mod session;

use futures_util::future::{BoxFuture, Shared};
use tokio::io::AsyncReadExt;

use super::{
    Access, Error,
    pktline::{Reader, Request},
};
use crate::{model::git_url::SshUrl, support::work};
use session::{Input, Keys, Session};

pub struct Ssh {
    url: SshUrl,
    access: Access,
    /// Read once, even if a slow passphrase outlasts a poll.
    keys: Option<Shared<BoxFuture<'static, Result<Keys, Error>>>>,
    session: Option<Session>,
    /// The two ends of the running upload-pack. The output is away while an answer is read.
    input: Option<Input>,
    pub output: Option<Reader>,
}

impl Ssh {
    pub fn new(url: SshUrl, access: Access) -> Self {
        Self { url, access, keys: None, session: None, input: None, output: None }
    }

    /// Another transport to the same server, not yet connected.
    pub fn sibling(&self) -> Self {
        Self { keys: self.keys.clone(), ..Self::new(self.url.clone(), self.access.clone()) }
    }

    async fn session(&mut self) -> Result<&mut Session, Error> {
        let keys = self.keys.get_or_insert_with(|| {
            let (url, access) = (self.url.clone(), self.access.clone());
            work::detach(work::blocking(move || Keys::load(&url, &access)))
        });
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::open(&self.url, &self.access, &keys.clone().await?).await?,
        };
        Ok(self.session.insert(session))
    }

    /// The server hands the command to a shell.
    fn quoted_path(&self) -> String {
        format!("'{}'", self.url.path.replace('\'', r"'\''").replace('!', r"'\!'"))
    }

    /// Starts upload-pack afresh.
    pub async fn greet(&mut self) -> Result<Reader, Error> {
        self.output = None;
        if let Some(earlier) = self.input.take() {
            let _ = earlier.close().await;
        }
        let command = format!("git-upload-pack {}", self.quoted_path());
        let (input, output) = self.session().await?.run(command).await?;
        self.input = Some(input);
        Ok(Reader::new(output))
    }

    pub async fn request(&mut self, request: Request) -> Result<Reader, Error> {
        let (input, output) = (self.input.as_ref().zip(self.output.take()))
            .ok_or_else(|| Error::unreachable("the connection broke off; it will be tried again"))?;
        input.data_bytes(request.0).await?;
        Ok(output)
    }

    /// The JSON in which the server says where its LFS objects are, and how to get in.
    pub async fn lfs_ticket(&mut self) -> Result<Vec<u8>, Error> {
        let command = format!("git-lfs-authenticate {} download", self.quoted_path());
        let (_input, output) = self.session().await?.run(command).await?;
        let mut answer = Vec::new();
        Box::pin(output).take(64 << 10).read_to_end(&mut answer).await.map_err(Error::of_read)?;
        Ok(answer)
    }

    pub fn close(&mut self) {
        self.output = None;
        if let Some(session) = self.session.take() {
            session.close(self.input.take());
        }
    }
}
