//! Private keys in the forms that ssh-keygen and OpenSSL write.

use aes::cipher::{BlockModeDecrypt, KeyIvInit, block_padding::Pkcs7};
use base64::{Engine, engine::general_purpose::STANDARD};
use russh::keys::{PrivateKey, decode_secret_key};

/// Blocks: a passphrase is slow on purpose.
pub fn decode(text: &str, passphrase: Option<&str>) -> Option<PrivateKey> {
    let text = text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    if text.contains("DEK-Info:") {
        return decode_secret_key(&decrypt_pem(&text, passphrase?)?, None).ok();
    }
    // A Secret may have a password beside a key that needs none.
    decode_secret_key(&text, None).or_else(|_| decode_secret_key(&text, passphrase)).ok()
}

/// OpenSSL's traditional encryption, which russh reads only for RSA with AES-128.
fn decrypt_pem(text: &str, passphrase: &str) -> Option<String> {
    let (cipher, iv) = text.lines().find_map(|line| line.strip_prefix("DEK-Info: "))?.split_once(',')?;
    let iv = hex::decode(iv).ok()?;
    let body: String = text.lines().filter(|line| !line.contains([':', '-'])).collect();
    let mut bytes = STANDARD.decode(body).ok()?;
    let seed = [passphrase.as_bytes(), iv.get(..8)?].concat();
    let first = md5::compute(&seed).0;
    let key = [first, md5::compute([&first[..], &seed].concat()).0].concat();
    let plain = match cipher {
        "AES-128-CBC" => {
            cbc::Decryptor::<aes::Aes128>::new_from_slices(&key[..16], &iv).ok()?.decrypt_padded::<Pkcs7>(&mut bytes)
        }
        "AES-256-CBC" => {
            cbc::Decryptor::<aes::Aes256>::new_from_slices(&key, &iv).ok()?.decrypt_padded::<Pkcs7>(&mut bytes)
        }
        _ => return None,
    };
    let begin = text.lines().find(|line| line.starts_with("-----BEGIN "))?;
    Some(format!("{begin}\n{}\n{}\n", STANDARD.encode(plain.ok()?), begin.replace("BEGIN", "END")))
}
