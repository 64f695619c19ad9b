//! An ArtifactGenerator's `pathPattern`, as a BundleSet's `directories`.

use serde_json::Value;

use super::{items, text};
use crate::model::set::DirectoryPattern;

/// The source that it searches, and the pattern within that.
pub fn searched(spec: &Value) -> Option<(&Value, &str)> {
    let (alias, pattern) = text(spec, "/pathPattern").strip_prefix('@')?.split_once('/')?;
    Some((items(&spec["sources"]).find(|source| source["alias"] == alias)?, pattern))
}

/// The names of its captures, in order.
pub fn captures(pattern: &str) -> impl Iterator<Item = &str> {
    pattern.split('/').filter_map(|step| step.strip_prefix('{')?.strip_suffix('}'))
}

/// In a BundleSet `{path}` is the whole directory, so a capture of that name gets one that Flux does not allow.
pub fn respelled(spec: &Value) -> Value {
    if !text(spec, "/pathPattern").contains("{path}") {
        return spec.clone();
    }
    serde_json::from_str(&spec.to_string().replace("{path}", "{path-name}")).unwrap_or_default()
}

/// Refuses a pattern with which a BundleSet would find other directories than Flux does.
pub fn check(spec: &Value) -> Result<(), String> {
    let (written, spec) = (text(spec, "/pathPattern"), respelled(spec));
    let why = match searched(&spec) {
        _ if written.is_empty() => return Ok(()),
        None => "does not start with @alias/ for one of its sources; correct it",
        Some((_, pattern)) if pattern.split('/').any(|step| matches!(step, "" | "." | "..")) => {
            "matches nothing in Flux; remove each \".\" and each \"/\" too many"
        }
        Some((_, pattern)) if pattern.contains(['*', '?', '[']) => {
            "has a wildcard, which Flux takes as it stands; write a capture such as {app}"
        }
        Some((_, pattern)) if DirectoryPattern::parse(pattern).is_err() => {
            "has a capture that is repeated, or is only part of a directory's name; a BundleSet captures whole names, so write one by hand"
        }
        Some(_) => return Ok(()),
    };
    Err(format!("the pathPattern {written:?} {why}"))
}
