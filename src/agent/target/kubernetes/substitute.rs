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

type Values = BTreeMap<String, String>;

/// As in Flux, nothing is substituted if there are no values, and a variable without one is an error.
pub fn object(object: &Value, values: &Values) -> Result<Value, String> {
    if values.is_empty() || is_marked(object, "substitute", "disabled") {
        return Ok(object.clone());
    }
    value(object, values).map_err(|why| format!("{} {}: {why}", text(object, "/kind"), text(object, "/metadata/name")))
}

fn value(original: &Value, values: &Values) -> Result<Value, String> {
    Ok(match original {
        Value::Array(items) => items.iter().map(|item| value(item, values)).collect::<Result<_, _>>()?,
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, field)| Ok((expand(key, values)?, value(field, values)?)));
            Value::Object(fields.collect::<Result<_, String>>()?)
        }
        Value::String(text) if text.contains('$') => {
            let expanded = expand(text, values)?;
            let retyped = is_written_plain(text).then(|| {
                yaml::parse(format!("v: {expanded}").as_bytes()).ok()?.first()?.get("v").map(yaml::Node::to_json)
            });
            retyped.flatten().unwrap_or(Value::String(expanded))
        }
        other => other.clone(),
    })
}

/// Whether a YAML emitter would write this text without quotes.
fn is_written_plain(text: &str) -> bool {
    text == text.trim()
        && !text.starts_with(|first| "#,[]{}&*!|>'\"%@`".contains(first))
        && !["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start))
        && !text.contains(char::is_control)
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.ends_with(':')
}

fn expand(text: &str, values: &Values) -> Result<String, String> {
    Expander { rest: text, values }.until(&[], 0)
}

struct Expander<'a> {
    rest: &'a str,
    values: &'a Values,
}

impl Expander<'_> {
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
        let found = self.values.get(name).map(|value| value.replace('\n', ""));
        if matches!(operator, ":=" | ":-" | ":?" | ":+" | "=") {
            return Ok(found.filter(|value| !value.is_empty()).unwrap_or(first));
        }
        let value = found.ok_or_else(|| {
            format!("${{{name}}} has no value; give it one, or a default as in ${{{name}:=x}}, or write $${{{name}}}")
        })?;
        if value.len().saturating_mul(second.as_ref().map_or(1, String::len)) > 64 * MAX_LENGTH {
            return Err("a value grows past 4 MiB by substitution".into());
        }
        Ok(if wants_length { value.len().to_string() } else { transform(value, operator, &first, second.as_deref()) })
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

    fn values() -> Values {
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
    fn a_plain_scalar_takes_the_type_of_its_value_and_others_stay_text() {
        let object_with = |data| json!({"metadata": {}, "data": data});
        let before =
            object_with(json!({"n": "${n}", "quoted": "${q}${n}${q}", "script": "${n}\n", "key-${n}": "x: ${n}"}));
        assert_eq!(
            object(&before, &values()).unwrap(),
            object_with(json!({"n": 3, "quoted": "3", "script": "3\n", "key-3": "x: 3"}))
        );
        assert_eq!(object(&before, &Values::new()).unwrap(), before);
    }
}
