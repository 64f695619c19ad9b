//! A text decoded in each way that a program may have encoded a value in it.
//!
//! A message mixes encodings and marks none, so every decoder runs over the whole text and accepts
//! anything. Each decoded byte remembers where it came from, which no decoding library offers.

use std::ops::Range;

/// How many encodings may be stacked, as in base64 of JSON inside a quoted string.
const DEPTH: usize = 3;
/// Shorter stretches of text in decoded noise are chance.
const MIN_RUN: usize = 3;
/// Stands for noise that was left out. No UTF-8 holds it.
const GAP: u8 = 0xff;

#[derive(Default)]
pub struct View {
    pub bytes: Vec<u8>,
    /// For each byte, the stretch of the original text that it stands for.
    sources: Vec<Range<u32>>,
    /// It was read from digits, such as base64, so noise may touch a value on both sides.
    pub is_from_digits: bool,
}

/// The text itself and each different decoding of it.
pub fn all(text: &[u8]) -> Vec<View> {
    let sources = (0..text.len() as u32).map(|at| at..at + 1).collect();
    let mut views = vec![View { bytes: text.to_vec(), sources, is_from_digits: false }];
    let mut done = 0;
    for _ in 0..DEPTH {
        let decoded: Vec<View> = views[done..].iter().flat_map(View::decodings).collect();
        done = views.len();
        for view in decoded {
            let is_known = views.iter().any(|known| known.bytes == view.bytes && known.sources == view.sources);
            views.extend((!is_known && !view.bytes.is_empty()).then_some(view));
        }
    }
    views
}

/// Whether quoting, folding or wrapping may add or drop this byte.
pub fn is_filler(byte: u8) -> bool {
    byte <= b' ' || b"'\"\\+".contains(&byte)
}

impl View {
    /// The stretch of the original text that these bytes stand for. There must be at least one.
    pub fn source(&self, bytes: Range<usize>) -> Range<usize> {
        self.sources[bytes.start].start as usize..self.sources[bytes.end - 1].end as usize
    }

    pub fn without_filler(&self) -> Self {
        let mut kept = self.empty();
        for (at, &byte) in self.bytes.iter().enumerate().filter(|(_, byte)| !is_filler(**byte)) {
            kept.push(byte, self, at..at + 1);
        }
        kept
    }

    fn empty(&self) -> Self {
        Self { is_from_digits: self.is_from_digits, ..Self::default() }
    }

    fn push(&mut self, byte: u8, from: &Self, at: Range<usize>) {
        self.bytes.push(byte);
        self.sources.push(from.sources[at.start].start..from.sources[at.end - 1].end);
    }

    fn decodings(&self) -> impl Iterator<Item = Self> {
        let escapes: [Escape; 4] = [backslash, percent, entity, quoted_quote];
        let base64 = (0..4).map(|skipped| self.bits(6, base64_digit, skipped));
        let hex = (0..2).map(|skipped| self.bits(4, |byte| char::from(byte).to_digit(16), skipped));
        let digits = base64.chain(hex).chain([self.numbers()]).map(|view| view.without_noise());
        escapes.into_iter().map(|escape| self.unescaped(escape)).chain(digits)
    }

    fn unescaped(&self, escape: Escape) -> Self {
        let (mut view, mut at) = (self.empty(), 0);
        while let Some(&byte) = self.bytes.get(at) {
            let (meaning, length) = escape(&self.bytes[at..]).unwrap_or((Meaning::Byte(byte), 1));
            let mut push = |byte| view.push(byte, self, at..at + length);
            match meaning {
                Meaning::Byte(byte) => push(byte),
                Meaning::Char(char) => char.encode_utf8(&mut [0; 4]).bytes().for_each(push),
            }
            at += length;
        }
        view
    }

    /// Reads all digits but the first `skipped` as one stream of bits, whatever stands between them.
    fn bits(&self, width: u32, digit: fn(u8) -> Option<u32>, skipped: usize) -> Self {
        let digits = self.bytes.iter().enumerate().filter_map(|(at, &byte)| Some((at, digit(byte)?)));
        let (mut view, mut bits, mut count, mut previous) = (self.empty(), 0_u32, 0, 0);
        for (at, digit) in digits.skip(skipped) {
            (bits, count) = (bits << width | digit, count + width);
            if count >= 8 {
                count -= 8;
                view.push((bits >> count) as u8, self, previous..at + 1);
            }
            previous = at;
        }
        view
    }

