//! From a directory to the objects that a set wants for it, and the marks by which it knows them again.

use serde_json::{Map, Value, json};

use super::{BundleSet, DirectoryPattern, MemberMetadata, pattern::Captures};
use crate::{
    model::{
        Key, Kind, Metadata, Object,
        limits::{Limits, format_size},
        validate::{self, Checked, Violation},
    },
    support::hash::Digest,
};

/// The label with the name of a member's set.
const SET: &str = "sheaf.dev/bundleset";
/// The annotation with a member's directory.
pub const DIRECTORY: &str = "sheaf.dev/directory";
/// The set's UID and the member's own name. The name keeps a copy of a member from counting as one.
const OWNER: &str = "sheaf.dev/owner";
/// A hash of what the set last wrote.
const RENDERED: &str = "sheaf.dev/rendered";

/// Of all the members of one set.
const MAX_TOTAL_SIZE: usize = 64 << 20;
/// What each text, list and map counts as, besides its characters.
const NODE_SIZE: usize = 8;

/// What a set has written on a member.
#[derive(Clone, Copy, PartialEq)]
pub struct Mark<'a> {
    pub set: &'a str,
    pub set_uid: &'a str,
    pub directory: &'a str,
    pub rendered: &'a str,
}

impl<'a> Mark<'a> {
    pub fn of(member: &'a Metadata) -> Option<Self> {
        let annotation = |key: &str| member.annotations.get(key).map(String::as_str);
        let (set_uid, _) = annotation(OWNER)?.split_once('/').filter(|(_, name)| *name == member.name)?;
        let (directory, rendered) = (annotation(DIRECTORY)?, annotation(RENDERED).unwrap_or_default());
        Some(Self { set: member.labels.get(SET)?, set_uid, directory, rendered })
    }

    /// The set that made `member`, or an earlier one of that name.
    pub fn set_of(member: &Metadata) -> Option<Key> {
        Mark::of(member).map(|mark| Key::new(&member.namespace, mark.set))
    }
}

/// A directory's Bundle and then its Consumer, or why it can have none.
pub struct Rendered {
    pub directory: String,
    pub objects: Result<Vec<Object>, String>,
}

/// An error is about the set as a whole.
pub fn render<'a>(
    set: &BundleSet,
    directories: impl IntoIterator<Item = &'a String>,
    limits: &Limits,
) -> Result<Vec<Rendered>, String> {
    let patterns = set.spec.directories.iter().map(|text| DirectoryPattern::parse(text));
    let (patterns, templates) = (patterns.collect::<Result<Vec<_>, _>>()?, Templates::of(set));
    let (mut rendered, mut total) = (Vec::new(), 0);
    for directory in directories {
        let Some(captures) = patterns.iter().find_map(|pattern| pattern.captures(directory)) else { continue };
        let mut room = limits.max_object_size as usize;
        let objects = captures.and_then(|captures| {
            templates.render(directory, &captures, &mut room).map_err(|violation| violation.to_string())
        });
        total += limits.max_object_size as usize - room;
        if total > MAX_TOTAL_SIZE {
            let limit = format_size(MAX_TOTAL_SIZE as u64);
            return Err(format!("the members come to more than {limit}; shorten the templates, or split the set"));
        }
        rendered.push(Rendered { directory: directory.clone(), objects });
    }
    Ok(rendered)
}

/// Refuses a template that no directory could make valid.
pub fn validate_templates(set: &BundleSet) -> Checked {
    // One of these suits each field: a name, a version, or a commit.
    let examples = ["x".to_owned(), "1".to_owned(), "a".repeat(40)];
    let (templates, mut room) = (Templates::of(set), MAX_TOTAL_SIZE);
    for pattern in set.spec.directories.iter().filter_map(|text| DirectoryPattern::parse(text).ok()) {
        let faults = examples.iter().map(|value| {
            let directory = pattern.example(value);
            let captures = pattern.captures(&directory)?.ok()?;
            templates.render(&directory, &captures, &mut room).err()
        });
        if let Some(first) = faults.collect::<Option<Vec<_>>>().and_then(|faults| faults.into_iter().next()) {
            let message = format!("for a directory such as {:?}: {}", pattern.example("x"), first.message);
            return Err(Violation { message, ..first });
        }
    }
    Ok(())
}

struct Templates<'a> {
    set: &'a BundleSet,
    bundle: Value,
    consumer: Option<Value>,
}

impl<'a> Templates<'a> {
    fn of(set: &'a BundleSet) -> Self {
        let manifest = |kind: Kind, metadata: &MemberMetadata, spec: Value| json!({"apiVersion": kind.api_version(), "kind": kind, "metadata": metadata, "spec": spec});
        let (bundle, consumer) = (&set.spec.bundle, &set.spec.consumer);
        let consumer = consumer.spec.clone().map(|mut spec| {
            let mut metadata = consumer.metadata.clone();
            for name in [&mut metadata.name, &mut spec.bundle_ref.name].into_iter().filter(|name| name.is_empty()) {
                name.clone_from(&bundle.metadata.name);
            }
            manifest(Kind::Consumer, &metadata, json!(spec))
        });
        Self { set, bundle: manifest(Kind::Bundle, &bundle.metadata, json!(bundle.spec)), consumer }
    }

    fn render(&self, directory: &str, captures: &Captures<'_>, room: &mut usize) -> Result<Vec<Object>, Violation> {
        let templates = [(Kind::Bundle, Some(&self.bundle)), (Kind::Consumer, self.consumer.as_ref())];
        let mut objects = Vec::new();
        for (kind, template) in templates.into_iter().filter_map(|(kind, template)| Some((kind, template?))) {
            let field = format!("spec.{}", kind.singular());
            let refuse = |message: String| Violation { field: field.clone(), message };
            let filled = fill(template, captures, room).ok_or_else(|| {
                refuse("is too large once it is filled in; shorten it, or raise --max-object-size".into())
            })?;
            let rendered = Digest::of(filled.to_string()).short();
            let mut object = Object::deserialize(kind, filled).map_err(|error| refuse(error.to_string()))?;
            let (set, member) = (&self.set.metadata, object.metadata_mut());
            member.namespace.clone_from(&set.namespace);
            member.labels.insert(SET.into(), set.name.clone());
            let marks =
                [(OWNER, format!("{}/{}", set.uid, member.name)), (DIRECTORY, directory.into()), (RENDERED, rendered)];
            member.annotations.extend(marks.map(|(key, value)| (key.to_owned(), value)));
            validate::within(&field, validate::object(&object))?;
            objects.push(object);
        }
        Ok(objects)
    }
}

fn fill(template: &Value, captures: &Captures<'_>, room: &mut usize) -> Option<Value> {
    *room = room.checked_sub(NODE_SIZE)?;
    Some(match template {
        Value::String(text) => captures.fill(text, room)?.into(),
        Value::Array(items) => items.iter().map(|item| fill(item, captures, room)).collect::<Option<_>>()?,
        Value::Object(fields) => {
            let filled =
                fields.iter().map(|(key, value)| Some((captures.fill(key, room)?, fill(value, captures, room)?)));
            filled.collect::<Option<Map<_, _>>>()?.into()
        }
        other => other.clone(),
    })
}
