//! One pass over one set: discover, plan, and carry the plan out.

use std::{collections::BTreeSet, sync::Arc};

use futures_util::{StreamExt, future::BoxFuture, stream};

use super::discover::{self, Place};
use crate::{
    bundler::execute::Builder,
    model::{
        BundleSet, ConditionType, Id, Kind, Object, Reason,
        catalog::Catalog,
        set::{self, Plan, Refusals, Rendered},
    },
    source::{Problem, Severity},
    store::{self, Store},
    support::{cancel::Cancel, clock, hash::random_id, work},
};

const CONCURRENT_WRITES: usize = 8;

/// Whoever has the specs, when that is not the store. An error says why a change was not made.
#[async_trait::async_trait]
pub trait MemberWriter: Send + Sync {
    async fn write(&self, set: &BundleSet, member: &Object) -> Result<(), String>;

    async fn delete(&self, member: &Object) -> Result<(), String>;
}

/// What one pass leaves for the next.
#[derive(Default)]
pub struct Memory {
    /// The spec, by UID and generation, and the place for which `found` holds.
    searched: Option<((String, i64), Place)>,
    found: Option<Found>,
    refusals: Arc<Refusals>,
    pub must_retry: bool,
    /// The status does not tell what the pass found.
    pub is_unrecorded: bool,
}

type Found = Result<Arc<BTreeSet<String>>, Problem>;

pub struct Pass {
    pub store: Store,
    pub builder: Arc<Builder>,
    pub writer: Option<Arc<dyn MemberWriter>>,
    pub set: Arc<BundleSet>,
    pub place: Result<Place, Problem>,
    pub must_plan: bool,
    /// The last reconcile annotation whose polls have ended.
    pub answered: Option<String>,
}

/// What a pass has to go by.
enum Basis {
    Deleting,
    Suspended,
    Failed(Problem),
    Rendered(Vec<Rendered>),
}

fn identity(set: &BundleSet) -> (String, i64) {
    (set.metadata.uid.clone(), set.metadata.generation)
}

impl Pass {
    pub async fn run(self, mut memory: Memory) -> Memory {
        memory.must_retry = false;
        let basis = match &self.set {
            set if set.is_deleting() => Basis::Deleting,
            set if set.spec.suspend => Basis::Suspended,
            _ => {
                let found = self.discover(&mut memory).await;
                memory.must_retry = found.as_ref().is_err_and(|problem| problem.reason == Reason::STORAGE_FAILED);
                let is_news = memory.found.replace(found.clone()).is_none_or(|earlier| earlier != found);
                match found {
                    _ if !is_news && !self.must_plan => {
                        memory.must_retry |= !memory.refusals.is_empty();
                        return memory;
                    }
                    Err(problem) if problem.severity == Severity::Pending => return memory,
                    Err(problem) => Basis::Failed(problem),
                    Ok(directories) => self.render(directories).await,
                }
            }
        };
        let (planned_on, refusals, answered) = (self.set.clone(), memory.refusals.clone(), self.answered.clone());
        let is_own = self.writer.is_none();
        let recorded = self.store.write(move |catalog| {
            let mut plan = record(catalog, &planned_on, &basis, &refusals, answered);
            plan.take_if(|_| is_own).into_iter().for_each(|plan| store_members(catalog, plan));
            Ok::<_, store::Error>(plan)
        });
        let recorded = recorded.await;
        memory.is_unrecorded = recorded.is_err();
        let refusals = match (recorded, &self.writer) {
            (Ok(Some(plan)), Some(writer)) => self.write_members(&**writer, &plan).await,
            _ => Refusals::new(),
        };
        memory.must_retry |= memory.is_unrecorded || !refusals.is_empty() || !memory.refusals.is_empty();
        Memory { refusals: Arc::new(refusals), ..memory }
    }

