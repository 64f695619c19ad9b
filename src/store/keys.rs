//! Encrypts stored Secrets.

use std::{fs, io, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce},
    hkdf::{HKDF_SHA256, Salt},
};

use super::Error;
use crate::support::{disk, hash::random_bytes};

const MIN_LENGTH: usize = 16;
/// Names the way in which a text was sealed: AES-256-GCM under HKDF-SHA256 of a line of the file.
const FORMAT: &str = "v1:";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The first key seals, and each one opens.
pub struct Keys {
    first: Key,
    others: Vec<Key>,
    /// Advice for when no key fits, if the file looks as though an editor has changed it.
    editor_hint: Option<&'static str>,
}

/// One line of the file. Its bytes are the key, so they are never decoded.
struct Key {
    as_saved: LessSafeKey,
    /// With a byte order mark if the line has none, and the other way round, since editors add and drop those.
    resaved: LessSafeKey,
}

impl Key {
    fn new(line: &[u8]) -> Option<Self> {
        let derive = |line: &[u8]| {
            let secret = Salt::new(HKDF_SHA256, b"sheaf.dev").extract(line);
            Some(LessSafeKey::new(secret.expand(&[b"stored secrets"], &AES_256_GCM).ok()?.into()))
        };
        let resaved = match line.strip_prefix(BYTE_ORDER_MARK) {
            Some(rest) => derive(rest.trim_ascii())?,
            None => derive(&[BYTE_ORDER_MARK, line].concat())?,
        };
        (line.len() >= MIN_LENGTH).then_some(Self { as_saved: derive(line)?, resaved })
    }
}

fn editor_hint(file: &[u8]) -> Option<&'static str> {
    let file = file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file);
    if file.iter().filter(|byte| **byte == 0).count() >= MIN_LENGTH {
        Some("the key file is UTF-16; save it as UTF-8")
    } else if str::from_utf8(file).is_ok() && !file.is_ascii() {
        Some("the key file has a character outside ASCII, such as a no-break space; remove it if it is a stray one")
    } else {
        None
    }
}

pub struct Decrypted {
    pub text: String,
    /// It was sealed under another key than the first.
    pub is_stale: bool,
}

impl Keys {
    /// Reads one key from each line. Blocks.
    pub fn read(file: &Path) -> io::Result<Self> {
        let bytes = fs::read(file)?;
        let lines = bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
        let lines = lines.filter(|line| !line.is_empty() && *line != BYTE_ORDER_MARK);
        let (mut keys, editor_hint) =
            (lines.map(Key::new).collect::<Option<Vec<_>>>().unwrap_or_default().into_iter(), editor_hint(&bytes));
        let first = keys.next().ok_or_else(|| {
            let too_short = format!(
                "it needs a key of at least {MIN_LENGTH} characters on each line; make one with `openssl rand -base64 32`"
            );
            io::Error::other(editor_hint.map_or(too_short, str::to_owned))
        })?;
        Ok(Self { first, others: keys.collect(), editor_hint })
    }

    /// Like `read`, but first gives a missing file a random key. Blocks.
    pub fn read_or_generate(file: &Path) -> io::Result<Self> {
        match Self::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::generate(file),
            read => read,
        }
    }

    fn generate(file: &Path) -> io::Result<Self> {
        let line = BASE64_STANDARD.encode(random_bytes::<32>()?) + "\n";
        disk::replace_private(file, line.as_bytes(), disk::Durability::Synced)?;
        Self::read(file)
    }

    /// The result opens only under the same `name`, so a row cannot be moved to another Secret.
    pub fn seal(&self, name: &str, text: &str) -> Result<String, Error> {
        let failed = || Error("cannot encrypt a Secret".into());
        let (nonce, mut bytes) = (
            random_bytes::<NONCE_LEN>().map_err(|error| Error(format!("cannot encrypt a Secret: {error}")))?,
            text.as_bytes().to_vec(),
        );
        (self.first.as_saved.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            Aad::from(name),
            &mut bytes,
        ))
        .map_err(|_| failed())?;
        Ok(format!("{FORMAT}{}", BASE64_STANDARD.encode([&nonce[..], &bytes].concat())))
    }

    pub fn open(&self, name: &str, sealed: &str) -> Result<Decrypted, Error> {
        let bytes = sealed.strip_prefix(FORMAT).and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default();
        let open = |(index, key): (usize, &LessSafeKey)| {
            let (nonce, rest) = bytes.split_first_chunk()?;
            let mut rest = rest.to_vec();
            let plain = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), &mut rest).ok()?;
            Some(Decrypted { text: str::from_utf8(plain).ok()?.to_owned(), is_stale: index > 0 })
        };
        let keys = [&self.first].into_iter().chain(&self.others).enumerate();
        keys.flat_map(|(index, key)| [(index, &key.as_saved), (index, &key.resaved)]).find_map(open).ok_or_else(|| {
            let editor_hint = self.editor_hint.map(|editor_hint| format!(" ({editor_hint})")).unwrap_or_default();
            Error(format!(
                "its Secrets are encrypted under another key{editor_hint}; put back the secret.key that belongs to it, or give that key in --secret-key-file"
            ))
        })
    }
}
