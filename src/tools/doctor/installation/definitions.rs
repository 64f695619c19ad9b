//! Sheaf's CRDs in the cluster, beside those of this binary.

use serde_json::Value;

use super::{Finding, Outcome, some};

pub struct Definition {
    pub name: String,
    pub state: State,
}

#[derive(PartialEq)]
pub enum State {
    Missing,
    /// The kind is served, but its CRD could not be read.
    Unread(String),
    /// The first place at which it differs.
    Differs(String),
    Current,
}

pub fn compare(own: &Value, installed: &Value) -> State {
    difference(&own["spec"]["versions"], &installed["spec"]["versions"], "").map_or(State::Current, State::Differs)
}

/// The path of a field that differs, as a manifest would name it. Descriptions change no behaviour.
fn difference(own: &Value, installed: &Value, path: &str) -> Option<String> {
    match (own, installed) {
        (Value::Object(own_fields), Value::Object(installed_fields)) => {
            let is_prose = |key: &str| key == "description" && !own[key].is_object() && !installed[key].is_object();
            let mut keys = own_fields.keys().chain(installed_fields.keys().filter(|it| !own_fields.contains_key(*it)));
            keys.find_map(|key| match key.as_str() {
                key if is_prose(key) => None,
                key @ ("schema" | "openAPIV3Schema" | "properties" | "items") => {
                    difference(&own[key], &installed[key], path)
                }
                key => difference(&own[key], &installed[key], &format!("{path}.{key}")),
            })
        }
        (Value::Array(own), Value::Array(installed)) if own.len() == installed.len() => {
            own.iter().zip(installed).find_map(|(own, installed)| difference(own, installed, path))
        }
        // The API server keeps bounds as floats.
        (Value::Number(own), Value::Number(installed)) if own.as_f64() == installed.as_f64() => None,
        _ => (own != installed).then(|| path.strip_prefix('.').unwrap_or("its versions").to_owned()),
    }
}

pub fn judge(definitions: &[Definition]) -> Vec<Finding> {
    const VERSION: &str = concat!("sheaf ", env!("CARGO_PKG_VERSION"));
    const FIX: &str = "apply what `sheaf install --export` prints";
    let (mut findings, mut unread) = (Vec::new(), Vec::new());
    for Definition { name, state } in definitions {
        match state {
            State::Missing => findings.push((Outcome::Fault, format!("{name} is missing; {FIX}"))),
            // This binary may be of another version than the server.
            State::Differs(place) => findings.push((
                Outcome::Warning,
                format!("{name} differs from that of {VERSION} at {place}; if the server has this version, {FIX}"),
            )),
            State::Unread(why) => unread.push((name, why)),
            State::Current => {}
        }
    }
    if let Some((_, why)) = unread.first() {
        let names = some(&Vec::from_iter(unread.iter().map(|(name, _)| name)));
        findings.push((Outcome::Unknown, format!("{names}: present, but cannot be read to compare: {why}")));
    }
    if findings.is_empty() {
        findings.push((Outcome::Ok, format!("all {} are present, and are those of {VERSION}", definitions.len())));
    }
    findings
}
