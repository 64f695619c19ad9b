//! JSON text to events. Read as YAML, JSON would lose its surrogate pairs, long keys and some raw characters.

use serde::de::IgnoredAny;

use super::{
    Error, Position, Scalar,
    tree::{Builder, Event},
};

/// Whether `text` is one JSON object or list. `None` if it does not even start like one.
pub fn check(text: &str) -> Option<Result<(), Error>> {
    let checked = || serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(|error| explain(&error, text));
    text.trim_start().starts_with(['{', '[']).then(checked)
}

/// `text` must have passed [`check`].
pub fn scan(text: &str, builder: &mut Builder) -> Result<(), Error> {
    let (mut rest, mut at) = (text, Position { line: 1, column: 1 });
    while let Some(first) = rest.chars().next() {
        let scalar = |text: &str, plain| Some(Event::Scalar(Scalar { text: text.into(), plain, tag: None }));
        let (event, length) = match first {
            '{' => (Some(Event::MapStart), 1),
            '[' => (Some(Event::ListStart), 1),
            '}' | ']' => (Some(Event::End), 1),
            ',' | ':' | ' ' | '\t' | '\n' => (None, 1),
            '"' => {
                let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
                let Some(Ok(string)) = strings.next() else {
                    return Err(Error::new(at, "", "not valid JSON: half of a surrogate pair; add the other half"));
                };
                (scalar(&string, false), strings.byte_offset())
            }
            _ => {
                let length = rest.find([',', '}', ']', ' ', '\t', '\n']).unwrap_or(rest.len());
                (scalar(&rest[..length], true), length)
            }
        };
        if let Some(event) = event {
            builder.push(at, event, None)?;
        }
        at = match first {
            '\n' => Position { line: at.line + 1, column: 1 },
            _ => Position { column: at.column + rest[..length].chars().count(), ..at },
        };
        rest = &rest[length..];
    }
    Ok(())
}

fn explain(error: &serde_json::Error, text: &str) -> Error {
    // Its column counts bytes.
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let offset = text.floor_char_boundary(line_start + error.column().saturating_sub(1));
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    super::spaces::cause_of_failure(text, offset, offset)
        .unwrap_or_else(|| Error::new(Position::of(text, offset), "", format!("not valid JSON: {cause}")))
}