    /// Reads lists of bytes, such as `[104 105]` and `[]byte{0x68, 0x69}`.
    fn numbers(&self) -> Self {
        let (mut view, mut at) = (self.empty(), 0);
        for word in self.bytes.split(|byte| !byte.is_ascii_alphanumeric()) {
            if !word.is_empty() {
                let number = word.strip_prefix(b"0x").map_or_else(|| number(word, 10), |digits| number(digits, 16));
                view.push(number.and_then(|number| number.try_into().ok()).unwrap_or(GAP), self, at..at + word.len());
            }
            at += word.len() + 1;
        }
        view
    }

    /// Only what is text, since values are. This also makes each further decoding smaller.
    fn without_noise(&self) -> Self {
        let (mut view, mut at) = (Self { is_from_digits: true, ..Self::default() }, 0);
        for chunk in self.bytes.utf8_chunks() {
            let end = at + chunk.valid().len();
            if end - at >= MIN_RUN {
                (at..end).for_each(|at| view.push(self.bytes[at], self, at..at + 1));
                view.push(GAP, self, end - 1..end);
            }
            at = end + chunk.invalid().len();
        }
        view
    }
}

enum Meaning {
    Byte(u8),
    Char(char),
}

/// The meaning and the length of the escape that the bytes start with, if they start with one.
type Escape = fn(&[u8]) -> Option<(Meaning, usize)>;

/// As in Go, JSON, YAML, Rust, C and shells.
fn backslash(bytes: &[u8]) -> Option<(Meaning, usize)> {
    let hex = |digits: Range<usize>| number(bytes.get(digits)?, 16);
    let char = |code, length| Some((Meaning::Char(char::from_u32(code)?), length));
    match bytes.strip_prefix(b"\\")? {
        [b'x', ..] => Some((Meaning::Byte(hex(2..4)? as u8), 4)),
        [b'U', ..] => char(hex(2..10)?, 10),
        [b'u', b'{', ..] => {
            let end = bytes.iter().take(10).position(|&byte| byte == b'}')?;
            char(hex(3..end)?, end + 1)
        }
        [b'u', ..] => char(hex(2..6)?, 6).or_else(|| {
            let pair = [hex(2..6)? as u16, hex(8..12)? as u16];
            Some((Meaning::Char(char::decode_utf16(pair).next()?.ok()?), 12))
        }),
        [b'0'..=b'3', b'0'..=b'7', b'0'..=b'7', ..] => Some((Meaning::Byte(number(&bytes[1..4], 8)? as u8), 4)),
        [letter, ..] => {
            let named =
                b"0abtnvfreEN_LP".iter().zip("\0\x07\x08\t\n\x0b\x0c\r\x1b\x1b\u{85}\u{a0}\u{2028}\u{2029}".chars());
            let meaning = named.into_iter().find(|(name, _)| *name == letter).map(|(_, char)| Meaning::Char(char));
            Some((meaning.unwrap_or(Meaning::Byte(*letter)), 2))
        }
        [] => None,
    }
}

/// As in URLs and forms.
fn percent(bytes: &[u8]) -> Option<(Meaning, usize)> {
    match bytes {
        [b'%', high, low, ..] => Some((Meaning::Byte(number(&[*high, *low], 16)? as u8), 3)),
        _ => None,
    }
}

/// As in HTML and XML.
fn entity(bytes: &[u8]) -> Option<(Meaning, usize)> {
    let name = bytes.strip_prefix(b"&")?;
    let name = &name[..name.iter().take(10).position(|&byte| byte == b';')?];
    let char = match name {
        b"amp" => '&',
        b"lt" => '<',
        b"gt" => '>',
        b"quot" => '"',
        b"apos" => '\'',
        [b'#', b'x', digits @ ..] => char::from_u32(number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
        _ => return None,
    };
    Some((Meaning::Char(char), name.len() + 2))
}

/// A quote inside quotes, as in shells, YAML, SQL and CSV.
fn quoted_quote(bytes: &[u8]) -> Option<(Meaning, usize)> {
    let length = match bytes {
        [b'\'', b'"', b'\'', b'"', b'\'', ..] => 5,
        [b'\'', b'\\', b'\'', b'\'', ..] => 4,
        [b'\'', b'\'', ..] | [b'"', b'"', ..] => 2,
        _ => return None,
    };
    Some((Meaning::Byte(bytes[0]), length))
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

/// Of the standard and the URL-safe alphabet.
fn base64_digit(byte: u8) -> Option<u32> {
    let digit = match byte {
        b'A'..=b'Z' => byte - b'A',
        b'a'..=b'z' => byte - b'a' + 26,
        b'0'..=b'9' => byte - b'0' + 52,
        b'+' | b'-' => 62,
        b'/' | b'_' => 63,
        _ => return None,
    };
    Some(digit.into())
}
