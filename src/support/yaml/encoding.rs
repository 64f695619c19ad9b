//! Bytes to text, for every file that Sheaf interprets. Callers never see a byte order mark or a carriage return.

use std::borrow::Cow;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the text is neither UTF-8 nor UTF-16 with a byte order mark; save it as UTF-8")]
pub struct NotText {
    /// The first line that cannot be read, from 1.
    pub line: usize,
}

impl From<NotText> for String {
    fn from(error: NotText) -> Self {
        error.to_string()
    }
}

/// The text of a file, with `\n` for every line end and without byte order marks.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, NotText> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = plain_lines(text);
    // UTF-32, and UTF-16 without a mark, decode to text that is full of NULs.
    if is_malformed || text.contains('\0') {
        let line = text.lines().position(|line| line.contains(['\u{fffd}', '\0'])).unwrap_or(0) + 1;
        return Err(NotText { line });
    }
    Ok(text)
}

/// Ends each line with `\n`, and starts none with a byte order mark, as the parts of a joined file do.
pub fn plain_lines(text: Cow<'_, str>) -> Cow<'_, str> {
    if !text.contains('\r') && !text.contains('\u{feff}') {
        return text;
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    text.split_inclusive('\n').map(|line| line.trim_start_matches('\u{feff}')).collect::<String>().into()
}

#[cfg(test)]
pub mod testing {
    pub fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(to_bytes).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{testing::utf16, *};

    #[test]
    fn marks_and_line_ends_do_not_change_the_text() {
        for saved in ["é\nb\n", "\u{feff}é\r\nb\r\n", "é\rb\r", "\u{feff}é\r\n\u{feff}b\n", "\u{feff}\u{feff}é\nb\n"]
        {
            let marked = format!("\u{feff}{saved}");
            for bytes in [saved.into(), utf16(&marked, u16::to_le_bytes), utf16(&marked, u16::to_be_bytes)] {
                assert_eq!(decode(&bytes).unwrap(), "é\nb\n", "{saved:?}");
            }
        }
    }

    #[test]
    fn other_encodings_are_refused_with_their_line() {
        let utf32: Vec<u8> = "\u{feff}a\n".chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
        let mixed = [b"a\n".to_vec(), utf16("\u{feff}b\n", u16::to_le_bytes)].concat();
        for (bytes, line) in [(b"a\rb\r\xe9".to_vec(), 3), (utf16("a\n", u16::to_le_bytes), 1), (utf32, 1), (mixed, 2)]
        {
            assert_eq!(decode(&bytes), Err(NotText { line }));
        }
    }
}
