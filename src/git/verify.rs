//! Signatures on commits and tags, by OpenPGP and SSH keys.

use git2::ObjectType;
use pgp::{
    composed::{Deserializable, DetachedSignature, SignedPublicKey},
    packet::{Signature, SignatureType},
    types::KeyDetails,
};
use russh::keys::{HashAlg, PublicKey, ssh_key::SshSig};

use super::{Error, ErrorKind, Head, access::SecretData};
use crate::{hash::Digest, model::VerifyMode};

const PGP_KEY: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
const PGP_SIGNATURE: &[u8] = b"-----BEGIN PGP SIGNATURE-----";
const SSH_SIGNATURE: &[u8] = b"-----BEGIN SSH SIGNATURE-----";

/// The public keys in a Secret. They are parsed only when there is something to check.
pub struct Trust {
    pub id: Digest,
    mode: VerifyMode,
    keys: SecretData,
}

impl Trust {
    pub fn new(mode: VerifyMode, keys: &SecretData) -> Self {
        let parts = keys.iter().flat_map(|(name, value)| [name.as_bytes(), &value.0]);
        Self { id: Digest::of_parts(parts.chain([&[mode as u8][..]])), mode, keys: keys.clone() }
    }

    /// Blocks.
    pub fn verify(&self, head: &Head) -> Result<(), Error> {
        let failed = |what: String, why: String| Error::new(ErrorKind::Verification, format!("{what} {why}"));
        if self.mode.covers_tag() {
            let name = head.label.strip_prefix("refs/tags/").unwrap_or(&head.label);
            let (kind, tag) = head.objects.raw(head.target)?;
            let mut headers = tag.split(|byte| *byte == b'\n').take_while(|line| !line.is_empty());
            let checked = if kind != ObjectType::Tag {
                Err("is a lightweight tag, which has no signature; make it with git tag -s".into())
            } else if headers.find_map(|line| line.strip_prefix(b"tag ")) != Some(name.as_bytes()) {
                // Or else anyone who may push could pass an old release off as the newest.
                Err("was made under another name; sign it under this one".into())
            } else {
                self.check(split_tag(&tag))
            };
            checked.map_err(|why| failed(format!("tag {name:?}"), why))?;
        }
        if self.mode != VerifyMode::Tag {
            let (_, commit) = head.objects.raw(head.commit)?;
            self.check(split_commit(&commit)).map_err(|why| failed(format!("commit {}", head.commit), why))?;
        }
        Ok(())
    }

    fn check(&self, (signed, signature): (Vec<u8>, Vec<u8>)) -> Result<(), String> {
        let unreadable = || "has a signature that cannot be read; sign it with an OpenPGP or SSH key".to_owned();
        let (is_trusted, signer) = if signature.is_empty() {
            return Err("is not signed; sign it with a key that is in verify.secretRef".into());
        } else if signature.starts_with(SSH_SIGNATURE) {
            let signature = SshSig::from_pem(signature.trim_ascii()).map_err(|_| unreadable())?;
            let is_trusted = self.ssh_keys().iter().any(|key| key.verify("git", &signed, &signature).is_ok());
            (is_trusted, format!("SSH key {}", signature.public_key().fingerprint(HashAlg::Sha256)))
        } else {
            let signature = DetachedSignature::from_armor_single(&signature[..]).map_err(|_| unreadable())?.0.signature;
            let is_trusted = self.pgp_keys().iter().any(|key| made_by(key, &signature, &signed));
            let issuer = signature.issuer_key_id().first().map(|id| hex::encode_upper(id.as_ref()));
            (is_trusted, format!("OpenPGP key {}", issuer.unwrap_or_default()))
        };
        if is_trusted {
            return Ok(());
        }
        Err(format!(
            "has a signature by {signer} that no valid key in verify.secretRef confirms; add the public key there (armored, or for SSH under a name that ends in .sshpub)"
        ))
    }

