//! gitignore patterns as Flux reads them.
//!
//! Flux differs from Git, and so from the crates that follow Git: a `!` rescues files under an
//! ignored directory, `**` never backtracks, and classes are negated with `^` only. A Bundle must
//! hold the same files as the GitRepository that it replaces.

use std::str::Chars;

use crate::support::yaml::encoding;

pub struct Pattern {
    /// The line as written.
    pub text: String,
    pub negated: bool,
    only_directories: bool,
    shape: Shape,
}

enum Shape {
    /// Without a slash: matches a name at any depth.
    Anywhere(Name),
    /// With one: matches from the start of the path.
    Anchored(Vec<Step>),
    /// The same, but a `**` may skip to any name that matches.
    Backtracking(Vec<Step>),
}

enum Step {
    Next(Name),
    /// Follows `**`: skips to the first name that matches.
    First(Name),
}

enum Name {
    Exactly(String),
    EndsWith(String),
    Glob(Vec<Token>),
    Malformed,
}

enum Token {
    Star,
    Any,
    Char(char),
    Class { negated: bool, ranges: Vec<(char, char)> },
}

impl Pattern {
    /// The patterns of a file, with their line numbers.
    pub fn lines(text: &str, read: fn(&str) -> Self) -> Vec<(usize, Pattern)> {
        let text = encoding::plain_lines(text.into());
        (text.lines().enumerate())
            .filter(|(_, line)| !line.starts_with('#') && !line.trim().is_empty())
            .map(|(index, line)| (index + 1, read(line)))
            .collect()
    }

    /// A pattern in an include, where `.` means what it does in the paths beside it.
    pub fn of_include(text: &str) -> Self {
        let (mark, body) = text.split_at(usize::from(text.starts_with('!')));
        let steps: Vec<&str> = body.trim_end_matches(' ').split('/').collect();
        if !steps.contains(&".") {
            return Self::new(text);
        }
        let names: Vec<&str> = steps.iter().copied().filter(|step| !matches!(*step, "" | ".")).collect();
        let slash = if matches!(steps.last(), Some(&"" | &".")) { "/" } else { "" };
        Self { text: text.to_owned(), ..Self::new(&format!("{mark}/{}{slash}", names.join("/"))) }
    }

    /// The same for `select`, where the root alone stands for all that it holds.
    pub fn of_selection(text: &str) -> Self {
        let is_root = text.trim_end_matches(' ').split('/').all(|step| matches!(step, "" | "."));
        if is_root { Self { text: text.to_owned(), ..Self::new("/*") } } else { Self::of_include(text) }
    }

    /// A pattern in an include, with `**` as in an ArtifactGenerator's `exclude`.
    pub fn of_exclusion(text: &str) -> Self {
        let pattern = Self::of_include(text);
        match pattern.shape {
            Shape::Anchored(steps) if !steps.is_empty() => Self { shape: Shape::Backtracking(steps), ..pattern },
            _ => pattern,
        }
    }

    pub fn new(text: &str) -> Self {
        let body = text.strip_prefix('!').unwrap_or(text);
        let body = if body.ends_with("\\ ") { body } else { body.trim_end_matches(' ') };
        let only_directories = body.ends_with('/');
        let body = body.strip_suffix('/').unwrap_or(body);
        let shape = if body.contains('/') { Shape::Anchored(steps(body)) } else { Shape::Anywhere(Name::new(body)) };
        Self { text: text.to_owned(), negated: text.starts_with('!'), only_directories, shape }
    }

    /// Whether the pattern matches the path, or a directory above it.
    pub fn matches(&self, names: &[&str], is_directory: bool) -> bool {
        let consumed = match &self.shape {
            Shape::Anywhere(name) => names.iter().position(|candidate| name.matches(candidate)).map(|at| at + 1),
            Shape::Anchored(steps) if steps.is_empty() => None,
            Shape::Anchored(steps) => steps.iter().try_fold(0, |at, step| match step {
                Step::Next(name) => name.matches(names.get(at)?).then_some(at + 1),
                Step::First(name) => names[at..].iter().position(|next| name.matches(next)).map(|skip| at + skip + 1),
            }),
            Shape::Backtracking(steps) => shortest_match(steps, names),
        };
        consumed.is_some_and(|count| count < names.len() || is_directory || !self.only_directories)
    }

