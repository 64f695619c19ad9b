//! Estimates the memory that a file takes while it is parsed, and while what it holds is copied.

use std::io;

use super::{
    Dialect, parse,
    tree::{Builder, MAX_ALIAS_WEIGHT},
};

/// The text is copied as it is decoded, parsed, typed and written out again.
const PER_BYTE: u64 = 10;
/// A node with its share of the list or map around it, at the peak of building that.
const PER_NODE: u64 = 256;
/// For each unit of the weight by which aliases are limited.
const PER_ALIAS_WEIGHT: u64 = 12;
/// A file within these two is parsed once more, outside any budget, to learn whether its aliases add little.
const MAX_PROBED_SIZE: usize = 256 << 10;
const MAX_PROBED_SIGNS: u64 = 16 << 10;
const LITTLE_ALIAS_WEIGHT: usize = 512 << 10;

/// Write a file to this, and ask for its [`bytes`](Self::bytes). It keeps at most the file's first 256 KiB.
#[derive(Default)]
pub struct Cost {
    length: u64,
    /// Each node needs one of a few signs before or after it, so their number bounds that of the nodes.
    signs: u64,
    has_ampersand: bool,
    /// There is a `*` after a `&`.
    may_have_aliases: bool,
    start: Vec<u8>,
}

impl Cost {
    pub fn of(file: &[u8]) -> u64 {
        let mut cost = Self::default();
        cost.add(file);
        cost.bytes()
    }

    /// For a file that is read as JSON, which has no aliases.
    pub fn of_json(file: &[u8]) -> u64 {
        let mut cost = Self::default();
        cost.add(file);
        Self { may_have_aliases: false, ..cost }.bytes()
    }

    fn add(&mut self, part: &[u8]) {
        self.length += part.len() as u64;
        self.start.extend_from_slice(&part[..part.len().min(MAX_PROBED_SIZE - self.start.len())]);
        for byte in part {
            match byte {
                b'\n' | b'\r' | b':' | b'-' | b'[' | b'{' | b'?' => self.signs += 1,
                // In `{a,b}`, it stands for a key and for its empty value.
                b',' => self.signs += 2,
                b'&' => self.has_ampersand = true,
                b'*' => self.may_have_aliases = self.has_ampersand,
                _ => {}
            }
        }
    }

    pub fn bytes(&self) -> u64 {
        self.length * PER_BYTE + (self.signs + 1) * PER_NODE + self.alias_weight() as u64 * PER_ALIAS_WEIGHT
    }

    fn alias_weight(&self) -> usize {
        match self.may_have_aliases {
            false => 0,
            true if self.length > MAX_PROBED_SIZE as u64 || self.signs > MAX_PROBED_SIGNS => MAX_ALIAS_WEIGHT,
            true => probe_aliases(&self.start).unwrap_or(MAX_ALIAS_WEIGHT),
        }
    }
}

/// What the aliases of a file add to it, if that is little.
fn probe_aliases(file: &[u8]) -> Option<usize> {
    let mut discard = |_| Ok(());
    // This dialect takes all that the others do.
    let mut builder = Builder::new(Dialect::Helm, &mut discard);
    builder.max_alias_weight = LITTLE_ALIAS_WEIGHT;
    parse::build(Dialect::Helm, &parse::text_of(file).ok()?, &mut builder).ok()?;
    Some(builder.alias_weight)
}

impl io::Write for Cost {
    fn write(&mut self, part: &[u8]) -> io::Result<usize> {
        self.add(part);
        Ok(part.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cost_follows_the_nodes_and_what_aliases_expand_to() {
        let mebibytes = |text: String| Cost::of(text.as_bytes()) >> 20;
        let aliased = |times| format!("a: &a {}\nb: [{}]", "x".repeat(10_000), "*a,".repeat(times));
        assert_eq!(mebibytes(format!("a: {}", "x".repeat(1 << 20))), 10);
        assert_eq!(mebibytes(format!("a: [{}]", "x,".repeat(1 << 19))), 266);
        assert_eq!(mebibytes(aliased(3)), 0);
        assert_eq!(mebibytes(aliased(1000)), 192);
    }
}
