use std::{borrow::Cow, fmt, str::FromStr, time};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const SECOND: u64 = 1_000_000_000;
const UNITS: [(&str, u64); 8] = [
    ("h", 3600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
    ("µs", 1_000),
    ("μs", 1_000),
];

/// A length of time written as Go writes it: `30s`, `1.5h`, `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Duration(u64);

impl Duration {
    /// A whole number of seconds.
    pub const fn from_secs(seconds: u32) -> Self {
        Self(seconds as u64 * SECOND)
    }

    /// The same length as the standard library's type.
    pub const fn get(self) -> time::Duration {
        time::Duration::from_nanos(self.0)
    }

    /// The moment this long after `start`.
    pub(crate) fn after(self, start: jiff::Timestamp) -> jiff::Timestamp {
        start.checked_add(self.get()).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<time::Duration> for Duration {
    fn from(length: time::Duration) -> Self {
        Self(length.as_nanos().min(i64::MAX as u128) as u64)
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        nanoseconds(text).map(Self).ok_or_else(|| {
            format!("{text:?} is not a duration; write a number and a unit (ms, s, m or h), such as 30s or 1h30m")
        })
    }
}

fn nanoseconds(text: &str) -> Option<u64> {
    if text == "0" {
        return Some(0);
    }
    let numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text;
    let mut total = 0u64;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(numeric).unwrap_or(tail.len()));
        let scale = UNITS.iter().find(|(name, _)| *name == unit)?.1;
        let part = match number.parse::<u64>() {
            Ok(whole) => whole.checked_mul(scale)?,
            Err(_) => (number.parse::<f64>().ok()? * scale as f64).round() as u64,
        };
        total = total.checked_add(part)?;
        rest = tail;
        if rest.is_empty() {
            return (total <= i64::MAX as u64).then_some(total);
        }
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0s");
        }
        let mut rest = self.0;
        for (name, scale) in UNITS {
            if rest >= scale {
                write!(f, "{}{name}", rest / scale)?;
                rest %= scale;
            }
        }
        Ok(())
    }
}

impl Serialize for Duration {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Duration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Duration {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 64,
            "pattern": r"^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_go_durations() {
        for (text, canonical) in [
            ("30s", "30s"),
            ("90s", "1m30s"),
            ("1.5h", "1h30m"),
            ("1m0s", "1m"),
            ("0.25s", "250ms"),
            ("3µs", "3us"),
            ("0", "0s"),
        ] {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn refuses_everything_else() {
        for text in ["", "5", "1d", "-1s", "1 m", "m", "1.2.3s", "1m5", "9999999999h", "1S"] {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }
}
