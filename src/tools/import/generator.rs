//! An ArtifactGenerator: a Bundle for each of its artifacts.

use serde_json::{Value, json};

use super::{Draft, Imported, Source, carried_labels, copy, exclude, items, text, unique_name};
use crate::model::{FluxId, FluxKind, LikeFluxKind};

const RECONCILE: &str = "source.extensions.fluxcd.io/reconcile";

pub(super) fn drafts(generator: &Source<'_>, imported: &mut Imported) -> Vec<Draft> {
    let (spec, label) = (generator.spec(), generator.label());
    if generator.object["metadata"]["annotations"][RECONCILE]
        .as_str()
        .is_some_and(|value| value.eq_ignore_ascii_case("disabled"))
    {
        let why =
            "and a Bundle would start from the newest files; remove the annotation, or leave it out of the import";
        imported.failures.push(format!("{label}: it is paused by {RECONCILE}: disabled, {why}"));
        return Vec::new();
    }
    if !spec["pathPattern"].is_null() {
        imported
            .failures
            .push(format!("{label}: a Bundle has nothing like pathPattern; write one Bundle for each directory"));
        return Vec::new();
    }
    let mut drafts = Vec::new();
    for artifact in items(&spec["artifacts"]) {
        let label = format!("{label}, artifact {}", text(artifact, "/name"));
        match draft(generator, artifact, &label, &mut imported.warnings) {
            Ok(draft) => drafts.push(draft),
            Err(why) => imported.failures.push(format!("{label}: {why}")),
        }
    }
    if !drafts.is_empty() {
        imported.warnings.push(format!("{label}: its Bundles publish their ExternalArtifacts once it no longer owns those names; remove it, or those artifacts"));
    }
    drafts
}

fn draft(generator: &Source<'_>, artifact: &Value, label: &str, warnings: &mut Vec<String>) -> Result<Draft, String> {
    let (mut includes, mut origin) = (Vec::new(), None);
    let copies: Vec<&Value> = items(&artifact["copy"]).collect();
    for (index, copy) in copies.iter().enumerate() {
        let from = text(copy, "/from");
        let (alias, pattern) = from
            .strip_prefix('@')
            .and_then(|rest| rest.split_once('/'))
            .ok_or(format!("{from:?} is not @alias/path"))?;
        let source = items(&generator.spec()["sources"]).find(|source| source["alias"] == alias);
        let source =
            source.and_then(|source| generator.resolve(source)).ok_or(format!("@{alias} is not among its sources"))?;
        for idle in items(&copy["exclude"]).filter_map(Value::as_str).filter(|one| exclude::matches_nothing(one)) {
            warnings.push(format!(
                "{label}: the exclusion {idle:?} matches nothing in Flux, so the Bundle has those files too"
            ));
        }
        for mut include in copy::includes(copy, pattern, &copies[..index])? {
            include["name"] = unique_name(alias, &includes).into();
            if text(artifact, "/originRevision").strip_prefix('@') == Some(alias) {
                origin.get_or_insert(include["name"].clone());
            }
            includes.push((include, Some(source.clone())));
        }
    }
    if !artifact["revision"].is_null() {
        warnings.push(format!("{label}: revision is not carried over; a Bundle's revision always follows its content"));
    }
    Ok(Draft {
        replaces: FluxId { kind: FluxKind::ExternalArtifact, key: generator.key.sibling(text(artifact, "/name")) },
        label: label.to_owned(),
        labels: carried_labels(&generator.spec()["commonMetadata"]["labels"]),
        spec: json!({"origin": origin, "likeFlux": {"kind": LikeFluxKind::ArtifactGenerator}}),
        includes,
    })
}
