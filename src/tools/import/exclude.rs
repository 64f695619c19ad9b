//! An ArtifactGenerator's `exclude`, as `ignore` lines.
//!
//! An exclusion is matched against a whole path, and only against what the copy itself meets. An
//! ignore line also matches each directory above that, so it has to be held to the same depth.

use crate::content::compose::is_wildcard;

const ANY_DEPTH: &str = "**";

/// Whether it has a step that no path has, as `tests/` and `/tests` do.
pub fn matches_nothing(exclusion: &str) -> bool {
    exclusion.split('/').any(|step| matches!(step, "" | "." | "..")) && !exclusion.ends_with("**/")
}

/// The lines for a copy that meets paths of `depth` names or more, and tries exclusions from `base` as from the root.
pub fn ignore_lines(exclusion: &str, base: &str, depth: usize) -> Result<String, String> {
    let refuse = |why: &str| format!("the exclusion {exclusion:?} {why}");
    if exclusion.contains('{') {
        return Err(refuse("has braces; write one exclusion for each alternative"));
    }
    if matches_nothing(exclusion) {
        return Ok(String::new());
    }
    let spelled = exclusion.replace("[!", "[^");
    if spelled.contains(['\\', '\n', '\r']) || spelled.ends_with([' ', '/']) || !spelled.split('/').all(is_wildcard) {
        return Err(refuse("has an escape, an odd class or an odd end; write it with plain names and wildcards"));
    }
    let steps: Vec<&str> = spelled.split('/').collect();
    let spellings = match steps[..] {
        [name] => vec![vec![ANY_DEPTH, name]],
        [first, ..] if first == ANY_DEPTH || base.is_empty() => vec![steps],
        _ => vec![base.split('/').chain(steps.iter().copied()).collect(), steps],
    };
    spellings.into_iter().map(|steps| anchored(steps, depth).map_err(refuse)).collect()
}

/// One line, or none if the steps match nothing that deep.
fn anchored(mut steps: Vec<&str>, depth: usize) -> Result<String, &'static str> {
    steps.dedup_by(|a, b| *a == ANY_DEPTH && *b == ANY_DEPTH);
    let takes_all_below = steps.pop_if(|last| *last == ANY_DEPTH).is_some();
    let free: Vec<usize> = (0..steps.len()).filter(|at| steps[*at] == ANY_DEPTH).collect();
    let missing =
        if takes_all_below { usize::from(steps.is_empty()) } else { depth.saturating_sub(steps.len() - free.len()) };
    match free[..] {
        _ if missing == 0 => {}
        [] if takes_all_below => steps.push("*"),
        [] => return Ok(String::new()),
        [at] => drop(steps.splice(at..at, vec!["*"; missing])),
        _ => return Err("has several ** before its last name; spell the directories out"),
    }
    let names = steps.into_iter().map(|step| if step == ANY_DEPTH { step.to_owned() } else { single_stars(step) });
    Ok(format!("/{}\n", names.collect::<Vec<_>>().join("/")))
}

/// Within a name, several stars mean what one does.
pub fn single_stars(text: &str) -> String {
    let mut characters: Vec<char> = text.chars().collect();
    characters.dedup_by(|a, b| *a == '*' && *b == '*');
    characters.into_iter().collect()
}
