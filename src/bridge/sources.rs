//! Keeps the bundler supplied with the artifacts of the Flux sources that Bundles include.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Read, Seek},
    path::Path,
    time::Duration,
};

use ring::digest::{Algorithm, Context, SHA384, SHA512};
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use super::external_artifact;
use crate::{
    bundler::{Bundler, External},
    client,
    cluster::{
        Cluster,
        json::{key_of, text},
        watch::{Detail, Seen, watch},
    },
    content::archive::{self, UnpackError},
    model::{
        FluxId, FluxKind, Key, ORIGIN_REVISION, Object, Provenance,
        catalog::Catalog,
        limits::{Limits, format_size},
    },
    source::Source,
    store::Store,
    support::{disk, hash::Digest, queue::Queue, work},
};

const CONCURRENT_DOWNLOADS: usize = 16;

/// A source's artifact.
#[derive(Clone, PartialEq)]
pub struct Advertised {
    pub url: String,
    pub digest: String,
    pub revision: String,
    origin: String,
}

/// Or else why it has none, which completes a sentence about the source.
type Offer = Result<Advertised, String>;

pub fn advertised(object: &Value) -> Offer {
    let artifact = &object["status"]["artifact"];
    let field = |name: &str| text(artifact, name).to_owned();
    if !artifact.is_object() {
        return Err("has no artifact yet; see its status".into());
    }
    let origin = artifact["metadata"][ORIGIN_REVISION].as_str().map_or_else(|| field("/revision"), str::to_owned);
    Ok(Advertised { url: field("/url"), digest: field("/digest"), revision: field("/revision"), origin })
}

/// The sources of one kind, once they have been listed.
enum Listing {
    Partial(BTreeMap<Key, Offer>),
    Whole(BTreeMap<Key, Offer>),
    Unavailable(String),
}

#[derive(Default)]
struct Wanted {
    users: usize,
    /// What the bundler was last given.
    delivered: Option<Offer>,
    failures: u32,
}

#[derive(Default)]
struct Sources {
    kinds: BTreeMap<FluxKind, Listing>,
    wanted: BTreeMap<FluxId, Wanted>,
    queue: Queue<FluxId>,
}

pub async fn follow(cluster: Cluster, store: Store, bundler: Bundler) {
    let (tell, mut news) = mpsc::channel(256);
    let (mut sources, mut known, mut snapshots) = (Sources::default(), Catalog::default(), store.watch());
    let (mut watches, mut downloads) = (JoinSet::new(), JoinSet::new());
    loop {
        let catalog = snapshots.borrow_and_update().catalog.clone();
        for id in sources.count_users(&known, &catalog) {
            if !sources.wanted.contains_key(&id) {
                bundler.offer(id, None).await;
            } else if let std::collections::btree_map::Entry::Vacant(unwatched) = sources.kinds.entry(id.kind) {
                unwatched.insert(Listing::Partial(BTreeMap::new()));
                watches.spawn(watch(cluster.clone(), id.kind.into(), Detail::Whole, id.kind, tell.clone()));
            }
        }
        known = catalog;
        tokio::select! {
            Ok(()) = snapshots.changed() => {}
            Some((kind, seen)) = news.recv() => sources.observe(kind, seen),
            id = sources.queue.next(), if downloads.len() < CONCURRENT_DOWNLOADS => match sources.undelivered(&id) {
                None => sources.queue.done(&id),
                Some((offer, is_newer)) => {
                    let (scratch, limits) = (bundler.settings.data_dir.join("scratch"), bundler.settings.limits);
                    downloads.spawn(async move { (fetch(&id, &offer, is_newer, &scratch, limits).await, id, offer) });
                }
            },
            Some(Ok((external, id, offer))) = downloads.join_next() => {
                if sources.after_download(&id, offer, &external) {
                    bundler.offer(id, Some(external)).await;
                }
            }
        }
    }
}

impl Sources {
    /// Returns the sources that have gained their first user or lost their last.
    fn count_users(&mut self, before: &Catalog, after: &Catalog) -> Vec<FluxId> {
        let named = |object: Option<&Object>| match object {
            Some(Object::Bundle(bundle)) => bundle.flux_sources().collect(),
            _ => BTreeSet::new(),
        };
        let mut touched = BTreeMap::new();
        for (old, new) in after.changes_since(before).map(|(_, old, new)| (named(old), named(new))) {
            for id in old.symmetric_difference(&new) {
                let wanted = self.wanted.entry(id.clone()).or_default();
                touched.entry(id.clone()).or_insert(wanted.users > 0);
                wanted.users = if new.contains(id) { wanted.users + 1 } else { wanted.users - 1 };
            }
        }
        touched.retain(|id, was_wanted| *was_wanted != (self.wanted[id].users > 0));
        for (id, was_wanted) in &touched {
            if *was_wanted {
                self.wanted.remove(id);
            } else {
                self.queue.schedule(id.clone(), Instant::now());
            }
        }
        touched.into_keys().collect()
    }

