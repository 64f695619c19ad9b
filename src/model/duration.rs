use std::{borrow::Cow, fmt, str::FromStr, time};

use jiff::{
    SignedDuration,
    fmt::friendly::{Spacing, SpanParser, SpanPrinter},
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const SECOND: u64 = 1_000_000_000;
/// Go's units. jiff knows more, such as `min`, which Kubernetes and older releases would refuse.
const UNITS: [&str; 7] = ["h", "m", "s", "ms", "us", "µs", "ns"];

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
        let nanoseconds = sum_of_terms(text).and_then(|sum| i64::try_from(sum.as_nanos()).ok());
        nanoseconds.map(|nanoseconds| Self(nanoseconds as u64)).ok_or_else(|| {
            format!("{text:?} is not a duration; write a number and a unit (ms, s, m or h), such as 30s or 1h30m")
        })
    }
}

/// Go takes terms in any order, as in `30m1h`, and jiff only from the largest unit down. So each is read by itself.
fn sum_of_terms(text: &str) -> Option<SignedDuration> {
    if text == "0" {
        return Some(SignedDuration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    // The Greek letter and the micro sign look alike.
    let text = text.replace('\u{3bc}', "µ");
    let (mut rest, mut sum) = (&*text, SignedDuration::ZERO);
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        (rest, sum) = (tail, sum.checked_add(term(number, unit)?)?);
        if rest.is_empty() {
            return Some(sum);
        }
    }
}

fn term(number: &str, unit: &str) -> Option<SignedDuration> {
    let unit = UNITS.into_iter().find(|known| *known == unit)?;
    let times = |count: u64| SpanParser::new().parse_duration(format!("{count}{unit}")).ok();
    if !number.contains('.') {
        return times(number.parse().ok()?);
    }
    // jiff reads no `.5s`, no `1.5ns` and no tenth decimal.
    let nanoseconds = (number.parse::<f64>().ok()? * times(1)?.as_nanos() as f64).round();
    i64::try_from(nanoseconds as u64).ok().map(SignedDuration::from_nanos)
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = SpanPrinter::new().spacing(Spacing::None).unsigned_duration_to_string(&self.get());
        f.write_str(&text.replace('µ', "u"))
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
            ("30m1h1h", "2h30m"),
            ("1.5h.5m", "1h30m30s"),
            ("1.5ns3\u{3bc}s", "3us2ns"),
            ("0.0166666666667m", "1s"),
            ("9223372036854775807ns", "2562047h47m16s854ms775us807ns"),
        ] {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn refuses_everything_else() {
        for text in [
            "",
            "5",
            "1d",
            "-1s",
            "1 m",
            "m",
            "1.2.3s",
            "1m5",
            "9999999999h",
            "1S",
            "1min",
            "+1s",
            "1,5s",
            "PT1S",
            "1s ago",
        ] {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }
}
