//! Hides two spellings from the parser, behind characters that Unicode keeps for a program's own use.
//!
//! Go's parsers take `\'` between double quotes, and libyaml does not. And its port panics at a tag that touches a
//! comma, as in `[!a, b]`. Only the parser knows which of these stand in quotes, blocks or comments, so all are
//! hidden, and each scalar gets its own back.

use std::borrow::Cow;

use libyaml_safer::ScalarStyle;

use super::{Error, Position};

const BACKSLASH: &str = "\u{fdd0}";
const EXCLAMATION_MARK: &str = "\u{fdd1}";

/// Lines and columns stay as they are. Borrowed if there is nothing to hide.
pub fn hide(text: &str) -> Result<Cow<'_, str>, Error> {
    if !text.contains("\\'") && !text.contains('!') {
        return Ok(text.into());
    }
    let hidden: String = text.split_inclusive(char::is_whitespace).map(hide_in_word).collect();
    if hidden == text {
        return Ok(text.into());
    }
    let lowercase = text.to_ascii_lowercase();
    let spellings = [BACKSLASH, EXCLAMATION_MARK, "\\ufdd0", "\\ufdd1", "\\u0000fdd0", "\\u0000fdd1"];
    match spellings.iter().find_map(|spelling| lowercase.find(spelling)) {
        Some(at) => Err(Error::new(Position::of(text, at), "", "U+FDD0 and U+FDD1 are not characters; remove them")),
        None => Ok(hidden.into()),
    }
}

fn hide_in_word(word: &str) -> Cow<'_, str> {
    let mut word = Cow::from(word);
    if word.contains("\\'") {
        // In `\\'` the backslash is itself escaped.
        let parts = word.split("\\\\").map(|part| part.replace("\\'", &format!("{BACKSLASH}'")));
        word = parts.collect::<Vec<_>>().join("\\\\").into();
    }
    if let Some((head, tail)) = word.rsplit_once(',').filter(|(head, _)| head.contains('!')) {
        let mut head = head.replace('!', EXCLAMATION_MARK);
        // A comma may stand inside `!<...>`.
        if !word.contains(">,") {
            head = head.replace(&format!("{EXCLAMATION_MARK}<"), "!<");
        }
        word = format!("{head},{tail}").into();
    }
    word
}

/// The text of a scalar that was read from the result of [`hide`].
pub fn restore(text: &str, style: ScalarStyle, at: Position) -> Result<String, Error> {
    if style == ScalarStyle::Plain && text.starts_with(EXCLAMATION_MARK) {
        return Err(Error::new(at, "", "not valid YAML: a tag touches a comma; quote text that starts with !"));
    }
    let backslash = if style == ScalarStyle::DoubleQuoted { "" } else { "\\" };
    Ok(text.replace(BACKSLASH, backslash).replace(EXCLAMATION_MARK, "!"))
}