    /// Texts that every matching path has, each within one of its names.
    pub fn literals(&self) -> Vec<String> {
        match &self.shape {
            Shape::Anywhere(name) => name.literals(),
            Shape::Anchored(steps) | Shape::Backtracking(steps) => {
                steps.iter().flat_map(|(Step::Next(name) | Step::First(name))| name.literals()).collect()
            }
        }
    }

    /// Whether the pattern could match something in a directory whose contents are unknown.
    pub fn may_match_below(&self, directory: &[&str]) -> bool {
        let Shape::Anchored(steps) = &self.shape else { return true };
        for (at, step) in steps.iter().enumerate() {
            match (step, directory.get(at)) {
                (Step::Next(name), Some(found)) if name.matches(found) => {}
                (Step::Next(_), Some(_)) => return false,
                _ => return true,
            }
        }
        !steps.is_empty()
    }
}

/// The fewest names that the steps can match, trying every way.
fn shortest_match(steps: &[Step], names: &[&str]) -> Option<usize> {
    let mut ends = vec![0];
    for step in steps {
        let (name, starts) = match step {
            Step::Next(name) => (name, ends),
            Step::First(name) => (name, (*ends.first()?..names.len()).collect()),
        };
        let fits = |at: &usize| names.get(*at).is_some_and(|next| name.matches(next));
        ends = starts.into_iter().filter(fits).map(|at| at + 1).collect();
    }
    ends.first().copied()
}

fn steps(body: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    let mut previous = "";
    for part in body.split('/') {
        if !matches!(part, "" | "**") {
            let name = if part.contains("**") { Name::Malformed } else { Name::new(part) };
            steps.push(if previous == "**" { Step::First(name) } else { Step::Next(name) });
        }
        previous = part;
    }
    steps
}

impl Name {
    fn new(text: &str) -> Self {
        let is_literal = |text: &str| !text.contains(['*', '?', '[', '\\']);
        match text.strip_prefix('*') {
            _ if is_literal(text) => Self::Exactly(text.to_owned()),
            Some(suffix) if is_literal(suffix) => Self::EndsWith(suffix.to_owned()),
            _ => tokens(text).map_or(Self::Malformed, Self::Glob),
        }
    }

    fn literals(&self) -> Vec<String> {
        let letter = |token: &Token| if let Token::Char(letter) = token { Some(*letter) } else { None };
        let mut texts = match self {
            Self::Exactly(text) | Self::EndsWith(text) => vec![text.clone()],
            Self::Glob(tokens) => {
                tokens.split(|it| letter(it).is_none()).map(|word| word.iter().filter_map(letter).collect()).collect()
            }
            Self::Malformed => Vec::new(),
        };
        texts.retain(|text| !text.is_empty());
        texts
    }

    fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exactly(text) => name == text,
            Self::EndsWith(suffix) => name.ends_with(suffix),
            Self::Glob(tokens) => glob(tokens, name),
            Self::Malformed => false,
        }
    }
}

/// Whether a shell wildcard matches all of `text`.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    Name::new(pattern).matches(text)
}

/// Whether each class in a shell wildcard is well formed.
pub fn is_wildcard(pattern: &str) -> bool {
    tokens(pattern).is_some()
}

fn tokens(text: &str) -> Option<Vec<Token>> {
    let mut chars = text.chars();
    let mut tokens = Vec::new();
    while let Some(next) = chars.next() {
        tokens.push(match next {
            '*' => Token::Star,
            '?' => Token::Any,
            '[' => class(&mut chars)?,
            '\\' => Token::Char(chars.next()?),
            literal => Token::Char(literal),
        });
    }
    Some(tokens)
}

