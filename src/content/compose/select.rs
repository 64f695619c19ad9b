//! An include's `select`. Paths here are relative to its `fromPath`.

use super::pattern::Pattern;

/// Each pattern, and whether it has matched a file.
pub struct Selection(Vec<(Pattern, bool)>);

impl Selection {
    pub fn new(patterns: &[String]) -> Self {
        Self(patterns.iter().map(|text| (Pattern::of_selection(text), false)).collect())
    }

    /// A list with nothing but exceptions starts from everything.
    fn starts_full(&self) -> bool {
        self.0.iter().all(|(pattern, _)| pattern.negated)
    }

    /// Why the path is not selected, if it is not.
    pub fn objection(&mut self, names: &[&str], is_directory: bool) -> Option<String> {
        let (starts_full, mut last) = (self.starts_full(), None);
        for (pattern, has_matched) in self.0.iter_mut().filter(|(pattern, _)| pattern.matches(names, is_directory)) {
            *has_matched = true;
            last = Some(&*pattern);
        }
        match last {
            Some(pattern) => pattern.negated.then(|| format!("select: {}", pattern.text)),
            None => (!starts_full).then(|| "no pattern in select matches it".to_owned()),
        }
    }

    /// Whether anything could be selected in a directory whose contents are unknown.
    pub fn may_reach_into(&self, directory: &[&str]) -> bool {
        let decides = |(pattern, _): &&(Pattern, bool)| {
            pattern.matches(directory, true) || !pattern.negated && pattern.may_match_below(directory)
        };
        self.0.iter().rfind(decides).map_or(self.starts_full(), |(pattern, _)| !pattern.negated)
    }

    pub fn first_unmatched(&self) -> Option<&str> {
        self.0.iter().find(|(_, has_matched)| !has_matched).map(|(pattern, _)| &*pattern.text)
    }
}
