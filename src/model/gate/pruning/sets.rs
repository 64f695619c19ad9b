//! A commit can move an object to a new directory, whose Consumer a BundleSet has yet to make.

use super::{
    Lagging, Wave, keep,
    wave::{overlap, sources_of_set},
};
use crate::model::{
    BundleSet, ConditionStatus, Consumer, Reason,
    catalog::Catalog,
    footprint::{Outlook, Verdict},
};

/// One for each set that may not have made the Consumers that the wave's commit calls for.
pub fn verdicts<'a>(
    catalog: &'a Catalog,
    asker: &'a Consumer,
    wave: &'a Wave,
    lagging: &'a Lagging,
) -> impl Iterator<Item = Verdict> + 'a {
    catalog.all::<BundleSet>().filter_map(move |set| {
        let is_near = set.metadata.namespace == asker.metadata.namespace;
        let makes_receivers = set.spec.consumer.spec.as_ref().is_some_and(|spec| spec.target.renders_objects());
        // Anyone can write a repository's URL in a set. Another namespace must show that it can read it.
        let is_trusted = is_near || set.status.directories.is_some();
        if !makes_receivers
            || !is_trusted
            || set.is_deleting()
            || !overlap(&sources_of_set(catalog, set), &wave.sources)
        {
            return None;
        }
        let of_source = wave.delay(catalog, asker, set.source_bundle(), lagging).map(|delay| (delay.outlook(), BEHIND));
        let (outlook, why) = delay(set, lagging).into_iter().chain(of_source).max()?;
        let name = if is_near {
            format!("BundleSet {}", set.metadata.key())
        } else {
            "a BundleSet of another namespace".into()
        };
        Some(keep(outlook, format!("it may have moved to a new directory, but {name} {why}")))
    })
}

const BEHIND: &str = "has not caught up with the commit";

fn delay(set: &BundleSet, lagging: &Lagging) -> Option<(Outlook, &'static str)> {
    let (status, user) = (&set.status, BundleSet::user_key(&set.metadata.key()));
    // With these it has made all that it ever could, or else the bundler tells whether it lags.
    let harmless = [Reason::REMOVAL_HELD, Reason::INVALID_SPEC, Reason::REF_NOT_FOUND, Reason::FETCH_FAILED];
    let has_failed = status
        .conditions
        .ready()
        .is_some_and(|it| it.status == ConditionStatus::False && !harmless.contains(&it.reason));
    match lagging.as_ref().map_or(Some(&Outlook::Soon), |lagging| lagging.get(&user)) {
        _ if set.spec.suspend => Some((Outlook::Later, "is suspended")),
        Some(outlook) => Some((*outlook, BEHIND)),
        None if status.observed_generation != set.metadata.generation || status.unwritten > 0 => {
            Some((Outlook::Soon, BEHIND))
        }
        None => has_failed.then_some((Outlook::Later, "cannot read its source")),
    }
}