    async fn discover(&self, memory: &mut Memory) -> Found {
        let (set, place, builder) = (self.set.clone(), self.place.clone(), self.builder.clone());
        let earlier = memory.searched.take().filter(|(spec, _)| *spec == identity(&set));
        let is_same = earlier.as_ref().zip(place.as_ref().ok()).is_some_and(|((_, old), new)| old.is_same(new));
        let found = match &memory.found {
            Some(Ok(found)) if is_same => Ok(found.clone()),
            _ => {
                let cancel = Cancel::default();
                let _cancel_if_dropped = cancel.set_on_drop();
                let search = move || {
                    earlier.map_or_else(|| discover::check(&set), |_| Ok(()))?;
                    place?.search(&set, &builder, &cancel).map(Arc::new)
                };
                work::blocking(search).await
            }
        };
        memory.searched = self.place.clone().ok().filter(|_| found.is_ok()).map(|place| (identity(&self.set), place));
        found
    }

    async fn render(&self, directories: Arc<BTreeSet<String>>) -> Basis {
        let (set, limits) = (self.set.clone(), self.builder.limits);
        match work::blocking(move || set::render(&set, directories.iter(), &limits)).await {
            Ok(rendered) => Basis::Rendered(rendered),
            Err(why) => Basis::Failed(Problem::new(Severity::Build, Reason::LIMIT_EXCEEDED, why)),
        }
    }

    /// A Consumer is not written for a Bundle that could not be.
    async fn write_members(&self, writer: &dyn MemberWriter, plan: &Plan) -> Refusals {
        let directory = |member: &Object| member.metadata().annotations.get(set::DIRECTORY).cloned();
        let mut work: Vec<BoxFuture<'_, Result<(), (Id, String)>>> = Vec::new();
        for members in plan.writes.chunk_by(|a, b| directory(a) == directory(b)) {
            work.push(Box::pin(async move {
                for member in members {
                    writer.write(&self.set, member).await.map_err(|why| (member.id(), why))?;
                }
                Ok(())
            }));
        }
        for member in &plan.removals {
            work.push(Box::pin(async move { writer.delete(member).await.map_err(|why| (member.id(), why)) }));
        }
        let results: Vec<_> = stream::iter(work).buffer_unordered(CONCURRENT_WRITES).collect().await;
        results.into_iter().filter_map(Result::err).collect()
    }
}

/// Stores the status, and returns what is to be done to the members. The status comes first, since it remembers how
/// many members there were.
fn record(
    catalog: &mut Catalog,
    planned_on: &BundleSet,
    basis: &Basis,
    refusals: &Refusals,
    answered: Option<String>,
) -> Option<Plan> {
    let (key, now) = (planned_on.metadata.key(), clock::now());
    // An edit has asked for another pass.
    let is_same =
        |set: &&Arc<BundleSet>| identity(set) == identity(planned_on) && set.is_deleting() == planned_on.is_deleting();
    let set = catalog.set(&key).filter(is_same)?.clone();
    let only = |status| Plan { writes: Vec::new(), removals: Vec::new(), status };
    let plan = match basis {
        Basis::Deleting => set::plan_deletion(catalog, &set, refusals, now),
        Basis::Suspended => Some(only(set.suspended(now))),
        Basis::Failed(Problem { severity, reason, message, .. }) => {
            let also = match severity {
                Severity::Fetch => Some(ConditionType::FETCH_FAILED),
                Severity::Stalled => Some(ConditionType::STALLED),
                Severity::Pending | Severity::Build => None,
            };
            Some(only(set::failed(&set, reason.clone(), message, also, now)))
        }
        Basis::Rendered(found) => Some(set::plan(catalog, &set, found, refusals, now)),
    };
    let Some(mut plan) = plan else {
        catalog.remove(&Id::new(Kind::BundleSet, key));
        return None;
    };
    plan.status.last_handled_reconcile_at = answered.or(plan.status.last_handled_reconcile_at);
    if plan.status != set.status {
        catalog.put(BundleSet { status: plan.status.clone(), ..BundleSet::clone(&set) });
    }
    Some(plan)
}

/// The changes wake the set again, which then reports them as done.
fn store_members(catalog: &mut Catalog, plan: Plan) {
    for member in plan.writes {
        // Only a member that is being deleted is refused, and the plan writes none of those.
        let _ = catalog.apply(member, random_id(), clock::now());
    }
    for member in plan.removals {
        catalog.delete(&member.id(), false, clock::now());
    }
}