fn class(chars: &mut Chars<'_>) -> Option<Token> {
    fn take(chars: &mut Chars<'_>, expected: char) -> bool {
        chars.as_str().starts_with(expected) && chars.next().is_some()
    }
    fn member(chars: &mut Chars<'_>) -> Option<char> {
        match chars.next()? {
            '-' | ']' => None,
            '\\' => chars.next(),
            member => Some(member),
        }
    }
    let negated = take(chars, '^');
    let mut ranges = Vec::new();
    while ranges.is_empty() || !take(chars, ']') {
        let low = member(chars)?;
        ranges.push((low, if take(chars, '-') { member(chars)? } else { low }));
    }
    Some(Token::Class { negated, ranges })
}

/// Only the last `*` is ever retried, so the time is at most the product of the two lengths.
fn glob(tokens: &[Token], name: &str) -> bool {
    let (mut at, mut rest) = (0, name.chars());
    let mut retry: Option<(usize, Chars<'_>)> = None;
    loop {
        if let Some(Token::Star) = tokens.get(at) {
            at += 1;
            retry = Some((at, rest.clone()));
            continue;
        }
        let matched = match (tokens.get(at), rest.next()) {
            (None, None) => return true,
            (Some(Token::Any), Some(_)) => true,
            (Some(Token::Char(expected)), Some(found)) => *expected == found,
            (Some(Token::Class { negated, ranges }), Some(found)) => {
                ranges.iter().any(|(low, high)| (*low..=*high).contains(&found)) != *negated
            }
            _ => false,
        };
        if matched {
            at += 1;
            continue;
        }
        let Some((after_star, from)) = &mut retry else { return false };
        if from.next().is_none() {
            return false;
        }
        (at, rest) = (*after_star, from.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_flux() {
        for (pattern, path, expected) in [
            ("*.md", "docs/a.md", true),
            ("*.md", "a.md/file", true),
            ("*.md", "a.mdx", false),
            ("/a.md", "docs/a.md", false),
            ("/*", "docs/a.md", true),
            ("docs/", "x/docs/a", true),
            ("docs/", "x/docs", false),
            ("a/b", "a/b/c", true),
            ("a/b", "x/a/b", false),
            ("**/b/c", "a/b/c", true),
            ("**/b/c", "b/x/b/c", false),
            ("a/**/z", "a/z", true),
            ("a/**", "a/b/c", true),
            ("a/x**y", "a/xy", false),
            ("v[0-9]?.y*l", "v12.yaml", true),
            ("[^a]", "b", true),
            ("[!a]", "b", false),
            ("[a", "[a", false),
            ("\\#a", "#a", true),
            ("a  ", "a", true),
        ] {
            let names: Vec<&str> = path.split('/').collect();
            assert_eq!(Pattern::new(pattern).matches(&names, false), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn a_dot_in_an_includes_pattern_means_what_it_does_in_a_path() {
        for (pattern, path, expected) in [
            ("./docs", "docs/a", true),
            ("./docs", "x/docs/a", false),
            ("!./docs/", "docs/a", true),
            ("./docs/", "docs", false),
            ("docs/.", "docs/a", true),
            ("a/./b", "a/b", true),
            ("./**/./b", "x/y/b", true),
        ] {
            let names: Vec<&str> = path.split('/').collect();
            assert_eq!(Pattern::of_include(pattern).matches(&names, false), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn no_match_below_a_directory_is_overlooked() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut pick = |choices: &[&'static str]| -> Vec<&'static str> {
            (0..random.usize(1..4)).map(|_| choices[random.usize(..choices.len())]).collect()
        };
        let mut ruled_out = 0;
        for _ in 0..20_000 {
            let pattern = Pattern::new(&pick(&["", "a", "b", "*", "**"]).join("/"));
            let (directory, rest) = (pick(&["a", "b"]), pick(&["a", "b"]));
            if !pattern.may_match_below(&directory) {
                assert!(!pattern.matches(&[directory, rest].concat(), false), "{}", pattern.text);
                ruled_out += 1;
            }
        }
        assert!(ruled_out > 1000);
    }
}
