//! Bytes to trees.

use super::{Error, Node, Position, encoding, scan, scan_json, spaces, tree::Builder};

/// Whose reading to follow, where the programs that read YAML differ.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Sheaf's own files. A key may be given only once, and wins over `<<` wherever that stands.
    Sheaf,
    /// Values files. Of a key that is given twice or also comes from `<<`, the last wins.
    Helm,
    /// As `Helm`, but a block that ends a file without a line break does not get one.
    Kustomize,
    /// As `Sheaf`, for what a program wrote, so that an odd space in it is no slip.
    Generated,
}

impl Dialect {
    pub(super) fn implies_last_break(self) -> bool {
        self != Self::Kustomize
    }
}

/// The documents of a YAML or JSON file, without the empty ones.
pub fn parse(bytes: &[u8]) -> Result<Vec<Node>, Error> {
    parse_as(Dialect::Sheaf, bytes)
}

pub fn parse_as(dialect: Dialect, bytes: &[u8]) -> Result<Vec<Node>, Error> {
    parse_text(dialect, &text_of(bytes)?)
}

/// Like [`parse`], but hands over one document at a time, so that only that one's tree is in memory.
pub fn parse_each(bytes: &[u8], mut take: impl FnMut(Node) -> Result<(), Error>) -> Result<(), Error> {
    build(Dialect::Sheaf, &text_of(bytes)?, &mut Builder::new(Dialect::Sheaf, &mut take))
}

/// The text of a YAML file, as if it had been saved in the plainest way.
pub fn text_of(bytes: &[u8]) -> Result<String, Error> {
    let text = encoding::decode(bytes)
        .map_err(|error| Error::new(Position { line: error.line, column: 1 }, "", error.to_string()))?;
    Ok(spaces::without_idle_tabs(&text).into_owned())
}

/// `text` must come from [`text_of`].
pub fn parse_text(dialect: Dialect, text: &str) -> Result<Vec<Node>, Error> {
    let mut documents = Vec::new();
    let mut keep = |document| {
        documents.push(document);
        Ok(())
    };
    build(dialect, text, &mut Builder::new(dialect, &mut keep))?;
    Ok(documents)
}

pub(super) fn build(dialect: Dialect, text: &str, builder: &mut Builder) -> Result<(), Error> {
    match scan_json::check(text) {
        Some(Ok(())) => scan_json::scan(text, builder)?,
        // It was meant as whichever reads further.
        Some(Err(as_json)) => scan::scan(text, dialect, builder)
            .map_err(|as_yaml| if as_json.at > as_yaml.at && as_yaml.field.is_empty() { as_json } else { as_yaml })?,
        None => scan::scan(text, dialect, builder)?,
    }
    Ok(())
}
