//! Manifests, as people save them, to valid objects.

use crate::{
    model::{
        Ability, DependencyKind, GitSource, Key, Kind, Object,
        git_url::GitUrl,
        limits::{Limits, format_size},
        validate,
    },
    support::{
        suggest,
        yaml::{self, Error, Node, Strict, Value},
    },
};

/// kubectl copies the whole manifest here, a Secret's values included.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object with the tree that it came from, for errors found later.
pub struct Document {
    pub object: Object,
    pub node: Node,
}

impl Document {
    /// The rules that depend on how a server was started.
    pub fn admit(&self, allow_local: bool, limits: &Limits) -> Result<(), Error> {
        if serde_json::to_vec(&self.object).is_ok_and(|json| json.len() as u64 > limits.max_object_size) {
            let limit = format_size(limits.max_object_size);
            return Err(self.error(
                "metadata.name",
                format!("the object is larger than {limit}; shorten it, or raise --max-object-size"),
            ));
        }
        let (spec, at) = match &self.object {
            Object::Bundle(bundle) => (&bundle.spec, "spec"),
            Object::BundleSet(set) => (&set.spec.bundle.spec, "spec.bundle.spec"),
            _ => return Ok(()),
        };
        limits
            .check_includes(spec.includes.len(), 0)
            .map_err(|message| self.error(&format!("{at}.includes"), message))?;
        let is_local = |git: &Option<GitSource>| {
            !allow_local && git.as_ref().is_some_and(|git| matches!(GitUrl::parse(&git.url), Ok(GitUrl::Local(_))))
        };
        let field = match &self.object {
            Object::BundleSet(set) if is_local(&set.spec.git) => Some("spec.git.url".to_owned()),
            _ => spec
                .includes
                .iter()
                .position(|it| is_local(&it.git))
                .map(|index| format!("{at}.includes[{index}].git.url")),
        };
        field.map_or(Ok(()), |field| Err(self.error(&field, validate::LOCAL_REFUSED)))
    }

    /// The same, for a server that takes manifests itself, and so has no cluster.
    pub fn admit_without_cluster(&self, allow_local: bool, limits: &Limits) -> Result<(), Error> {
        let consumer = match &self.object {
            Object::Consumer(consumer) => Some((&consumer.spec, "spec")),
            Object::BundleSet(set) => set.spec.consumer.spec.as_ref().map(|spec| (spec, "spec.consumer.spec")),
            _ => None,
        };
        if let Some((spec, at)) = consumer {
            let edge =
                spec.depends_on.iter().position(|it| it.kind.is_some_and(|kind| kind != DependencyKind::Consumer));
            let field = spec.target.flux.as_ref().map(|_| format!("{at}.target.flux"));
            if let Some(field) = field.or(edge.map(|index| format!("{at}.dependsOn[{index}].kind"))) {
                let fix = "run sheaf serve --kubernetes, and apply the Consumer with kubectl";
                return Err(
                    self.error(&field, format!("names an object of Flux, and this server has no cluster; {fix}"))
                );
            }
        }
        self.admit(allow_local, limits)
    }

    pub fn error(&self, field: &str, message: impl Into<String>) -> Error {
        Error::new(self.node.locate(field), field, message)
    }
}

/// Every object in a file. Those that name no namespace get `namespace`.
pub fn parse(bytes: &[u8], namespace: &str) -> Result<Vec<Document>, Error> {
    nodes(bytes)?.into_iter().map(|node| document(node, namespace)).collect()
}

/// Like [`parse`], but keeps only what `keep` makes of each object, and so needs less memory.
pub fn parse_map<T>(
    bytes: &[u8],
    namespace: &str,
    keep: impl Fn(Document) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let mut kept = Vec::new();
    yaml::parse_each(bytes, |node| {
        objects_in(&node).iter().try_for_each(|node| keep(document(node.clone(), namespace)?).map(|it| kept.push(it)))
    })?;
    Ok(kept)
}

/// The tree of each object in a file, with lists unpacked.
pub fn nodes(bytes: &[u8]) -> Result<Vec<Node>, Error> {
    Ok(yaml::parse(bytes)?.iter().flat_map(objects_in).cloned().collect())
}

/// The items of a `kind: List`, or else the document itself.
pub fn objects_in(document: &Node) -> &[Node] {
    let is_list = document.get("kind").and_then(Node::text).is_none_or(|kind| kind.ends_with("List"));
    match document.get("items").map(|items| &items.value) {
        Some(Value::List(items)) if is_list => items,
        _ => std::slice::from_ref(document),
    }
}