    fn texts(&self, is_ssh: bool) -> impl Iterator<Item = &str> {
        let named = self.keys.iter().filter(move |(name, _)| name.ends_with(".sshpub") == is_ssh);
        named.filter_map(|(_, value)| str::from_utf8(&value.0).ok())
    }

    fn ssh_keys(&self) -> Vec<PublicKey> {
        self.texts(true).flat_map(str::lines).filter_map(|line| PublicKey::from_openssh(line.trim()).ok()).collect()
    }

    fn pgp_keys(&self) -> Vec<SignedPublicKey> {
        let blocks = self.texts(false).flat_map(|text| text.match_indices(PGP_KEY).map(|(at, _)| &text[at..]));
        let rings = blocks.filter_map(|block| SignedPublicKey::from_string_many(block).ok());
        rings.flat_map(|(keys, _)| keys.map_while(Result::ok)).collect()
    }
}

/// Whether `key` or a signing subkey of it made `signature`, and is neither revoked nor expired.
fn made_by(key: &SignedPublicKey, signature: &Signature, signed: &[u8]) -> bool {
    let primary = &key.primary_key;
    let is_own = |certification: &&Signature| {
        certification.issuer_key_id().contains(&&primary.legacy_key_id())
            || certification.issuer_fingerprint().contains(&&primary.fingerprint())
    };
    // The revocation of a user id is newer than its certification, and says nothing of expiry.
    let certifications = key
        .details
        .users
        .iter()
        .flat_map(|user| &user.signatures)
        .filter(|signature| signature.typ() != Some(SignatureType::CertRevocation));
    let is_usable = matches!(signature.typ(), Some(SignatureType::Binary | SignatureType::Text))
        && key.details.revocation_signatures.is_empty()
        && !has_expired(primary, certifications.chain(&key.details.direct_signatures).filter(is_own));
    is_usable
        && (signature.verify(primary, signed).is_ok()
            || key.public_subkeys.iter().any(|subkey| {
                signature.verify(&subkey.key, signed).is_ok()
                    && subkey.verify_bindings(primary).is_ok()
                    && subkey.signatures.iter().any(|binding| binding.key_flags().sign())
                    && subkey.signatures.iter().all(|binding| binding.typ() != Some(SignatureType::SubkeyRevocation))
                    && !has_expired(&subkey.key, subkey.signatures.iter())
            }))
}

/// The newest self-signature decides. The signer chooses a signature's date, so the present counts.
fn has_expired<'a>(key: &impl KeyDetails, own: impl Iterator<Item = &'a Signature>) -> bool {
    let newest = own.max_by_key(|signature| signature.created().map(|at| at.as_secs()));
    let lifetime = newest.and_then(Signature::key_expiration_time).and_then(|lifetime| lifetime.as_secs()).unwrap_or(0);
    lifetime > 0 && i64::from(key.created_at().as_secs()) + i64::from(lifetime) < jiff::Timestamp::now().as_second()
}

/// What was signed, and the signature, which is a header.
pub(super) fn split_commit(commit: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (mut signed, mut signature) = (Vec::new(), Vec::new());
    let (mut in_headers, mut field): (bool, &[u8]) = (true, b"");
    for line in commit.split_inclusive(|byte| *byte == b'\n') {
        in_headers &= line != b"\n";
        let (name, value) =
            line.iter().position(|byte| *byte == b' ').map_or((line, line), |at| (&line[..at], &line[at + 1..]));
        if !name.is_empty() {
            field = name;
        }
        match field {
            b"gpgsig" if in_headers => signature.extend(value),
            b"gpgsig-sha256" if in_headers => {}
            _ => signed.extend(line),
        }
    }
    (signed, signature)
}

/// What was signed, and the signature, which ends the message.
pub(super) fn split_tag(tag: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let starts =
        |at: &usize| tag[at - 1] == b'\n' && [PGP_SIGNATURE, SSH_SIGNATURE].iter().any(|s| tag[*at..].starts_with(s));
    let (signed, signature) = tag.split_at((1..tag.len()).rfind(starts).unwrap_or(tag.len()));
    (signed.to_vec(), signature.to_vec())
}
