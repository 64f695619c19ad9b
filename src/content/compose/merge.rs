//! Merges YAML maps as Helm merges values files.
//!
//! Scalars are written back as they came, never through a typed value: Helm reads YAML 1.1, where
//! `yes`, `0755` and `"1.10"` mean things that a round trip would change.

use std::{fmt::Write, io, sync::Arc};

use super::Blob;
use crate::support::{
    budget::{self, Reservation},
    cancel::Cancel,
    yaml::{self, Dialect, Field, Node, Scalar, Value},
};

/// Aliases and indentation can make a file much longer than it came.
const MAX_WRITTEN_SIZE: usize = 32 << 20;

/// Waits until the memory budget has room to merge these files. It measures them without holding them.
pub fn reserve<'a>(files: impl Iterator<Item = &'a Blob>, cancel: &Cancel) -> io::Result<Reservation> {
    let mut total = 0;
    for file in files {
        let mut cost = yaml::Cost::default();
        file.copy(&mut cost)?;
        total += cost.bytes();
    }
    budget::get().reserve_blocking(total, || cancel.is_set()).ok_or_else(|| io::Error::other("cancelled"))
}

/// The fields of a file's one map. The error completes a sentence about the file.
pub fn read(path: &str, bytes: &[u8]) -> Result<Arc<[Field]>, String> {
    if path.ends_with(".json") {
        return Err("is JSON, which a merge would rewrite as YAML".into());
    }
    match &yaml::parse_as(Dialect::Helm, bytes).map_err(|error| format!("has an error at {error}"))?[..] {
        [node @ Node { value: Value::Map(fields), .. }] => match written_size(node, 0)? {
            ..=MAX_WRITTEN_SIZE => Ok(fields.clone()),
            _ => Err("is larger than 32 MiB when it is written out".into()),
        },
        // Helm takes a values file of comments as empty. A Markdown heading is a comment too.
        [] if path.ends_with(".yaml") || path.ends_with(".yml") => Ok(Arc::default()),
        [] | [_] => Err("is not a YAML map".into()),
        _ => Err("has several YAML documents".into()),
    }
}

/// About how long `node` is as text, if it can be written.
fn written_size(node: &Node, indent: usize) -> Result<usize, String> {
    let length = |scalar: &Scalar| scalar.text.len() + scalar.tag.as_deref().map_or(0, str::len) + 2;
    match &node.value {
        Value::Scalar(scalar) => Ok(length(scalar)),
        Value::List(items) => items.iter().map(|item| Ok(indent + written_size(item, indent + 2)?)).sum(),
        Value::Map(fields) => (fields.iter())
            .map(|Field { key, key_at, value, .. }| match key.is_null() {
                true => Err(format!("has a null key in line {}", key_at.line)),
                false => Ok(indent + length(key) + written_size(value, indent + 2)?),
            })
            .sum(),
    }
}

pub fn merge(earlier: &[Field], later: &[Field]) -> String {
    let mut text = String::new();
    if earlier.is_empty() && later.is_empty() {
        text.push_str("{}\n");
    }
    write_fields(&mut text, earlier, later, 0, false);
    text
}

/// Writes the fields of two maps as one, without building that map.
/// With `continues_line`, the first field follows a `- ` that is already written.
fn write_fields(text: &mut String, earlier: &[Field], later: &[Field], indent: usize, continues_line: bool) {
    let mut sorted: Vec<_> = earlier.iter().chain(later).map(|field| (field.key.as_key(), field)).collect();
    // Of two fields with one key, this keeps the earlier first.
    sorted.sort_by(|(a, _), (b, _)| a.cmp(b));
    for (index, same_key) in sorted.chunk_by(|(a, _), (b, _)| a == b).enumerate() {
        let Some(((_, field), replaced)) = same_key.split_last() else { continue };
        let beneath = replaced.last().map_or(&[][..], |(_, replaced)| replaced.value.fields());
        if index > 0 || !continues_line {
            pad(text, indent);
        }
        let key = scalar(&field.key);
        // An implicit key may have at most 1,024 characters.
        if key.len() > 1000 {
            let _ = writeln!(text, "? {key}");
            pad(text, indent);
        } else {
            text.push_str(&key);
        }
        text.push(':');
        write_value(text, beneath, &field.value, indent + 2, false);
    }
}

/// If `node` is a map, it is merged over the fields `beneath`. Any other value replaces them.
fn write_value(text: &mut String, beneath: &[Field], node: &Node, indent: usize, in_list: bool) {
    match &node.value {
        Value::Scalar(value) => {
            let _ = writeln!(text, " {}", scalar(value));
        }
        Value::Map(fields) if fields.is_empty() && beneath.is_empty() => text.push_str(" {}\n"),
        Value::List(items) if items.is_empty() => text.push_str(" []\n"),
        Value::Map(fields) => {
            text.push(if in_list { ' ' } else { '\n' });
            write_fields(text, beneath, fields, indent, in_list);
        }
        Value::List(items) => {
            text.push('\n');
            for item in items.iter() {
                pad(text, indent);
                text.push('-');
                write_value(text, &[], item, indent + 2, true);
            }
        }
    }
}

fn pad(text: &mut String, indent: usize) {
    text.extend(std::iter::repeat_n(' ', indent));
}

fn scalar(scalar: &Scalar) -> String {
    let text = &*scalar.text;
    let body = match text {
        _ if scalar.is_null() => "null".to_owned(),
        _ if scalar.plain && !needs_quotes(text) => text.to_owned(),
        _ => quoted(text),
    };
    match &scalar.tag {
        Some(tag) => format!("{tag} {body}"),
        None => body,
    }
}

