//! The event stream. A reader is only a position in the log, so a slow one costs one page of memory.

use std::{convert::Infallible, fmt::Write, sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use tokio::{sync::watch, time::Instant};

use super::{
    App, Shared,
    problem::{Params, Problem},
};
use crate::{
    metrics::METRICS,
    model::CURSOR_HEADER,
    store::{Cursor, Logged, Snapshot},
};

const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    after: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    /// Types separated by commas. One that ends in `*` is a prefix.
    #[serde(rename = "type")]
    types: Option<String>,
}

fn given(parameter: &Option<String>) -> Option<&str> {
    parameter.as_deref().filter(|text| !text.is_empty())
}

impl Filter {
    fn admits(&self, event: &Logged) -> bool {
        let is_type = |wanted: &str| match wanted.strip_suffix('*') {
            Some(prefix) => event.event_type.starts_with(prefix),
            None => event.event_type == wanted,
        };
        given(&self.namespace).is_none_or(|namespace| namespace == event.key.namespace)
            && given(&self.name).is_none_or(|name| name == event.key.name)
            && given(&self.types).is_none_or(|types| types.split(',').any(is_type))
    }
}

pub async fn stream(
    State(app): Shared,
    Params(filter): Params<Filter>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    // A browser that reconnects repeats its URL, so its header is the newer of the two.
    let resumed = headers.get("last-event-id").and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
    let cursor =
        resumed.or(given(&filter.after)).map_or_else(|| app.store.snapshot().cursor.to_string(), str::to_owned);
    let Some(position) = app.store.position_of(&cursor).await? else {
        let detail =
            "the cursor is pruned, or from another or a restored database; list again and follow the new cursor";
        return Err(Problem::new(StatusCode::GONE, detail));
    };
    METRICS.subscribers.inc();
    let subscriber = Subscriber { snapshots: app.store.watch(), app, filter, position, passed: None };
    let frames = futures_util::stream::unfold((subscriber, true), async |(mut subscriber, is_first)| {
        let frame = if is_first { ": connected\n\n".to_owned() } else { subscriber.next_frames().await? };
        Some((Ok::<_, Infallible>(frame), (subscriber, false)))
    });
    let headers = [
        (header::CONTENT_TYPE.as_str(), "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    Ok((headers, [(CURSOR_HEADER, cursor)], Body::from_stream(frames)).into_response())
}

struct Subscriber {
    app: Arc<App>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    filter: Filter,
    position: i64,
    /// The last event that the filter dropped, if none was sent after it.
    passed: Option<Cursor>,
}

impl Subscriber {
    /// Nothing ends the stream. A reader that has fallen off the log gets its 410 when it reconnects.
    async fn next_frames(&mut self) -> Option<String> {
        let keep_alive = Instant::now() + KEEP_ALIVE;
        let mut frames = String::new();
        while frames.is_empty() && !self.app.stopping.is_cancelled() {
            if self.position < self.snapshots.borrow_and_update().cursor.position {
                for event in self.app.store.events_after(self.position).await.ok()?? {
                    self.position = event.cursor.position;
                    self.passed = (!self.filter.admits(&event)).then(|| event.cursor.clone());
                    if self.passed.is_none() {
                        let _ = write!(
                            frames,
                            "id: {}\nevent: {}\ndata: {}\n\n",
                            event.cursor, event.event_type, event.json
                        );
                    }
                }
                continue;
            }
            tokio::select! {
                changed = self.snapshots.changed() => changed.ok()?,
                () = self.app.stopping.cancelled() => {}
                // An id without data moves the reader's cursor, so that a quiet filter can still resume.
                () = tokio::time::sleep_until(keep_alive) => frames = match self.passed.take() {
                    Some(cursor) => format!(": keep-alive\nid: {cursor}\n\n"),
                    None => ": keep-alive\n\n".to_owned(),
                },
            }
        }
        (!frames.is_empty()).then_some(frames)
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        METRICS.subscribers.dec();
    }
}
