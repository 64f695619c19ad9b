//! Which rule, if any, keeps a file of a source out of a bundle.

use super::pattern::Pattern;

pub const SOURCEIGNORE: &str = ".sourceignore";

const GIT_FILES: [&str; 4] = [".git/", ".gitignore", ".gitmodules", ".gitattributes"];
/// Flux's list, which gives way to any pattern of the user's.
const DEFAULTS: [&str; 20] = [
    "*.jpg",
    "*.jpeg",
    "*.gif",
    "*.png",
    "*.wmv",
    "*.flv",
    "*.tar.gz",
    "*.zip",
    ".github/",
    ".circleci/",
    ".travis.yml",
    ".gitlab-ci.yml",
    "appveyor.yml",
    ".drone.yml",
    "cloudbuild.yaml",
    "codeship-services.yml",
    "codeship-steps.yml",
    "**/.goreleaser.yml",
    "**/.sops.yaml",
    "**/.flux.yaml",
];

/// The patterns of one file or field.
struct Group {
    /// The names of the directory to which they are relative.
    scope: Vec<String>,
    origin: String,
    /// With line numbers; 0 for the built-in lists.
    patterns: Vec<(usize, Pattern)>,
}

/// In rising order of priority.
pub struct Ignores(Vec<Group>);

impl Ignores {
    /// For a source that was filtered when it was built: only the include's own `ignore`.
    pub fn of_artifact(ignore: &str) -> Self {
        Self(vec![Group { scope: Vec::new(), origin: "ignore".into(), patterns: Pattern::lines(ignore).collect() }])
    }

    /// For a repository, given the path and text of each `.sourceignore` that can apply.
    pub fn of_repository(mut sourceignores: Vec<(String, String)>, ignore: &str) -> Self {
        sourceignores.sort_by_key(|(path, _)| path.matches('/').count());
        let mut groups: Vec<Group> = (sourceignores.into_iter())
            .map(|(path, text)| {
                let mut scope: Vec<String> = path.split('/').map(str::to_owned).collect();
                scope.pop();
                Group { scope, origin: path, patterns: Pattern::lines(&text).collect() }
            })
            .chain(Self::of_artifact(ignore).0)
            .filter(|group| !group.patterns.is_empty())
            .collect();
        let built_in = |origin: &str, list: &[&str]| Group {
            scope: Vec::new(),
            origin: origin.to_owned(),
            patterns: list.iter().map(|text| (0, Pattern::new(text))).collect(),
        };
        if groups.is_empty() {
            groups.push(built_in("the default ignore list", &DEFAULTS));
        }
        groups.insert(0, built_in("Git's own files", &GIT_FILES));
        Self(groups)
    }

    /// The last rule that matches, unless that is a `!`.
    pub fn rule_against(&self, names: &[&str], is_directory: bool) -> Option<Rule<'_>> {
        let in_scope = |group: &&Group| {
            names.len() > group.scope.len() && group.scope.iter().zip(names).all(|(scope, name)| scope == name)
        };
        let rule = self.0.iter().rev().filter(in_scope).find_map(|group| {
            let below = &names[group.scope.len()..];
            let (line, pattern) = group.patterns.iter().rfind(|(_, pattern)| pattern.matches(below, is_directory))?;
            Some(Rule { origin: &group.origin, line: *line, pattern })
        })?;
        (!rule.pattern.negated).then_some(rule)
    }
}

pub struct Rule<'a> {
    origin: &'a str,
    line: usize,
    pattern: &'a Pattern,
}

impl std::fmt::Display for Rule<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.line {
            0 => write!(f, "{}: {}", self.origin, self.pattern.text),
            line => write!(f, "{}, line {line}: {}", self.origin, self.pattern.text),
        }
    }
}
