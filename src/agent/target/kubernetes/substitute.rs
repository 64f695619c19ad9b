//! `${VAR}` substitution as Flux does it after a build.
//!
//! Flux substitutes in the object's YAML and parses that again, so `replicas: ${N}` becomes a
//! number. Doing so for each scalar gives the same, and keeps a value from reaching past its own.

use std::collections::BTreeMap;

use serde_json::Value;

use super::objects::is_marked;
use crate::{compose::wildcard, kubernetes::cluster::text, yaml};

const MAX_NESTING: usize = 16;
const MAX_LENGTH: usize = 4 << 20;
/// What all substitutions of one run may copy and compare together, in bytes.
const MAX_WORK: usize = 256 << 20;

pub struct Values<'a> {
    all: &'a BTreeMap<String, String>,
    secret_keys: &'a [String],
    /// What substitution has made of Secrets' values, which an error from the cluster could quote.
    pub derived_secrets: Vec<String>,
    work: usize,
}

impl<'a> Values<'a> {
    pub fn new(all: &'a BTreeMap<String, String>, secret_keys: &'a [String]) -> Self {
        Self { all, secret_keys, derived_secrets: Vec::new(), work: 0 }
    }

    fn spend(&mut self, work: usize) -> Result<(), String> {
        self.work = self.work.saturating_add(work);
        if self.work <= MAX_WORK {
            return Ok(());
        }
        Err("the substitutions copy or search more than 256 MiB together; use fewer or shorter values".into())
    }

    /// As in Flux, nothing is substituted if there are no values, and a variable without one is an error.
    pub fn substitute(&mut self, object: &Value) -> Result<Value, String> {
        if self.all.is_empty() || is_marked(object, "substitute", "disabled") {
            return Ok(object.clone());
        }
        let substituted = self.check_identity(object).and_then(|()| self.value(object));
        substituted.map_err(|why| format!("{} {}: {why}", text(object, "/kind"), text(object, "/metadata/name")))
    }

    /// An object's identity goes into the inventory, which is stored and which any reader sees.
    fn check_identity(&mut self, object: &Value) -> Result<(), String> {
        let before = self.derived_secrets.len();
        for field in ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"] {
            self.expand(text(object, field))?;
        }
        let refusal =
            "a Secret's value cannot be part of a name, since the status would show it; take it from a ConfigMap";
        if self.derived_secrets.len() == before { Ok(()) } else { Err(refusal.into()) }
    }

    fn value(&mut self, original: &Value) -> Result<Value, String> {
        Ok(match original {
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect::<Result<_, _>>()?,
            Value::Object(fields) => {
                let fields = fields.iter().map(|(key, field)| Ok((self.expand(key)?, self.value(field)?)));
                Value::Object(fields.collect::<Result<_, String>>()?)
            }
            Value::String(text) if text.contains('$') => self.scalar(text)?,
            other => other.clone(),
        })
    }

    fn scalar(&mut self, text: &str) -> Result<Value, String> {
        let before = self.derived_secrets.len();
        let expanded = self.expand(text)?;
        let parse =
            || yaml::parse(format!("v: {expanded}").as_bytes()).ok()?.first()?.get("v").map(yaml::Node::to_json);
        let Some(retyped) = is_written_plain(text).then(parse).flatten() else { return Ok(Value::String(expanded)) };
        self.spend(weight(&retyped))?;
        if self.derived_secrets.len() > before && retyped != expanded {
            leaves(&retyped, &mut self.derived_secrets);
        }
        Ok(retyped)
    }

    fn expand(&mut self, text: &str) -> Result<String, String> {
        Expander { rest: text, values: self }.until(&[], 0)
    }
}

/// About the memory that a value takes, which aliases can make far more than its text.
fn weight(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| 32 + weight(item)).sum(),
        Value::Object(fields) => fields.iter().map(|(key, field)| 128 + key.len() + weight(field)).sum(),
        other => other.as_str().map_or(0, str::len),
    }
}

fn leaves(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| leaves(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| leaves(field, found)),
        Value::String(text) => found.push(text.clone()),
        Value::Number(number) => found.push(number.to_string()),
        Value::Bool(_) | Value::Null => {}
    }
}

/// Whether a YAML emitter would write this text without quotes.
fn is_written_plain(text: &str) -> bool {
    text == text.trim() && !yaml::holds_syntax(text)
}

struct Expander<'a, 'v> {
    rest: &'a str,
    values: &'a mut Values<'v>,
}

