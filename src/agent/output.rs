//! The end of a target's output, with Secret values masked.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

const TAIL: usize = 2048;
/// A shorter line of a longer value is too common to hide, and says nothing by itself.
const MIN_LINE: usize = 4;

pub struct Output {
    bytes: Vec<u8>,
    secrets: Vec<Vec<u8>>,
    /// The tail, and enough before it to recognise a secret that the cut goes through.
    keep: usize,
}

impl Output {
    pub fn new<'a>(values: impl Iterator<Item = &'a String>) -> Self {
        let mut output = Self { bytes: Vec::new(), secrets: Vec::new(), keep: TAIL };
        output.hide(values);
        output
    }

    pub fn hide<'a>(&mut self, values: impl Iterator<Item = &'a String>) {
        let secrets = &mut self.secrets;
        for value in values.filter(|value| !value.trim().is_empty()) {
            // As it is, as it stands in the values file, in base64, and line by line.
            let json = serde_json::json!(value).to_string();
            secrets.extend([
                value.trim().into(),
                json[1..json.len() - 1].into(),
                STANDARD_NO_PAD.encode(value).into_bytes(),
            ]);
            secrets.extend(value.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE).map(Vec::from));
            // `base64` and `openssl` wrap their lines, and `echo` adds a byte that changes the last digits.
            let encoded = STANDARD_NO_PAD.encode(&value.as_bytes()[..value.len() / 3 * 3]);
            let lines = [76, 64].into_iter().flat_map(|width| encoded.as_bytes().chunks(width));
            secrets.extend(lines.filter(|line| line.len() > MIN_LINE).map(Vec::from));
        }
        secrets.sort();
        secrets.dedup();
        self.keep = TAIL + secrets.iter().map(Vec::len).max().unwrap_or(0);
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        if self.bytes.len() > 2 * self.keep {
            self.bytes.drain(..self.bytes.len() - self.keep);
        }
    }

    pub fn tail(&self) -> String {
        let text = self.mask(&self.bytes, self.bytes.len().saturating_sub(TAIL));
        text[text.ceil_char_boundary(text.len().saturating_sub(TAIL))..].trim_end().to_owned()
    }

    /// `bytes` from `start` on, with `***` for each stretch that is part of a secret.
    pub fn mask(&self, bytes: &[u8], start: usize) -> String {
        let mut hidden = vec![false; bytes.len()];
        for secret in &self.secrets {
            for (at, _) in bytes.windows(secret.len()).enumerate().filter(|(_, window)| window == secret) {
                hidden[at..at + secret.len()].fill(true);
            }
        }
        let mut masked = Vec::new();
        for at in start..bytes.len() {
            if !hidden[at] {
                masked.push(bytes[at]);
            } else if at == start || !hidden[at - 1] {
                masked.extend(b"***");
            }
        }
        String::from_utf8_lossy(&masked).replace('\0', "")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_writes_or_the_tail_cut_it() {
        let secret = "hunter2-\"quoted\"".to_owned();
        for padding in TAIL - 20..TAIL + 2 {
            let mut output = Output::new([&secret].into_iter());
            output.push(&[b'-'; 3 * TAIL]);
            secret.bytes().for_each(|byte| output.push(&[byte]));
            output.push(&vec![b'.'; padding]);
            assert!(output.tail().chars().all(|c| "-*.".contains(c)), "{padding}");
        }
    }

    #[test]
    fn base64_is_masked_when_it_is_wrapped() {
        let secret = "0123456789".repeat(9);
        let mut output = Output::new([&secret].into_iter());
        STANDARD_NO_PAD
            .encode(format!("{secret}\n"))
            .as_bytes()
            .chunks(76)
            .for_each(|line| output.push(&[line, b"\n"].concat()));
        assert_eq!(output.tail(), "***\n***Cg");
    }

    #[test]
    fn the_usual_encodings_are_masked_too() {
        let secret = "line \"one\"\nline two".to_owned();
        let mut output = Output::new([&secret].into_iter());
        output.push(format!("{} {}== line two", serde_json::json!(secret), STANDARD_NO_PAD.encode(&secret)).as_bytes());
        assert_eq!(output.tail(), "\"***\" ***== ***");
    }
}
