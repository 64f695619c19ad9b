use crate::{
    agent,
    model::{
        Duration,
        git_url::GitUrl,
        limits::parse_size,
        path,
        version_range::{VersionRange, version_of},
    },
    store::Cursor,
    support::hash::Digest,
};

/// Reads the first line as each kind of short value, with the rest as the text that it is used with.
pub fn text(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let (text, other) = input.split_once('\n').unwrap_or((&input, ""));
    let other = other.strip_suffix('\n').unwrap_or(other);
    if let Ok(duration) = text.parse::<Duration>() {
        assert_eq!(duration.to_string().parse(), Ok(duration));
    }
    if let Ok(size) = parse_size(text) {
        assert_eq!(parse_size(&size.to_string()), Ok(size));
    }
    if let Some(digest) = Digest::parse(text) {
        assert_eq!(Digest::parse(&digest.to_string()), Some(digest));
    }
    if let Some(cursor) = Cursor::parse(text) {
        assert_eq!(Cursor::parse(&cursor.to_string()), Some(cursor));
    }
    if let Ok(cleaned) = path::clean(text) {
        assert!(!cleaned.starts_with('/') && cleaned.split('/').all(|name| name != ".."));
        assert_eq!(path::clean(&cleaned), Ok(cleaned));
    }
    versions(text, other);
    urls(text, other);
    agent::fuzz::substitute(text, other);
}

fn versions(range: &str, tag: &str) {
    let (range, Some(version)) = (VersionRange::parse(range), version_of(tag)) else { return };
    let _ = range.map(|range| range.contains(&version));
    assert_eq!(version_of(&version.to_string()).as_ref(), Some(&version));
    for (operator, expected) in [("=", true), (">=", true), ("^", true), ("~", true), ("!=", false), ("<", false)] {
        let range = VersionRange::parse(&format!("{operator}{version}"));
        assert!(range.ok().is_none_or(|range| range.contains(&version) == expected));
    }
}

fn urls(text: &str, submodule: &str) {
    let Ok(url) = GitUrl::parse(text) else { return };
    let below = url.submodule(submodule).ok();
    for url in below.iter().chain([&url]) {
        let _ = (url.to_string(), url.repository());
        match url {
            GitUrl::Http(url) => assert!(url.username().is_empty() && url.password().is_none()),
            GitUrl::Ssh(url) => assert!(!url.path.starts_with('-') && !url.path.contains(char::is_control)),
            GitUrl::Local(_) => {}
        }
    }
    if let Some(below) = below {
        assert!(url.address().is_none() || below.address().is_some(), "a remote repository names a local one");
        let is_relative = submodule.starts_with("./") || submodule.starts_with("../");
        assert!(!is_relative || below.address() == url.address());
    }
}
