//! Signatures on commits and tags, by OpenPGP and SSH keys.

mod signers;

use git2::ObjectType;
use pgp::composed::{Deserializable, DetachedSignature};
use russh::keys::{HashAlg, ssh_key::SshSig};

use super::{
    Error, ErrorKind, Head,
    access::SecretData,
    keyring::{Keyring, Refusal},
};
use crate::{
    model::VerifyMode,
    support::{clock, hash::Digest, yaml::encoding},
};
use signers::Signer;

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
        let (verdict, signer) = if signature.is_empty() {
            return Err("is not signed; sign it with a key that is in verify.secretRef".into());
        } else if signature.starts_with(SSH_SIGNATURE) {
            let signature = SshSig::from_pem(signature.trim_ascii()).map_err(|_| unreadable())?;
            let signer = format!("SSH key {}", signature.public_key().fingerprint(HashAlg::Sha256));
            (self.check_ssh(&signature, &signed, &signer)?, signer)
        } else {
            let signature = DetachedSignature::from_armor_single(&signature[..]).map_err(|_| unreadable())?.0.signature;
            let verdict = self.keyring()?.check(&signature, &signed, clock::now().as_second());
            let issuer = signature.issuer_key_id().first().map(|id| hex::encode_upper(id.as_ref()));
            (verdict, format!("OpenPGP key {}", issuer.unwrap_or_default()))
        };
        verdict.map_err(|refusal| {
            let why = match refusal {
                Refusal::Unconfirmed => " that no valid key in verify.secretRef confirms; add the public key there (armored, or for SSH under a name that ends in .sshpub)",
                Refusal::Revoked => ", which is revoked; sign it with another key",
                Refusal::KeyExpired => ", which has expired; extend the key and export it to verify.secretRef again, or sign with another",
                Refusal::SignatureExpired => ", and that signature has expired; sign it again",
            };
            format!("has a signature by {signer}{why}")
        })
    }

    /// Hands each entry of one kind to `read`. None is passed over, since it might hold a revocation.
    fn read(&self, is_ssh: bool, mut read: impl FnMut(&str, &str) -> Result<(), &'static str>) -> Result<(), String> {
        let mut entries = self.keys.iter().filter(|(name, _)| name.ends_with(".sshpub") == is_ssh);
        entries.try_for_each(|(name, value)| {
            let text = encoding::decode(&value.0)
                .map_err(|_| "is not text; export the key as UTF-8, for OpenPGP with gpg --armor");
            text.and_then(|text| read(name, &text))
                .map_err(|why| format!("cannot be checked: {name:?} in verify.secretRef {why}"))
        })
    }

    /// Fails with its own words if a line of the Secret is, or may be, why the signature is not confirmed.
    fn check_ssh(&self, signature: &SshSig, signed: &[u8], who: &str) -> Result<Result<(), Refusal>, String> {
        let (mut is_trusted, mut restricted, mut unreadable) = (false, None, None);
        self.read(true, |name, text| {
            let lines = text.lines().map(str::trim).zip(1..);
            for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
                let place = || format!("line {number} of {name:?} in verify.secretRef");
                match Signer::parse(line, clock::now()) {
                    None => unreadable = Some(place()),
                    Some(signer) if signer.key.verify("git", signed, signature).is_err() => {}
                    Some(Signer { restriction: Some(why), .. }) => restricted = Some(format!("{} {why}", place())),
                    Some(_) => is_trusted = true,
                }
            }
            Ok(())
        })?;
        match (restricted, unreadable) {
            // The strictest line counts, as the strictest export of an OpenPGP key does.
            (Some(why), _) => {
                Err(format!("has a signature by {who}, but {why}; sign it with another key, or change that line"))
            }
            _ if is_trusted => Ok(Ok(())),
            (_, Some(place)) => Err(format!(
                "has a signature by {who} that no key confirms, and {place} cannot be read; write it as in a .pub or an allowed_signers file"
            )),
            _ => Ok(Err(Refusal::Unconfirmed)),
        }
    }

    fn keyring(&self) -> Result<Keyring, String> {
        let mut keyring = Keyring::default();
        self.read(false, |_, text| keyring.add(text)).map(|()| keyring)
    }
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
