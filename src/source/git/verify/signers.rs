//! SSH keys that may sign, one a line: as in a `.pub` file, or as in Git's `gpg.ssh.allowedSignersFile`.
//!
//! Principals are passed over, as Git passes over whether they are the committer's.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use russh::keys::PublicKey;
use wildmatch::WildMatch;

pub struct Signer {
    pub key: PublicKey,
    /// Why the options on its line keep the key from signing for Git.
    pub restriction: Option<&'static str>,
}

impl Signer {
    /// Nothing if the line holds no key, or a date that cannot be read.
    pub fn parse(line: &str, now: Timestamp) -> Option<Self> {
        let words = split_unquoted(line, char::is_whitespace);
        let key_at = |at: usize| Some((at, PublicKey::from_openssh(&words.get(at..at + 2)?.join(" ")).ok()?));
        // Principals and options may stand before the key.
        let (start, key) = (0..=2).find_map(key_at)?;
        let mut restriction = None;
        for option in words[..start].iter().flat_map(|word| split_unquoted(word, |c| c == ',')) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let value = value.trim_matches('"');
            restriction = restriction.or(match &*name.to_ascii_lowercase() {
                "@revoked" => Some("marks it as revoked"),
                "cert-authority" | "@cert-authority" => Some("marks it as an authority"),
                "namespaces" if !covers_git(value) => Some("has namespaces without git"),
                "valid-after" if now < time(value)? => Some("has a valid-after that has not come"),
                "valid-before" if now > time(value)? => Some("has a valid-before that has passed"),
                _ => None,
            });
        }
        Some(Self { key, restriction })
    }
}

fn split_unquoted(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<&str> {
    let mut is_quoted = false;
    let parts = text.split(|c| {
        is_quoted ^= c == '"';
        !is_quoted && is_separator(c)
    });
    parts.filter(|part| !part.is_empty()).collect()
}

fn covers_git(patterns: &str) -> bool {
    let matches = |pattern: &str| WildMatch::new(pattern).matches("git");
    patterns.split(',').any(matches) && !patterns.split(',').filter_map(|it| it.strip_prefix('!')).any(matches)
}

/// `YYYYMMDD[HHMM[SS]][Z]`. It is taken as UTC, so that every machine gives one answer.
fn time(text: &str) -> Option<Timestamp> {
    let digits = Some(text.trim_end_matches(['Z', 'z'])).filter(|digits| matches!(digits.len(), 8 | 12 | 14))?;
    TimeZone::UTC.to_timestamp(DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok()?).ok()
}
