//! The keys that a `known_hosts` file has for one server.

use ring::hmac;
use russh::keys::{
    Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate,
    ssh_key::known_hosts::{Entry, HostPatterns, Marker},
};

use crate::model::git_url::Address;

#[derive(Clone, Default)]
pub struct HostKeys {
    host: String,
    trusted: Vec<PublicKey>,
    authorities: Vec<PublicKey>,
    revoked: Vec<PublicKey>,
}

/// As `known_hosts` writes it.
pub fn name(address: &Address) -> String {
    match address.port {
        22 => address.bare_host().to_owned(),
        port => format!("[{}]:{port}", address.bare_host()),
    }
}

impl HostKeys {
    /// Like ssh, skips the lines that it cannot read.
    pub fn parse(text: &str, address: &Address) -> Self {
        let (mut keys, name) = (Self { host: address.bare_host().to_owned(), ..Self::default() }, name(address));
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        for entry in lines.filter_map(|line| line.parse::<Entry>().ok()) {
            let list = match entry.marker() {
                Some(Marker::Revoked) => &mut keys.revoked,
                _ if !names(entry.host_patterns(), &name) => continue,
                Some(Marker::CertAuthority) => &mut keys.authorities,
                None => &mut keys.trusted,
            };
            list.push(entry.public_key().clone());
        }
        keys
    }

    pub fn is_empty(&self) -> bool {
        self.trusted.is_empty() && self.authorities.is_empty()
    }

    pub fn has_authorities(&self) -> bool {
        !self.authorities.is_empty()
    }

    pub fn has_type(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = |algorithm: &Algorithm| matches!(algorithm, Algorithm::Rsa { .. });
        self.trusted.iter().map(PublicKey::algorithm).any(|own| own == *algorithm || is_rsa(&own) && is_rsa(algorithm))
    }

    /// The error is the fingerprint of what was shown.
    pub fn check(&self, shown: &PublicKeyOrCertificate) -> Result<(), String> {
        let is_in = |list: &[PublicKey], data| list.iter().any(|key| key.key_data() == data);
        let (key, is_certified) = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), false),
            PublicKeyOrCertificate::Certificate(certificate) => {
                let authorities: Vec<_> = self.authorities.iter().map(|key| key.fingerprint(HashAlg::Sha256)).collect();
                let is_valid = certificate.cert_type().is_host()
                    && certificate.critical_options().is_empty()
                    && certificate.valid_principals().contains(&self.host)
                    && !is_in(&self.revoked, certificate.signature_key())
                    && certificate.validate(&authorities).is_ok();
                (certificate.public_key(), is_valid)
            }
        };
        if (is_certified || is_in(&self.trusted, key)) && !is_in(&self.revoked, key) {
            return Ok(());
        }
        Err(format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256)))
    }
}

fn names(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt), name.as_bytes(), hash).is_ok()
        }
        HostPatterns::Patterns(patterns) => {
            let matches = |pattern: &str| {
                let plain = pattern.strip_prefix('[').and_then(|rest| rest.strip_suffix("]:22"));
                wildmatch::WildMatch::new(&plain.unwrap_or(pattern).to_lowercase()).matches(name)
            };
            patterns.iter().any(|pattern| matches(pattern))
                && !patterns.iter().filter_map(|pattern| pattern.strip_prefix('!')).any(matches)
        }
    }
}
