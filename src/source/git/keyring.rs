//! OpenPGP keys as GnuPG holds them after an import: all that any export says of a key counts.
//!
//! The signer chooses a signature's date, so validity is judged at the present.

use std::io::Read;

use pgp::{
    armor::Dearmor,
    composed::{Deserializable, SignedPublicKey, SignedPublicSubKey},
    packet::{KeyFlags, Packet, PacketParser, PublicKey, Signature, SignatureType},
    types::{ExpirationDuration, KeyDetails, Tag, Timestamp},
};

const BEGIN: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// No key that may sign made it.
    Unconfirmed,
    SignatureExpired,
    KeyExpired,
    Revoked,
}

type Verdict = Result<(), Refusal>;

#[derive(Default)]
pub struct Keyring {
    /// One for each primary key, with the packets of all its exports.
    keys: Vec<SignedPublicKey>,
    /// A revocation certificate comes without its key.
    revocations: Vec<Signature>,
}

impl Keyring {
    /// Adds each armored block in `text`. The error completes a sentence about the text.
    pub fn add(&mut self, text: &str) -> Result<(), &'static str> {
        const DAMAGED: &str = "has a key block that cannot be read; export it again with gpg --armor --export";
        if !text.contains(BEGIN) {
            return Err(
                "has no OpenPGP public key block; export one with gpg --armor --export, or give an SSH key a name that ends in .sshpub",
            );
        }
        // GnuPG passes over the spaces that a paste leaves around lines.
        let text: String = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
        for block in text.split(BEGIN).skip(1) {
            let (armored, mut bytes) = (format!("{BEGIN}{block}"), Vec::new());
            Dearmor::new(armored.as_bytes()).read_to_end(&mut bytes).map_err(|_| DAMAGED)?;
            for key in SignedPublicKey::from_bytes_many(&bytes[..]).map_err(|_| DAMAGED)? {
                self.merge(key.map_err(|_| DAMAGED)?);
            }
            self.revocations.extend(PacketParser::new(&bytes[..]).flatten().filter_map(|packet| match packet {
                Packet::Signature(signature) if signature.typ() == Some(SignatureType::KeyRevocation) => {
                    Some(signature)
                }
                _ => None,
            }));
        }
        Ok(())
    }

    fn merge(&mut self, new: SignedPublicKey) {
        let fingerprint = new.fingerprint();
        let Some(key) = self.keys.iter_mut().find(|key| key.fingerprint() == fingerprint) else {
            return self.keys.push(new);
        };
        key.details.revocation_signatures.extend(new.details.revocation_signatures);
        key.details.direct_signatures.extend(new.details.direct_signatures);
        for user in new.details.users {
            match key.details.users.iter_mut().find(|known| known.id.id() == user.id.id()) {
                Some(known) => known.signatures.extend(user.signatures),
                None => key.details.users.push(user),
            }
        }
        for subkey in new.public_subkeys {
            match key.public_subkeys.iter_mut().find(|known| known.key.fingerprint() == subkey.key.fingerprint()) {
                Some(known) => known.signatures.extend(subkey.signatures),
                None => key.public_subkeys.push(subkey),
            }
        }
    }

    /// Whether a key here made `signature` over `signed`, and both are valid at `now`.
    pub fn check(&self, signature: &Signature, signed: &[u8], now: i64) -> Verdict {
        if !matches!(signature.typ(), Some(SignatureType::Binary | SignatureType::Text)) {
            return Err(Refusal::Unconfirmed);
        }
        let mut verdicts = Vec::new();
        for key in &self.keys {
            if signature.verify(&key.primary_key, signed).is_ok() {
                verdicts.push(self.check_primary(key, now).and_then(|flags| may_sign(&flags)));
            }
            for subkey in key.public_subkeys.iter().filter(|subkey| signature.verify(&subkey.key, signed).is_ok()) {
                verdicts.push(self.check_primary(key, now).and_then(|_| check_subkey(&key.primary_key, subkey, now)));
            }
        }
        // A subkey can be bound to several primary keys. The strictest of their verdicts counts.
        verdicts.into_iter().max().unwrap_or(Err(Refusal::Unconfirmed))?;
        if has_lapsed(signature, now) { Err(Refusal::SignatureExpired) } else { Ok(()) }
    }

    /// What the primary key may be used for, if it is valid.
    fn check_primary(&self, key: &SignedPublicKey, now: i64) -> Result<KeyFlags, Refusal> {
        let primary = &key.primary_key;
        let is_own = |signature: &Signature| {
            signature.issuer_key_id().contains(&&primary.legacy_key_id())
                || signature.issuer_fingerprint().contains(&&primary.fingerprint())
        };
        if !key.details.revocation_signatures.is_empty() || self.revocations.iter().any(is_own) {
            return Err(Refusal::Revoked);
        }
        let certifications = key.details.users.iter().filter_map(|user| {
            newest(
                user.signatures.iter().filter(|own| own.verify_certification(primary, Tag::UserId, &user.id).is_ok()),
            )
        });
        let direct = newest(key.details.direct_signatures.iter().filter(|own| own.verify_key(primary).is_ok()));
        let in_force: Vec<&Signature> = (certifications.chain(direct))
            .filter(|own| own.typ() != Some(SignatureType::CertRevocation) && !has_lapsed(own, now))
            .collect();
        if in_force.is_empty() {
            return Err(Refusal::Unconfirmed);
        }
        // A newer signature that says nothing of a matter, such as one that adds a revoker, does not undo an older.
        let dated = in_force.iter().copied().filter(|own| seconds(own.key_expiration_time()).is_some());
        if newest(dated).is_some_and(|own| is_over(primary.created_at(), own.key_expiration_time(), now)) {
            return Err(Refusal::KeyExpired);
        }
        let flagged = in_force.into_iter().filter(|own| own.key_flags() != KeyFlags::default());
        Ok(newest(flagged).map(Signature::key_flags).unwrap_or_default())
    }
}

