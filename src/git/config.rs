//! Git's configuration format, for `.gitmodules` and `.lfsconfig`.
//!
//! libgit2's parser would follow an `include.path` in a tenant's file to the server's disk.

use std::collections::BTreeMap;

/// The settings of each `[section "name"]`, by name. Keys are in lower case.
pub fn sections(text: &str, section: &str) -> BTreeMap<String, BTreeMap<String, String>> {
    let (mut found, mut current) = (BTreeMap::<String, BTreeMap<String, String>>::new(), None);
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if let Some((header, _)) = line.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            let (kind, name) = header.split_once(char::is_whitespace).unwrap_or((header, ""));
            current = kind.eq_ignore_ascii_case(section).then(|| found.entry(value(name)).or_default());
        } else if let (Some(settings), Some((key, text))) = (&mut current, line.split_once('=')) {
            settings.insert(key.trim().to_lowercase(), value(text));
        }
    }
    found.retain(|_, settings| !settings.is_empty());
    found
}

fn value(text: &str) -> String {
    let (mut value, mut is_quoted, mut characters) = (String::new(), false, text.chars());
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '#' | ';' if !is_quoted => break,
            '\\' => value.extend(characters.next()),
            other => value.push(other),
        }
    }
    value.trim().to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_quotes_comments_and_any_case() {
        let text = "[Submodule \"a b\"]\r\n\tPath = \"x;y\" # note\n; url = no\nurl=../u\n[include]\npath = /etc/x\n";
        let found = super::sections(text, "submodule");
        assert_eq!((found.len(), &*found["a b"]["path"], &*found["a b"]["url"]), (1, "x;y", "../u"));
    }

    #[test]
    fn a_long_name_is_not_copied_for_each_of_its_keys() {
        let text = format!("[submodule \"{}\"]\n{}", "n".repeat(1 << 19), "=\n".repeat(1 << 18));
        assert_eq!(super::sections(&text, "submodule").len(), 1);
    }
}
