//! Finds the bytes of a text that give away part of a value, in time linear in both.
//!
//! Stars tell a reader who knows the message what stood there. So the more likely a match is to be
//! chance, the more its surroundings must look as if a value was printed.

use std::{
    cell::Cell,
    collections::{BTreeSet, HashMap},
    ops::{Bound, Range},
};

use aho_corasick::AhoCorasick;
use base64::{Engine, engine::general_purpose::STANDARD};

use super::views::{self, View, is_filler};

/// This many bytes in a row from anywhere in a value are hidden, so it may be cut or wrapped at any place.
const FRAGMENT: usize = 12;
/// A shorter word or number is common inside other words and numbers.
const MIN_DISTINCT: usize = 6;
/// A shorter part of a value says nothing by itself.
const MIN_PART: usize = 4;

/// For each byte of `text`, whether to hide it.
pub fn hidden(text: &[u8], values: &BTreeSet<String>) -> Vec<bool> {
    let mut hidden = vec![false; text.len()];
    if values.is_empty() || text.is_empty() {
        return hidden;
    }
    let views = views::all(text);
    let squeezed: Vec<View> = views.iter().map(View::without_filler).collect();
    let parts: BTreeSet<&[u8]> = values.iter().flat_map(|value| parts(value)).map(str::as_bytes).collect();
    let Ok(short) = short_parts(&views, &squeezed, &parts) else { return vec![true; text.len()] };
    for stretch in fragments(&squeezed, values).into_iter().chain(short).chain(beginnings(&views, &parts)) {
        hidden[stretch].fill(true);
    }
    // The rest of a word would tell what was taken out of it, and in base64 it holds bits of the value.
    let mut at = 0;
    for word in text.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric()) {
        let word_hidden = &mut hidden[at..at + word.len()];
        word_hidden.fill(word_hidden.contains(&true));
        at += word.len();
    }
    hidden
}

/// A value, and what a program may pick out of it: a line, a URL's password, a word that looks generated.
fn parts(value: &str) -> impl Iterator<Item = &str> {
    let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_PART);
    let passwords = value.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(|c: char| c == '/' || c.is_whitespace()).next()?;
        Some(authority.rsplit_once('@')?.0.split_once(':')?.1)
    });
    let generated = value.split(|c: char| !c.is_ascii_alphanumeric());
    let generated = generated.filter(|word| word.len() >= 8 && !is_word_or_number(word.as_bytes()));
    [value.trim()].into_iter().chain(lines).chain(passwords).chain(generated).filter(|part| !part.is_empty())
}

fn is_word_or_number(bytes: &[u8]) -> bool {
    bytes.iter().all(u8::is_ascii_alphabetic) || bytes.iter().all(u8::is_ascii_digit)
}

fn squeeze(bytes: &[u8]) -> impl Iterator<Item = u8> {
    bytes.iter().copied().filter(|byte| !is_filler(*byte))
}

/// The text is what is indexed, since it is bounded and the values are not.
fn fragments(squeezed: &[View], values: &BTreeSet<String>) -> Vec<Range<usize>> {
    let windows = squeezed.iter().flat_map(|view| view.bytes.windows(FRAGMENT));
    let is_secret: HashMap<&[u8], Cell<bool>> = windows.map(|window| (window, false.into())).collect();
    for value in values {
        let value: Vec<u8> = squeeze(value.as_bytes()).collect();
        value.windows(FRAGMENT).filter_map(|window| is_secret.get(window)).for_each(|found| found.set(true));
    }
    let mut found = Vec::new();
    for view in squeezed {
        let windows = view.bytes.windows(FRAGMENT).enumerate().filter(|(_, window)| is_secret[window].get());
        found.extend(windows.map(|(at, _)| view.source(at..at + FRAGMENT)));
    }
    found
}

