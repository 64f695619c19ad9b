//! Receives and parses the bodies of requests, within the limits and the memory budget.

use std::{marker::PhantomData, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequest, Request},
};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout};

use super::{App, problem::Problem};
use crate::{
    model::{ProblemCode, limits::format_size},
    support::{
        budget::{self, BodyRoom, NoRoom, Reservation},
        work,
    },
};

/// A body up to this size needs no room. Like the headers, it is bounded by `--max-connections`.
const FREE_SIZE: usize = 16 << 10;
/// While other bodies lack room, one that holds some must bring this many bytes in each period.
const MIN_PROGRESS: u64 = 256 << 10;
const PROGRESS_PERIOD: Duration = Duration::from_secs(1);
/// How long a request waits for room to work in. Clients give up after a minute.
pub const MAX_WAIT: Duration = Duration::from_secs(20);
/// Work up to this cost is over sooner than it could be handed to another thread.
const INLINE_COST: u64 = 128 << 10;

/// A status holds an inventory, which can be larger than a spec.
const JSON_SIZE_FACTOR: u64 = 4;
/// JSON that is read straight into types needs no tree: only those, and the copies that store them.
const JSON_COST_PER_BYTE: u64 = 6;

pub fn out_of_memory() -> Problem {
    let detail = "the server has no memory to spare for this request now; send it again, or raise --memory-budget";
    Problem::new(ProblemCode::Busy, detail).counted("memory")
}

impl From<NoRoom> for Problem {
    fn from(_: NoRoom) -> Self {
        out_of_memory()
    }
}

/// How large a body may be and how long it may take, each with the advice that ends its refusal.
pub struct BodyLimits {
    pub size: (u64, &'static str),
    pub time: (Duration, &'static str),
}

impl BodyLimits {
    pub fn for_any(app: &App) -> Self {
        Self {
            size: (app.request_limits.max_body_size, "shorten it, or raise --max-body-size"),
            time: (app.request_limits.body_timeout, "send it again, or raise --body-timeout"),
        }
    }

    /// For a body that may be as large as this many objects.
    pub fn for_objects(app: &App, count: u64) -> Self {
        let (any, size) = (Self::for_any(app), app.settings.limits.max_object_size.saturating_mul(count));
        if size <= any.size.0 { Self { size: (size, "shorten it, or raise --max-object-size"), ..any } } else { any }
    }
}

/// A whole body, with the room that it takes.
pub struct Received {
    pub bytes: Vec<u8>,
    room: BodyRoom<'static>,
}

pub async fn receive(body: Body, limits: BodyLimits) -> Result<Received, Problem> {
    let (time, advice) = limits.time;
    timeout(time, collect(body, limits.size)).await.unwrap_or_else(|_| {
        let detail = format!("the body took over {time:?}; {advice}");
        Err(Problem::new(ProblemCode::RequestTimeout, detail).counted("body_time"))
    })
}

/// A body that loses its room is still read to its end, since a sender that is cut off would miss the answer.
async fn collect(body: Body, (max_size, advice): (u64, &str)) -> Result<Received, Problem> {
    let expected = body.size_hint().upper().map_or(max_size, |length| length.min(max_size));
    let mut kept = Ok(Received { bytes: Vec::new(), room: budget::get().body(expected) });
    let (mut parts, mut length) = (body.into_data_stream(), 0);
    let (mut next_check, mut length_at_check) = (Instant::now() + PROGRESS_PERIOD, 0);
    loop {
        let part = tokio::select! {
            biased;
            part = parts.next() => part,
            () = sleep_until(next_check) => {
                let is_slow = length - std::mem::replace(&mut length_at_check, length) < MIN_PROGRESS;
                if kept.as_mut().is_ok_and(|kept| kept.room.is_wanted()) && is_slow {
                    kept = Err(NoRoom);
                }
                next_check = Instant::now() + PROGRESS_PERIOD;
                continue;
            }
        };
        let Some(part) = part else { return Ok(kept?) };
        let part = part.map_err(|_| Problem::bad_request("the body broke off; send it again"))?;
        length += part.len() as u64;
        if length > max_size {
            let detail = format!("the body is larger than {}; {advice}", format_size(max_size));
            return Err(Problem::new(ProblemCode::BodyTooLarge, detail).counted("body_size"));
        }
        kept = kept.and_then(|kept| kept.append(&part, expected));
    }
}

impl Received {
    /// The buffer doubles, so a sender holds at most twice the room that it has filled.
    fn append(mut self, part: &[u8], expected: u64) -> Result<Self, NoRoom> {
        let length = self.bytes.len() + part.len();
        if length > self.bytes.capacity() {
            let capacity = (2 * self.bytes.capacity() as u64).min(expected).max(length as u64);
            if capacity > FREE_SIZE as u64 {
                self.room.grow_to(capacity)?;
            }
            self.bytes.reserve_exact(capacity as usize - self.bytes.len());
        }
        self.bytes.extend_from_slice(part);
        Ok(self)
    }

    /// Waits for room for the `cost` of the body, and then parses it. The caller keeps the reservation for as
    /// long as it has the result, and meanwhile waits for nothing that needs room, such as a build.
    pub async fn parse<T: Send + 'static>(
        self,
        cost: fn(&[u8]) -> u64,
        parse: impl FnOnce(&[u8]) -> Result<T, Problem> + Send + 'static,
    ) -> Result<(T, Reservation), Problem> {
        let is_free = self.bytes.len() <= FREE_SIZE;
        let (cost, Self { bytes, mut room }) = run(is_free, move || (cost(&self.bytes), self)).await;
        if !is_free && !budget::get().is_small(cost) {
            room.move_to_large_lane(bytes.capacity() as u64)?;
        }
        let reservation = timeout(MAX_WAIT, budget::get().reserve(cost)).await.map_err(|_| out_of_memory())?;
        // The cost includes the body itself.
        drop(room);
        // The reservation goes with the work, which runs on if the caller hangs up.
        run(cost <= INLINE_COST, move || Ok((parse(&bytes)?, reservation))).await
    }
}

async fn run<T: Send + 'static>(is_quick: bool, work: impl FnOnce() -> T + Send + 'static) -> T {
    if is_quick { work() } else { work::blocking(work).await }
}

/// A body that should be a `T` in JSON. Nothing is read until the handler asks.
pub struct JsonBody<T>(Body, PhantomData<T>);

impl<S: Sync, T> FromRequest<S> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        Ok(Self(request.into_body(), PhantomData))
    }
}

impl<T: DeserializeOwned + Send + 'static> JsonBody<T> {
    pub async fn read(self, app: &App) -> Result<(T, Reservation), Problem> {
        self.read_with_advice(BodyLimits::for_objects(app, JSON_SIZE_FACTOR), "").await
    }

    /// `advice` is appended to the error for a body that is no `T`.
    pub async fn read_with_advice(self, limits: BodyLimits, advice: &'static str) -> Result<(T, Reservation), Problem> {
        let invalid = move |error| Problem::new(ProblemCode::Invalid, format!("{error}{advice}"));
        let cost = |bytes: &[u8]| bytes.len() as u64 * JSON_COST_PER_BYTE;
        receive(self.0, limits).await?.parse(cost, move |bytes| serde_json::from_slice(bytes).map_err(invalid)).await
    }
}
