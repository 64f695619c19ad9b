//! The patterns in a set's `directories`, and filling their captures into text.

use crate::model::path;

/// The capture that stands for the whole directory.
const PATH: &str = "path";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step<'a> {
    Exactly(&'a str),
    /// With the name of its capture, unless it is `*`.
    Any(Option<&'a str>),
}

impl Step<'_> {
    /// As in a shell, only a name that is spelled out may start with a dot.
    pub fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exactly(wanted) => name == *wanted,
            Self::Any(_) => !name.starts_with('.'),
        }
    }
}

pub struct DirectoryPattern<'a>(Vec<Step<'a>>);

/// Each capture's name and value.
pub struct Captures<'a>(Vec<(&'a str, &'a str)>);

impl<'a> DirectoryPattern<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        path::check_spelling(text)?;
        let mut steps = Vec::new();
        for name in text.split('/').filter(|name| !matches!(*name, "" | ".")) {
            let step = match name.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(PATH) => {
                    return Err("{path} stands for the whole directory; give this capture another name".into());
                }
                Some(capture) if is_capture_name(capture) => Step::Any(Some(capture)),
                None if name == "*" => Step::Any(None),
                None if !name.contains(['{', '}', '*', '?', '[']) => Step::Exactly(name),
                _ => {
                    return Err(format!(
                        "{name:?} is no directory's name, \"*\" or capture such as {{app}}; write one of those"
                    ));
                }
            };
            if matches!(step, Step::Any(Some(_))) && steps.contains(&step) {
                return Err(format!("{name} is there twice; rename one"));
            }
            steps.push(step);
        }
        if steps.is_empty() {
            Err("names the root; write a pattern such as \"apps/{app}\"".into())
        } else {
            Ok(Self(steps))
        }
    }

    pub fn steps(&self) -> &[Step<'a>] {
        &self.0
    }

    /// Nothing if it does not match. A name that could be read as syntax, where it is filled in, is an error.
    pub fn captures(&self, directory: &'a str) -> Option<Result<Captures<'a>, String>> {
        let pairs = || self.0.iter().zip(directory.split('/'));
        if directory.split('/').count() != self.0.len() || !pairs().all(|(step, name)| step.matches(name)) {
            return None;
        }
        let is_plain = |name: &str| name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_.".contains(&c));
        if let Some((_, name)) = pairs().find(|(step, name)| matches!(step, Step::Any(_)) && !is_plain(name)) {
            return Some(Err(format!("{name:?} has more than letters, digits, \"-\", \"_\" and \".\"; rename it")));
        }
        let named = pairs()
            .filter_map(|(step, name)| if let Step::Any(capture) = step { Some(((*capture)?, name)) } else { None });
        Some(Ok(Captures(named.chain([(PATH, directory)]).collect())))
    }

    /// A directory that it matches, with `value` for each name that it leaves open.
    pub fn example(&self, value: &str) -> String {
        let names = self.0.iter().map(|step| if let Step::Exactly(name) = step { *name } else { value });
        names.collect::<Vec<_>>().join("/")
    }
}

fn is_capture_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
}

impl Captures<'_> {
    /// Other braces stay, as does a `${variable}`. Nothing once `room` is used up.
    pub fn fill(&self, text: &str, room: &mut usize) -> Option<String> {
        let mut pieces = text.split('{');
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let capture = piece.split_once('}').filter(|_| !filled.ends_with('$'));
            match capture.and_then(|(name, rest)| Some((self.0.iter().find(|(known, _)| *known == name)?.1, rest))) {
                Some((value, rest)) => filled.extend([value, rest]),
                None => filled.extend(["{", piece]),
            }
            room.checked_sub(filled.len())?;
        }
        *room = room.checked_sub(filled.len())?;
        Some(filled)
    }
}