impl Expander<'_, '_> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Expands up to one of `ends`, or to the end of the text.
    fn until(&mut self, ends: &[char], depth: usize) -> Result<String, String> {
        let mut out = String::new();
        while let Some(next) = self.rest.chars().next().filter(|next| !ends.contains(next)) {
            if self.eat("$$") {
                out.push('$');
            } else if self.eat("${") {
                out += &self.variable(depth)?;
            } else if ends.contains(&'/') && self.eat("\\/") {
                out.push('/');
            } else {
                out.push(next);
                self.rest = &self.rest[next.len_utf8()..];
            }
            if out.len() > MAX_LENGTH {
                return Err("a value grows past 4 MiB by substitution".into());
            }
        }
        Ok(out)
    }

    /// What follows `${`, up to and with its `}`.
    fn variable(&mut self, depth: usize) -> Result<String, String> {
        const OPERATORS: [&str; 19] =
            [":=", ":-", ":?", ":+", "=", ":", "//", "/#", "/%", "/", "##", "#", "%%", "%", "^^", "^", ",,", ",", ""];
        let wants_length = self.eat("#");
        let name;
        (name, self.rest) =
            self.rest.split_at(self.rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(self.rest.len()));
        let malformed = || format!("${{{name}…}} is not a substitution; write $${{{name}…}} to keep it as it is");
        if name.is_empty() || depth >= MAX_NESTING {
            return Err(malformed());
        }
        let operator = OPERATORS.into_iter().find(|operator| self.eat(operator)).unwrap_or_default();
        let separator = operator.chars().next().filter(|first| *first == '/' || operator == ":");
        let first = self.until(&[separator.unwrap_or('}'), '}'], depth + 1)?;
        let second = match separator {
            Some(separator) if self.eat(&separator.to_string()) => {
                Some(self.until(&['}'], depth + 1)?.replace("\\/", "/"))
            }
            _ => None,
        };
        if !self.eat("}") || (matches!(operator, "" | "^" | "^^" | "," | ",,") && !first.is_empty()) {
            return Err(malformed());
        }
        let found = self.values.all.get(name).map(|value| value.replace('\n', ""));
        self.values.spend(self.values.all.get(name).map_or(0, String::len))?;
        let is_secret = self.values.secret_keys.iter().any(|key| key == name);
        self.values.derived_secrets.extend(found.clone().filter(|_| is_secret));
        if matches!(operator, ":=" | ":-" | ":?" | ":+" | "=") {
            return Ok(found.filter(|value| !value.is_empty()).unwrap_or(first));
        }
        let value = found.ok_or_else(|| {
            format!("${{{name}}} has no value; give it one, or a default as in ${{{name}:=x}}, or write $${{{name}}}")
        })?;
        if value.len().saturating_mul(second.as_ref().map_or(1, String::len)) > 64 * MAX_LENGTH {
            return Err("a value grows past 4 MiB by substitution".into());
        }
        if operator.starts_with(['#', '%']) {
            // The pattern is tried at every cut, and a wildcard may go through all that is left each time.
            let tries = if first.contains('*') { value.len() / 16 + 1 } else { 1 };
            self.values.spend(value.len().saturating_mul(first.len()).saturating_mul(tries))?;
        }
        let result =
            if wants_length { value.len().to_string() } else { transform(value, operator, &first, second.as_deref()) };
        self.values.spend(result.len())?;
        self.values.derived_secrets.extend(is_secret.then(|| result.clone()));
        Ok(result)
    }
}

fn transform(value: String, operator: &str, first: &str, second: Option<&str>) -> String {
    let replacement = second.unwrap_or_default();
    let mut cuts = (0..=value.len()).filter(|at| value.is_char_boundary(*at));
    let (is_prefix, is_suffix) = (
        |at: &usize| *at > 0 && wildcard(first, &value[..*at]),
        |at: &usize| *at < value.len() && wildcard(first, &value[*at..]),
    );
    let (initial, others) = value.split_at(value.ceil_char_boundary(1));
    let changed = match operator {
        "^^" => Some(value.to_uppercase()),
        ",," => Some(value.to_lowercase()),
        "^" => Some(initial.to_uppercase() + others),
        "," => Some(initial.to_lowercase() + others),
        "/" => Some(value.replacen(first, replacement, 1)),
        "//" => Some(value.replace(first, replacement)),
        "/#" => value.strip_prefix(first).map(|rest| [replacement, rest].concat()),
        "/%" => value.strip_suffix(first).map(|rest| [rest, replacement].concat()),
        "#" => cuts.find(is_prefix).map(|at| value[at..].to_owned()),
        "##" => cuts.rfind(is_prefix).map(|at| value[at..].to_owned()),
        "%" => cuts.rfind(is_suffix).map(|at| value[..at].to_owned()),
        "%%" => cuts.find(is_suffix).map(|at| value[..at].to_owned()),
        ":" => substring(&value, first, second),
        _ => None,
    };
    changed.unwrap_or(value)
}

