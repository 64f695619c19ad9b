//! The forms of `${VAR}`, read as `flux envsubst --strict` reads them, also where a shell would differ.

use super::Values;
use crate::content::compose::wildcard;

const MAX_NESTING: usize = 16;
const MAX_LENGTH: usize = 4 << 20;
/// Where one is the start of another, the longer comes first.
const OPERATORS: [&str; 20] =
    [":=", ":-", ":?", ":+", "=", ":", "//", "/#", "/%", "/", "##", "#", "%%", "%", "^^", "^,", ",^", ",,", "^", ","];

#[derive(Debug, PartialEq)]
pub enum Failure {
    Malformed(String),
    NoValue(String),
    BadSubstring(String),
    TooLong,
    TooMuchWork,
}

impl Failure {
    pub fn explain(&self, may_name_variable: bool) -> String {
        let shown = |name| if may_name_variable { name } else { "…" };
        match self {
            Self::Malformed(name) => {
                format!("${{{0}…}} is not a substitution; write $${{{0}…}} to keep it as it is", shown(name))
            }
            Self::NoValue(name) => format!(
                "${{{0}}} has no value; give it one, or a default as in ${{{0}:=x}}, or write $${{{0}}}",
                shown(name)
            ),
            Self::BadSubstring(name) => {
                format!("${{{}:…}} has a negative length, or cuts a character in two; it counts bytes", shown(name))
            }
            Self::TooLong => "a value grows past 4 MiB by substitution".into(),
            Self::TooMuchWork => {
                "the substitutions copy or search more than 256 MiB together; use fewer or shorter values".into()
            }
        }
    }
}

/// The pairs that stand for their second character.
type Escapes = &'static [&'static str];
const IN_TEXT: Escapes = &["$$"];
const IN_REPLACEMENT: Escapes = &["$$", "\\/", "\\\\"];
const NO_ESCAPES: Escapes = &[];

pub struct Expansion<'a, 'v> {
    rest: &'a str,
    values: &'a mut Values<'v>,
    depth: usize,
}

