//! The end of a target's output, with Secret values masked.

#[allow(dead_code)]
pub mod manifests;
mod search;
#[cfg(test)]
mod tests;
mod views;

use std::collections::BTreeSet;

const TAIL: usize = 2048;
/// The most that one call of [`Output::mask`] returns. A status shows less.
const MAX_SHOWN: usize = 16 << 10;
/// Text that is searched on both sides of what is shown, to recognise a value that a cut goes through.
const MARGIN: usize = 2048;

pub struct Output {
    bytes: Vec<u8>,
    values: BTreeSet<String>,
}

impl Output {
    pub fn new<'a>(values: impl Iterator<Item = &'a String>) -> Self {
        let mut output = Self { bytes: Vec::new(), values: BTreeSet::new() };
        output.hide(values);
        output
    }

    /// Masks these too, also in what was pushed earlier.
    pub fn hide<'a>(&mut self, values: impl Iterator<Item = &'a String>) {
        self.values.extend(values.filter(|value| !value.trim().is_empty()).cloned());
    }

    pub fn push(&mut self, bytes: &[u8]) {
        const KEPT: usize = TAIL + MARGIN;
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > 2 * KEPT {
            self.bytes.drain(..self.bytes.len() - KEPT);
        }
    }

    pub fn tail(&self) -> String {
        let text = self.mask(&self.bytes, self.bytes.len().saturating_sub(TAIL));
        text[text.ceil_char_boundary(text.len().saturating_sub(TAIL))..].trim_end().to_owned()
    }

    /// Up to 16 KiB of `bytes` from `start` on, with `***` for each stretch that gives away part of a value.
    pub fn mask(&self, bytes: &[u8], start: usize) -> String {
        let start = start.min(bytes.len());
        let end = bytes.len().min(start + MAX_SHOWN);
        let from = start.saturating_sub(MARGIN);
        let hidden = search::hidden(&bytes[from..bytes.len().min(end + MARGIN)], &self.values);
        let mut masked = Vec::new();
        for at in start..end {
            if !hidden[at - from] {
                masked.push(bytes[at]);
            } else if at == start || !hidden[at - from - 1] {
                masked.extend(b"***");
            }
        }
        let ellipsis = if end < bytes.len() { "…" } else { "" };
        String::from_utf8_lossy(&masked).replace('\0', "") + ellipsis
    }
}
