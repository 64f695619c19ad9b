//! Follows the event stream across broken connections.

use std::time::Duration;

use futures_util::{StreamExt, stream::BoxStream};
use reqwest::Method;
use serde::Serialize;
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Client, Error};
use crate::{
    model::{CURSOR_HEADER, Event},
    support::backoff::Backoff,
};

/// A stream counts as broken once it has missed three of the server's keep-alives.
const SILENCE: Duration = Duration::from_secs(45);

#[derive(Clone, Default, Serialize)]
pub struct EventFilter {
    pub namespace: Option<String>,
    pub name: Option<String>,
    #[serde(rename = "type")]
    pub types: Option<String>,
}

const RECONNECTION: Backoff = Backoff { first: Duration::from_millis(32), longest: Duration::from_secs(2) };

/// The pause before the next try, which the first try does not have.
#[derive(Default)]
pub(super) struct Retry {
    failures: u32,
    until: Option<Instant>,
}

impl Retry {
    pub async fn wait(&self) {
        if let Some(until) = self.until {
            sleep_until(until).await;
        }
    }

    pub fn failed(&mut self) {
        self.failures = self.failures.saturating_add(1);
        self.until = Some(Instant::now() + RECONNECTION.after(self.failures));
    }
}

/// Events in order, with none lost or repeated.
pub struct Feed {
    client: Client,
    filter: EventFilter,
    /// Absent until the first connection of a feed that starts from now.
    cursor: Option<String>,
    stream: Option<BoxStream<'static, Result<Sse, sse_stream::Error>>>,
    retry: Retry,
}

impl Feed {
    pub fn new(client: Client, filter: EventFilter, after: Option<String>) -> Self {
        Self { client, filter, cursor: after, stream: None, retry: Retry::default() }
    }

    /// After an error, the next call reconnects. After `CursorExpired`, only a new feed can go on. Cancel safe.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            self.connect().await?;
            let Some(stream) = &mut self.stream else { continue };
            let Ok(Some(Ok(frame))) = timeout(SILENCE, stream.next()).await else {
                self.stream = None;
                self.retry.failed();
                continue;
            };
            self.retry = Retry::default();
            self.cursor = frame.id.or(self.cursor.take());
            if let Some(data) = frame.data {
                return serde_json::from_str(&data).map_err(|error| Error::unreachable(&self.client.server, &error));
            }
        }
    }

    pub async fn connect(&mut self) -> Result<(), Error> {
        if self.stream.is_some() {
            return Ok(());
        }
        self.retry.wait().await;
        let request =
            self.client.request(Method::GET, "/v1/events").query(&self.filter).query(&[("after", &self.cursor)]);
        let response = timeout(SILENCE, self.client.send(request)).await;
        let response = response.unwrap_or_else(|elapsed| Err(Error::unreachable(&self.client.server, &elapsed)));
        let response = response.inspect_err(|_| self.retry.failed())?;
        let start = response.headers().get(CURSOR_HEADER).and_then(|value| value.to_str().ok());
        self.cursor = self.cursor.take().or(start.map(str::to_owned));
        // The parser drops comments, so each chunk is also reported as an empty frame: a sign of life.
        let (alive, signs) = tokio::sync::mpsc::channel(1);
        let bytes = response.bytes_stream().inspect(move |_| alive.try_send(()).unwrap_or_default());
        let frames = futures_util::stream::unfold(
            (SseByteStream::new(bytes).boxed(), signs),
            async |(mut frames, mut signs)| {
                let frame = tokio::select! {
                    biased;
                    frame = frames.next() => frame?,
                    Some(()) = signs.recv() => Ok(Sse::default()),
                };
                Some((frame, (frames, signs)))
            },
        );
        self.stream = Some(frames.boxed());
        Ok(())
    }
}