/// Whole parts. Those that are longer than a fragment are found as fragments.
fn short_parts(
    views: &[View],
    squeezed: &[View],
    parts: &BTreeSet<&[u8]>,
) -> Result<Vec<Range<usize>>, aho_corasick::BuildError> {
    let (mut exact, mut loose) = (Vec::new(), Vec::new());
    for &part in parts {
        let length = squeeze(part).take(FRAGMENT).count();
        if length == FRAGMENT {
            continue;
        }
        let place = Place::of(part);
        exact.push((part.to_vec(), place));
        if length >= MIN_DISTINCT {
            loose.push((squeeze(part).collect(), Place::Anywhere));
        } else if place == Place::AsValue {
            exact.push((STANDARD.encode(part).into_bytes(), Place::Anywhere));
        } else if part.contains(&b' ') {
            exact.push((part.iter().map(|&byte| if byte == b' ' { b'+' } else { byte }).collect(), place));
        }
    }
    let mut found = Vec::new();
    for (views, patterns) in [(views, exact), (squeezed, loose)] {
        let searcher = AhoCorasick::new(patterns.iter().map(|(pattern, _)| pattern))?;
        for view in views {
            let matches = searcher.find_overlapping_iter(&view.bytes);
            let matches = matches.filter(|hit| patterns[hit.pattern()].1.admits(view, hit.range()));
            found.extend(matches.map(|hit| view.source(hit.range())));
        }
    }
    Ok(found)
}

/// The start of a part before an ellipsis. Go's YAML parser quotes seven bytes so.
fn beginnings(views: &[View], parts: &BTreeSet<&[u8]>) -> Vec<Range<usize>> {
    let begins_a_part = |bytes: &[u8]| {
        parts
            .range::<[u8], _>((Bound::Included(bytes), Bound::Unbounded))
            .next()
            .is_some_and(|part| part.starts_with(bytes))
    };
    let mut found = Vec::new();
    for view in views {
        let is_cut = |&at: &usize| ["...", "…"].iter().any(|mark| view.bytes[at..].starts_with(mark.as_bytes()));
        for end in (MIN_PART..view.bytes.len()).filter(is_cut) {
            let mut starts = end.saturating_sub(2 * FRAGMENT)..=end - MIN_PART;
            let start =
                starts.find(|&start| is_word_edge(&view.bytes, start) && begins_a_part(&view.bytes[start..end]));
            found.extend(start.map(|start| view.source(start..end)));
        }
    }
    found
}

/// Where a match counts.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Anywhere,
    /// Not inside a longer word or number.
    AsWord,
    /// In quotes, after `=` or `:`, or alone on a line. "exit status 1" stays as it is.
    AsValue,
}

impl Place {
    fn of(part: &[u8]) -> Self {
        if part.len() < 3 || matches!(part, b"true" | b"false") {
            Self::AsValue
        } else if part.len() < MIN_PART || (part.len() < MIN_DISTINCT && is_word_or_number(part)) {
            Self::AsWord
        } else {
            Self::Anywhere
        }
    }

    fn admits(self, view: &View, at: Range<usize>) -> bool {
        let is_word = is_word_edge(&view.bytes, at.start) && is_word_edge(&view.bytes, at.end);
        let (before, after) = (&view.bytes[..at.start], &view.bytes[at.end..]);
        match self {
            Self::Anywhere => true,
            Self::AsWord => is_word || view.is_from_digits,
            Self::AsValue if view.is_from_digits => false,
            Self::AsValue => match (before, after) {
                ([.., open @ (b'"' | b'\'' | b'`')], [close, ..]) => open == close,
                ([] | [.., b'\n'], [] | [b'\r' | b'\n', ..]) => true,
                ([.., b'=' | b':'] | [.., b'=' | b':', b' '], [] | [b'\r' | b'\n' | b',' | b'}' | b']', ..]) => true,
                ([.., b'='], _) => after.first().is_none_or(|next| !next.is_ascii_alphanumeric()),
                _ => false,
            },
        }
    }
}

fn is_word_edge(bytes: &[u8], at: usize) -> bool {
    at == 0 || bytes.get(at - 1..=at).is_none_or(|pair| !is_word_or_number(pair))
}
