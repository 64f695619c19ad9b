//! Diffs of objects that tell which of a Secret's keys change, and nothing of its values.
//!
//! Each value gives way to a token that is the same only for the same value. The texts are compared with those, and
//! then all tokens are printed alike.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::{Map, Value, json};

use crate::{
    cluster::json::text,
    render::secrets::{holds_values, is_stray, values_of_manifests},
    support::hash::random_id,
    tools::explain::files,
};

const HIDDEN: &str = "<hidden>";
const HASH: &str = "<hash>";
/// The characters and the length of the hash that kustomize appends to a generated name.
const HASH_DIGITS: &str = "2456789bcdfghkmt";
const HASH_LENGTH: usize = 10;
/// A shorter value may stand in another object by chance, and hiding it there would tell what it is.
const MIN_DISTINCT: usize = 12;
/// Where kustomize copies values, all but the shortest are looked for.
const MIN_COPIED: usize = 4;
/// There, a text that shares this many bytes with a value may hold a part of it.
const MIN_PART: usize = 8;
const TOKEN_DIGITS: usize = 8;

pub struct Veil {
    /// Starts each token. No input can hold it.
    mark: String,
    tokens: BTreeMap<String, usize>,
    /// Finds the hashes and the values that may stand inside any text.
    finder: Option<AhoCorasick>,
    hashes: BTreeSet<String>,
    /// The values of which kustomize may have copied all or a part to another object.
    copied: Vec<String>,
    parts: HashSet<[u8; MIN_PART]>,
}

impl Default for Veil {
    fn default() -> Self {
        let (tokens, finder, hashes, copied, parts) = Default::default();
        Self { mark: format!("x{:.12}", random_id()), tokens, finder, hashes, copied, parts }
    }
}

fn is_hash(word: &str) -> bool {
    word.len() == HASH_LENGTH && word.chars().all(|digit| HASH_DIGITS.contains(digit))
}

/// An object's name, and the hash of its content that a generator has appended.
pub fn split_name(object: &Value) -> (&str, Option<&str>) {
    let (name, is_data) = (text(object, "/metadata/name"), ["Secret", "ConfigMap"].contains(&text(object, "/kind")));
    name.rsplit_once('-').filter(|(_, end)| is_data && is_hash(end)).map_or((name, None), |(it, hash)| (it, Some(hash)))
}

/// A message without what may be the hash in a generated name.
pub fn without_hashes(message: &str) -> String {
    let piece = |piece: &str| match piece.trim_end_matches(|c: char| !c.is_ascii_alphanumeric()) {
        word if is_hash(word) => piece.replace(word, HASH),
        _ => piece.to_owned(),
    };
    message.split_inclusive(|c: char| !c.is_ascii_alphanumeric()).map(piece).collect()
}

