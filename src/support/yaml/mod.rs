//! YAML as a tree that remembers where each node stood and how each scalar was written.

mod cost;
mod de;
pub mod encoding;
mod json;
mod parse;
mod scan;
mod scan_json;
mod spaces;
mod stand_ins;
#[cfg(test)]
mod tests;
mod tree;

use std::{fmt, sync::Arc};

pub use cost::Cost;
pub use de::Strict;
pub use parse::{Dialect, parse, parse_as, parse_each, parse_text, text_of};

/// What ends a line in YAML 1.1, besides `\r`.
pub const LINE_BREAKS: [char; 4] = ['\n', '\u{85}', '\u{2028}', '\u{2029}'];

/// Both count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    /// The place of a byte in `text`.
    pub fn of(text: &str, offset: usize) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let in_line = before.rsplit('\n').next().unwrap_or_default();
        Self { line: before.matches('\n').count() + 1, column: in_line.chars().count() + 1 }
    }
}

/// Aliases and merge keys are resolved. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Node {
    pub at: Position,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Scalar(Scalar),
    List(Arc<[Node]>),
    Map(Arc<[Field]>),
}

#[derive(Clone, Debug)]
pub struct Field {
    pub key: Scalar,
    pub key_at: Position,
    pub value: Node,
    /// The key was given before, and this value has replaced that one.
    pub is_repeated: bool,
}

impl Field {
    pub fn given_twice(&self) -> Error {
        Error::new(self.key_at, &self.key.text, "is given twice; remove one, or separate documents with \"---\"")
    }
}

/// A scalar stays text until its reader says what type it expects, so `1.10` is never 1.1.
#[derive(Clone, Debug)]
pub struct Scalar {
    pub text: Arc<str>,
    /// Written without quotes or block style, so that its type depends on its text.
    pub plain: bool,
    /// Such as `!!str`.
    pub tag: Option<Arc<str>>,
}

impl Scalar {
    fn is_typed_by_text(&self) -> bool {
        self.tag.as_deref().map_or(self.plain, |tag| matches!(tag, "!!null" | "!!bool" | "!!int" | "!!float"))
    }

    pub fn is_null(&self) -> bool {
        self.is_typed_by_text() && matches!(&*self.text, "" | "~" | "null" | "Null" | "NULL")
    }

    /// By the rules of YAML 1.1, which kubectl and Helm follow.
    pub fn as_bool(&self) -> Option<bool> {
        match &*self.text {
            _ if !self.is_typed_by_text() => None,
            "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => Some(true),
            "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => Some(false),
            _ => None,
        }
    }

    fn as_integer(&self) -> Option<i64> {
        self.text.parse().ok().filter(|_| self.is_typed_by_text())
    }
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar(scalar) if scalar.is_null())
    }

    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar(scalar) if !scalar.is_null() => Some(&scalar.text),
            _ => None,
        }
    }

    pub fn fields(&self) -> &[Field] {
        match &self.value {
            Value::Map(fields) => fields,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.fields().iter().find(|field| &*field.key.text == key).map(|field| &field.value)
    }

    /// The same map without one key.
    pub fn without(&self, key: &str) -> Node {
        let kept = self.fields().iter().filter(|field| &*field.key.text != key).cloned();
        Node { at: self.at, value: Value::Map(kept.collect()) }
    }

    /// Where the field at a path such as `spec.includes[0].name` stands, or its nearest parent.
    pub fn locate(&self, path: &str) -> Position {
        let (mut node, mut at) = (self, self.at);
        for step in path.split(['.', '[']) {
            let next = match step.strip_suffix(']').and_then(|index| index.parse::<usize>().ok()) {
                Some(index) => node.items().get(index).map(|item| (item, item.at)),
                None => node.fields().iter().find(|f| &*f.key.text == step).map(|f| (&f.value, f.key_at)),
            };
            match next {
                Some(found) => (node, at) = found,
                None => break,
            }
        }
        at
    }
}

/// Displays as `line:column: field: message`.
#[derive(Clone, Debug, PartialEq)]
pub struct Error {
    pub at: Option<Position>,
    pub field: String,
    pub message: String,
}

impl Error {
    pub fn new(at: Position, field: &str, message: impl Into<String>) -> Self {
        Self { at: Some(at), field: field.to_owned(), message: message.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Position { line, column }) = self.at {
            write!(f, "{line}:{column}: ")?;
        }
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
