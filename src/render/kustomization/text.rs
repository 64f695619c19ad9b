//! Makes sure that kustomize reads a text file whole.
//!
//! kustomize cuts a file at the bytes `\n---` and reads one document from each piece. What does not fit that, such
//! as the second document in UTF-16, it drops without a word, and the object would be pruned.

use serde_json::Value;

use crate::{
    model::manifest,
    support::yaml::{self, Dialect, Error, LINE_BREAKS, Node, Position, encoding},
};

/// At a line of this length kustomize stops reading an env file, and reports nothing.
const ENV_LINE_LIMIT: usize = 64 << 10;

/// What kustomize reads a file as.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Resources,
    /// Objects to merge in, or one list of operations or replacements.
    Patch,
    /// Configurations of built-in plugins, which can name further files.
    Plugins,
    /// One document.
    Settings,
    /// An env file.
    Variables,
    /// Not read, but copied by a generator.
    Bytes,
}

pub struct Prepared {
    /// To give to kustomize in place of the file.
    pub text: String,
    pub documents: Vec<Node>,
}

pub fn prepare(bytes: &[u8], role: Role) -> Result<Prepared, Error> {
    if role == Role::Variables {
        return Ok(Prepared { text: variables(bytes)?, documents: Vec::new() });
    }
    let text = yaml::text_of(bytes)?;
    let documents = yaml::parse_text(Dialect::Kustomize, &text)?;
    let text = if role == Role::Resources { respelled_json(&text).unwrap_or(text) } else { text };
    check_separators(&text)?;
    // This is what a missing `---` looks like.
    if let Some(field) = documents.iter().flat_map(Node::fields).find(|field| field.is_repeated) {
        return Err(field.given_twice());
    }
    if role == Role::Resources {
        documents.iter().find_map(manifest::misspelled_header).map_or(Ok(()), Err)?;
    }
    if role == Role::Plugins {
        documents.iter().try_for_each(refuse_tags)?;
    }
    let has_list = documents.iter().any(|document| matches!(document.value, yaml::Value::List(_)));
    if role == Role::Settings || (role == Role::Patch && has_list) {
        refuse_second(&documents)?;
        return Ok(Prepared { text: without_empty_start(text), documents });
    }
    Ok(Prepared { text, documents })
}

/// kustomize reads JSON as YAML, which has no surrogate pairs, and refuses or folds some characters that JSON leaves bare.
pub fn json_for_yaml_parser(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        match is_unsafe_bare(character) {
            true => text += &format!("\\u{:04x}", u32::from(character)),
            false => text.push(character),
        }
    }
    text
}

fn is_unsafe_bare(character: char) -> bool {
    matches!(character, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// `None` unless `text` is JSON that kustomize may misread.
fn respelled_json(text: &str) -> Option<String> {
    let is_at_risk = text.contains("\\ud") || text.contains("\\uD") || text.contains(is_unsafe_bare);
    is_at_risk.then(|| serde_json::from_str(text).ok())?.as_ref().map(json_for_yaml_parser)
}

/// Whether kustomize reads `saved` as it reads `prepared`. It does understand CRLF, and a mark at the very start.
pub fn reads_alike(saved: &[u8], prepared: &str) -> bool {
    str::from_utf8(saved).is_ok_and(|saved| saved.trim_start_matches('\u{feff}').replace("\r\n", "\n") == prepared)
}

pub fn refuse_second(documents: &[Node]) -> Result<(), Error> {
    let message = "only the first document would be read; join them, or give each a file of its own";
    documents.get(1).map_or(Ok(()), |second| Err(Error::new(second.at, "", message)))
}

/// A tag such as `!!binary` could make a path read otherwise than it was checked.
pub fn refuse_tags(node: &Node) -> Result<(), Error> {
    let is_tagged = |scalar: &yaml::Scalar| scalar.tag.as_deref().is_some_and(|tag| tag != "!!str");
    if matches!(&node.value, yaml::Value::Scalar(scalar) if is_tagged(scalar))
        || node.fields().iter().any(|field| is_tagged(&field.key))
    {
        return Err(Error::new(node.at, "", "a YAML tag, which a kustomization may not have; write the value plainly"));
    }
    node.items().iter().chain(node.fields().iter().map(|field| &field.value)).try_for_each(refuse_tags)
}

/// Refuses a `---` that starts a document for YAML, and at which kustomize would not cut.
fn check_separators(text: &str) -> Result<(), Error> {
    for (offset, _) in text.match_indices("---").filter(|(offset, _)| text[..*offset].ends_with(LINE_BREAKS)) {
        if !text[..offset].ends_with('\n') {
            let message = "a Unicode line break stands before \"---\"; use an ordinary one";
            return Err(Error::new(Position::of(text, offset - 1), "", message));
        }
        let rest = text[offset + 3..].split('\n').next().unwrap_or_default().trim_start_matches([' ', '\t']);
        if rest.contains(LINE_BREAKS) || !(rest.is_empty() || rest.starts_with('#')) {
            let message = "a document starts on the line of its \"---\"; move it to the next line";
            return Err(Error::new(Position::of(text, offset), "", message));
        }
    }
    Ok(())
}

/// Turns empty documents at the start into comments, since the first one is read even if it is empty.
fn without_empty_start(mut text: String) -> String {
    let (mut offset, mut separators) = (0, Vec::new());
    for line in text.split_inclusive('\n') {
        let rest = line.strip_prefix("---").inspect(|_| separators.push(offset)).unwrap_or(line).trim();
        if !rest.is_empty() && !rest.starts_with('#') {
            break;
        }
        offset += line.len();
    }
    for offset in separators.into_iter().rev().skip(1) {
        text.replace_range(offset..=offset, "#");
    }
    text
}

fn variables(bytes: &[u8]) -> Result<String, Error> {
    let at = |line| Position { line, column: 1 };
    let text = encoding::decode(bytes).map_err(|error| Error::new(at(error.line), "", error.to_string()))?;
    for (number, line) in (1..).zip(text.lines()) {
        if line.len() >= ENV_LINE_LIMIT {
            return Err(Error::new(at(number), "", "the line is 64 KiB or longer; give the value under `files`"));
        }
        if line.trim_start().starts_with('=') && !line.trim_matches(['=', ' ']).is_empty() {
            return Err(Error::new(at(number), "", "the line has no name before its \"=\"; add one"));
        }
    }
    Ok(text.into_owned())
}
