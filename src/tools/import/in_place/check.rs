//! Holds a cluster, as the edited files would give it, against its plan.

use serde_json::Value;

use super::{
    Edit, Site,
    plan::{Obstacles, Plan, kustomizations},
    sharing_patch, source_of,
};
use crate::{
    cluster::json::{key_of, text},
    model::{FluxId, FluxKind, Id, Key, Kind},
    tools::checkout::{Deployed, Object},
};

pub const PATCHED: &str = "a patch sets its sourceRef; move that into its own manifest, and import again";

/// Adds to `obstacles` whatever would not come out as planned.
pub fn check(before: &Deployed, after: Option<&Deployed>, plan: &Plan, obstacles: &mut Obstacles) {
    let Some(after) = after else {
        obstacles.refusal = Some("with the new files, it could not be told where Flux starts".into());
        return;
    };
    let is_there = |new: &Value| {
        after
            .others
            .iter()
            .any(|it| it.value["kind"] == new["kind"] && it.key() == key_of(new) && *it.spec() == new["spec"])
    };
    if let Some(lost) = plan.new.iter().find(|new| text(new, "/apiVersion").starts_with("sheaf.dev/") && !is_there(new))
    {
        let advice = "keep the patches and settings of the directory that Flux starts at from reaching sheaf-bundles";
        let (kind, key) = (text(lost, "/kind"), key_of(lost));
        obstacles.refusal = Some(format!("{kind} {key} would not reach the cluster as it is written; {advice}"));
        return;
    }
    let is_as_planned = |key: &Key| {
        let now = after.appliers.get(&Id::new(Kind::Kustomization, key.clone()));
        let wanted = plan.moved.get(key).map(|key| FluxId { kind: FluxKind::ExternalArtifact, key: key.clone() });
        now.is_none_or(|now| {
            now.doubt.is_none() && source_of(now, &now.value).source() == wanted && has_no_version(now)
        })
    };
    let patched = Vec::from_iter(plan.moved.keys().filter(|key| !is_as_planned(key)));
    obstacles.holds.extend(patched.iter().map(|key| (Key::clone(key), PATCHED.to_owned())));
    for (id, old) in &before.appliers {
        if after.appliers.get(id).is_some_and(|now| now.parent == old.parent && now.file == old.file) {
            continue;
        }
        let parent_of = |key: &Key| before.appliers.get(&Id::new(Kind::Kustomization, key.clone()))?.parent.clone();
        let above = Vec::from_iter(std::iter::successors(old.parent.clone(), parent_of).take(before.appliers.len()));
        match above.iter().find(|key| plan.moved.contains_key(key)) {
            _ if above.iter().any(|key| patched.contains(&key)) => {}
            Some(key) => drop(obstacles.holds.insert(key.clone(), format!("{id} would not be seen to stay under it"))),
            None => obstacles.refusal = Some(format!("{id} would not be seen to stay under the same parent")),
        }
    }
    for (site, edit) in &plan.edits {
        let Edit::Share(namespaces) = edit else { continue };
        for old in kustomizations(before).filter(|it| Site::of(it) == *site) {
            let now = old.applier().and_then(|id| after.appliers.get(&id));
            if now.is_some_and(|now| sharing_patch(&now.value, namespaces) != serde_json::json!({})) {
                obstacles.closed.insert(old.key());
            }
        }
    }
}

/// One that a patch has set for the former kind may not suit the new one.
fn has_no_version(kustomization: &Object) -> bool {
    matches!(text(kustomization.spec(), "/sourceRef/apiVersion"), "" | "source.toolkit.fluxcd.io/v1")
}
