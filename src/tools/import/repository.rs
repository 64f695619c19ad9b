//! A GitRepository, with its includes.

use serde_json::{Value, json};

use super::{Draft, Imported, Source, carried_labels, items, text, unique_name};
use crate::model::{FluxId, FluxKind, LikeFluxKind, path};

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

    let mut git: Value =
        fields.filter(|(field, _)| CARRIED.contains(&field.as_str())).map(|(f, v)| (f.clone(), v.clone())).collect();
    git["ref"] = reference(&spec["ref"]);
    // Flux leaves submodules out unless it is told otherwise, and always ships LFS pointers.
    git["recurseSubmodules"] =
        spec.get("recurseSubmodules").filter(|given| !given.is_null()).unwrap_or(&false.into()).clone();
    git["lfs"] = false.into();
    let select: Vec<String> = items(&spec["sparseCheckout"]).filter_map(Value::as_str).map(sparse_pattern).collect();
    let mut includes = vec![(json!({"name": repository.key.name, "git": git, "select": select}), None)];
    for include in items(&spec["include"]) {
        let name = text(include, "/repository/name");
        let to = Some(text(include, "/toPath")).filter(|to| !to.is_empty()).unwrap_or(name);
        // A path that cannot be cleaned is refused with the Bundle.
        let [from, to] = [text(include, "/fromPath"), to].map(|path| path::clean(path).unwrap_or_else(|_| path.into()));
        // Flux moves the included path into place, which replaces a file.
        let on_conflict = if from.is_empty() { "Fail" } else { "Overwrite" };
        let draft =
            json!({"name": unique_name(name, &includes), "fromPath": from, "toPath": to, "onConflict": on_conflict});
        includes.push((draft, Some(FluxId { kind: FluxKind::GitRepository, key: repository.key.sibling(name) })));
    }
    let like_flux = json!({"kind": LikeFluxKind::GitRepository, "ignore": text(spec, "/ignore")});
    Some(Draft {
        replaces: FluxId { kind: FluxKind::GitRepository, key: repository.key.clone() },
        labels: carried_labels(&repository.object["metadata"]["labels"]),
        spec: json!({"interval": spec["interval"], "likeFlux": like_flux}),
        includes,
        label,
        set: None,
    })
}

/// Flux checks out each path that starts with the entry, so `apps` brings `apps-old` too.
fn sparse_pattern(entry: &str) -> String {
    let prefix = entry.strip_prefix("./").unwrap_or(entry);
    let escaped =
        prefix.chars().flat_map(|character| "*?[\\".contains(character).then_some('\\').into_iter().chain([character]));
    format!("/{}{}", escaped.collect::<String>(), if prefix.ends_with('/') { "" } else { "*" })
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
