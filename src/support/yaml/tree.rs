//! Events to trees, within bounds on depth and on what aliases expand to.

use std::collections::{HashMap, HashSet};

use super::{Dialect, Error, Field, Node, Position, Scalar, Value, spaces};

const MAX_DEPTH: usize = 100;
/// How much aliases may add to a file, in bytes of text with each node counted as `NODE_WEIGHT`.
pub const MAX_ALIAS_WEIGHT: usize = 16 << 20;
const NODE_WEIGHT: usize = 16;

pub enum Event {
    Scalar(Scalar),
    Alias(String),
    ListStart,
    MapStart,
    End,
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
    is_map: bool,
    anchor: Option<String>,
    children: Vec<Measured>,
}

pub struct Builder<'a> {
    dialect: Dialect,
    /// Gets each document that is not empty, as soon as it has ended.
    take_document: &'a mut dyn FnMut(Node) -> Result<(), Error>,
    open: Vec<Open>,
    /// An anchor has no node until its list or map has ended.
    anchors: HashMap<String, Option<Measured>>,
    pub alias_weight: usize,
    pub max_alias_weight: usize,
}

impl<'a> Builder<'a> {
    pub fn new(dialect: Dialect, take_document: &'a mut dyn FnMut(Node) -> Result<(), Error>) -> Self {
        let (open, anchors) = (Vec::new(), HashMap::new());
        Self { dialect, take_document, open, anchors, alias_weight: 0, max_alias_weight: MAX_ALIAS_WEIGHT }
    }

    pub fn push(&mut self, at: Position, event: Event, anchor: Option<String>) -> Result<(), Error> {
        if let Some(anchor) = &anchor {
            self.anchors.insert(anchor.clone(), None);
        }
        let (done, anchor) = match event {
            Event::Scalar(scalar) => (self.scalar(at, scalar)?, anchor),
            Event::Alias(name) => (self.alias(at, &name)?, None),
            Event::ListStart | Event::MapStart => {
                self.open.push(Open { at, is_map: matches!(event, Event::MapStart), anchor, children: Vec::new() });
                return check_depth(at, self.open.len());
            }
            Event::End => {
                let Some(mut collection) = self.open.pop() else { return Ok(()) };
                let anchor = collection.anchor.take();
                (close(collection, self.dialect)?, anchor)
            }
        };
        // An anchor of the same name inside a collection comes later in the text, and stays.
        if let Some(slot) = anchor.and_then(|anchor| self.anchors.get_mut(&anchor)) {
            slot.get_or_insert_with(|| done.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(done),
            None => {
                self.anchors = HashMap::new();
                if !done.node.is_null() {
                    (self.take_document)(done.node)?;
                }
            }
        }
        Ok(())
    }

    fn scalar(&self, at: Position, scalar: Scalar) -> Result<Measured, Error> {
        if self.dialect != Dialect::Generated {
            let map = self.open.last().filter(|parent| parent.is_map && parent.children.len() % 2 == 1);
            let key = map.and_then(|map| map.children.last());
            spaces::check(&scalar, at, key.is_some_and(|key| key.node.at.line == at.line))?;
        }
        let weight = NODE_WEIGHT + scalar.text.len() + scalar.tag.as_deref().map_or(0, str::len);
        Ok(Measured { node: Node { at, value: Value::Scalar(scalar) }, weight, depth: 0 })
    }

    /// The errors leave out the name, which may be a password that starts with `*`.
    fn alias(&mut self, at: Position, name: &str) -> Result<Measured, Error> {
        let aliased = match self.anchors.get(name) {
            Some(Some(aliased)) => aliased,
            Some(None) => return Err(Error::new(at, "", "an alias cannot hold itself")),
            None => return Err(Error::new(at, "", "an alias has no anchor; quote text that starts with *")),
        };
        self.alias_weight += aliased.weight;
        if self.alias_weight > self.max_alias_weight {
            return Err(Error::new(at, "", "aliases expand to more than 16 MiB; write the values out"));
        }
        check_depth(at, self.open.len() + aliased.depth)?;
        Ok(aliased.clone())
    }
}

fn check_depth(at: Position, depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH { Err(Error::new(at, "", format!("nested more than {MAX_DEPTH} deep"))) } else { Ok(()) }
}

fn close(collection: Open, dialect: Dialect) -> Result<Measured, Error> {
    let weight = NODE_WEIGHT + collection.children.iter().map(|child| child.weight).sum::<usize>();
    let depth = 1 + collection.children.iter().map(|child| child.depth).max().unwrap_or(0);
    let children = collection.children.into_iter().map(|child| child.node);
    let value = match (collection.is_map, dialect) {
        (false, _) => Value::List(children.collect()),
        (true, Dialect::Sheaf | Dialect::Generated) => Value::Map(each_once(written_fields(children)?)?.into()),
        (true, _) => Value::Map(last_of_each(written_fields(children)?)?.into()),
    };
    Ok(Measured { node: Node { at: collection.at, value }, weight, depth })
}

fn written_fields(mut children: impl Iterator<Item = Node>) -> Result<Vec<Field>, Error> {
    let mut fields = Vec::new();
    while let (Some(key), Some(value)) = (children.next(), children.next()) {
        let Value::Scalar(scalar) = key.value else {
            return Err(Error::new(key.at, "", "a key must be text; if this is a template, render it first"));
        };
        fields.push(Field { key: scalar, key_at: key.at, value, is_repeated: false });
    }
    Ok(fields)
}

/// What a `<<` brings in, the strongest first. `None` for any other field.
fn inherited(field: &Field) -> Result<Option<Vec<Field>>, Error> {
    if &*field.key.text != "<<"
        || !field.key.tag.as_deref().map_or(field.key.plain, |tag| matches!(tag, "!" | "!!merge"))
    {
        return Ok(None);
    }
    let value = &field.value;
    let maps = if matches!(value.value, Value::List(_)) { value.items() } else { std::slice::from_ref(value) };
    if !maps.iter().all(|map| matches!(map.value, Value::Map(_))) {
        return Err(Error::new(field.key_at, "<<", "takes a map or a list of maps"));
    }
    Ok(Some(maps.iter().flat_map(Node::fields).cloned().collect()))
}

fn each_once(written: Vec<Field>) -> Result<Vec<Field>, Error> {
    let (mut fields, mut weaker, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for field in written {
        match inherited(&field)? {
            Some(inherited) => weaker.extend(inherited),
            None if seen.insert(field.key.text.clone()) => fields.push(field),
            None => return Err(field.given_twice()),
        }
    }
    fields.extend(weaker.into_iter().filter(|field| seen.insert(field.key.text.clone())));
    Ok(fields)
}

fn last_of_each(written: Vec<Field>) -> Result<Vec<Field>, Error> {
    let (mut fields, mut places, mut own_keys) = (Vec::<Field>::new(), HashMap::new(), HashSet::new());
    let mut set = |field: Field| match *places.entry(field.key.as_key()).or_insert(fields.len()) {
        place if place < fields.len() => fields[place] = field,
        _ => fields.push(field),
    };
    for field in written {
        match inherited(&field)? {
            Some(inherited) => inherited.into_iter().rev().for_each(&mut set),
            None => set(Field { is_repeated: !own_keys.insert(field.key.as_key()), ..field }),
        }
    }
    Ok(fields)
}