    fn observe(&mut self, kind: FluxKind, seen: Seen) {
        let (mut offers, mut is_whole) = match self.kinds.remove(&kind) {
            Some(Listing::Whole(offers)) => (offers, true),
            Some(Listing::Partial(offers)) => (offers, false),
            _ => (BTreeMap::new(), false),
        };
        let (mut only, mut unavailable) = (None, None);
        match seen {
            Seen::Applied(object) => {
                // Through Flux, nothing would see a cycle, and a wave would no longer be whole.
                let own = external_artifact::is_ours(&object)
                    .then(|| "is a Bundle's; include that with bundle instead".to_owned());
                offers.insert(only.insert(key_of(&object)).clone(), own.map_or_else(|| advertised(&object), Err));
            }
            Seen::Deleted(key) => drop(offers.remove(only.insert(key))),
            Seen::Listed(keys) => {
                offers.retain(|key, _| keys.contains(key));
                is_whole = true;
            }
            Seen::Unavailable(error) => unavailable = Some(format!("cannot be read ({error}); is Flux installed?")),
        }
        let listing = unavailable.map_or_else(
            || if is_whole { Listing::Whole(offers) } else { Listing::Partial(offers) },
            Listing::Unavailable,
        );
        self.kinds.insert(kind, listing);
        let touched: Vec<FluxId> = match only {
            Some(key) => vec![FluxId { kind, key }],
            None => self.wanted.keys().filter(|id| id.kind == kind).cloned().collect(),
        };
        for id in touched.into_iter().filter(|id| self.wanted.contains_key(id)) {
            self.queue.schedule(id, Instant::now());
        }
    }

    /// What the source offers, if the bundler lacks that; and whether it replaces something.
    fn undelivered(&self, id: &FluxId) -> Option<(Offer, bool)> {
        let offer = match self.kinds.get(&id.kind)? {
            Listing::Partial(_) => return None,
            Listing::Unavailable(why) => Err(why.clone()),
            Listing::Whole(offers) => offers
                .get(&id.key)
                .cloned()
                .unwrap_or_else(|| Err("does not exist; create it, or correct the name".into())),
        };
        let wanted = self.wanted.get(id)?;
        (wanted.failures > 0 || wanted.delivered.as_ref() != Some(&offer)).then(|| (offer, wanted.delivered.is_some()))
    }

    /// Returns whether the source is still wanted.
    fn after_download(&mut self, id: &FluxId, offer: Offer, external: &External) -> bool {
        self.queue.done(id);
        let Some(wanted) = self.wanted.get_mut(id) else { return false };
        if matches!(external, External::Unreachable { .. }) {
            self.queue.schedule(id.clone(), Instant::now() + Duration::from_millis(500 << wanted.failures.min(6)));
            wanted.failures += 1;
        } else {
            (wanted.delivered, wanted.failures) = (Some(offer), 0);
        }
        true
    }
}

/// Downloads, checks and unpacks what a source offers.
pub async fn fetch(id: &FluxId, offer: &Offer, is_newer: bool, scratch: &Path, limits: Limits) -> External {
    let advertised = match offer.clone() {
        Ok(advertised) => advertised,
        Err(why) => return External::Unavailable(why),
    };
    let unreachable = |cause: String| External::Unreachable { cause, is_newer };
    let directory = scratch.to_owned();
    let spool = work::blocking(move || disk::unnamed_file(&directory)).await;
    let mut spool = match spool {
        Ok(file) => tokio::fs::File::from_std(file),
        Err(error) => return unreachable(format!("cannot be stored: {error}")),
    };
    let limit = limits.max_fetch_size.min(limits.max_bundle_size);
    let sha256 = match client::download(&local_url(&advertised.url), limit, &mut spool).await {
        Ok(Some(digest)) => digest,
        Ok(None) => {
            return External::TooLarge(format!(
                "is larger than {}; raise --max-bundle-size and --max-fetch-size",
                format_size(limit)
            ));
        }
        Err(error) => return unreachable(format!("cannot be downloaded: {error}")),
    };
    let (mut file, scratch, expected) = (spool.into_std().await, scratch.to_owned(), advertised.digest.clone());
    let unpacked = work::blocking(move || {
        let found = match expected.split(':').next() {
            Some("sha256") => sha256.to_string(),
            Some("sha384") => format!("sha384:{}", hash(&SHA384, &mut file)?),
            Some("sha512") => format!("sha512:{}", hash(&SHA512, &mut file)?),
            other => {
                return Err(UnpackError::Invalid(format!(
                    "its digest is {:?}; have Flux use sha256, sha384 or sha512",
                    other.unwrap_or_default()
                )));
            }
        };
        file.rewind()?;
        (found == expected).then(|| archive::unpack(file, &scratch, &limits)).transpose()
    });
    match unpacked.await {
        Ok(Some(files)) => {
            let source = Digest::of(id.to_string()).short();
            let from = Provenance { commit: advertised.origin, source, ..Provenance::default() };
            External::Files(Source::Listing(files), Some(from).filter(|from| from.commit.contains("sha1:")))
        }
        // Flux overwrites a file before it updates the status, so this may pass.
        Ok(None) => unreachable(format!("does not match its digest {}; it will be tried again", advertised.digest)),
        Err(UnpackError::Limit(why)) => External::TooLarge(format!("has {why}")),
        Err(UnpackError::Invalid(why)) => External::Unavailable(format!("cannot be included: {why}")),
        Err(UnpackError::Io(error)) => unreachable(format!("cannot be unpacked as a tar.gz: {error}")),
    }
}

fn hash(algorithm: &'static Algorithm, file: &mut fs::File) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Context::new(algorithm), vec![0; 128 << 10]);
    file.rewind()?;
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hex::encode(hasher.finish()))
}

/// Outside the cluster, the variables that Flux's own controllers read name a forwarded port.
fn local_url(url: &str) -> String {
    let variable =
        if url.contains("//source-watcher") { "SOURCE_WATCHER_LOCALHOST" } else { "SOURCE_CONTROLLER_LOCALHOST" };
    match (std::env::var(variable), url::Url::parse(url)) {
        (Ok(host), Ok(url)) if !host.is_empty() => {
            format!("{}://{host}{}", url.scheme(), &url[url::Position::BeforePath..])
        }
        _ => url.to_owned(),
    }
}
