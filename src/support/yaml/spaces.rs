//! Characters that look like a space, and that YAML does not take for one. They come from web pages, chats and
//! some keyboards, and turn `tag: v1` into one word without any syntax error.

use std::borrow::Cow;

use super::{Error, Position, Scalar};

fn is_false_space(character: char) -> bool {
    matches!(character, '\u{a0}' | '\u{2000}'..='\u{200b}' | '\u{202f}' | '\u{205f}' | '\u{3000}' | '\u{feff}')
}

fn refusal(at: Position, character: char) -> Error {
    let name = match character {
        '\u{a0}' | '\u{202f}' => "a no-break space",
        '\u{200b}' => "a zero-width space",
        '\u{feff}' => "a byte order mark",
        _ => "a typographic space",
    };
    let code = u32::from(character);
    let fix = "replace it with an ordinary space, or quote the text if it belongs there";
    Error::new(at, "", format!("{name} (U+{code:04X}) is not a space to YAML; {fix}"))
}

/// Refuses a false space where a real one would have been syntax. `follows_key` is for a value in its key's line.
pub fn check(scalar: &Scalar, at: Position, follows_key: bool) -> Result<(), Error> {
    let text = &*scalar.text;
    if !scalar.plain || text.is_ascii() {
        return Ok(());
    }
    let Some((offset, character)) = text.char_indices().find(|(_, c)| is_false_space(*c)) else { return Ok(()) };
    let (before, after) = (&text[..offset], text[offset..].trim_start_matches(is_false_space));
    // After the first word it is prose, in which such spaces have their uses.
    let is_syntax = !before.contains(' ')
        && (before.is_empty()
            || after.is_empty()
            || after.trim_start().starts_with('#')
            || (!follows_key && (before.ends_with(':') || before == "-" || before == "---")));
    let at = Position { column: at.column + before.chars().count(), ..at };
    if is_syntax { Err(refusal(at, character)) } else { Ok(()) }
}

/// The false space or tab that explains why a parser, which had understood `text` up to `from`, failed at `offset`.
pub fn cause_of_failure(text: &str, from: usize, offset: usize) -> Option<Error> {
    if text[offset..].starts_with('\t') {
        return Some(Error::new(Position::of(text, offset), "", "a tab cannot indent YAML; use spaces"));
    }
    let mut start = from;
    for line in text[from..text.ceil_char_boundary(offset + 1)].split_inclusive('\n') {
        let code = line.split('#').next().unwrap_or_default();
        if let Some((index, character)) = code.char_indices().find(|(_, c)| is_false_space(*c)) {
            let before = &code[..index];
            let is_quoted = before.matches(['"', '\'']).count() % 2 == 1;
            if !is_quoted {
                return Some(refusal(Position::of(text, start + index), character));
            }
        }
        start += line.len();
    }
    None
}

/// Takes the tabs from the start of blank lines and comments, where editors leave them and libyaml refuses them.
/// No scalar changes, since a line of a block starts with a space.
pub fn without_idle_tabs(text: &str) -> Cow<'_, str> {
    if !text.starts_with('\t') && !text.contains("\n\t") {
        return text.into();
    }
    let lines = text.split_inclusive('\n').map(|line| match line.trim_start_matches([' ', '\t']) {
        rest if line.starts_with('\t') && (rest.is_empty() || rest.starts_with(['\n', '#'])) => rest,
        _ => line,
    });
    lines.collect::<String>().into()
}