impl Veil {
    /// For the objects of two renders. `may_copy` says that a kustomization has replacements or variables.
    pub fn of(sides: [&[Value]; 2], may_copy: bool) -> anyhow::Result<Self> {
        let values: Vec<String> = sides.into_iter().flat_map(values_of_manifests).collect();
        let objects = sides.into_iter().flatten();
        let hashes: BTreeSet<String> = objects.filter_map(|object| split_name(object).1).map(str::to_owned).collect();
        let shortest = if may_copy { MIN_COPIED } else { MIN_DISTINCT };
        let long = values.iter().map(|value| value.trim()).filter(|value| value.len() >= shortest);
        let patterns = long.chain(hashes.iter().map(String::as_str));
        let finder = Some(AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns)?);
        let copied = if may_copy { values } else { Vec::new() };
        let parts = copied.iter().flat_map(|value| value.as_bytes().array_windows().copied()).collect();
        Ok(Self { finder, hashes, copied, parts, ..Self::default() })
    }

    /// The hunks of a unified diff of both as YAML.
    pub fn patch(&mut self, old: Option<&Value>, new: Option<&Value>) -> anyhow::Result<String> {
        let mut yaml = |side: Option<&Value>| side.map(|it| serde_saphyr::to_string(&self.cover(it))).transpose();
        let patch = files::patch(&yaml(old)?.unwrap_or_default(), &yaml(new)?.unwrap_or_default());
        Ok(self.printed(&patch))
    }

    pub fn name(&mut self, name: &str) -> String {
        let covered = self.cover_text(name);
        self.printed(&covered)
    }

    fn token(&mut self, value: &str) -> String {
        let next = self.tokens.len();
        let number = *self.tokens.entry(value.to_owned()).or_insert(next);
        format!("{}{}{number:0TOKEN_DIGITS$}", self.mark, if self.hashes.contains(value) { 'h' } else { 'v' })
    }

    fn printed(&self, text: &str) -> String {
        let mut pieces = text.split(&self.mark);
        let start = pieces.next().unwrap_or_default();
        let rest = pieces.flat_map(|piece| {
            [if piece.starts_with('h') { HASH } else { HIDDEN }, piece.get(1 + TOKEN_DIGITS..).unwrap_or_default()]
        });
        [start].into_iter().chain(rest).collect()
    }

    fn cover(&mut self, value: &Value) -> Value {
        match value {
            Value::Object(fields) => self.cover_fields(fields),
            Value::Array(items) => items.iter().map(|item| self.cover(item)).collect(),
            Value::String(text) => self.cover_text(text).into(),
            Value::Number(number) if self.copied.contains(&number.to_string()) => {
                self.token(&number.to_string()).into()
            }
            other => other.clone(),
        }
    }

    /// A Secret may stand inside another object, as in the values of a chart.
    fn cover_fields(&mut self, fields: &Map<String, Value>) -> Value {
        let named = |name: &str| fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value);
        let is_secret = named("kind").and_then(Value::as_str).is_some_and(|kind| kind.eq_ignore_ascii_case("Secret"))
            || named("stringData").is_some();
        let mut covered = Map::new();
        for (key, value) in fields {
            let value = match key.to_ascii_lowercase().as_str() {
                "data" | "stringdata" | "binarydata" if is_secret => self.cover_data(value),
                "sops" if value.get("mac").is_some() => self.token(&value.to_string()).into(),
                _ if is_secret && is_stray(fields, key) => self.token(&value.to_string()).into(),
                "patch" if holds_values(&json!({"patch": value, "target": fields.get("target")})) => {
                    self.token(&value.to_string()).into()
                }
                _ => self.cover(value),
            };
            covered.insert(key.clone(), value);
        }
        covered.into()
    }

    fn cover_data(&mut self, data: &Value) -> Value {
        let Some(data) = data.as_object() else { return self.token(&data.to_string()).into() };
        let entry = |(key, value): (&String, &Value)| {
            // kustomize makes a key of a value that stands alone in an env file. One in base64 may leave it an `=`.
            let is_key = key.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
                && !matches!(value.as_str(), Some("" | "PQ=="));
            (if is_key { key.clone() } else { self.token(key) }, Value::from(self.token(&value.to_string())))
        };
        data.iter().map(entry).collect()
    }

    fn cover_text(&mut self, text: &str) -> String {
        if text.contains("ENC[AES256_GCM,")
            || self.copied.iter().any(|value| value == text)
            || holds_values(&text.into())
        {
            return self.token(text);
        }
        let (mut covered, mut end) = (String::new(), 0);
        for found in self.finder.iter().flat_map(|finder| finder.find_iter(text)).collect::<Vec<_>>() {
            covered += &text[end..found.start()];
            covered += &self.token(&text[found.range()]);
            end = found.end();
        }
        covered += &text[end..];
        let has_part = covered.as_bytes().array_windows().any(|part| self.parts.contains(part));
        if has_part { self.token(text) } else { covered }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patch(old: Value, new: Value) -> String {
        let sides = [&old, &new].map(std::slice::from_ref);
        Veil::of(sides, false).unwrap().patch(Some(&old), Some(&new)).unwrap()
    }

    #[test]
    fn only_the_key_whose_value_changes_is_marked() {
        let secret = |pin: u32| json!({"kind": "Secret", "stringData": {"pin": pin, "user": "me"}});
        let expected =
            "@@ -1,4 +1,4 @@\n kind: Secret\n stringData:\n-  pin: <hidden>\n+  pin: <hidden>\n   user: <hidden>\n";
        assert_eq!(patch(secret(1), secret(2)), expected);
    }

    #[test]
    fn a_value_is_hidden_wherever_a_secret_is_written() {
        let places: [fn(&str) -> Value; 9] = [
            |it| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {}, "stringdate": {"k": it}}),
            |it| json!({"kind": "Secret", "data": it}),
            |it| json!({"kind": "Secret", "data": {it: ""}}),
            |it| json!({"values": {"extraObjects": [{"kind": "Secret", "data": {"k": it}}]}}),
            |it| json!({"data": {"manifest": format!("kind: Secret\ndata: {{k: {it}}}")}}),
            |it| json!({"annotations": {"applied": json!({"kind": "Secret", "data": {"k": it}}).to_string()}}),
            |it| json!({"target": {"name": "db"}, "patch": format!("[{{op: add, path: /data/k, value: {it}}}]")}),
            |it| json!({"spec": {"k": format!("ENC[AES256_GCM,data:{it}]")}}),
            |it| json!({"sops": {"mac": it}}),
        ];
        for place in places {
            let patch = patch(place("pw1"), place("pw2"));
            assert!(!patch.contains("pw") && patch.contains(HIDDEN), "{patch}");
        }
    }

    #[test]
    fn a_part_of_a_value_that_a_replacement_has_copied_is_hidden() {
        let render = |password: &str| {
            let secret = json!({"kind": "Secret", "stringData": {"auth": format!("admin:{password}")}});
            [secret, json!({"kind": "ConfigMap", "data": {"a": format!("x:{password}:y")}})]
        };
        let (old, new) = (render("first-pw!"), render("second-pw"));
        let patch = Veil::of([&old, &new], true).unwrap().patch(Some(&old[1]), Some(&new[1])).unwrap();
        assert!(!patch.contains("pw") && patch.contains("+  a: <hidden>"), "{patch}");
    }

    #[test]
    fn a_message_loses_the_hash_of_a_name() {
        assert_eq!(
            without_hashes("no Secret db-5h7k2m9c8d.[noNs] in kubernetes"),
            "no Secret db-<hash>.[noNs] in kubernetes"
        );
    }
}
