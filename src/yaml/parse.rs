//! Bytes to trees.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use saphyr_parser::{Event, Marker, Parser, ScalarStyle, Tag};

use super::{Error, Field, Node, Position, Scalar, Value};

const MAX_DEPTH: usize = 100;
/// How much aliases may add to a file, in bytes of text with each node counted as `NODE_WEIGHT`.
const MAX_ALIAS_WEIGHT: usize = 16 << 20;
const NODE_WEIGHT: usize = 16;
/// A `%TAG` directive repeats its prefix in every tag that uses it.
const MAX_TAG_LENGTH: usize = 256;
/// The parser undoes a tag's escapes, without which these would end it.
const ESCAPED_IN_TAG: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'!')
    .add(b'"')
    .add(b'%')
    .add(b',')
    .add(b'<')
    .add(b'>')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// The documents of a YAML or JSON file, without the empty ones.
pub fn parse(bytes: &[u8]) -> Result<Vec<Node>, Error> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        let line = text.lines().position(|line| line.contains(['\u{fffd}', '\0'])).unwrap_or(0) + 1;
        let message = "the text is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8";
        return Err(Error::new(Position { line, column: 1 }, "", message));
    }
    documents(&text).or_else(|error| {
        // JSON has a few spellings that YAML lacks, such as surrogate pairs.
        let json = serde_json::from_str::<serde_json::Value>(&text).map_err(|_| error.clone())?;
        if error.field.is_empty() { documents(&json.to_string()) } else { Err(error) }
    })
}

/// A node with the size and depth that it has once its aliases are expanded.
#[derive(Clone)]
struct Measured {
    node: Node,
    weight: usize,
    depth: usize,
}

struct Open {
    at: Position,
    anchor: usize,
    children: Vec<Measured>,
}

fn documents(text: &str) -> Result<Vec<Node>, Error> {
    let mut documents = Vec::new();
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, Measured> = HashMap::new();
    let mut alias_weight = 0;
    for event in Parser::new_from_str(text) {
        let (event, span) = event
            .map_err(|error| Error::new(position(error.marker()), "", format!("not valid YAML: {}", error.info())))?;
        let at = position(&span.start);
        if let Event::Scalar(.., Some(tag)) | Event::SequenceStart(_, Some(tag)) | Event::MappingStart(_, Some(tag)) =
            &event
            && tag.handle.len() + tag.suffix.len() > MAX_TAG_LENGTH
        {
            return Err(Error::new(at, "", format!("a tag is longer than {MAX_TAG_LENGTH} bytes; shorten it")));
        }
        let (done, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => (scalar(at, &text, style, tag), anchor),
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push(Open { at, anchor, children: Vec::new() });
                check_depth(at, open.len())?;
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(collection) = open.pop() else { continue };
                let anchor = collection.anchor;
                (close(collection, event == Event::MappingEnd)?, anchor)
            }
            Event::Alias(anchor) => {
                let aliased = anchors.get(&anchor).ok_or_else(|| Error::new(at, "", "an alias cannot hold itself"))?;
                alias_weight += aliased.weight;
                if alias_weight > MAX_ALIAS_WEIGHT {
                    return Err(Error::new(at, "", "aliases expand to more than 16 MiB; write the values out"));
                }
                check_depth(at, open.len() + aliased.depth)?;
                (aliased.clone(), 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, done.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(done),
            None if done.node.is_null() => {}
            None => documents.push(done.node),
        }
    }
    Ok(documents)
}

fn position(marker: &Marker) -> Position {
    Position { line: marker.line(), column: marker.col() + 1 }
}

fn check_depth(at: Position, depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH { Err(Error::new(at, "", format!("nested more than {MAX_DEPTH} deep"))) } else { Ok(()) }
}

fn scalar(at: Position, text: &str, style: ScalarStyle, tag: Option<Cow<'_, Tag>>) -> Measured {
    let escaped = |part: &str| utf8_percent_encode(part, ESCAPED_IN_TAG).to_string();
    let tag = tag.map(|tag| match (tag.handle.as_str(), tag.suffix.as_str()) {
        (_, suffix) if tag.is_yaml_core_schema() => format!("!!{}", escaped(suffix)),
        ("!", suffix) => format!("!{}", escaped(suffix)),
        ("", "!") => "!".to_owned(),
        (handle, suffix) => format!("!<{}{}>", escaped(handle), escaped(suffix)),
    });
    let weight = NODE_WEIGHT + text.len() + tag.as_ref().map_or(0, String::len);
    let value =
        Value::Scalar(Scalar { text: text.into(), plain: style == ScalarStyle::Plain, tag: tag.map(Into::into) });
    Measured { node: Node { at, value }, weight, depth: 0 }
}

fn close(collection: Open, is_map: bool) -> Result<Measured, Error> {
    let weight = NODE_WEIGHT + collection.children.iter().map(|child| child.weight).sum::<usize>();
    let depth = 1 + collection.children.iter().map(|child| child.depth).max().unwrap_or(0);
    let children = collection.children.into_iter().map(|child| child.node);
    let value = if is_map { Value::Map(fields(children)?.into()) } else { Value::List(children.collect()) };
    Ok(Measured { node: Node { at: collection.at, value }, weight, depth })
}

fn fields(mut children: impl Iterator<Item = Node>) -> Result<Vec<Field>, Error> {
    let (mut fields, mut inherited) = (Vec::new(), Vec::new());
    let mut seen = HashSet::new();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let key_at = key.at;
        let Value::Scalar(key) = key.value else {
            return Err(Error::new(key_at, "", "a key must be text; if this is a template, render it first"));
        };
        if key.plain && &*key.text == "<<" {
            let maps = if matches!(value.value, Value::List(_)) { value.items() } else { std::slice::from_ref(&value) };
            for map in maps {
                let Value::Map(merged) = &map.value else {
                    return Err(Error::new(key_at, "<<", "takes a map or a list of maps"));
                };
                inherited.extend(merged.iter().cloned());
            }
        } else if seen.insert(key.text.clone()) {
            fields.push(Field { key, key_at, value });
        } else {
            return Err(Error::new(
                key_at,
                &key.text,
                "is given twice; remove one, or separate documents with \"---\"",
            ));
        }
    }
    fields.extend(inherited.into_iter().filter(|field| seen.insert(field.key.text.clone())));
    Ok(fields)
}