fn substring(value: &str, start: &str, length: Option<&str>) -> Option<String> {
    let start: isize = start.trim().parse().ok()?;
    let start = usize::try_from(start).unwrap_or_else(|_| value.len().saturating_add_signed(start));
    let length = length.map_or(Some(usize::MAX), |length| length.parse().ok())?;
    Some(String::from_utf8_lossy(&value.bytes().skip(start).take(length).collect::<Vec<u8>>()).into_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expand(text: &str, all: &BTreeMap<String, String>) -> Result<String, String> {
        Values::new(all, &[]).expand(text)
    }

    fn object(object: &Value, all: &BTreeMap<String, String>) -> Result<Value, String> {
        Values::new(all, &[]).substitute(object)
    }

    fn values() -> BTreeMap<String, String> {
        [("a", "foo.tar.gz"), ("n", "3"), ("empty", ""), ("lines", "x\ny\n"), ("q", "\"")]
            .map(|(k, v)| (k.into(), v.into()))
            .into()
    }

    #[test]
    fn each_form_expands_as_in_flux() {
        for (text, expected) in [
            ("$a ${a} $${a} $$", "$a foo.tar.gz ${a} $"),
            ("${no:=x} ${empty:-y} ${n:=z} ${no:=${n}}", "x y 3 3"),
            ("${a:4} ${a:0:3} ${a: -2} ${#a}", "tar.gz foo gz 10"),
            ("${a/./-} ${a//./\\/} ${a/#foo/b} ${a/%gz/xz}", "foo-tar.gz foo/tar/gz b.tar.gz foo.tar.xz"),
            ("${a#*.} ${a##*.} ${a%.*} ${a%%.*}", "tar.gz gz foo.tar foo"),
            ("${a^} ${a^^} ${lines}", "Foo.tar.gz FOO.TAR.GZ xy"),
        ] {
            assert_eq!(expand(text, &values()).unwrap(), expected, "{text}");
        }
        for text in ["${no}", "${", "${a", "${a b}", "${}", &"${no:=".repeat(100)] {
            assert!(expand(text, &values()).is_err(), "{text}");
        }
    }

    #[test]
    fn what_is_made_of_a_secret_is_reported_and_cannot_name_an_object() {
        let (all, secret) = (
            [("pin".to_owned(), "0099".to_owned()), ("pw".into(), "hunter".into())].into(),
            ["pin".into(), "pw".into()],
        );
        let mut values = Values::new(&all, &secret);
        values.substitute(&json!({"data": ["${pin}", "${pw^^}", "${pw:1:4}"]})).unwrap();
        assert!(["99", "HUNTER", "unte"].iter().all(|form| values.derived_secrets.contains(&(*form).to_owned())));
        assert!(
            values.substitute(&json!({"metadata": {"name": "db-${pw:=x}"}})).unwrap_err().contains("part of a name")
        );
    }

    #[test]
    fn a_plain_scalar_takes_the_type_of_its_value_and_others_stay_text() {
        let object_with = |data| json!({"metadata": {}, "data": data});
        let before =
            object_with(json!({"n": "${n}", "quoted": "${q}${n}${q}", "script": "${n}\n", "key-${n}": "x: ${n}"}));
        assert_eq!(
            object(&before, &values()).unwrap(),
            object_with(json!({"n": 3, "quoted": "3", "script": "3\n", "key-3": "x: 3"}))
        );
        assert_eq!(object(&before, &BTreeMap::new()).unwrap(), before);
    }

    #[test]
    fn the_work_of_all_substitutions_is_bounded() {
        let all = [("big".to_owned(), "a".repeat(1 << 20))].into();
        assert!(expand("${big#*b*}", &all).unwrap_err().contains("256 MiB"));
        let mut values = Values { work: MAX_WORK - (3 << 20), ..Values::new(&all, &[]) };
        assert!(values.substitute(&json!({"data": vec!["${big:0:1}"; 4]})).unwrap_err().contains("256 MiB"));
    }
}
