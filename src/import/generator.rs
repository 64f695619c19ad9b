//! An ArtifactGenerator: a Bundle for each of its artifacts.

use serde_json::{Value, json};

use super::{Draft, Imported, Source, carried_labels, items, text, unique_name};
use crate::model::{FluxId, FluxKind, path};

pub(super) fn drafts(generator: &Source<'_>, imported: &mut Imported) -> Vec<Draft> {
    let (spec, label) = (generator.spec(), generator.label());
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
        imported.warnings.extend([
            format!("{label}: its Bundles publish their ExternalArtifacts once it no longer owns those names; remove it, or those artifacts"),
            format!("{label}: it runs Flux's default ignores (images, archives, CI files) over its output; a Bundle keeps what its sources keep"),
        ]);
    }
    drafts
}

fn draft(generator: &Source<'_>, artifact: &Value, label: &str, warnings: &mut Vec<String>) -> Result<Draft, String> {
    let (mut includes, mut origin) = (Vec::new(), None);
    for copy in items(&artifact["copy"]) {
        let from = text(copy, "/from");
        let (alias, pattern) = from
            .strip_prefix('@')
            .and_then(|rest| rest.split_once('/'))
            .ok_or(format!("{from:?} is not @alias/path"))?;
        let source = items(&generator.spec()["sources"]).find(|source| source["alias"] == alias);
        let source =
            source.and_then(|source| generator.resolve(source)).ok_or(format!("@{alias} is not among its sources"))?;
        let mut include = placement(copy, pattern, |guess| warnings.push(format!("{label}: {guess}")))?;
        include["name"] = unique_name(alias, &includes).into();
        include["onConflict"] = match text(copy, "/strategy") {
            "Extract" => return Err("a Bundle has nothing like strategy: Extract; commit the files unpacked".into()),
            _ if includes.is_empty() => "Fail",
            "Merge" => "Merge",
            _ => "Overwrite",
        }
        .into();
        if text(artifact, "/originRevision").strip_prefix('@') == Some(alias) {
            origin.get_or_insert(include["name"].clone());
        }
        includes.push((include, Some(source)));
    }
    if !artifact["revision"].is_null() {
        warnings.push(format!("{label}: revision is not carried over; a Bundle's revision always follows its content"));
    }
    Ok(Draft {
        replaces: FluxId { kind: FluxKind::ExternalArtifact, key: generator.key.sibling(text(artifact, "/name")) },
        label: label.to_owned(),
        labels: carried_labels(&generator.spec()["commonMetadata"]["labels"]),
        spec: json!({"origin": origin}),
        includes,
    })
}

fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', ']'])
}

/// `fromPath`, `toPath`, `select` and `ignore` for one copy.
fn placement(copy: &Value, pattern: &str, mut guess: impl FnMut(String)) -> Result<Value, String> {
    let to = text(copy, "/to").strip_prefix("@artifact/").ok_or("to must start with @artifact/")?;
    let (from, into) = (path::clean(pattern)?, path::clean(to)?);
    let contents_of = if from == "**" { Some("") } else { from.strip_suffix("/**") };
    let mut include = match contents_of {
        Some(directory) if !is_glob(directory) => json!({"fromPath": directory, "toPath": into}),
        // Any other glob keeps the whole path, and its `**` spans one level.
        _ if is_glob(&from) => json!({"select": [format!("/{}", from.replace("**", "*"))], "toPath": into}),
        // A directory always nests under its own name; a file does so if `to` is a directory.
        _ if to.is_empty() || to.ends_with('/') || pattern.ends_with('/') => {
            json!({"fromPath": from, "toPath": path::join(&into, path::file_name(&from))})
        }
        _ if path::file_name(&from).contains('.') && path::file_name(&into).contains('.') => {
            json!({"fromPath": from, "toPath": into})
        }
        _ => {
            let nested = path::join(&into, path::file_name(&from));
            guess(format!("{from:?} goes to {nested:?}; if it is a file that was renamed to {into:?}, correct toPath"));
            json!({"fromPath": from, "toPath": nested})
        }
    };
    // An exclusion is tried from the source's root, and from the part of `from` that is no glob.
    let base = from.split('/').take_while(|name| !is_glob(name)).collect::<Vec<_>>().join("/");
    let mut ignore = String::new();
    for exclusion in items(&copy["exclude"]).filter_map(Value::as_str) {
        if exclusion.contains('{') {
            return Err(format!("the exclusion {exclusion:?} has braces; write one exclusion for each alternative"));
        }
        let exclusion = exclusion.replace("[!", "[^");
        if !exclusion.contains('/') || exclusion.starts_with("**/") {
            ignore += &format!("{exclusion}\n");
        } else {
            ignore += &format!("/{exclusion}\n");
            ignore.extend((!base.is_empty()).then(|| format!("/{base}/{exclusion}\n")));
        }
    }
    include["ignore"] = ignore.into();
    Ok(include)
}
