//! The end of a target's output, with Secret values masked.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    model::Claim,
    support::mask::{self, MARGIN},
};

const TAIL: usize = 2048;

/// Cheap to clone, so that masking, which takes time in proportion to the values, can run on the blocking pool.
#[derive(Clone)]
pub struct Output {
    bytes: Vec<u8>,
    values: Arc<BTreeSet<String>>,
}

impl Output {
    pub fn new<'a>(values: impl Iterator<Item = &'a String>) -> Self {
        let mut output = Self { bytes: Vec::new(), values: Arc::default() };
        output.hide(values);
        output
    }

    /// Masks the claim's values from Secrets.
    pub fn of(claim: &Claim) -> Self {
        Self::new(claim.secret_keys.iter().filter_map(|key| claim.values.get(key)))
    }

    /// Masks these too, also in what was pushed earlier.
    pub fn hide<'a>(&mut self, values: impl Iterator<Item = &'a String>) {
        Arc::make_mut(&mut self.values).extend(values.cloned());
    }

    pub fn push(&mut self, bytes: &[u8]) {
        const KEPT: usize = TAIL + MARGIN;
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > 2 * KEPT {
            self.bytes.drain(..self.bytes.len() - KEPT);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Blocks.
    pub fn tail(&self) -> String {
        let text = self.mask(&self.bytes, self.bytes.len().saturating_sub(TAIL));
        text[text.ceil_char_boundary(text.len().saturating_sub(TAIL))..].trim_end().to_owned()
    }

    /// See [`mask::masked`]. Blocks.
    pub fn mask(&self, bytes: &[u8], start: usize) -> String {
        mask::masked(bytes, start, &self.values)
    }
}
