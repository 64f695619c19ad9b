//! Suggestions for near misses.

/// `; did you mean "x"?` for the candidate closest to `word`, or nothing if none is close.
pub fn hint<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    let word = word.to_lowercase();
    let scored = candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= 8)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate));
    match scored.min() {
        Some((distance, candidate)) if distance <= candidate.len().div_ceil(3) => {
            format!("; did you mean {candidate:?}?")
        }
        _ => String::new(),
    }
}
