//! The rules for paths inside a bundle.

const MAX_NAME: usize = 255;
const MAX_PATH: usize = 3072;
/// In characters, as a schema counts.
pub const MAX_SPELLING: usize = 1024;

/// How a path may be written in a spec. The CRDs have the same rule.
///
/// No `..` is taken, even one that stays inside: after a symlink, it means two different places.
pub fn check_spelling(path: &str) -> Result<(), String> {
    if path.chars().count() > MAX_SPELLING {
        return Err("is longer than 1,024 characters; shorten it".into());
    }
    let cleaned = clean(path)?;
    if path.contains("../") || file_name(path) == ".." {
        return Err(format!("{path:?} has \"..\"; write {:?}", if cleaned.is_empty() { "/" } else { &cleaned }));
    }
    Ok(())
}

/// A path from a spec, relative to the root, with no `.`, `..` or stray slashes. Empty is the root.
pub fn clean(path: &str) -> Result<String, String> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop().ok_or_else(|| format!("{path:?} leaves the root; remove the \"..\""))?;
            }
            name => parts.push(name),
        }
    }
    let cleaned = parts.join("/");
    match defect(&cleaned) {
        Some(defect) if !cleaned.is_empty() => Err(format!("{path:?} {defect}")),
        _ => Ok(cleaned),
    }
}

/// Why a file at this path could not be unpacked, by Flux or by a file system.
pub fn defect(path: &str) -> Option<&'static str> {
    if path.contains('\\') {
        Some("has a backslash, which Flux refuses to unpack; separate directories with \"/\"")
    } else if path.split('/').any(|name| matches!(name, "" | "." | "..")) {
        Some("has an empty, \".\" or \"..\" part, which could leave the bundle")
    } else if path.contains("../") {
        Some("has a directory whose name ends in \"..\", which Flux refuses to unpack")
    } else if path.contains('\0') {
        Some("has a NUL character")
    } else if path.len() > MAX_PATH || path.split('/').any(|name| name.len() > MAX_NAME) {
        Some("is too long to unpack: a name may have 255 bytes and a path 3,072")
    } else {
        None
    }
}

pub fn join(directory: &str, name: &str) -> String {
    if directory.is_empty() || name.is_empty() { [directory, name].concat() } else { [directory, name].join("/") }
}

/// The rest of `path` below `directory`.
pub fn below<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    if directory.is_empty() { Some(path) } else { path.strip_prefix(directory)?.strip_prefix('/') }
}

/// The directories above `path`, outermost first, without the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leading_slash_and_dot_mean_the_root() {
        for (path, cleaned) in [("/", ""), ("./", ""), ("/a//b/", "a/b"), ("./a/../b", "b")] {
            assert_eq!(clean(path).unwrap(), cleaned);
        }
    }

    #[test]
    fn paths_that_cannot_be_unpacked_are_refused() {
        for path in ["..", "a/../../b", "/../a", "a\\b", "a../b", "a\0", &"x".repeat(256)] {
            assert!(clean(path).is_err(), "{path}");
        }
    }
}
