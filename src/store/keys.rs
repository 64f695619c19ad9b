//! Encrypts stored Secrets.

use std::{fs, io, io::Write, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{
    aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce},
    hkdf::{HKDF_SHA256, Salt},
};

use super::Error;
use crate::disk;

const MIN_LENGTH: usize = 16;
/// Names the way in which a text was sealed: AES-256-GCM under HKDF-SHA256 of a line of the file.
const FORMAT: &str = "v1:";

/// The first key seals, and each one opens.
pub struct Keys {
    sealing: LessSafeKey,
    others: Vec<LessSafeKey>,
}

pub struct Opened {
    pub text: String,
    /// It was sealed under another key than the first.
    pub is_stale: bool,
}

impl Keys {
    /// Reads one key from each line. Blocks.
    pub fn read(file: &Path) -> io::Result<Self> {
        let bytes = fs::read(file)?;
        let lines = bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
        let derive = |line: &[u8]| {
            let secret = Salt::new(HKDF_SHA256, b"sheaf.dev").extract(line);
            let key = secret.expand(&[b"stored secrets"], &AES_256_GCM).ok().filter(|_| line.len() >= MIN_LENGTH)?;
            Some(LessSafeKey::new(key.into()))
        };
        let mut keys = lines.map(derive).collect::<Option<Vec<_>>>().unwrap_or_default().into_iter();
        let sealing = keys.next().ok_or_else(|| {
            io::Error::other(format!(
                "it needs a key of at least {MIN_LENGTH} characters on each line; make one with `openssl rand -base64 32`"
            ))
        })?;
        Ok(Self { sealing, others: keys.collect() })
    }

    /// Like `read`, but first gives a missing file a random key. Blocks.
    pub fn read_or_generate(file: &Path) -> io::Result<Self> {
        if let Some(directory) = file.parent().filter(|_| !file.exists()) {
            let mut temporary = tempfile::NamedTempFile::new_in(directory)?;
            writeln!(temporary, "{}", BASE64_STANDARD.encode(random::<32>()?))?;
            temporary.as_file().sync_all()?;
            temporary.persist(file)?;
            disk::sync(directory)?;
        }
        Self::read(file)
    }

    /// The result opens only under the same `name`, so a row cannot be moved to another Secret.
    pub fn seal(&self, name: &str, text: &str) -> Result<String, Error> {
        let failed = || Error("cannot encrypt a Secret".into());
        let (nonce, mut bytes) = (random::<NONCE_LEN>().map_err(|_| failed())?, text.as_bytes().to_vec());
        (self.sealing.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut bytes))
            .map_err(|_| failed())?;
        Ok(format!("{FORMAT}{}", BASE64_STANDARD.encode([&nonce[..], &bytes].concat())))
    }

    pub fn open(&self, name: &str, sealed: &str) -> Result<Opened, Error> {
        let bytes = sealed.strip_prefix(FORMAT).and_then(|text| BASE64_STANDARD.decode(text).ok()).unwrap_or_default();
        let open = |(index, key): (usize, &LessSafeKey)| {
            let (nonce, rest) = bytes.split_first_chunk()?;
            let mut rest = rest.to_vec();
            let plain = key.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), &mut rest).ok()?;
            Some(Opened { text: str::from_utf8(plain).ok()?.to_owned(), is_stale: index > 0 })
        };
        [&self.sealing].into_iter().chain(&self.others).enumerate().find_map(open).ok_or_else(|| {
            Error(
                "its Secrets are encrypted under another key; put back the secret.key that belongs to it, or give that key in --secret-key-file".into(),
            )
        })
    }
}

fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}
