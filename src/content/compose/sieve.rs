//! Picks, from many patterns, the few that are worth trying on a path.

use std::{cmp::Reverse, collections::BTreeMap};

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::pattern::Pattern;

/// Fewer patterns are as quickly tried one by one.
const MIN_PATTERNS: usize = 32;

/// Knows each pattern by the one of its literals that the fewest others have.
pub struct Sieve {
    literals: AhoCorasick,
    /// For each literal, the positions of its patterns.
    patterns: Vec<Vec<usize>>,
    without_literal: Vec<usize>,
}

impl Sieve {
    pub fn new<'a>(patterns: impl ExactSizeIterator<Item = &'a Pattern>) -> Option<Self> {
        if patterns.len() < MIN_PATTERNS {
            return None;
        }
        let (all, mut uses) = (Vec::from_iter(patterns.map(Pattern::literals)), BTreeMap::<&str, usize>::new());
        all.iter().flatten().for_each(|literal| *uses.entry(literal).or_default() += 1);
        let (mut chosen, mut without_literal) = (BTreeMap::<&str, Vec<usize>>::new(), Vec::new());
        for (position, literals) in all.iter().enumerate() {
            match literals.iter().min_by_key(|literal| (uses.get(literal.as_str()), Reverse(literal.len()))) {
                Some(rarest) => chosen.entry(rarest).or_default().push(position),
                None => without_literal.push(position),
            }
        }
        let literals = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(chosen.keys()).ok()?;
        Some(Self { literals, patterns: chosen.into_values().collect(), without_literal })
    }

    /// The positions of all patterns that may match, in order.
    pub fn candidates(&self, names: &[&str]) -> Vec<usize> {
        let found = names.iter().flat_map(|name| self.literals.find_overlapping_iter(*name));
        let mut found: Vec<usize> = found.map(|it| it.pattern().as_usize()).collect();
        found.sort_unstable();
        found.dedup();
        let patterns = found.into_iter().flat_map(|literal| &self.patterns[literal]);
        let mut positions: Vec<usize> = patterns.chain(&self.without_literal).copied().collect();
        positions.sort_unstable();
        positions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_pattern_that_matches_is_left_out() {
        let (mut random, mut matched) = (fastrand::Rng::with_seed(1), 0);
        let mut text =
            |parts: &[&str]| (0..random.usize(1..7)).map(|_| parts[random.usize(..parts.len())]).collect::<String>();
        for read in [Pattern::new, Pattern::of_exclusion] {
            let parts = ["a", "b", "é", "ab", "*", "?", "/", "**/", "[ab]", "\\a", "!", "."];
            let patterns: Vec<Pattern> = (0..300).map(|_| read(&text(&parts))).collect();
            let sieve = Sieve::new(patterns.iter()).unwrap();
            for _ in 0..500 {
                let path = text(&["a", "b", "é", "a/b", "."]);
                let names: Vec<&str> = path.split('/').collect();
                let candidates = sieve.candidates(&names);
                for (position, pattern) in patterns.iter().enumerate().filter(|(_, it)| it.matches(&names, true)) {
                    assert!(candidates.contains(&position), "{} on {path}", pattern.text);
                    matched += 1;
                }
            }
        }
        assert!(matched > 1000);
    }

    #[test]
    fn one_of_a_thousand_globs_is_tried() {
        let patterns: Vec<Pattern> = (0..1000).map(|n| Pattern::new(&format!("**/gen-{n}-*.yaml"))).collect();
        assert_eq!(Sieve::new(patterns.iter()).unwrap().candidates(&["apps", "gen-77-x.yaml"]), [77]);
    }
}
