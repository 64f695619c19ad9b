//! Finds the values of the Secrets in manifests and files, so that they can be masked or withheld.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::kustomization::is_encrypted;
use crate::{
    content::{compose::File, kustomization::FILE_NAMES},
    model::path,
    support::yaml,
};

/// Kubernetes takes no Secret above 1 MiB, but a file may hold several.
const MAX_FILE_SIZE: u64 = 16 << 20;
/// How deep YAML may be nested in strings, as a patch in an inline transformer is.
const MAX_NESTING: usize = 4;

/// The values of the Secrets among `objects`, and of patches to Secrets under a field `patches`.
pub fn values_of_manifests(objects: &[Value]) -> Vec<String> {
    let mut found = Found::default();
    objects.iter().for_each(|object| found.search(object, 0));
    found.into_values()
}

/// The values that a failed render of `files` may quote. A file that is not valid YAML is read by lines. Blocks.
pub fn values_of_files(files: &[File]) -> Vec<String> {
    let by_path: BTreeMap<&str, &File> = files.iter().map(|file| (&*file.path, file)).collect();
    let mut found = Found::default();
    for file in files {
        let Some(text) = read(file).filter(|text| mentions_secrets(text)) else { continue };
        found.search_text(&text, false, 0);
        let directory = file.path.rsplit_once('/').map_or("", |(directory, _)| directory);
        for (reference, holds) in std::mem::take(&mut found.references) {
            let place = path::clean(&path::join(directory, &reference)).unwrap_or_default();
            let Some(text) = by_path.get(&*place).and_then(|file| read(file)) else { continue };
            match holds {
                Holds::OneValue => drop(found.values.insert(text)),
                Holds::Assignments => text.lines().for_each(|line| found.add_assignment(line)),
                Holds::Patch => found.search_text(&text, true, 0),
                Holds::PossiblePatch => found.search_text(&text, touches_data(&text), 0),
            }
        }
        found.references.clear();
    }
    found.into_values()
}

/// Whether a Secret's value is written anywhere in `node`, also in a patch or in YAML that stands in a text.
pub fn holds_values(node: &Value) -> bool {
    let mut found = Found::default();
    found.search(node, 0);
    !found.values.is_empty()
}

/// The files that may hold a Secret's values, among `wanted` at least. Each doubt counts against a file. Blocks.
pub fn files_with_values(files: &[File], wanted: &BTreeSet<&str>) -> BTreeSet<Arc<str>> {
    let by_path: BTreeMap<&str, &File> = files.iter().map(|file| (&*file.path, file)).collect();
    let mut by_name = BTreeMap::<&str, Vec<&File>>::new();
    files.iter().for_each(|file| by_name.entry(path::file_name(&file.path)).or_default().push(file));
    let is_kustomization = |file: &File| FILE_NAMES.contains(&path::file_name(&file.path));
    let is_manifest = |file: &File| [".yaml", ".yml", ".json"].iter().any(|end| file.path.ends_with(end));

    let mut secret = BTreeSet::new();
    for file in files.iter().filter(|it| wanted.contains(&*it.path) || is_manifest(it) || is_kustomization(it)) {
        let (Some(text), mut found) = (read(file), Found::default()) else { continue };
        found.search_text(&text, false, 0);
        if !found.values.is_empty() || is_encrypted(text.as_bytes()) {
            secret.insert(file.path.clone());
        }
        if found.has_unread_secret && (is_kustomization(file) || text.contains("SecretGenerator")) {
            let words = text.split(|c: char| c.is_whitespace() || "\"'=,[]{}".contains(c));
            found.references.extend(words.map(|word| (word.to_owned(), Holds::OneValue)));
        }
        let directory = file.path.rsplit_once('/').map_or("", |(directory, _)| directory);
        for (reference, holds) in found.references {
            // A plugin's paths start at whichever kustomization uses it, so any file of that name may be meant.
            let place = path::clean(&path::join(directory, &reference)).unwrap_or_default();
            let exact = by_path.get(&*place).filter(|_| is_kustomization(file)).map(std::slice::from_ref);
            let meant = exact.or(by_name.get(path::file_name(&reference)).map(Vec::as_slice)).unwrap_or_default();
            let is_secret = |it: &&&File| holds != Holds::PossiblePatch || read(it).is_none_or(|it| touches_data(&it));
            secret.extend(meant.iter().filter(is_secret).map(|it| it.path.clone()));
        }
    }
    secret
}

