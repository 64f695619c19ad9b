//! A GitRepository, with its includes.

use serde_json::{Value, json};

use super::{Draft, Imported, Source, carried_labels, items, text, unique_name};
use crate::model::{FluxId, FluxKind, path};

const CARRIED: [&str; 6] = ["url", "secretRef", "timeout", "proxySecretRef", "recurseSubmodules", "verify"];
const TRANSLATED: [&str; 7] = ["interval", "suspend", "ref", "ignore", "include", "sparseCheckout", "provider"];

pub(super) fn draft(repository: &Source<'_>, imported: &mut Imported) -> Option<Draft> {
    let (spec, label) = (repository.spec(), repository.label());
    if spec["suspend"] == true {
        let why = "it is suspended, and a Bundle would start from the newest commit; resume it, or set ref.commit to the one it serves";
        imported.failures.push(format!("{label}: {why}"));
        return None;
    }
    let fields = spec.as_object().into_iter().flatten();
    let is_lost = |field: &&String| !CARRIED.contains(&field.as_str()) && !TRANSLATED.contains(&field.as_str());
    let mut lost: Vec<String> = fields.clone().map(|(field, _)| field).filter(is_lost).cloned().collect();
    lost.extend(
        spec["provider"]
            .as_str()
            .filter(|provider| !matches!(*provider, "generic" | "github"))
            .map(|name| format!("provider: {name}")),
    );
    if !lost.is_empty() {
        let advice = "keep the GitRepository, and include it with flux: {kind: GitRepository, name: …}";
        imported.failures.push(format!("{label}: a Bundle has nothing like {}; {advice}", lost.join(" or ")));
        return None;
    }

    let mut git: Value = fields
        .filter(|(field, value)| CARRIED.contains(&field.as_str()) && **value != false)
        .map(|(f, v)| (f.clone(), v.clone()))
        .collect();
    git["ref"] = reference(&spec["ref"]);
    let select: Vec<String> = items(&spec["sparseCheckout"])
        .filter_map(|dir| Some(format!("/{}", path::clean(dir.as_str()?).ok()?)))
        .collect();
    let ignore = text(spec, "/ignore");
    let mut includes =
        vec![(json!({"name": repository.key.name, "git": git, "ignore": ignore, "select": select}), None)];
    for include in items(&spec["include"]) {
        let name = text(include, "/repository/name");
        let to = Some(text(include, "/toPath")).filter(|to| !to.is_empty()).unwrap_or(name);
        let from = text(include, "/fromPath");
        let draft = json!({"name": unique_name(name, &includes), "fromPath": from, "toPath": to, "ignore": rebased(ignore, from, to)});
        includes.push((draft, Some(FluxId { kind: FluxKind::GitRepository, key: repository.key.sibling(name) })));
    }
    if includes.len() > 1 {
        imported.warnings.push(format!(
            "{label}: Flux runs its .sourceignore files and default ignores over included files again; a Bundle filters each source once"
        ));
    }
    Some(Draft {
        replaces: FluxId { kind: FluxKind::GitRepository, key: repository.key.clone() },
        labels: carried_labels(&repository.object["metadata"]["labels"]),
        spec: json!({"interval": spec["interval"]}),
        includes,
        label,
    })
}

/// Flux takes the first of these that is given, and `master` if none is.
fn reference(reference: &Value) -> Value {
    let is_given = |field: &&str| !reference[field].is_null() && reference[field] != "";
    match ["commit", "name", "tag", "semver", "branch"].into_iter().find(is_given) {
        Some("commit") if is_given(&"branch") => json!({"commit": reference["commit"], "branch": reference["branch"]}),
        Some(field) => json!({field: reference[field]}),
        None => json!({"branch": "master"}),
    }
}

/// The parent's patterns, as they apply to files that were taken from `from` and put at `to`.
fn rebased(ignore: &str, from: &str, to: &str) -> String {
    let (from, to) = (path::clean(from).unwrap_or_default(), path::clean(to).unwrap_or_default());
    let rebase = |line: &str| {
        let (mark, pattern) = line.split_at(usize::from(line.starts_with('!')));
        if !pattern.trim_end_matches('/').contains('/') || pattern.starts_with("**/") {
            return Some(format!("{line}\n"));
        }
        let mut steps = pattern.trim_start_matches('/').split('/').filter(|step| !step.is_empty());
        for name in to.split('/').filter(|name| !name.is_empty()) {
            match steps.next() {
                Some(step) if !crate::compose::wildcard(step, name) => return None,
                Some(_) => {}
                None => break,
            }
        }
        let rest = steps.collect::<Vec<_>>().join("/");
        let slash = if pattern.ends_with('/') && !rest.is_empty() { "/" } else { "" };
        Some(format!("{mark}/{}{slash}\n", path::join(&from, if rest.is_empty() { "*" } else { &rest })))
    };
    ignore
        .lines()
        .map(str::trim_end)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .filter_map(rebase)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parents_patterns_are_moved_to_where_the_included_files_come_from() {
        let ignore = "# all but these\n/*\n!/deploy\n!/vendor/base/\n/vendor/base/tests/\n*.md\n";
        assert_eq!(rebased(ignore, "./config", "vendor/base"), "/config/*\n!/config/*\n/config/tests/\n*.md\n");
    }
}
