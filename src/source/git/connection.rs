//! One remote's side of the conversation: its refs, and packs.

use std::{path::Path, sync::Arc};

use tempfile::NamedTempFile;

use super::{
    Endpoint, Error, ErrorKind, Git,
    http::Http,
    pktline::{Reader, Request},
    protocol::{self, Capabilities, Fetch, Listing, Wanted},
    ssh::Ssh,
    turns::{Standing, Turn},
    web::Web,
};
use crate::{
    model::git_url::{Address, GitUrl},
    support::{disk, metrics::METRICS, work},
};

enum Transport {
    Http(Box<Http>),
    Ssh(Box<Ssh>),
}

pub struct Connection {
    git: Arc<Git>,
    address: Address,
    transport: Transport,
    /// Over HTTP, remembered between polls, so that a poll in protocol version 2 is one request.
    capabilities: Option<Capabilities>,
    /// Held from a poll's first request to its end.
    turn: Option<Turn>,
    is_queued: bool,
    standing: Standing,
    /// The last poll's failure, unless it succeeded.
    failure: Option<Error>,
}

impl Connection {
    /// Nothing for a local repository.
    pub fn new(git: Arc<Git>, endpoint: &Endpoint) -> Option<Self> {
        let transport = match &endpoint.url {
            GitUrl::Http(url) => Transport::Http(Http::new(Web::new(git.clone(), endpoint), url.clone()).into()),
            GitUrl::Ssh(url) => Transport::Ssh(Ssh::new(url.clone(), endpoint.access.clone()).into()),
            GitUrl::Local(_) => return None,
        };
        let address = endpoint.url.address()?;
        Some(Self {
            git,
            address,
            transport,
            capabilities: None,
            turn: None,
            is_queued: false,
            standing: Standing::Untried,
            failure: None,
        })
    }

    /// Gives up what one poll held.
    pub fn end_poll<T>(&mut self, outcome: &mut Result<T, Error>) {
        // Running out of time in the queue says nothing about the remote.
        if self.turn.is_some() {
            self.standing = if outcome.is_ok() { Standing::Healthy } else { Standing::Failing };
        }
        if let (true, Err(error)) = (std::mem::take(&mut self.is_queued), &mut *outcome) {
            let advice = "other requests to its host took every turn; check those, or raise --git-host-concurrency";
            error.message = format!("{}; {advice}", error.message.split(';').next().unwrap_or_default());
        }
        (self.turn, self.failure) = (None, outcome.as_ref().err().cloned());
        // It may have moved, which only a greeting finds out.
        if outcome.is_err() {
            self.capabilities = None;
        }
        if let Transport::Ssh(ssh) = &mut self.transport {
            ssh.close();
            self.capabilities = None;
        }
    }

    /// Sends `request`, or without one asks for the greeting.
    async fn ask(&mut self, request: Option<Request>) -> Result<Reader, Error> {
        let is_barred = |failure: &&Error| failure.retry_at.is_some_and(|at| tokio::time::Instant::now() < at);
        if let Some(failure) = self.failure.as_ref().filter(is_barred) {
            return Err(failure.clone());
        }
        if self.turn.is_none() {
            self.is_queued = true;
            self.turn = Some(self.git.turns.take(&self.address, self.standing).await);
            self.is_queued = false;
        }
        match (&mut self.transport, request) {
            (Transport::Http(http), None) => http.greet().await,
            (Transport::Http(http), Some(request)) => http.request(request).await,
            (Transport::Ssh(ssh), None) => ssh.greet().await,
            (Transport::Ssh(ssh), Some(request)) => ssh.request(request).await,
        }
    }

    async fn finish(&mut self, reader: Reader) {
        match &mut self.transport {
            Transport::Http(_) => reader.finish().await,
            Transport::Ssh(ssh) => ssh.output = Some(reader),
        }
    }

    pub async fn list(&mut self, wanted: &Wanted) -> Result<Listing, Error> {
        METRICS.listings.inc();
        if let Some(remembered) = self.capabilities.take().filter(|capabilities| capabilities.is_v2) {
            match self.list_v2(wanted).await {
                Ok(listing) => {
                    self.capabilities = Some(remembered);
                    return Ok(listing);
                }
                Err(error) if error.kind == ErrorKind::Authentication || error.retry_at.is_some() => return Err(error),
                // The repository may have moved, or the server changed: greet it again.
                Err(_) => {}
            }
        }
        match self.greet(wanted).await? {
            (_, Some(listing)) => Ok(listing),
            (_, None) => self.list_v2(wanted).await,
        }
    }

    pub async fn capabilities(&mut self) -> Result<Capabilities, Error> {
        match &self.capabilities {
            Some(capabilities) => Ok(capabilities.clone()),
            None => Ok(self.greet(&Wanted(Default::default())).await?.0),
        }
    }

    async fn greet(&mut self, wanted: &Wanted) -> Result<(Capabilities, Option<Listing>), Error> {
        let mut reader = self.ask(None).await?;
        let (capabilities, listing) = protocol::read_greeting(&mut reader, wanted).await?;
        self.finish(reader).await;
        self.capabilities = Some(capabilities.clone());
        Ok((capabilities, listing))
    }

    async fn list_v2(&mut self, wanted: &Wanted) -> Result<Listing, Error> {
        let mut reader = self.ask(Some(protocol::list_request(wanted))).await?;
        let listing = protocol::read_refs(&mut reader, wanted).await?;
        self.finish(reader).await;
        Ok(listing)
    }

    /// Downloads a pack into a file in `scratch`, and tells its length.
    pub async fn download(
        &mut self,
        fetch: &Fetch<'_>,
        scratch: &Path,
        limit: u64,
    ) -> Result<(NamedTempFile, u64), Error> {
        let request = protocol::fetch_request(&self.capabilities().await?, fetch);
        let scratch = scratch.to_owned();
        let (file, path) =
            work::blocking(move || disk::temporary_file(&scratch)).await.map_err(Error::storage)?.into_parts();
        let mut spool = tokio::io::BufWriter::with_capacity(256 << 10, tokio::fs::File::from_std(file));
        if let Transport::Ssh(_) = self.transport {
            // upload-pack may end after a pack, so another request starts with a greeting.
            self.capabilities = None;
        }
        let mut reader = self.ask(Some(request)).await?;
        let length = protocol::read_pack(&mut reader, &mut spool, limit).await?;
        self.finish(reader).await;
        METRICS.fetches.inc();
        Ok((NamedTempFile::from_parts(spool.into_inner().into_std().await, path), length))
    }
}