/// Whether a Secret's manifest has a field that it should not, such as a mistyped `stringData` or a key that has slipped out.
pub fn is_stray(secret: &serde_json::Map<String, Value>, field: &str) -> bool {
    let known = ["apiVersion", "kind", "metadata", "type", "immutable", "data", "stringData", "sops", "$patch"];
    secret.contains_key("metadata") && !known.iter().any(|name| name.eq_ignore_ascii_case(field))
}

fn read(file: &File) -> Option<String> {
    let bytes = (file.blob.size <= MAX_FILE_SIZE).then(|| file.blob.read().ok())??;
    Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// A patch's `target` may select one without saying so.
fn mentions_secrets(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    ["secret", "stringdata", "target"].iter().any(|word| text.contains(word))
}

/// Whether one of a kustomization's replacements copies something into a Secret's values.
fn fills_secret(kustomization: &Value) -> bool {
    let mut targets = items(&kustomization["replacements"]).flat_map(|replacement| items(&replacement["targets"]));
    let is_data = |path: &str| path.starts_with("data") || path.starts_with("stringData");
    targets
        .any(|it| it["select"]["kind"] == "Secret" && items(&it["fieldPaths"]).filter_map(Value::as_str).any(is_data))
}

fn touches_data(patch: &str) -> bool {
    let patch = patch.to_ascii_lowercase().replace("metadata", "");
    ["/data", "data:", "data\"", "stringdata"].iter().any(|sign| patch.contains(sign))
}

/// What a file that a kustomization names holds.
#[derive(PartialEq)]
enum Holds {
    OneValue,
    Assignments,
    Patch,
    /// Its target is of any kind, or of those that a pattern matches.
    PossiblePatch,
}

#[derive(Default)]
struct Found {
    values: BTreeSet<String>,
    /// The names of objects, and the words in them. A status shows those anyway, so stars in their
    /// place would only tell that a value is the same.
    names: BTreeSet<String>,
    references: Vec<(String, Holds)>,
    /// Some YAML could not be parsed, so its references are not known.
    has_unread_secret: bool,
}

impl Found {
    fn into_values(self) -> Vec<String> {
        let is_variable = |value: &str| {
            let name = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
            name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
        };
        let is_secret = |value: &str| !value.is_empty() && !self.names.contains(value) && !is_variable(value);
        self.values.iter().filter(|value| is_secret(value.trim())).cloned().collect()
    }

    fn search(&mut self, node: &Value, nesting: usize) {
        if let Some(text) = node.as_str().filter(|text| mentions_secrets(text) && text.lines().any(announces_secret)) {
            return self.search_text(text, false, nesting + 1);
        }
        let Some(fields) = node.as_object() else {
            return node.as_array().into_iter().flatten().for_each(|item| self.search(item, nesting));
        };
        for name in ["name", "namespace"].iter().filter_map(|field| node["metadata"][field].as_str()) {
            self.names.extend(name.split(['-', '.']).chain([name]).map(str::to_owned));
        }
        let patches_secret = node["target"]["kind"].as_str().is_some_and(|kind| kind.trim() == "Secret");
        let is_any_kind = |kind: &str| kind.is_empty() || !kind.chars().all(char::is_alphanumeric);
        let may_patch_secret = node["target"].is_object() && node["target"]["kind"].as_str().is_none_or(is_any_kind);
        let is_secret = |kind: &Value| kind.as_str().is_some_and(|kind| kind.eq_ignore_ascii_case("Secret"));
        if self::fields(node, "kind").any(is_secret) || node.get("stringData").is_some() {
            self.add_secret(node);
            fields.iter().filter(|(name, _)| is_stray(fields, name)).for_each(|(_, value)| self.add_scalars(value));
        } else if node["kind"] == "SecretGenerator" {
            self.add_generator(node);
        } else if node["path"].as_str().is_some_and(|path| path.starts_with("/stringData")) {
            self.add_operation(node);
        }
        // Go matches field names without regard to case.
        for (name, value) in fields {
            match (name.to_ascii_lowercase().as_str(), value) {
                // A mistyped one still has its literals.
                (name, _) if name.starts_with("secretgen") => items(value).for_each(|it| self.add_generator(it)),
                ("configmapgenerator", _) if fills_secret(node) => items(value).for_each(|it| self.add_generator(it)),
                ("path", Value::String(file)) if patches_secret => self.references.push((file.clone(), Holds::Patch)),
                ("path", Value::String(file)) if may_patch_secret => {
                    self.references.push((file.clone(), Holds::PossiblePatch))
                }
                ("patch" | "jsonop", Value::String(text)) => {
                    self.search_text(text, patches_secret || (may_patch_secret && touches_data(text)), nesting + 1);
                }
                ("patchesstrategicmerge" | "generators" | "transformers" | LAST_APPLIED, _) => {
                    let inline = items(value).filter_map(Value::as_str);
                    inline.for_each(|text| self.search_text(text, false, nesting + 1));
                }
                _ => self.search(value, nesting),
            }
        }
    }

    fn search_text(&mut self, text: &str, patches_secret: bool, nesting: usize) {
        if nesting > MAX_NESTING || !(patches_secret || mentions_secrets(text)) {
            return;
        }
        let Ok(documents) = yaml::parse(text.as_bytes()) else {
            let has_secret = |document: &&str| patches_secret || document.lines().any(announces_secret);
            return text.split("\n---").filter(has_secret).for_each(|document| self.add_lines(document));
        };
        // A message may quote `0x10` as it is written, or as 16.
        for document in documents.iter().flat_map(|document| [as_written(document), document.to_json()]) {
            self.search(&document, nesting);
            for patch in items(&document).filter(|_| patches_secret) {
                self.add_secret(patch);
                self.add_operation(patch);
            }
        }
    }

    fn add_secret(&mut self, secret: &Value) {
        for values in fields(secret, "data").chain(fields(secret, "stringData")) {
            self.add_scalars(values);
            // kustomize makes a key of a value that stands alone in an env file, and Kubernetes quotes a bad key.
            let is_key = |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
            let keys = values.as_object().into_iter().flat_map(|values| values.keys());
            keys.filter(|key| !is_key(key)).for_each(|key| self.add(key));
        }
    }

    /// One operation of a JSON patch.
    fn add_operation(&mut self, operation: &Value) {
        if !operation["path"].as_str().is_some_and(|path| path.starts_with("/metadata") || path == "/type") {
            self.add_scalars(&operation["value"]);
        }
    }

    fn add_generator(&mut self, generator: &Value) {
        let texts = |name| fields(generator, name).flat_map(items).filter_map(Value::as_str);
        for literal in fields(generator, "literals").flat_map(items) {
            match literal {
                Value::String(literal) => self.add_assignment(literal),
                // `key=a: b` without quotes is a map.
                _ => literal.as_object().into_iter().flatten().for_each(|(start, rest)| {
                    self.add_assignment(start);
                    self.add_scalars(rest);
                }),
            }
        }
        self.references.extend(texts("envs").chain(texts("env")).map(|file| (file.to_owned(), Holds::Assignments)));
        let files = texts("files").map(|source| source.split_once('=').map_or(source, |(_, file)| file));
        self.references.extend(files.map(|file| (file.to_owned(), Holds::OneValue)));
    }

    /// `key=value`, or a value whose key was forgotten.
    fn add_assignment(&mut self, line: &str) {
        if !line.trim_start().starts_with('#') {
            self.add(line.split_once('=').map_or(line, |(_, value)| value).trim().trim_matches(['"', '\'']));
        }
    }

    /// All that may be a value in YAML which cannot be parsed.
    fn add_lines(&mut self, document: &str) {
        const STRUCTURE: [&str; 9] =
            ["apiVersion", "kind", "name", "namespace", "type", "op", "path", "behavior", "immutable"];
        self.has_unread_secret = true;
        for line in document.lines().map(|line| line.trim().trim_start_matches("- ")) {
            let (key, value) = line.split_once(": ").unwrap_or(("", line));
            let is_file = [".yaml", ".yml", ".json", ".env"].iter().any(|extension| value.ends_with(extension));
            if STRUCTURE.contains(&key.trim_matches('"')) || value.ends_with(':') || is_file {
                continue;
            }
            // A parser names an alias or a tag without its sign.
            let value = value.trim_matches(|c: char| c.is_whitespace() || "\"'*&!|>{}[],-".contains(c));
            self.add(value);
            self.add_assignment(value);
            if let Some((_, start)) = key.split_once('=') {
                self.add(start);
            }
        }
    }

    fn add_scalars(&mut self, node: &Value) {
        match node {
            Value::Null => {}
            Value::String(text) => self.add(text),
            Value::Bool(_) | Value::Number(_) => self.add(&node.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.add_scalars(item)),
            Value::Object(fields) => fields.values().for_each(|value| self.add_scalars(value)),
        }
    }

    /// People put plain text under `data`, and base64 under `stringData`, so a value counts as both.
    fn add(&mut self, value: &str) {
        let decoded = STANDARD.decode(value.split_ascii_whitespace().collect::<String>()).ok();
        self.values.extend(decoded.and_then(|bytes| String::from_utf8(bytes).ok()));
        self.values.insert(value.to_owned());
    }
}

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

fn announces_secret(line: &str) -> bool {
    let line: String = line.chars().filter(|c| !c.is_whitespace() && !"\"'".contains(*c)).collect();
    let line = line.to_ascii_lowercase();
    ["kind:secret", "secretgenerator:", "stringdata:", "path:/stringdata"].iter().any(|sign| line.contains(sign))
}

fn fields<'a>(node: &'a Value, name: &'a str) -> impl Iterator<Item = &'a Value> {
    let fields = node.as_object().into_iter().flatten();
    fields.filter(move |(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// The items of a list, or one thing that was written in place of a list.
fn items(node: &Value) -> impl Iterator<Item = &Value> {
    node.as_array().map_or(std::slice::from_ref(node), Vec::as_slice).iter()
}

fn as_written(node: &yaml::Node) -> Value {
    match &node.value {
        yaml::Value::List(items) => items.iter().map(as_written).collect(),
        yaml::Value::Map(fields) => fields.iter().map(|field| (&*field.key.text, as_written(&field.value))).collect(),
        yaml::Value::Scalar(_) => node.text().into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::content::compose::testing::file;

    #[test]
    fn a_rendered_secret_gives_its_values_but_not_its_names() {
        let objects = [
            json!({"kind": "Secret", "metadata": {"name": "postgres-auth"}, "type": "Opaque",
                "data": {"text": "aHVudGVy\nMg==", "bytes": "/v8A6Q=="},
                "stringData": {"user": "postgres", "pin": 80417, "later": "${PASSWORD}"}}),
            json!({"kind": "ConfigMap", "data": {"a": "public"}, "valuesFrom": [{"kind": "Secret", "name": "x"}]}),
        ];
        assert_eq!(values_of_manifests(&objects), ["/v8A6Q==", "80417", "aHVudGVy\nMg==", "hunter2"]);
    }

    #[test]
    fn files_give_the_values_of_generators_patches_and_broken_secrets() {
        let kustomization = r#"
            secretGenerator:
              - {name: a, literals: [k=secret-1, secret-2, 'k="secret-3"'], envs: [../a.env], files: [k=key.pem]}
            configMapGenerator: [{name: b, literals: [k=public-1]}]
            patches:
              - {target: {kind: Secret}, patch: "[{op: add, path: /data/k, value: secret-4}]"}
              - {target: {kind: ConfigMap}, patch: "[{op: add, path: /data/k, value: public-2}]"}
              - {target: {kind: Secret}, path: patch.yaml}
              - patch: "{kind: Secret, data: {k: secret-5}}"
        "#;
        let values = values_of_files(&[
            file("a.env", "\u{feff}# public-3\r\nK=secret-6\r\n"),
            file(
                "app/broken.yaml",
                "a: public-4\n---\nkind: Secret\nmetadata:\n  name: public-5\ndata:\n  k: *secret-7",
            ),
            file("app/key.pem", "secret-8"),
            file("app/kustomization.yaml", kustomization),
            file("app/patch.yaml", "- {op: add, path: /data/k, value: secret-9}"),
        ]);
        assert_eq!(values, (1..=9).map(|n| format!("secret-{n}")).collect::<Vec<_>>());
    }

    #[test]
    fn a_file_counts_as_secret_by_what_it_holds_and_by_what_names_it() {
        let kustomization = "secretGenerator: [{name: a, envs: [secret.env]}]
configMapGenerator: [{name: b, envs: [public.env]}]
patches: [{target: {name: a}, path: secret-patch.yaml}, {target: {name: a}, path: public-patch.yaml}]";
        let files = [
            file("a/kustomization.yaml", kustomization),
            file("a/public-patch.yaml", "- {op: add, path: /metadata/labels/a, value: b}"),
            file("a/public.env", "A=1"),
            file("a/secret-patch.yaml", "- {op: add, path: /data/k, value: b}"),
            file("a/secret.env", "A=1"),
            file("secret/kustomization.yaml", "secretGenerator: [{name: a, files: [k=secret.pem]}"),
            file("secret/secret.pem", "1"),
            file("plugins/public.yaml", "{kind: SecretGenerator, files: [secret.txt]}"),
            file("c/secret.txt", "1"),
            file("c/secret-typo.yaml", "{Kind: secret, data: {a: b}}"),
            file("c/secret-sops.yaml", "a: ENC[AES256_GCM,data:1]\nsops:\n  mac: ENC[AES256_GCM,data:2]"),
            file("c/public.yaml", "valuesFrom: [{kind: Secret, name: a}]\ndata: {a: b}"),
        ];
        let expected = files.iter().filter(|file| file.path.contains("secret")).map(|file| file.path.clone());
        assert_eq!(files_with_values(&files, &BTreeSet::new()), expected.collect());
    }

    #[test]
    fn a_typo_or_a_detour_does_not_uncover_a_file() {
        use crate::content::compose::testing::{file, listing};
        let detour = "configMapGenerator: [{name: c, envs: [e.env]}]\nreplacements: [{targets: [{select: {kind: Secret}, fieldPaths: [data.k]}]}]";
        let files = listing([
            file("a/kustomization.yaml", "secretGenerators: [{name: s, literals: [k=value]}]"),
            file("b/s.yaml", "kind: Secret\nmetadata: {name: s}\nstringdate: {k: value}"),
            file("c/e.env", "k=value"),
            file("c/kustomization.yaml", detour),
        ]);
        let withheld = files_with_values(&files, &BTreeSet::new());
        assert_eq!(
            Vec::from_iter(withheld.iter().map(|path| &**path)),
            ["a/kustomization.yaml", "b/s.yaml", "c/e.env"]
        );
    }
}