impl<'a, 'v> Expansion<'a, 'v> {
    pub fn of(text: &'a str, values: &'a mut Values<'v>) -> Result<String, Failure> {
        Self { rest: text, values, depth: 0 }.pieces(&[], IN_TEXT)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Flux takes a run of separators for one.
    fn eat_run(&mut self, separator: char) -> bool {
        let is_there = self.rest.starts_with(separator);
        self.rest = self.rest.trim_start_matches(separator);
        is_there
    }

    /// Text and variables up to one of `ends`, or to the end.
    fn pieces(&mut self, ends: &[char], escapes: Escapes) -> Result<String, Failure> {
        let mut out = String::new();
        while let Some(piece) = self.piece(ends, escapes)? {
            out += &piece;
            if out.len() > MAX_LENGTH {
                return Err(Failure::TooLong);
            }
        }
        Ok(out)
    }

    /// Either one variable, or text up to a variable or one of `ends`. `None` if there is neither.
    fn piece(&mut self, ends: &[char], escapes: Escapes) -> Result<Option<String>, Failure> {
        if self.eat("${") {
            return self.variable().map(Some);
        }
        let mut text = String::new();
        while !self.rest.starts_with("${") && !self.rest.starts_with(ends) {
            let mut characters = self.rest.chars();
            let is_escape = escapes.iter().any(|escape| self.rest.starts_with(escape));
            let Some(next) = characters.nth(usize::from(is_escape)) else { break };
            text.push(next);
            self.rest = characters.as_str();
        }
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    /// What follows `${`, up to and with its `}`.
    fn variable(&mut self) -> Result<String, Failure> {
        let wants_length = self.eat("#");
        let name;
        (name, self.rest) =
            self.rest.split_at(self.rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(self.rest.len()));
        let malformed = || Failure::Malformed(name.to_owned());
        if name.is_empty() || self.depth >= MAX_NESTING {
            return Err(malformed());
        }
        let operator = OPERATORS.into_iter().find(|operator| !wants_length && self.eat(operator)).unwrap_or_default();
        self.depth += 1;
        let (first, second) = self.arguments(operator)?.filter(|_| self.eat("}")).ok_or_else(malformed)?;
        self.depth -= 1;

        let found = self.values.all.get(name);
        self.values.spend(found.map_or(0, String::len))?;
        let is_secret = self.values.secret_keys.iter().any(|key| key == name);
        self.values.derived_secrets.extend(found.filter(|_| is_secret).cloned());
        if is_default(operator) {
            return Ok(found.filter(|value| !value.is_empty()).cloned().unwrap_or(first));
        }
        let value = found.ok_or_else(|| Failure::NoValue(name.to_owned()))?;
        if value.len().saturating_mul(second.as_ref().map_or(1, String::len)) > 64 * MAX_LENGTH {
            return Err(Failure::TooLong);
        }
        if operator.starts_with(['#', '%']) {
            // The pattern is tried at every cut, and a wildcard may go through all that is left each time.
            let tries = if first.contains('*') { value.len() / 16 + 1 } else { 1 };
            self.values.spend(value.len().saturating_mul(first.len()).saturating_mul(tries))?;
        }
        let result = match operator {
            _ if wants_length => value.len().to_string(),
            ":" => substring(value, &first, second.as_deref()).ok_or_else(|| Failure::BadSubstring(name.to_owned()))?,
            _ => transform(value, operator, &first, second.as_deref()).unwrap_or_else(|| value.clone()),
        };
        self.values.spend(result.len())?;
        self.values.derived_secrets.extend(is_secret.then(|| result.clone()));
        Ok(result)
    }

    /// What stands between an operator and the `}`, or `None` if something is missing. Only a default may mix text
    /// and variables.
    fn arguments(&mut self, operator: &str) -> Result<Option<(String, Option<String>)>, Failure> {
        Ok(match operator {
            _ if is_default(operator) => Some((self.pieces(&['}'], NO_ESCAPES)?, None)),
            "#" | "##" | "%" | "%%" => self.piece(&['}'], NO_ESCAPES)?.map(|pattern| (pattern, None)),
            ":" => match self.piece(&[':', '}'], NO_ESCAPES)? {
                Some(start) if self.eat_run(':') => self.piece(&['}'], NO_ESCAPES)?.map(|length| (start, Some(length))),
                start => start.map(|start| (start, None)),
            },
            "/" | "//" | "/#" | "/%" => match self.piece(&['/'], IN_REPLACEMENT)? {
                Some(old) if self.eat_run('/') => Some((old, self.piece(&['}'], IN_REPLACEMENT)?)),
                _ => None,
            },
            _ => Some((String::new(), None)),
        })
    }
}

fn is_default(operator: &str) -> bool {
    matches!(operator, ":=" | ":-" | ":?" | ":+" | "=")
}

/// `None` if the value stays as it is.
fn transform(value: &str, operator: &str, first: &str, second: Option<&str>) -> Option<String> {
    let (initial, others) = value.split_at(value.ceil_char_boundary(1));
    let reversed = |text: &str| text.chars().rev().collect::<String>();
    match operator {
        "^^" => Some(recased(value, char::to_uppercase)),
        ",," => Some(recased(value, char::to_lowercase)),
        "^" => Some(recased(initial, char::to_uppercase) + others),
        "," => Some(recased(initial, char::to_lowercase) + others),
        "/" => Some(value.replacen(first, second.unwrap_or_default(), 1)),
        "//" => Some(value.replace(first, second.unwrap_or_default())),
        "/#" => Some([second?, value.strip_prefix(first)?].concat()),
        "/%" => Some([value.strip_suffix(first)?, second?].concat()),
        "#" | "##" => without_prefix(value, first, operator == "##").map(str::to_owned),
        // Flux reverses the pattern too, so that brackets and escapes in it do not work.
        "%" | "%%" => without_prefix(&reversed(value), &reversed(first), operator == "%%").map(reversed),
        _ => None,
    }
}

/// One character for one, so `ß` does not become `SS`.
fn recased<Cased: ExactSizeIterator<Item = char>>(text: &str, change: fn(char) -> Cased) -> String {
    let one = |old| Some(change(old)).filter(|new| new.len() == 1).and_then(|mut new| new.next()).unwrap_or(old);
    text.chars().map(one).collect()
}

fn without_prefix<'a>(value: &'a str, pattern: &str, is_greedy: bool) -> Option<&'a str> {
    let mut cuts = (1..=value.len()).filter(|at| value.is_char_boundary(*at) && wildcard(pattern, &value[..*at]));
    if is_greedy { cuts.next_back() } else { cuts.next() }.map(|at| &value[at..])
}

/// A start or a length that is not a bare number, such as ` -2`, leaves the value whole.
fn substring(value: &str, start: &str, length: Option<&str>) -> Option<String> {
    let (Ok(start), Ok(length)) = (start.parse::<isize>(), length.map_or(Ok(isize::MAX), str::parse)) else {
        return Some(value.to_owned());
    };
    let start = usize::try_from(start).unwrap_or_else(|_| value.len().saturating_add_signed(start));
    let end = start.checked_add_signed(length).filter(|end| *end >= start.min(value.len()))?;
    let [start, end] = [start, end].map(|at| at.min(value.len()));
    if start == end { Some(String::new()) } else { value.get(start..end).map(str::to_owned) }
}
