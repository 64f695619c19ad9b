//! The calls behind the commands that explain, compare and hold.

use std::time::Duration;

use reqwest::Method;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Client, Error, REQUEST_TIMEOUT};
use crate::{
    model::{
        HistoryEntry, Hold, Id, Key, Kind, List, Revision, catalog::revisions::Comparison, contents::Diff,
        overview::Graph,
    },
    support::hash::{BulkHasher, Digest},
};

/// The server may have to fetch and unpack two large revisions.
const CONTENT_TIMEOUT: Duration = Duration::from_secs(600);

impl Client {
    /// What a Bundle has served, and what it built under a pin and never served, newest first.
    pub async fn history(&self, bundle: &Key) -> Result<Vec<HistoryEntry>, Error> {
        let request = self.object(Method::GET, &Id::new(Kind::Bundle, bundle.clone()), "/history")?;
        Ok(self.json::<List<HistoryEntry>>(request).await?.items)
    }

    /// Places or lifts a hold, and returns the object.
    pub(crate) async fn set_hold(&self, id: &Id, hold: &Hold) -> Result<serde_json::Value, Error> {
        self.json(self.object(Method::POST, id, "/hold")?.json(hold)).await
    }

    pub(crate) async fn graph(&self, namespace: Option<&str>) -> Result<Graph, Error> {
        let request = self.request(Method::GET, "/v1/graph").query(&[("namespace", namespace)]);
        self.json(request.timeout(REQUEST_TIMEOUT)).await
    }

    /// Every page of the differences between two revisions.
    pub(crate) async fn diff(&self, bundle: &Id, wanted: Comparison<'_>) -> Result<Diff, Error> {
        let page = async |query: [(&str, Option<&str>); 3]| {
            let request = self.object(Method::GET, bundle, "/diff")?.query(&query).query(&[("entry", wanted.entry)]);
            self.json::<Diff>(request.timeout(CONTENT_TIMEOUT)).await
        };
        let mut diff = page([("from", wanted.from), ("to", wanted.to), ("after", None)]).await?;
        while let Some(after) = diff.next.take() {
            let more = page([("from", diff.from.as_deref()), ("to", Some(&diff.to)), ("after", Some(&after))]).await?;
            diff.files.extend(more.files);
            diff.next = more.next;
        }
        Ok(diff)
    }

    /// Like `download`, but through the API, which can be reached from outside a cluster.
    pub(crate) async fn archive(
        &self,
        bundle: &Id,
        record: &Revision,
        mut to: impl AsyncWrite + Unpin,
    ) -> Result<(), Error> {
        let request = self.object(Method::GET, bundle, "/archive")?.query(&[("revision", &record.revision)]);
        let mut response = self.send(request.timeout(CONTENT_TIMEOUT)).await?;
        let (mut hasher, mut length) = (BulkHasher::default(), 0);
        while length <= record.size
            && let Some(chunk) = response.chunk().await.map_err(|error| Error::unreachable(&self.server, &error))?
        {
            length += chunk.len() as u64;
            hasher.update(&chunk);
            to.write_all(&chunk).await?;
        }
        to.flush().await?;
        if Digest::parse(&record.digest) == Some(hasher.finish()) {
            Ok(())
        } else {
            Err(Error::DigestMismatch { url: response.url().to_string(), expected: record.digest.clone() })
        }
    }
}
