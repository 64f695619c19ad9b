//! Applies a render in rounds: a dry run of what is left, then the writes that its results allow.

mod jobs;
mod plan;
mod wait;

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    time::Duration,
};

use k8s_openapi::api::core::v1::Namespace;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Run, TargetError,
    objects::{Cause, Change, Finding, Objects, Placed, Written, concurrently, is_terminating, manifest, stage},
};
use crate::{
    cluster::{
        Address, Error, built_in,
        health::Health,
        json::{list, text},
    },
    model::{AfterWrite, InventoryEntry, Key},
};
use plan::{Definitions, Obstacle, Passed, Step};
pub use wait::await_health;
use wait::{Pause, Watched};

/// How long a write may take to reach the API server's caches, or to be acted on by an operator.
const TIME_TO_TAKE_EFFECT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Applied {
    /// Every object of the render.
    pub entries: BTreeSet<InventoryEntry>,
    /// The UIDs that the live objects name as their owners.
    pub owners: BTreeSet<String>,
    /// What this run created or configured.
    pub changed: Vec<InventoryEntry>,
    watched: Vec<Watched>,
}

struct Rounds<'a> {
    run: &'a Run,
    objects: &'a Objects<'a>,
    /// In the order of applying. Below, an object goes by its position here.
    manifests: Vec<Value>,
    definitions: Definitions,
    unchecked: BTreeSet<usize>,
    passed: BTreeMap<usize, (Placed, Change)>,
    applied: Applied,
}

pub async fn all(run: &Run, objects: &Objects<'_>, manifests: Vec<Value>) -> Result<Applied, TargetError> {
    let prepared = manifests.into_iter().map(|rendered| manifest::prepare(rendered, &objects.consumer));
    let mut manifests = prepared.collect::<Result<Vec<_>, _>>()?;
    manifests.sort_by_cached_key(|manifest| {
        let entry = manifest::entry(manifest, &objects.consumer);
        stage(entry.group(), &entry.kind)
    });
    jobs::forget_earlier(run);
    let rounds = Rounds {
        run,
        objects,
        definitions: Definitions::of(&manifests, &objects.consumer),
        unchecked: (0..manifests.len()).collect(),
        manifests,
        passed: BTreeMap::new(),
        applied: Applied::default(),
    };
    rounds.finish().await
}

