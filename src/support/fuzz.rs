//! Cuts the input of a fuzz target into its parts.

/// Cuts an input at the lines that hold only `====`, so that a seed can be written as text.
pub fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    const SEPARATOR: &[u8] = b"\n====\n";
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let all = rest?;
        let end = all.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &all[end + SEPARATOR.len()..]);
        Some(&all[..end.unwrap_or(all.len())])
    })
}

/// Cuts a part after its first line.
pub fn first_line(part: &[u8]) -> (&[u8], &[u8]) {
    part.iter().position(|byte| *byte == b'\n').map_or((part, &[]), |end| (&part[..end], &part[end + 1..]))
}
