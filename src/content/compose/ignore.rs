//! Which rule, if any, keeps a file of a source out of a bundle.

use super::{
    Error, Node, NodeKind, ObjectId, Tree,
    pattern::Pattern,
    sieve::Sieve,
    tree::{self, Found},
    walk::{Item, Walk},
};
use crate::{model::path, support::yaml::encoding};

pub const SOURCEIGNORE: &str = ".sourceignore";

const GIT_FILES: [&str; 4] = [".git/", ".gitignore", ".gitmodules", ".gitattributes"];
/// The settings of tools that build and deliver. Most are YAML but no manifest, and would fail a render.
const CI_FILES: [&str; 12] = [
    ".github/",
    ".circleci/",
    ".travis.yml",
    ".gitlab-ci.yml",
    "appveyor.yml",
    ".drone.yml",
    "cloudbuild.yaml",
    "codeship-services.yml",
    "codeship-steps.yml",
    ".goreleaser.yml",
    ".sops.yaml",
    ".flux.yaml",
];
/// With `CI_FILES`, this is Flux's default list.
const MEDIA_FILES: [&str; 8] = ["*.jpg", "*.jpeg", "*.gif", "*.png", "*.wmv", "*.flv", "*.tar.gz", "*.zip"];

/// The path and the text of a `.sourceignore`.
pub type Sourceignore = (String, String);

/// The patterns of one file or field.
struct Group {
    /// The names of the directory to which they are relative.
    scope: Vec<String>,
    origin: String,
    /// With line numbers; 0 for the built-in lists.
    patterns: Vec<(usize, Pattern)>,
    sieve: Option<Sieve>,
}

impl Group {
    fn new(scope: Vec<String>, origin: &str, patterns: Vec<(usize, Pattern)>) -> Self {
        let sieve = Sieve::new(patterns.iter().map(|(_, pattern)| pattern));
        Self { scope, origin: origin.to_owned(), patterns, sieve }
    }

    fn rule<'a>(&'a self, (line, pattern): &'a (usize, Pattern)) -> Rule<'a> {
        Rule { origin: &self.origin, line: *line, pattern }
    }

    fn last_match(&self, names: &[&str], is_directory: bool) -> Option<Rule<'_>> {
        let matches = |(_, pattern): &&(usize, Pattern)| pattern.matches(names, is_directory);
        let found = match &self.sieve {
            Some(sieve) => sieve.candidates(names).into_iter().map(|position| &self.patterns[position]).rfind(matches),
            None => self.patterns.iter().rfind(matches),
        };
        found.map(|numbered| self.rule(numbered))
    }

    fn built_in(origin: &str, list: &[&str]) -> Self {
        let patterns = list.iter().map(|text| (0, Pattern::new(text))).collect();
        Self::new(Vec::new(), origin, patterns)
    }

    fn of_field(origin: &str, text: &str, read: fn(&str) -> Pattern) -> Self {
        Self::new(Vec::new(), origin, Pattern::lines(text, read))
    }

    /// Parents first.
    fn of_files(sourceignores: &[Sourceignore]) -> Vec<Self> {
        let group = |(path, text): &Sourceignore| {
            let mut scope: Vec<String> = path.split('/').map(str::to_owned).collect();
            scope.pop();
            Self::new(scope, path, Pattern::lines(text, Pattern::new))
        };
        let mut groups: Vec<Self> = sourceignores.iter().map(group).collect();
        groups.sort_by_key(|group| group.scope.len());
        groups
    }
}

/// In rising order of priority.
pub struct Ignores(Vec<Group>);

impl Ignores {
    /// For a source that is filtered elsewhere: only the include's own `ignore`.
    pub fn of_include(ignore: &str, read: fn(&str) -> Pattern) -> Self {
        Self(vec![Group::of_field("ignore", ignore, read)])
    }

    /// For a repository, given each `.sourceignore` that can apply.
    pub fn of_repository(sourceignores: &[Sourceignore], own: Self) -> Self {
        let built_in = [Group::built_in("Git's own files", &GIT_FILES), Group::built_in("CI tools' files", &CI_FILES)];
        Self(built_in.into_iter().chain(Group::of_files(sourceignores)).chain(own.0).collect())
    }

