//! The event stream. A reader is only a position in the log, so a slow one costs one page of memory.

use std::{borrow::Cow, convert::Infallible, fmt::Write, sync::Arc, time::Duration};

use axum::{
    Extension,
    body::Body,
    extract::State,
    http::{HeaderMap, header},
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    time::{Instant, Interval, MissedTickBehavior},
};

use super::{App, Shared, connection::Resumable, extract::Params, problem::Problem};
use crate::{
    api::access::{Action, Caller, Denial, Scope, Verb},
    model::{CURSOR_HEADER, Event, EventData, Kind, ProblemCode, Summary},
    store::{Cursor, Logged, Snapshot},
    support::metrics::METRICS,
};

const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// Room for what a frame has beside its data.
const FRAME_OVERHEAD: usize = 96;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// A cursor; `0` for the first event ever. Default: from now. 410 if it is no longer known.
    after: Option<String>,
    /// Only objects in this namespace.
    namespace: Option<String>,
    /// Only objects of this name.
    name: Option<String>,
    /// Only these types, separated by commas. A trailing `*` matches any ending.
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

    /// A stream of a namespace in which the caller may watch nothing would stay silent for ever.
    async fn check(&self, caller: &Caller) -> Result<(), Denial> {
        let scope = given(&self.namespace).map_or(Scope::Somewhere, Scope::Namespace);
        caller.require_for_any(&Kind::ALL, Verb::Watch, scope).await
    }
}

pub async fn stream(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Params(filter): Params<Filter>,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    filter.check(&caller).await?;
    // A browser that reconnects repeats its URL, so its header is the newer of the two.
    let resumed = headers.get("last-event-id").and_then(|value| value.to_str().ok()).filter(|text| !text.is_empty());
    let now = app.snapshot().await?.cursor.to_string();
    let cursor = resumed.or(given(&filter.after)).map_or(now, str::to_owned);
    let Some(position) = app.store.position_of(&cursor).await? else {
        let detail =
            "the cursor is pruned, or from another or a restored database; list again and follow the new cursor";
        return Err(Problem::new(ProblemCode::CursorExpired, detail));
    };
    // Other readers must not be able to shut out the server's own agent.
    let place =
        (!caller.is_own_agent).then(|| app.subscribers.clone().try_acquire_owned()).transpose().map_err(|_| {
            let limit = app.request_limits.max_subscribers;
            let detail = format!("{limit} event streams are open; try again, or raise --max-subscribers");
            Problem::new(ProblemCode::Busy, detail).counted("subscribers")
        })?;
    METRICS.subscribers.inc();
    let mut keep_alive = tokio::time::interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    keep_alive.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // Each look at a token locks it, so a thousand readers must not share one.
    let (snapshots, stopped) = (app.store.watch(), app.stopping.child_token().cancelled_owned());
    let subscriber = Subscriber { snapshots, app, caller, filter, position, passed: None, keep_alive, _place: place };
    let frames = futures_util::stream::unfold(Box::new(subscriber), async |mut subscriber| {
        Some((subscriber.next_frames().await?, subscriber))
    });
    let greeting = futures_util::stream::iter([": connected\n\n".to_owned()]);
    let frames = greeting.chain(frames.take_until(stopped)).map(Ok::<_, Infallible>);
    let headers = [
        (header::CONTENT_TYPE.as_str(), "text/event-stream"),
        ("cache-control", "no-cache"),
        ("x-accel-buffering", "no"),
    ];
    Ok((headers, [(CURSOR_HEADER, cursor)], Extension(Resumable), Body::from_stream(frames)).into_response())
}

struct Subscriber {
    app: Arc<App>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    caller: Caller,
    filter: Filter,
    position: i64,
    /// The last event that the filter dropped, if none was sent after it.
    passed: Option<Cursor>,
    keep_alive: Interval,
    _place: Option<OwnedSemaphorePermit>,
}

impl Subscriber {
    /// `None` ends the stream. A reader that has lost its rights, or has fallen off the log, learns
    /// that when it reconnects.
    async fn next_frames(&mut self) -> Option<String> {
        loop {
            let is_behind = self.position < self.snapshots.borrow_and_update().cursor.position;
            let is_quiet = !is_behind
                && tokio::select! {
                    biased;
                    changed = self.snapshots.changed() => changed.map(|()| false).ok()?,
                    () = self.caller.tokens_changed() => false,
                    _ = self.keep_alive.tick() => true,
                };
            if !self.caller.is_current().await || self.filter.check(&self.caller).await.is_err() {
                return None;
            }
            let frames = if is_quiet { self.sign_of_life() } else { self.next_page().await? };
            if !frames.is_empty() {
                return Some(frames);
            }
        }
    }

    /// An id without data moves the reader's cursor, so that a quiet filter can still resume.
    fn sign_of_life(&mut self) -> String {
        match self.passed.take() {
            Some(cursor) => format!(": keep-alive\nid: {cursor}\n\n"),
            None => ": keep-alive\n\n".to_owned(),
        }
    }

    /// Empty if nothing is new to this reader.
    async fn next_page(&mut self) -> Option<String> {
        let mut frames = String::new();
        if self.position >= self.snapshots.borrow_and_update().cursor.position {
            return Some(frames);
        }
        for event in self.app.store.events_after(self.position).await.ok()?? {
            // Without a verdict the stream ends, so that its reader resumes and misses nothing.
            let data = self.shown(&event).await.ok()?;
            self.position = event.cursor.position;
            self.passed = data.is_none().then(|| event.cursor.clone());
            if let Some(data) = data {
                frames.reserve(data.len() + FRAME_OVERHEAD);
                let _ = write!(frames, "id: {}\nevent: {}\ndata: {data}\n\n", event.cursor, event.event_type);
            }
        }
        Some(frames)
    }

    /// The event as this reader gets it, if it does.
    async fn shown<'a>(&self, event: &'a Logged) -> Result<Option<Cow<'a, str>>, Denial> {
        let kind = Kind::from_event_type(&event.event_type);
        let Some(kind) = kind.filter(|_| self.filter.admits(event)) else { return Ok(None) };
        if !self.caller.may(Action::Objects(Verb::Watch, kind, Scope::Namespace(&event.key.namespace))).await? {
            return Ok(None);
        }
        Ok(match self.caller.agent() {
            Some(agent) => for_agent(&event.json, agent),
            None => Some(Cow::Borrowed(&event.json)),
        })
    }
}

/// Of another agent's Consumer, an agent learns only whose it is: that tells it to let go of one
/// that was its own. The message may hold a target's output.
fn for_agent<'a>(json: &'a str, agent: &str) -> Option<Cow<'a, str>> {
    let mut event: Event = serde_json::from_str(json).ok()?;
    let EventData::Summary(summary) = &mut event.data else { return None };
    if summary.agent.as_deref() == Some(agent) {
        return Some(Cow::Borrowed(json));
    }
    *summary = Summary { generation: summary.generation, agent: summary.agent.take(), ..Summary::default() };
    serde_json::to_string(&event).ok().map(Cow::Owned)
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        METRICS.subscribers.dec();
    }
}