impl Rounds<'_> {
    async fn finish(mut self) -> Result<Applied, TargetError> {
        let (mut written, mut written_at, mut pause) = (Vec::new(), Instant::now(), Pause::new(self.run));
        loop {
            let recent = if written_at.elapsed() < TIME_TO_TAKE_EFFECT { written.as_slice() } else { &[] };
            let obstacles = self.check().await;
            let passed = self.passed.values().map(|(placed, change)| Passed {
                entry: placed.entry.clone(),
                is_new: matches!(change, Change::Create),
            });
            let passed: Vec<Passed> = passed.collect();
            match plan::next(&passed, &obstacles, recent) {
                Step::Write(chosen) => {
                    let positions: Vec<usize> = self.passed.keys().copied().collect();
                    self.write(chosen.iter().map(|index| positions[*index])).await?;
                    written.extend(chosen.iter().map(|index| passed[*index].clone()));
                    (written_at, pause) = (Instant::now(), Pause::new(self.run));
                }
                Step::Wait(Obstacle { entry, cause, message, crd, .. }) => {
                    // A finalizer can take any time, and must not hold a worker.
                    if *cause == Cause::Terminating {
                        self.run.start_waiting();
                    }
                    if let (Cause::NoKind, Some(crd), []) = (cause, crd, recent)
                        && let Health::Failed(why) = wait::health_of(self.objects, crd).await
                    {
                        return Err(format!("{crd} has failed: {why}").into());
                    }
                    pause.waiting_for(entry, message).await;
                }
                Step::Fail(Obstacle { entry, message, cause: Cause::Forbidden, .. }) => {
                    return Err(self.objects.explain_forbidden(format!("{entry}: {message}")).await);
                }
                Step::Fail(Obstacle { entry, message, .. }) => return Err(format!("{entry}: {message}").into()),
                Step::Done => {
                    self.extend_inventory(&BTreeSet::new()).await?;
                    return Ok(self.applied);
                }
            }
        }
    }

    /// Tries each unchecked object. Those that are blocked stay unchecked, and are returned.
    async fn check(&mut self) -> Vec<Obstacle> {
        let (placed, mut blocked) = self.place().await;
        let closing = self.terminating_namespaces(&placed).await;
        let check = async |placed: &Placed| {
            if jobs::has_completed(self.run, self.objects, &placed.entry).await {
                return Finding::Skipped(None);
            }
            self.objects.check(placed).await
        };
        let findings = concurrently(placed.iter().map(|(_, placed)| check(placed)).collect()).await;

        // An object that looks fine would still vanish with its Namespace or CRD. Those were checked before it.
        let mut vanishing = closing;
        for ((position, placed), finding) in placed.into_iter().zip(findings) {
            let namespace = namespace_entry(&placed.entry.namespace);
            let holder = self.definitions.holders(&placed.entry).chain([&namespace]).find(|at| vanishing.contains(at));
            let finding = match (holder, finding) {
                (_, Finding::Skipped(None)) => Finding::Skipped(None),
                (Some(holder), _) => Finding::Blocked(Cause::Terminating, format!("{holder} is being deleted")),
                (None, finding) => finding,
            };
            match finding {
                Finding::Blocked(cause, message) => {
                    vanishing.extend((cause == Cause::Terminating).then(|| placed.entry.clone()));
                    blocked.insert(position, self.definitions.obstacle(placed.entry, cause, message));
                }
                Finding::Change(change) => drop(self.passed.insert(position, (placed, change))),
                Finding::Skipped(live) => self.record(placed.entry, &live.unwrap_or_default()),
                Finding::Unchanged(live) => self.record_applied(placed.entry, &live),
            }
        }
        self.unchecked = blocked.keys().copied().collect();
        blocked.into_values().collect()
    }

    /// Finds the address of each unchecked object, asking once for each kind.
    async fn place(&self) -> (Vec<(usize, Placed)>, BTreeMap<usize, Obstacle>) {
        let (mut kinds, mut placed, mut blocked) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        for &position in &self.unchecked {
            let manifest = &self.manifests[position];
            let kind = (text(manifest, "/apiVersion"), text(manifest, "/kind"));
            let served = match kinds.entry(kind) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => unknown.insert(self.objects.discovery.find(kind.0, kind.1).await),
            };
            let (cause, message) = match served {
                Ok(Some(served)) => {
                    placed.push((position, self.objects.place(manifest, served)));
                    continue;
                }
                Ok(None) => (Cause::NoKind, String::new()),
                Err(error) => (Cause::of_read(error), error.to_string()),
            };
            // Whether it has a namespace is not known.
            let entry =
                InventoryEntry { namespace: String::new(), ..manifest::entry(manifest, &self.objects.consumer) };
            blocked.insert(position, self.definitions.obstacle(entry, cause, message));
        }
        (placed, blocked)
    }

    /// The namespaces of these objects that are being deleted, as far as the account may read them.
    async fn terminating_namespaces(&self, placed: &[(usize, Placed)]) -> BTreeSet<InventoryEntry> {
        let names = placed.iter().map(|(_, placed)| placed.entry.namespace.as_str());
        let names: BTreeSet<&str> = names.filter(|name| !name.is_empty()).collect();
        let read = async |name: &str| {
            let address = Address::new(built_in::<Namespace>(), Key::new("", name));
            let live = self.objects.cluster.get(&address).await.ok()??;
            is_terminating(&live).then(|| namespace_entry(name))
        };
        concurrently(names.into_iter().map(read).collect()).await.into_iter().flatten().collect()
    }

    /// Writes the changes, those of one kind side by side, and stops after a kind that fails.
    async fn write(&mut self, positions: impl Iterator<Item = usize>) -> Result<(), TargetError> {
        let changes = positions.filter_map(|position| self.passed.remove_entry(&position));
        let changes: Vec<_> = changes.map(|(position, (placed, change))| (position, placed, change)).collect();
        let mut never_written =
            self.extend_inventory(&changes.iter().map(|(_, placed, _)| placed.entry.clone()).collect()).await?;
        for same_kind in changes.chunk_by(|a, b| a.1.entry.kind == b.1.entry.kind).collect::<Vec<_>>() {
            let writes = same_kind.iter().map(|(_, placed, change)| self.objects.write(placed, change));
            let results = concurrently(writes.collect()).await;
            let mut first_error = None;
            for ((position, Placed { entry, .. }, _), result) in same_kind.iter().zip(results) {
                if !result.as_ref().is_err_and(Error::is_refusal) {
                    never_written.remove(entry);
                }
                match result {
                    Ok(Written::Done(live, action)) => {
                        action.inspect(|action| self.run.print(format!("{entry} {action}\n")));
                        self.applied.changed.extend(action.map(|_| entry.clone()));
                        self.record_applied(entry.clone(), &live);
                    }
                    Ok(Written::CheckAgain) => drop(self.unchecked.insert(*position)),
                    Ok(Written::Unfinished(error)) | Err(error) => {
                        first_error.get_or_insert(format!("{entry}: {error}"));
                    }
                }
            }
            if let Some(error) = first_error {
                // Pruning what was refused would be refused too, for ever.
                self.run.lease.edit(|status| status.inventory.retain(|entry| !never_written.contains(entry)));
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// Stores an inventory with what is in place and what is `upcoming`, so that no crash can leave an
    /// object untracked. Returns the upcoming entries that it lacked.
    async fn extend_inventory(
        &self,
        upcoming: &BTreeSet<InventoryEntry>,
    ) -> Result<BTreeSet<InventoryEntry>, TargetError> {
        let listed: BTreeSet<InventoryEntry> = self.run.lease.status().inventory.into_iter().collect();
        if !upcoming.is_subset(&listed) || !self.applied.entries.is_subset(&listed) {
            let all: BTreeSet<_> = listed.iter().chain(upcoming).chain(&self.applied.entries).cloned().collect();
            self.run.lease.edit(|status| status.inventory = all.into_iter().collect());
            self.run.lease.write_status(AfterWrite::Renew).await?;
        }
        Ok(upcoming - &listed)
    }

    fn record(&mut self, entry: InventoryEntry, live: &Value) {
        let owners = list(&live["metadata"]["ownerReferences"]).map(|owner| text(owner, "/uid").to_owned());
        self.applied.owners.extend(owners);
        self.applied.entries.insert(entry);
    }

    fn record_applied(&mut self, entry: InventoryEntry, live: &Value) {
        self.applied.watched.extend(Watched::new(self.run, &entry, live));
        self.record(entry, live);
    }
}

fn namespace_entry(name: &str) -> InventoryEntry {
    InventoryEntry { api_version: "v1".into(), kind: "Namespace".into(), namespace: String::new(), name: name.into() }
}