pub fn document(node: Node, namespace: &str) -> Result<Document, Error> {
    let kind = kind(&node)?;
    let mut object = Object::deserialize(kind, Strict(&node.without("status")))
        .map_err(|error| Error { at: error.at.or(Some(node.at)), ..error })?;
    normalize(&mut object, namespace);
    let document = Document { object, node };
    validate::object(&document.object).map_err(|violation| document.error(&violation.field, violation.message))?;
    Ok(document)
}

/// Whether it is plainly another project's object, and not one of Sheaf's with a typo.
pub fn is_foreign(node: &Node) -> bool {
    let field = |name| node.get(name).and_then(Node::text);
    let (Some(api_version), Some(kind)) = (field("apiVersion"), field("kind")) else { return false };
    let is_near = |known: Kind| strsim::osa_distance(&kind.to_lowercase(), known.singular()) <= 1;
    !api_version.starts_with("sheaf") && !Kind::with(Ability::Manifest).into_iter().any(is_near)
}

/// The error for a key such as `apiversion`, in an object that lacks the one that it stands for.
pub fn misspelled_header(node: &Node) -> Option<Error> {
    let mut missing = ["apiVersion", "kind", "metadata"].into_iter().filter(|name| node.get(name).is_none());
    missing.find_map(|name| {
        let is_near =
            |key: &str| key.len() < 16 && strsim::osa_distance(&key.to_lowercase(), &name.to_lowercase()) <= 1;
        let field = node.fields().iter().find(|field| is_near(&field.key.text))?;
        Some(Error::new(field.key_at, &field.key.text, format!("unknown field; did you mean {name:?}?")))
    })
}

fn kind(node: &Node) -> Result<Kind, Error> {
    let error = |field: &str, message: String| Error::new(node.locate(field), field, message);
    if !matches!(node.value, Value::Map(_)) {
        return Err(error("", "expected an object with apiVersion, kind and metadata".into()));
    }
    if let Some(error) = misspelled_header(node) {
        return Err(error);
    }
    let kinds = Kind::with(Ability::Manifest);
    let names: Vec<String> = kinds.iter().map(Kind::to_string).collect();
    let Some(text) = node.get("kind").and_then(Node::text) else {
        return Err(error("kind", format!("is required; add one of {}", names.join(", "))));
    };
    let Some(kind) = kinds.into_iter().find(|kind| kind.to_string() == text) else {
        let hint = suggest::hint(text, names.iter().map(String::as_str));
        return Err(error("kind", format!("{text:?} is not one of {}{hint}", names.join(", "))));
    };
    if node.get("apiVersion").and_then(Node::text) != Some(kind.api_version()) {
        return Err(error("apiVersion", format!("must be {} for a {kind}", kind.api_version())));
    }
    Ok(kind)
}

/// Fills in the namespace and drops what only a server may set.
fn normalize(object: &mut Object, namespace: &str) {
    let metadata = object.metadata_mut();
    if metadata.namespace.is_empty() {
        metadata.namespace = namespace.to_owned();
    }
    metadata.annotations.remove(LAST_APPLIED);
    metadata.uid.clear();
    metadata.generation = 0;
    metadata.creation_timestamp = None;
    metadata.deletion_timestamp = None;
    object.normalize();
}