/// Whether `text` could not stand bare everywhere, though the parser took it so where it stood, as in `[-]`.
/// All such are text under any schema, so quotes change no type.
fn needs_quotes(text: &str) -> bool {
    matches!(text, "" | "-" | "?")
        || text.starts_with(|first| "#,[]{}&*!|>'\"%@`".contains(first))
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start))
        || text.ends_with(':')
        || text.contains(": ")
        || text.contains(" #")
        || text.contains(needs_escape)
}

fn needs_escape(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn quoted(text: &str) -> String {
    let mut out = String::from('"');
    for character in text.chars() {
        match character {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            c if needs_escape(c) => {
                let _ = write!(out, "\\u{:04x}", u32::from(c));
            }
            c => out.push(c),
        }
    }
    out + "\""
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn merged(earlier: &str, later: &str) -> String {
        merge(&read("v.yaml", earlier.as_bytes()).unwrap(), &read("v.yaml", later.as_bytes()).unwrap())
    }

    #[test]
    fn maps_merge_lists_are_replaced_nulls_stay_and_keys_are_sorted() {
        assert_eq!(
            merged("a: {x: 1}\nb: 1\nc: {x: 1}", "a: {}\nb: {}\nc: [{y: 1}]"),
            "a:\n  x: 1\nb: {}\nc:\n  - y: 1\n"
        );
        assert_eq!(
            merged("z: {a: 1, l: [1, 2]}\ngone: {x: 1}\n", "z: {l: [{n: 3, m: []}], b: {}}\ngone:\n"),
            "gone: null\nz:\n  a: 1\n  b: {}\n  l:\n    - n: 3\n      m: []\n"
        );
    }

    #[test]
    fn scalars_keep_their_meaning_for_helm() {
        let values =
            "a: yes\nb: \"yes\"\nc: 0755\nd: \"1.10\"\ne: 1.10\nf: 12345678901234567890123\ng: !!str 5\nh: \"\"\n";
        assert_eq!(merged(values, "# nothing\n"), values);
        assert_eq!(merged("a: 'no'\nb: |\n  x\n  \"y\"\n", "{}"), "a: \"no\"\nb: \"x\\n\\\"y\\\"\\n\"\n");
    }

    #[test]
    fn text_of_any_punctuation_reads_back_as_it_came() {
        assert_eq!(merged("{v: ---, w: -, x: -1}", "{}"), "v: \"---\"\nw: \"-\"\nx: -1\n");
        // Helm's parser takes these for line breaks.
        assert_eq!(
            merged("{\"v\": \"a\u{85}b\", \"w\": \"a\u{2028}b\"}", "{}"),
            "\"v\": \"a\\u0085b\"\n\"w\": \"a\\u2028b\"\n"
        );
        let values = |fields: &[Field]| -> BTreeMap<_, _> {
            fields.iter().map(|field| (field.key.text.clone(), field.value.to_json())).collect()
        };
        let signs = || "a-?:,[]{}#&*!|>'\"%@` \t\n\u{feff}".chars();
        for text in signs().flat_map(|a| signs().flat_map(move |b| signs().map(move |c| format!("{a}{b}{c}")))) {
            for file in [format!("{{{text}: v}}"), format!("{{k: {text}}}"), format!("k: [{text}]")] {
                let Ok(fields) = read("v.yaml", file.as_bytes()) else { continue };
                let again = read("v.yaml", merge(&fields, &[]).as_bytes());
                assert_eq!(again.map(|again| values(&again)), Ok(values(&fields)), "{file:?}");
            }
        }
    }

    #[test]
    fn what_helm_reads_is_merged() {
        for (values, expected) in [
            ("a: {x: 1}\nb: 2\na: {z: 3}\n", "a:\n  z: 3\nb: 2\n"),
            ("a: \"x\"# c\nb: [1]# c\nc: |# c\n x\n", "a: \"x\"\nb:\n  - 1\nc: \"x\\n\"\n"),
            ("a:\n  b: [\n1,\n]\n  c: \"x\ny\"\n", "a:\n  b:\n    - 1\n  c: \"x y\"\n"),
            ("a: 1\n<<: [{a: 2, b: 2}, {a: 3, c: 3}]\nb: 4\n", "a: 2\nb: 4\nc: 3\n"),
            ("on: 1\nyes: 2\n'on': 3\n16: a\n0x10: b\n", "0x10: b\n\"on\": 3\nyes: 2\n"),
        ] {
            assert_eq!(merged(values, "{}"), expected, "{values}");
        }
    }

    #[test]
    fn a_merge_does_not_leak_through_an_anchor() {
        assert_eq!(
            merged("a: &shared {k: 1}\nb: *shared\nc: {<<: *shared, j: 2}\n", "a: {k: 9}"),
            "a:\n  k: 9\nb:\n  k: 1\nc:\n  j: 2\n  k: 1\n"
        );
    }

    #[test]
    fn what_could_not_be_written_back_is_refused() {
        let deep =
            format!("a: &a [{}]\nb: {}{}{}", "x,".repeat(500), "[".repeat(90), "*a,".repeat(500), "]".repeat(90));
        assert!(read("v.yaml", deep.as_bytes()).unwrap_err().contains("written out"));
        assert!(read("v.yaml", b"a: {~: 1, null: 2}").unwrap_err().contains("null key"));
    }

    #[test]
    fn a_tag_cannot_write_yaml_of_its_own() {
        assert_eq!(merged("a: !t%0Ab:%20 x", "{}"), "a: !t%0Ab:%20 x\n");
    }
}
