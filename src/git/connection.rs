//! One remote's side of the conversation: its refs, and packs.

use std::{fs, path::Path};

use super::{
    Error, ErrorKind,
    http::Http,
    protocol::{self, Capabilities, Fetch, Listing, Wanted},
};
use crate::{metrics::METRICS, work};

pub struct Connection {
    http: Http,
    /// Remembered between polls, so that a poll in protocol version 2 is one request.
    capabilities: Option<Capabilities>,
}

impl Connection {
    pub fn new(http: Http) -> Self {
        Self { http, capabilities: None }
    }

    pub async fn list(&mut self, wanted: &Wanted) -> Result<Listing, Error> {
        METRICS.listings.inc();
        if let Some(remembered) = self.capabilities.take().filter(|capabilities| capabilities.is_v2) {
            match self.list_v2(wanted).await {
                Ok(listing) => {
                    self.capabilities = Some(remembered);
                    return Ok(listing);
                }
                Err(error) if error.kind == ErrorKind::Authentication => return Err(error),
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
        let mut reader = self.http.greet().await?;
        let (capabilities, listing) = protocol::read_greeting(&mut reader, wanted).await?;
        reader.finish().await;
        self.capabilities = Some(capabilities.clone());
        Ok((capabilities, listing))
    }

    async fn list_v2(&mut self, wanted: &Wanted) -> Result<Listing, Error> {
        let mut reader = self.http.request(protocol::list_request(wanted)).await?;
        let listing = protocol::read_refs(&mut reader, wanted).await?;
        reader.finish().await;
        Ok(listing)
    }

    /// Downloads a pack into a file without a name, which a broken fetch cannot leave behind.
    pub async fn download(&mut self, fetch: &Fetch<'_>, scratch: &Path, limit: u64) -> Result<(fs::File, u64), Error> {
        let request = protocol::fetch_request(&self.capabilities().await?, fetch);
        let scratch = scratch.to_owned();
        let file = work::blocking(move || fs::create_dir_all(&scratch).and_then(|()| tempfile::tempfile_in(&scratch)));
        let file = tokio::fs::File::from_std(file.await.map_err(Error::storage)?);
        let mut spool = tokio::io::BufWriter::with_capacity(256 << 10, file);
        let mut reader = self.http.request(request).await?;
        let length = protocol::read_pack(&mut reader, &mut spool, limit).await?;
        reader.finish().await;
        METRICS.fetches.inc();
        Ok((spool.into_inner().into_std().await, length))
    }
}