/// The one object in the body of a request for `kind` and `key`.
pub fn single(bytes: &[u8], kind: Kind, key: &Key) -> Result<Document, Error> {
    let mut documents = parse(bytes, &key.namespace)?;
    let (Some(document), true) = (documents.pop(), documents.is_empty()) else {
        return Err(serde::de::Error::custom("the body must hold exactly one object"));
    };
    let found = document.object.id();
    let (field, expected) = if found.kind != kind {
        ("kind", kind.to_string())
    } else if found.key.name != key.name {
        ("metadata.name", key.name.clone())
    } else if found.key.namespace != key.namespace {
        ("metadata.namespace", key.namespace.clone())
    } else {
        return Ok(document);
    };
    Err(document.error(field, format!("must be {expected:?}, as in the URL")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "apiVersion: sheaf.dev/v1\nkind: Bundle\nmetadata:\n  name: shop\nspec:\n  includes:\n    - name: app\n      git:\n        url: https://git.example.com/shop.git\n        ref:\n          tag: 1.10\n";

    fn objects(bytes: impl AsRef<[u8]>) -> Vec<Object> {
        parse(bytes.as_ref(), "default").unwrap().into_iter().map(|document| document.object).collect()
    }

    fn error(text: &str) -> String {
        parse(text.as_bytes(), "default").err().unwrap().to_string()
    }

    #[test]
    fn a_tag_that_looks_like_a_number_stays_text() {
        let json = serde_json::to_value(&objects(CLEAN)[0]).unwrap();
        assert_eq!(json["spec"]["includes"][0]["git"]["ref"]["tag"], "1.10");
    }

    #[test]
    fn manifests_read_the_same_however_they_were_saved() {
        let clean = objects(CLEAN);
        let json = serde_json::to_string_pretty(&clean[0]).unwrap();
        let utf16 = |to_bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
            format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).encode_utf16().flat_map(to_bytes).collect()
        };
        let from_server = "  name: shop\n  uid: abc\n  resourceVersion: \"7\"\n  generation: 3\n  creationTimestamp: null\n  managedFields: [{manager: kubectl}]\n";
        let variants: Vec<Vec<u8>> = vec![
            CLEAN.replace('\n', "\r\n").into(),
            format!("\u{feff}{CLEAN}").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            format!("# first\n---\n---\n{CLEAN}# last\n---\n").into(),
            CLEAN.replace("          tag: 1.10", "          <<: &pinned {tag: 1.10}").into(),
            json.replace("  ", "\t").into(),
            format!("{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [{json}]}}").into(),
            (CLEAN.replace("  name: shop\n", from_server) + "status: {anything: 1}\n").into(),
        ];
        for variant in variants {
            assert_eq!(objects(&variant), clean, "{}", String::from_utf8_lossy(&variant));
        }
    }

    #[test]
    fn json_may_spell_characters_as_surrogate_pairs() {
        let text = r#"{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"k":"\ud83d\ude00"}}"#;
        assert_eq!(serde_json::to_value(&objects(text)[0]).unwrap()["data"]["k"], "😀");
    }

    #[test]
    fn errors_give_line_field_and_fix() {
        for (from, to, expected) in [
            (
                "      git:",
                "      frompath: a\n      git:",
                "8:7: spec.includes[0].frompath: unknown field; did you mean \"fromPath\"?",
            ),
            ("spec:", "spec:\n  interval: 5", "6:3: spec.interval: \"5\" is not a duration"),
            ("spec:", "spec:\n  suspend: \"no\"", "6:3: spec.suspend: expected true or false, found quoted text"),
            ("      git:", "      onConflict: merge\n      git:", "did you mean \"Merge\"?"),
            (
                "      git:",
                "      toPath: ../up\n      git:",
                "8:7: spec.includes[0].toPath: \"../up\" leaves the root",
            ),
            ("kind: Bundle", "kind: Bundel", "2:1: kind: \"Bundel\" is not one of"),
            ("apiVersion", "apiversion", "1:1: apiversion: unknown field; did you mean \"apiVersion\"?"),
            ("- name: app\n     ", "-", "7:7: spec.includes[0].name: is required"),
            ("spec:", "spec: {}\nspec:", "6:1: spec: is given twice"),
        ] {
            let message = error(&CLEAN.replace(from, to));
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn errors_do_not_quote_credentials() {
        let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n";
        for text in [
            CLEAN.replace("https://", "https://me:hunter2@"),
            CLEAN.replace("https://", "https://hunter2@"),
            format!("{secret}data: {{password: hunter2!}}"),
            format!("{secret}stringData: hunter2"),
            format!("{secret}stringData: {{password: [hunter2]}}"),
        ] {
            assert!(!error(&text).contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn alias_explosions_and_deep_nesting_are_refused() {
        let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n".to_owned();
        for level in 1..12 {
            bomb += &format!("a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 9].join(", "));
        }
        assert!(error(&bomb).contains("aliases expand"));
        let tagged = |length| format!("a: &a !{} x\nb: [{}]", "t".repeat(length), "*a,".repeat(100_000));
        assert!(error(&tagged(200)).contains("aliases expand"));
        assert!(error(&tagged(300)).contains("a tag is longer"));
        assert!(error(&format!("%TAG !e! {}\n--- !e!a []", "t".repeat(300))).contains("a tag is longer"));
        assert!(error(&"- ".repeat(5000)).contains("nested more than"));
    }
}
