//! Takes Secret values out of text that another program wrote.

mod search;
mod views;

use std::collections::BTreeSet;

/// The most that [`masked`] returns. A status shows less.
pub const MAX_SHOWN: usize = 16 << 10;
/// Text that is searched on both sides of what is shown, to recognise a value that a cut goes through.
pub const MARGIN: usize = 2048;

/// Up to 16 KiB of `bytes` from `start` on, with `***` for each stretch that gives away part of a value.
pub fn masked(bytes: &[u8], start: usize, values: &BTreeSet<String>) -> String {
    let start = start.min(bytes.len());
    let end = bytes.len().min(start + MAX_SHOWN);
    let from = start.saturating_sub(MARGIN);
    let hidden = search::hidden(&bytes[from..bytes.len().min(end + MARGIN)], values);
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
