//! YAML text to events, by a port of libyaml, from which the parsers of Helm, kustomize and kubectl descend.

use std::{
    borrow::Cow,
    io::{BufReader, Read},
};

use libyaml_safer::{EventData, Mark, Parser, ScalarStyle};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::{
    Dialect, Error, LINE_BREAKS, Position, Scalar, spaces, stand_ins,
    tree::{Builder, Event},
};

/// A `%TAG` directive repeats its prefix in every tag that uses it.
const MAX_TAG_LENGTH: usize = 256;
/// The parser compares each `%TAG` directive with all the others.
const MAX_TAG_DIRECTIVES: usize = 100;
/// The parser undoes a tag's escapes, without which most signs would end it.
const ESCAPED_IN_TAG: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b':');

pub fn scan(text: &str, dialect: Dialect, builder: &mut Builder) -> Result<(), Error> {
    check_characters(text)?;
    let shown = stand_ins::hide(text)?;
    let (text, has_stand_ins) = (&*shown, matches!(shown, Cow::Owned(_)));
    // The parser panics where a block scalar or an escape ends the input.
    let last_break = if text.ends_with('\n') { "" } else { "\n" };
    let drops_last_break = !dialect.implies_last_break()
        && text.rsplit(LINE_BREAKS).next().is_some_and(|last_line| !last_line.trim_matches(' ').is_empty());
    let mut parser = Parser::new();
    parser.set_encoding(libyaml_safer::Encoding::Utf8);
    parser.set_input(BufReader::new(text.as_bytes().chain(last_break.as_bytes())));

    let mut reached = Mark::default();
    loop {
        let event = parser.parse().map_err(|error| explain(&error, text, reached))?;
        let at = position(event.start_mark);
        reached = event.end_mark;
        let (event, anchor) = match event.data {
            EventData::Scalar { mut value, style, anchor, tag, .. } => {
                if has_stand_ins {
                    value = stand_ins::restore(&value, style, at)?;
                }
                if drops_last_break && reached.index > text.len() as u64 && value.ends_with('\n') {
                    value.pop();
                }
                let tag = short_tag(tag, at)?.map(Into::into);
                (Event::Scalar(Scalar { text: value.into(), plain: style == ScalarStyle::Plain, tag }), anchor)
            }
            EventData::SequenceStart { anchor, tag, .. } => short_tag(tag, at).map(|_| (Event::ListStart, anchor))?,
            EventData::MappingStart { anchor, tag, .. } => short_tag(tag, at).map(|_| (Event::MapStart, anchor))?,
            EventData::SequenceEnd | EventData::MappingEnd => (Event::End, None),
            EventData::Alias { anchor } => (Event::Alias(anchor), None),
            EventData::StreamEnd => return Ok(()),
            EventData::StreamStart { .. } | EventData::DocumentStart { .. } | EventData::DocumentEnd { .. } => continue,
        };
        builder.push(at, event, anchor)?;
    }
}

fn position(mark: Mark) -> Position {
    Position { line: mark.line as usize + 1, column: mark.column as usize + 1 }
}

/// What the parser would refuse without a place, or be slow on.
fn check_characters(text: &str) -> Result<(), Error> {
    let is_refused = |c: char| matches!(c, '\u{fffe}' | '\u{ffff}') || (c.is_control() && !"\t\n\u{85}".contains(c));
    if let Some(offset) = text.find(is_refused) {
        let message = "not valid YAML: a control character; remove it, or write it as an escape in double quotes";
        return Err(Error::new(Position::of(text, offset), "", message));
    }
    let starts_line = |(offset, _): &(usize, &str)| text[..*offset].ends_with(LINE_BREAKS);
    match text.match_indices("%TAG").filter(starts_line).nth(MAX_TAG_DIRECTIVES) {
        Some((offset, _)) => Err(Error::new(Position::of(text, offset), "", "too many %TAG directives; remove some")),
        None => Ok(()),
    }
}

/// A resolved tag, as it can be written again.
fn short_tag(tag: Option<String>, at: Position) -> Result<Option<String>, Error> {
    let Some(tag) = tag else { return Ok(None) };
    if tag.len() > MAX_TAG_LENGTH {
        return Err(Error::new(at, "", format!("a tag is longer than {MAX_TAG_LENGTH} bytes; shorten it")));
    }
    // The parser gives each escaped byte as a character of its own.
    let escaped = |part: &str| {
        percent_encode(&part.chars().map(|byte| byte as u8).collect::<Vec<u8>>(), ESCAPED_IN_TAG).to_string()
    };
    Ok(Some(match (tag.strip_prefix("tag:yaml.org,2002:"), tag.strip_prefix('!')) {
        (Some(name), _) if !name.is_empty() => format!("!!{}", escaped(name)),
        (_, Some(name)) => format!("!{}", escaped(name)),
        _ => format!("!<{}>", escaped(&tag)),
    }))
}

/// The parser's error, or the invisible character behind it. `reached` is the end of what was understood.
fn explain(error: &libyaml_safer::Error, text: &str, reached: Mark) -> Error {
    let mark = error.problem_mark().unwrap_or(reached);
    let [from, offset] = [reached, mark].map(|mark| text.floor_char_boundary(mark.index as usize));
    if let Some(error) = spaces::cause_of_failure(text, from.min(offset), offset) {
        return error;
    }
    if let Some(problem) = slip(text, offset) {
        return Error::new(position(mark), "", format!("not valid YAML: {problem}"));
    }
    let context = match (error.context(), error.context_mark()) {
        (Some(context), Some(start)) if start.line != mark.line => format!(" {context} from line {}", start.line + 1),
        _ => String::new(),
    };
    Error::new(position(mark), "", format!("not valid YAML: {}{context}", error.problem()))
}

/// Plainer words than the parser's for what it met at `offset`.
fn slip(text: &str, offset: usize) -> Option<&'static str> {
    match &text[offset..] {
        rest if rest.starts_with("```") => Some("a Markdown code fence; remove the lines with ```"),
        rest if rest.starts_with(['@', '`', '%']) => Some("quote text that starts with @, ` or %"),
        _ if text.trim_start().starts_with("//") => {
            Some("the file starts with //, which is no comment; remove that line")
        }
        _ => None,
    }
}
