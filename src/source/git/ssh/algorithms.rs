//! What is offered to an SSH server.

use russh::{Preferred, cipher, kex, mac};

use super::known_hosts::HostKeys;

/// russh's own choices, and after them those that only OpenSSH's client offers by default.
pub fn offered(hosts: &HostKeys) -> Preferred {
    let usual = Preferred::default();
    let nist_curves = [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521];
    Preferred {
        kex: [&usual.kex[..], &nist_curves].concat().into(),
        cipher: [&usual.cipher[..], &[cipher::AES_128_GCM]].concat().into(),
        // Collisions of SHA-1 do not weaken an HMAC.
        mac: [&usual.mac[..], &[mac::HMAC_SHA1_ETM, mac::HMAC_SHA1]].concat().into(),
        // The server shows one key only, so ask for the types that can be checked.
        key: usual.key.iter().filter(|algorithm| hosts.has_type(algorithm)).cloned().collect(),
        host_key_certificates: usual.key.iter().filter(|_| hosts.has_authorities()).cloned().collect(),
        ..usual
    }
}

/// Says what a server with nothing in common must allow. `setting` is its name in `sshd_config`.
pub fn mismatch(setting: &str, ours: &[String], theirs: &[String]) -> String {
    let listed = |names: &[String]| {
        // These announce extensions, and are no algorithms.
        let real = names.iter().filter(|name| !name.starts_with("ext-info-") && !name.starts_with("kex-strict-"));
        real.map(String::as_str).collect::<Vec<_>>().join(",").chars().take(400).collect::<String>()
    };
    format!("the server's {setting} are {:?}; allow one of {} there, or use HTTPS", listed(theirs), listed(ours))
}
