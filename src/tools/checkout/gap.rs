//! What could not be read, and which objects it may hold.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{FluxTargetKind, Id, Key, Kind};

/// How Flux's variables, Go's and the Flux Operator's templates, and SOPS's values begin and end.
const PLACEHOLDERS: [(&str, &str); 5] = [("${", "}"), ("$(", ")"), ("{{", "}}"), ("<<", ">>"), ("ENC[", "]")];

#[derive(Clone, Debug, PartialEq)]
pub struct Gap {
    /// A clause that begins with the place, if there is one.
    pub why: String,
    /// The kind, the namespace and the name of what may be there. An absent part may be anything.
    holds: Vec<(Option<Kind>, Option<String>, Option<String>)>,
}

/// Whether a name has a part that only a cluster can fill in.
pub fn is_unresolved(text: &str) -> bool {
    PLACEHOLDERS.iter().any(|(start, _)| text.contains(start))
}

fn may_become(pattern: &str, text: &str) -> bool {
    let Some(start) = PLACEHOLDERS.iter().filter_map(|(start, _)| pattern.find(start)).min() else {
        return pattern == text;
    };
    let ends = PLACEHOLDERS.iter().filter_map(|(_, end)| Some(pattern.rfind(end)? + end.len()));
    let end = ends.max().filter(|end| *end > start).unwrap_or(pattern.len());
    text.strip_prefix(&pattern[..start]).is_some_and(|rest| rest.ends_with(&pattern[end..]))
}

impl Gap {
    pub fn anything(why: String) -> Self {
        Self::within(why, None, "")
    }

    /// Worth a mention, but Flux gets nothing from there either.
    pub fn nothing(why: String) -> Self {
        Self { why, holds: Vec::new() }
    }

    /// An empty namespace is any.
    pub fn within(why: String, kind: Option<Kind>, namespace: &str) -> Self {
        Self { why, holds: vec![(kind, (!namespace.is_empty()).then(|| namespace.to_owned()), None)] }
    }

    /// Objects whose names may have placeholders. An empty namespace is any.
    pub fn named(why: String, ids: impl IntoIterator<Item = Id>) -> Self {
        let shape = |Id { kind, key }| (Some(kind), Some(key.namespace).filter(|it| !it.is_empty()), Some(key.name));
        Self { why, holds: ids.into_iter().map(shape).collect() }
    }

    /// For text that is not YAML, unless it names neither of Flux's kinds.
    pub(super) fn in_template(why: String, text: &str) -> Option<Self> {
        static NAME: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r#"metadata"?:(?s:.)*?\bname"?: *["']?([^\r\n,#"']*)"#).ok());
        let is_there = |kind: &Kind| text.contains(kind.group()) && text.contains(&kind.to_string());
        let kinds: Vec<Kind> = FluxTargetKind::ALL.map(Kind::from).into_iter().filter(is_there).collect();
        let names = NAME.iter().flat_map(|pattern| pattern.captures_iter(text)).map(|found| {
            let name = found[1].trim();
            if is_unresolved(name) { name } else { name.trim_end_matches(['}', ' ']) }.to_owned()
        });
        let ids = names.flat_map(|name| kinds.iter().map(move |kind| Id::new(*kind, Key::new("", &name))));
        (!kinds.is_empty()).then(|| Self::named(why, ids))
    }

    pub fn holds_nothing(&self) -> bool {
        self.holds.is_empty()
    }

    pub fn may_hold(&self, id: &Id) -> bool {
        let fits = |pattern: &Option<String>, text| pattern.as_ref().is_none_or(|pattern| may_become(pattern, text));
        self.holds.iter().any(|(kind, namespace, name)| {
            kind.is_none_or(|kind| kind == id.kind) && fits(namespace, &id.key.namespace) && fits(name, &id.key.name)
        })
    }
}
