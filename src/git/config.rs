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
            current = kind.eq_ignore_ascii_case(section).then(|| value(name));
        } else if let (Some(name), Some((key, text))) = (&current, line.split_once('=')) {
            found.entry(name.clone()).or_default().insert(key.trim().to_lowercase(), value(text));
        }
    }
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
}