/// A primary key that is older than key flags may do anything.
fn may_sign(flags: &KeyFlags) -> Verdict {
    if flags.sign() || *flags == KeyFlags::default() { Ok(()) } else { Err(Refusal::Unconfirmed) }
}

fn check_subkey(primary: &PublicKey, subkey: &SignedPublicSubKey, now: i64) -> Verdict {
    if subkey.signatures.iter().any(|signature| signature.typ() == Some(SignatureType::SubkeyRevocation)) {
        return Err(Refusal::Revoked);
    }
    let binds = |binding: &&Signature| {
        SignedPublicSubKey::new(subkey.key.clone(), vec![(*binding).clone()]).verify_bindings(primary).is_ok()
    };
    let binding = newest(subkey.signatures.iter().filter(binds)).filter(|binding| binding.key_flags().sign());
    let binding = binding.ok_or(Refusal::Unconfirmed)?;
    if has_lapsed(binding, now) || is_over(subkey.key.created_at(), binding.key_expiration_time(), now) {
        return Err(Refusal::KeyExpired);
    }
    Ok(())
}

/// Between two of one second, the stricter one, so that the order of the exports never matters.
fn newest<'a>(signatures: impl Iterator<Item = &'a Signature>) -> Option<&'a Signature> {
    signatures.max_by_key(|signature| {
        let lifetime = seconds(signature.key_expiration_time()).unwrap_or(u32::MAX);
        let is_revocation = signature.typ() == Some(SignatureType::CertRevocation);
        (signature.created().map(|at| at.as_secs()), is_revocation, std::cmp::Reverse(lifetime))
    })
}

fn has_lapsed(signature: &Signature, now: i64) -> bool {
    signature.created().is_some_and(|created| is_over(created, signature.signature_expiration_time(), now))
}

fn is_over(start: Timestamp, lifetime: Option<ExpirationDuration>, now: i64) -> bool {
    seconds(lifetime).is_some_and(|lifetime| i64::from(start.as_secs()) + i64::from(lifetime) <= now)
}

fn seconds(lifetime: Option<ExpirationDuration>) -> Option<u32> {
    lifetime?.as_secs()
}
