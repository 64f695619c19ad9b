//! Git's configuration format, for `.gitmodules` and `.lfsconfig`.

use std::{collections::BTreeMap, fs, path::Path};

use super::{Error, ErrorKind};
use crate::support::disk;

/// libgit2 copies a section's name for each of its keys, so these bound its memory.
const MAX_LINES: usize = 10_000;
const MAX_LINE: usize = 4096;

/// libgit2 would follow the `[include]` of a tenant's file to the server's disk, and has no switch
/// for that. With this for each `[`, no section has a name that it knows.
const DISGUISE: &str = "[x";

/// The settings of each `[section "name"]`, by name. Keys are in lower case.
pub type Sections = BTreeMap<String, BTreeMap<String, String>>;

/// Reads the file named `file`, by way of a copy in `scratch`: git2 parses only files. Blocks.
pub fn sections(file: &str, bytes: &[u8], section: &str, scratch: &Path) -> Result<Sections, Error> {
    let refused = |why: &str| Error::new(ErrorKind::Content, format!("{file} {why}"));
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    if text.lines().count() > MAX_LINES || text.lines().any(|line| line.len() > MAX_LINE) {
        return Err(refused("has more than 10,000 lines, or one of more than 4 KiB; shorten it"));
    }
    let copy = disk::temporary_file(scratch).map_err(Error::storage)?;
    fs::write(&copy, text.replace('[', DISGUISE)).map_err(Error::storage)?;
    read(copy.path(), section).map_err(|error| {
        let cause = error.message().replace(&*copy.path().to_string_lossy(), file);
        refused(&format!("cannot be read ({cause}); check it with git config -f {file} -l"))
    })
}

fn read(path: &Path, section: &str) -> Result<Sections, git2::Error> {
    let restored = |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(DISGUISE, "[");
    let (mut found, config) = (Sections::new(), git2::Config::open(path)?);
    config.entries(None)?.for_each(|entry| {
        let full_name = restored(&[b"[", entry.name_bytes()].concat());
        if let Some(rest) = full_name.strip_prefix(&format!("[{section}.")).filter(|_| entry.has_value()) {
            let (name, key) = rest.rsplit_once('.').unwrap_or(("", rest));
            found.entry(name.to_owned()).or_default().insert(key.to_owned(), restored(entry.value_bytes()));
        }
    })?;
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn submodules(text: &str) -> Result<Sections, Error> {
        sections(".gitmodules", text.as_bytes(), "submodule", tempfile::tempdir().unwrap().path())
    }

    #[test]
    fn generated_files_read_as_in_git() {
        let (mut random, file) = (fastrand::Rng::with_seed(1), tempfile::NamedTempFile::new().unwrap());
        let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
        for _ in 0..200 {
            let (mut text, end) = (pick(&["", "\u{feff}"]).to_owned(), pick(&["\n", "\r\n"]));
            for _ in 0..3 {
                text += pick(&[
                    "[submodule \"lib\"]",
                    " [Submodule \"a.b [x]\"]",
                    "[submodule.Old]",
                    "[other]",
                    "[submodule \"q\\\"\"]",
                ]);
                text += pick(&[end, " ", "", " # [note]\n"]);
                for _ in 0..2 {
                    text += pick(&["path", "\tPath", "url", "; url = no\nurl"]);
                    text += pick(&[" = ", "="]);
                    text += pick(&[
                        "lib",
                        "\"x;y\" # note",
                        "a\\\n/b",
                        "\" a \"",
                        "ssh://[::1]/[x",
                        "a\\tb",
                        "é ",
                        "a b;c",
                    ]);
                    text += end;
                }
            }
            fs::write(&file, &text).unwrap();
            let listed = Command::new("git").args(["config", "-z", "-l", "-f"]).arg(file.path()).output().unwrap();
            assert!(listed.status.success(), "{text:?}");
            let mut expected = Sections::new();
            for entry in
                str::from_utf8(&listed.stdout).unwrap().split('\0').filter_map(|e| e.strip_prefix("submodule."))
            {
                let (name, value) = entry.split_once('\n').unwrap();
                let (name, key) = name.rsplit_once('.').unwrap();
                expected.entry(name.into()).or_default().insert(key.into(), value.into());
            }
            assert_eq!(submodules(&text), Ok(expected), "{text:?}");
        }
    }

    #[test]
    fn an_include_is_not_followed() {
        let other = tempfile::NamedTempFile::new().unwrap();
        fs::write(&other, "[submodule \"other\"]\npath = x\n").unwrap();
        for header in ["[include]", "[INCLUDE]\n", "[a][include]", "\u{feff}[include]", "[includeIf \"gitdir:/\"]"] {
            assert_eq!(submodules(&format!("{header}path = {}\n", other.path().display())), Ok(Sections::new()));
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let message = submodules("[submodule \"a\"]\npath = a\n[submodule \"b\"\n").unwrap_err().message;
        assert!(message.contains("(in .gitmodules:3"), "{message}");
    }

    #[test]
    fn a_long_name_is_not_copied_for_each_of_its_keys() {
        let text = format!("[submodule \"{}\"]\n{}", "n".repeat(1 << 19), "a=\n".repeat(1 << 17));
        assert!(submodules(&text).unwrap_err().message.contains("shorten it"));
    }
}