    /// In Flux, any pattern of the user's turns the whole default list off.
    pub fn of_flux(sourceignores: &[Sourceignore], ignore: &str) -> Self {
        let mut groups = Group::of_files(sourceignores);
        groups.push(Group::of_field("likeFlux.ignore", ignore, Pattern::new));
        if groups.iter().all(|group| group.patterns.is_empty()) {
            groups.push(Group::built_in("Flux's default list", &[&MEDIA_FILES[..], &CI_FILES].concat()));
        }
        groups.insert(0, Group::built_in("Git's own files", &GIT_FILES));
        Self(groups)
    }

    /// The groups in scope, last first, each with the part of the path that it is tried on.
    fn groups<'a, 'n>(&'a self, names: &'n [&'n str]) -> impl Iterator<Item = (&'a Group, &'n [&'n str])> {
        let in_scope = move |group: &&Group| {
            names.len() > group.scope.len() && group.scope.iter().zip(names).all(|(scope, name)| scope == name)
        };
        self.0.iter().rev().filter(in_scope).map(move |group| (group, &names[group.scope.len()..]))
    }

    /// The last rule that matches, unless that is a `!`.
    pub fn rule_against(&self, names: &[&str], is_directory: bool) -> Option<Rule<'_>> {
        let rule = self.groups(names).find_map(|(group, below)| group.last_match(below, is_directory))?;
        (!rule.pattern.negated).then_some(rule)
    }

    /// Whether a directory is ignored with all that it might hold.
    pub fn covers(&self, directory: &[&str]) -> bool {
        let deciding = self.groups(directory).find_map(|(group, below)| {
            let mut patterns = group.patterns.iter().map(|(_, pattern)| pattern);
            patterns.rfind(|it| it.matches(below, true) || it.negated && it.may_match_below(below))
        });
        deciding.is_some_and(|pattern| !pattern.negated)
    }
}

/// Reads the `.sourceignore` files of one include, within one limit: a tree can hold one file many times.
pub struct SourceignoreReader {
    pub found: Vec<Sourceignore>,
    room: u64,
}

impl SourceignoreReader {
    pub fn new() -> Self {
        Self { found: Vec::new(), room: 1 << 20 }
    }

    pub fn add(&mut self, path: &str, size: u64, read: impl FnOnce() -> Result<Vec<u8>, Error>) -> Result<(), Error> {
        let too_large = || Error::Limit(format!("{path:?} takes the {SOURCEIGNORE} files past 1 MiB; shorten them"));
        self.room = self.room.checked_sub(size.saturating_add(path.len() as u64)).ok_or_else(too_large)?;
        let bytes = read()?;
        let text =
            encoding::decode(&bytes).map_err(|why| Error::Invalid(format!("{path:?}, line {}: {why}", why.line)))?;
        self.found.push((path.to_owned(), text.into_owned()));
        Ok(())
    }

    /// Adds the file at `path` in a repository, if there is one.
    pub fn add_at(&mut self, walk: &mut Walk<'_>, path: &str) -> Result<(), Error> {
        match walk.find(path)? {
            Found::At { node: Node { kind: NodeKind::File | NodeKind::Executable, id }, .. } => {
                self.add_blob(walk.tree, path, id)
            }
            _ => Ok(()),
        }
    }

    /// Adds those below `node`, which appears at `path` and really stands at `real`.
    pub fn add_below(&mut self, walk: &mut Walk<'_>, node: Node, path: &str, real: &str) -> Result<(), Error> {
        let tree = walk.tree;
        walk.run(node, path, real, &mut |path, item| match (item, path::file_name(path)) {
            (Item::File { id, .. }, SOURCEIGNORE) => self.add_blob(tree, path, id),
            _ => Ok(()),
        })
    }

    fn add_blob(&mut self, tree: &dyn Tree, path: &str, id: ObjectId) -> Result<(), Error> {
        self.add(path, tree.measure(id)?.1, || Ok(tree::read(tree, id)?))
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
