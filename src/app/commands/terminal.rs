//! Output. Text from repositories and objects never reaches a terminal as control characters.

use std::{
    io::{self, Write},
    time::Duration,
};

use comfy_table::{Table, presets::NOTHING};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;

use crate::support::clock;

/// Whatever reads the output has stopped, as `head` does.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub struct Closed;

/// Also the marks that reorder the text around them.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, keep: &[char], escape: fn(char) -> String) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) && !keep.contains(&character) {
            out.push_str(&escape(character));
        } else {
            out.push(character);
        }
    }
    out
}

/// Text that stays on its line.
pub fn one_line(text: &str) -> String {
    escaped(text, &[], |character| character.escape_default().collect())
}

/// As `print` writes it.
pub fn lines(text: &str) -> String {
    escaped(text, &['\n', '\t'], |character| character.escape_default().collect())
}

fn write(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        written => Ok(written?),
    }
}

pub fn print(text: impl AsRef<str>) -> anyhow::Result<()> {
    write(&lines(text.as_ref()))
}

/// Escapes as JSON does, so that the value stays the same.
pub fn print_json(json: &str) -> anyhow::Result<()> {
    write(&escaped(json, &['\n'], |character| format!("\\u{:04x}", u32::from(character))))
}

/// To standard error.
pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(io::stderr().lock(), "{}", lines(text.as_ref()));
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(NOTHING);
    if !header.is_empty() {
        table.set_header(header.to_vec());
    }
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| one_line(cell)).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

/// A spinner on standard error, if that is a terminal. It goes when it is dropped.
pub fn progress(message: impl AsRef<str>) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    spinner.set_message(one_line(message.as_ref()));
    spinner.enable_steady_tick(Duration::from_millis(120));
    spinner
}

/// Cuts each long run of hex digits to eight.
pub fn abbreviate(text: &str) -> String {
    let words = text.split_inclusive(|character: char| !character.is_ascii_hexdigit());
    let cut = words.map(|word| {
        let digits = word.trim_end_matches(|character: char| !character.is_ascii_hexdigit()).len();
        if digits >= 40 { [&word[..8], &word[digits..]].concat() } else { word.to_owned() }
    });
    cut.collect()
}

/// The distance from now, roughly: `45s`, `12m`, `3h`, `9d`.
pub fn distance(at: Timestamp) -> String {
    match (at.duration_since(clock::now()).as_millis().unsigned_abs() + 500) / 1000 {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
