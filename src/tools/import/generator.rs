//! An ArtifactGenerator: a Bundle for each of its artifacts, or with `pathPattern` a BundleSet.

use serde_json::{Value, json};

use super::{Draft, Imported, Set, Source, carried_labels, copy, exclude, items, pattern, text, unique_name};
use crate::model::{FluxId, FluxKind, LikeFluxKind};

const RECONCILE: &str = "source.extensions.fluxcd.io/reconcile";

pub(super) fn drafts(generator: &Source<'_>, imported: &mut Imported) -> Vec<Draft> {
    let label = generator.label();
    if let Err(why) = check(generator) {
        imported.failures.push(format!("{label}: {why}"));
        return Vec::new();
    }
    let mut drafts = Vec::new();
    for index in 0..items(&generator.spec()["artifacts"]).count() {
        match draft(generator, index, &mut imported.warnings) {
            Ok(draft) => drafts.push(draft),
            Err(why) => imported.failures.push(why),
        }
    }
    if !drafts.is_empty() {
        imported.warnings.push(format!("{label}: its Bundles publish their ExternalArtifacts once it no longer owns those names; remove it, or those artifacts"));
    }
    drafts
}

/// Refuses one of which no artifact can be carried over.
pub(super) fn check(generator: &Source<'_>) -> Result<(), String> {
    if generator.object["metadata"]["annotations"][RECONCILE]
        .as_str()
        .is_some_and(|value| value.eq_ignore_ascii_case("disabled"))
    {
        let why =
            "and a Bundle would start from the newest files; remove the annotation, or leave it out of the import";
        return Err(format!("it is paused by {RECONCILE}: disabled, {why}"));
    }
    pattern::check(generator.spec())
}

/// For one of its artifacts. With a `pathPattern`, that is the template of a BundleSet.
pub(super) fn draft(generator: &Source<'_>, index: usize, warnings: &mut Vec<String>) -> Result<Draft, String> {
    let spec = pattern::respelled(generator.spec());
    let artifact = &spec["artifacts"][index];
    let label = format!("{}, artifact {}", generator.label(), text(artifact, "/name"));
    let mut draft = of_artifact(generator, artifact, &label, warnings).map_err(|why| format!("{label}: {why}"))?;
    let Some((source, directories)) = pattern::searched(&spec) else { return Ok(draft) };
    let source = generator.resolve(source).ok_or(format!("{label}: its pathPattern names no kind of source"))?;
    for (label, capture) in
        pattern::captures(text(generator.spec(), "/pathPattern")).zip(pattern::captures(directories))
    {
        draft.labels[label] = format!("{{{capture}}}").into();
    }
    let suffix = if index == 0 { String::new() } else { format!("-{}", index + 1) };
    let name = format!("{}{suffix}", generator.key.name);
    draft.set = Some(Set { name, source, directories: directories.to_owned() });
    warnings.push(format!(
        "{label}: Flux puts captures into names and labels in lower case, and a BundleSet does not, so a directory with a capital letter gets no Bundle; rename it"
    ));
    Ok(draft)
}

fn of_artifact(
    generator: &Source<'_>,
    artifact: &Value,
    label: &str,
    warnings: &mut Vec<String>,
) -> Result<Draft, String> {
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
        set: None,
    })
}
