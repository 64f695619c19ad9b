//! Ranges of versions in Flux's syntax. Cargo's differs: it has no `||`, and reads `1.2.3` as `^1.2.3`.

use semver::{BuildMetadata, Prerelease, Version};

/// Longer spellings first, so that `>=` is not read as `>`.
const OPERATORS: [(&str, Operator); 11] = [
    ("!=", Operator::Not),
    (">=", Operator::AtLeast),
    ("=>", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("=<", Operator::AtMost),
    ("~>", Operator::Tilde),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("~", Operator::Tilde),
    ("^", Operator::Caret),
    ("=", Operator::Is),
];

#[derive(Clone, Copy)]
enum Operator {
    Is,
    Not,
    Above,
    AtLeast,
    Below,
    AtMost,
    Tilde,
    Caret,
}

struct Bound {
    operator: Operator,
    version: Version,
    /// How many of the three numbers were given before the end or a wildcard.
    given: usize,
}

/// Alternatives, each a list of bounds that must all hold.
pub struct VersionRange(Vec<Vec<Bound>>);

impl VersionRange {
    pub fn parse(text: &str) -> Result<Self, String> {
        let alternatives = text.split("||").map(bounds).collect::<Option<_>>().filter(|_| text.len() <= 512);
        alternatives.map(Self).ok_or_else(|| "is not a range of versions, such as 1.x, ~1.2 or \">=1.2.0 <2\"".into())
    }

    pub fn contains(&self, version: &Version) -> bool {
        self.0.iter().any(|bounds| {
            (version.pre.is_empty() || bounds.iter().any(|bound| !bound.version.pre.is_empty()))
                && bounds.iter().all(|bound| bound.admits(version))
        })
    }
}

/// The version that a tag stands for: three numbers, with or without `v`.
pub fn version_of(tag: &str) -> Option<Version> {
    partial(tag).filter(|(_, given)| *given == 3).map(|(version, _)| version)
}

fn bounds(text: &str) -> Option<Vec<Bound>> {
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    let (mut bounds, mut rest) = (Vec::<Bound>::new(), text.trim());
    while !rest.is_empty() {
        let (operator, after) = if let Some(upper) = rest.strip_prefix("- ") {
            bounds.last_mut()?.operator = Operator::AtLeast;
            (Operator::AtMost, upper)
        } else {
            let mut spelled = OPERATORS.iter().filter_map(|(sign, is)| Some((*is, rest.strip_prefix(sign)?)));
            spelled.next().unwrap_or((Operator::Is, rest))
        };
        let after = after.trim_start();
        let (word, after) = after.split_once(is_separator).unwrap_or((after, ""));
        let (version, given) = partial(word)?;
        bounds.push(Bound { operator, version, given });
        rest = after.trim_start_matches(is_separator);
    }
    (!bounds.is_empty()).then_some(bounds)
}

fn partial(text: &str) -> Option<(Version, usize)> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (text, build) = text.split_once('+').unwrap_or((text, ""));
    let (core, pre) = text.split_once('-').unwrap_or((text, ""));
    let (mut numbers, mut given) = ([0; 3], 0);
    for (index, part) in core.split('.').enumerate() {
        let slot = numbers.get_mut(index)?;
        if !matches!(part, "x" | "X" | "*") {
            let number = part.parse().ok()?;
            if given == index {
                (*slot, given) = (number, given + 1);
            }
        }
    }
    let ([major, minor, patch], pre, build) = (numbers, Prerelease::new(pre).ok()?, BuildMetadata::new(build).ok()?);
    Some((Version { major, minor, patch, pre, build }, given))
}

impl Bound {
    fn admits(&self, version: &Version) -> bool {
        let [theirs, ours] = [version, &self.version].map(|v| [v.major, v.minor, v.patch]);
        let exact = version.cmp_precedence(&self.version);
        let loose = if self.given == 3 { exact } else { theirs[..self.given].cmp(&ours[..self.given]) };
        let keeps = |count: usize| exact.is_ge() && theirs.starts_with(&ours[..count.min(self.given)]);
        match self.operator {
            Operator::Is => loose.is_eq() && exact.is_ge(),
            Operator::Not => loose.is_ne(),
            Operator::Above if self.given == 0 => exact.is_gt(),
            Operator::Above => loose.is_gt(),
            Operator::AtLeast => exact.is_ge(),
            Operator::Below => exact.is_lt(),
            Operator::AtMost => loose.is_le(),
            Operator::Tilde => keeps(2),
            Operator::Caret => keeps(ours.iter().position(|number| *number != 0).map_or(3, |at| at + 1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_mean_what_they_mean_to_flux() {
        for (range, inside, outside) in [
            ("1.2.3", "1.2.3 v1.2.3+build", "1.2.4"),
            ("*", "0.0.1 9.0.0 2024.01.05", "1.0.0-rc.1"),
            ("1.x", "1.0.0 1.10.0", "2.0.0 0.9.0"),
            (">= 1.2, < 2", "1.2.0 1.99.0", "1.1.9 2.0.0 1.5.0-rc.1"),
            (">1.2 <=2.1 !=1.4.x", "1.3.0 2.1.9", "1.2.9 1.4.2 2.2.0"),
            ("1.2 - 1.4.5 || ^3", "1.2.0 1.4.5 3.9.0", "1.4.6 4.0.0"),
            ("~1.2.3", "1.2.9", "1.2.2 1.3.0"),
            ("~1", "1.9.0", "2.0.0"),
            ("^0.2.3", "0.2.9", "0.3.0"),
            ("^0.0.3", "0.0.3", "0.0.4"),
            (">=1.0.0-0 <2.0.0", "1.0.0-rc.1 1.5.0-beta 1.5.0", "0.9.0 2.0.0"),
        ] {
            let parsed = VersionRange::parse(range).unwrap();
            for (versions, expected) in [(inside, true), (outside, false)] {
                for version in versions.split(' ') {
                    assert_eq!(parsed.contains(&version_of(version).unwrap()), expected, "{version} in {range}");
                }
            }
        }
        for range in ["", "latest", ">=", "1.2.3.4", "1 ||", "- 1"] {
            assert!(VersionRange::parse(range).is_err(), "{range}");
        }
        assert!(version_of("v1.2").is_none() && version_of("1.2.x").is_none());
    }
}
