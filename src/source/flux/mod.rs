//! The artifacts of Flux's sources. Whoever can read the cluster says what each source offers.

mod fetch;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::Value;
use tokio::{task::JoinSet, time::Instant};
use tracing::Instrument;

pub use fetch::fetch;

use super::{Input, Problem, Secrets, Severity, Source, Ticket, User};
use crate::{
    model::{FluxId, Key, ORIGIN_REVISION, Reason, limits::Limits},
    support::{backoff::Backoff, hash::Digest, queue::Queue},
};

const CONCURRENT_DOWNLOADS: usize = 16;
const RETRY: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(32) };

/// The artifact in a source's status.
#[derive(Clone, PartialEq)]
pub struct Advertised {
    url: String,
    digest: String,
    pub revision: String,
    origin: String,
}

/// Or else why it has none, which completes a sentence about the source.
pub type Offer = Result<Advertised, String>;

pub fn offer_of(source: &Value) -> Offer {
    let artifact = &source["status"]["artifact"];
    let field = |name: &str| artifact[name].as_str().unwrap_or_default().to_owned();
    if !artifact.is_object() {
        return Err("has no artifact yet; see its status".into());
    }
    let origin = artifact["metadata"][ORIGIN_REVISION].as_str().map_or_else(|| field("revision"), str::to_owned);
    Ok(Advertised { url: field("url"), digest: field("digest"), revision: field("revision"), origin })
}

struct Offered {
    id: FluxId,
    offer: Offer,
    /// The result of the last download, which may be of an earlier offer.
    input: Option<Input>,
    failures: u32,
    downloads_started: u64,
    downloads_ended: u64,
}

pub struct FluxArtifacts {
    /// Whether anyone will call [`Self::offer`] for a source that has had no offer yet.
    expects_offers: bool,
    scratch: PathBuf,
    limits: Limits,
    offered: HashMap<Digest, Offered>,
    sources_of: BTreeMap<Key, Vec<Digest>>,
    users_of: HashMap<Digest, BTreeSet<Key>>,
    queue: Queue<Digest>,
    downloads: JoinSet<(Digest, Input)>,
}

fn digest(id: &FluxId) -> Digest {
    Digest::of(id.to_string())
}

impl FluxArtifacts {
    pub fn new(expects_offers: bool, scratch: PathBuf, limits: Limits) -> Self {
        Self {
            expects_offers,
            scratch,
            limits,
            offered: HashMap::new(),
            sources_of: BTreeMap::new(),
            users_of: HashMap::new(),
            queue: Queue::default(),
            downloads: JoinSet::new(),
        }
    }

    /// Tells what a source offers now, or that nobody watches it any more.
    pub fn offer(&mut self, id: FluxId, offer: Option<Offer>) {
        let source = digest(&id);
        match (offer, self.offered.get_mut(&source)) {
            (None, _) => return drop(self.offered.remove(&source)),
            (Some(offer), Some(known)) if known.offer == offer => return,
            (Some(offer), Some(known)) => known.offer = offer,
            (Some(offer), None) => {
                let new = Offered { id, offer, input: None, failures: 0, downloads_started: 0, downloads_ended: 0 };
                self.offered.insert(source, new);
            }
        }
        self.queue.schedule(source, Instant::now());
    }

    fn start(&mut self, source: Digest) {
        let Some(known) = self.offered.get_mut(&source) else { return self.queue.done(&source) };
        known.downloads_started += 1;
        let (id, offer, scratch, limits) = (known.id.clone(), known.offer.clone(), self.scratch.clone(), self.limits);
        let span = tracing::info_span!("poll", source = %id);
        self.downloads.spawn(async move { (source, fetch(&id, &offer, &scratch, limits).await) }.instrument(span));
    }

    fn finish(&mut self, source: Digest, mut input: Input) -> Vec<Key> {
        self.queue.done(&source);
        // A source that was withdrawn and offered again has not started this download.
        let is_awaited = |known: &&mut Offered| known.downloads_ended < known.downloads_started;
        let Some(known) = self.offered.get_mut(&source).filter(is_awaited) else { return Vec::new() };
        known.downloads_ended += 1;
        match &mut input {
            Err(problem) if problem.severity == Severity::Fetch => {
                // What could not be downloaded replaces something.
                problem.is_behind =
                    known.input.as_ref().is_some_and(|old| old.as_ref().map_or_else(|old| old.is_behind, |_| true));
                known.failures = known.failures.saturating_add(1);
                self.queue.schedule(source, Instant::now() + RETRY.after(known.failures));
            }
            _ => known.failures = 0,
        }
        known.input = Some(input);
        self.users_of.get(&source).into_iter().flatten().cloned().collect()
    }
}

impl Source for FluxArtifacts {
    fn input(&self, user: User<'_>, index: usize) -> Option<Input> {
        let id = user.includes.get(index)?.flux_source(user.metadata)?;
        Some(self.offered.get(&digest(&id)).and_then(|known| known.input.clone()).unwrap_or_else(|| {
            Err(if self.expects_offers {
                Problem::pending(format!("downloading {id}"))
            } else {
                let advice = "can be read only in a cluster; serve with --kubernetes, or build with --source NAME=DIR";
                Problem::new(Severity::Stalled, Reason::INCLUDE_UNAVAILABLE, format!("{id} {advice}"))
            })
        }))
    }

    fn follow(&mut self, user: User<'_>, _: Option<Duration>, _: Secrets<'_>) {
        let key = user.metadata.key();
        self.forget(&key);
        for id in user.includes.iter().filter_map(|include| include.flux_source(user.metadata)) {
            self.users_of.entry(digest(&id)).or_default().insert(key.clone());
            self.sources_of.entry(key.clone()).or_default().push(digest(&id));
        }
    }

    fn forget(&mut self, user: &Key) {
        for source in self.sources_of.remove(user).unwrap_or_default() {
            if self.users_of.get_mut(&source).is_some_and(|users| users.remove(user) && users.is_empty()) {
                self.users_of.remove(&source);
            }
        }
    }

    fn sharing_with(&self, users: &BTreeSet<Key>) -> Vec<Key> {
        let sources: BTreeSet<&Digest> = users.iter().filter_map(|user| self.sources_of.get(user)).flatten().collect();
        sources.into_iter().filter_map(|source| self.users_of.get(source)).flatten().cloned().collect()
    }

    /// An artifact that has arrived is not downloaded again, since it cannot change under its digest.
    fn refresh(&mut self, user: &Key) -> Vec<Ticket> {
        let mut tickets = Vec::new();
        for source in self.sources_of.get(user).into_iter().flatten() {
            let Some(known) = self.offered.get(source) else { continue };
            let is_due = self.queue.deadline(source).is_some();
            if is_due {
                self.queue.schedule(*source, Instant::now());
            }
            tickets.push((*source, known.downloads_started + u64::from(is_due), user.clone()));
        }
        tickets.retain(|ticket| self.is_fetching(ticket));
        tickets
    }

    fn is_fetching(&self, (source, download, _): &Ticket) -> bool {
        self.offered.get(source).is_some_and(|known| known.downloads_ended < *download)
    }

    fn next_fetched(&mut self) -> BoxFuture<'_, Vec<Key>> {
        async {
            loop {
                tokio::select! {
                    source = self.queue.next(), if self.downloads.len() < CONCURRENT_DOWNLOADS => self.start(source),
                    Some(downloaded) = self.downloads.join_next() => match downloaded {
                        Ok((source, input)) => return self.finish(source, input),
                        Err(error) => std::panic::resume_unwind(error.into_panic()),
                    },
                }
            }
        }
        .boxed()
    }
}
