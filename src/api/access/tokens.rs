//! The file of `--token-file`. No message quotes it, since any part of a broken file may be a token.

use std::sync::Arc;

use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::policy::{Grant, Role};
use crate::{
    model::validate,
    support::{
        hash::Digest,
        yaml::{self, Strict},
    },
};

const MIN_LENGTH: usize = 16;

#[derive(Deserialize)]
struct File {
    tokens: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    token: Option<String>,
    sha256: Option<String>,
    #[serde(default)]
    role: String,
    agent: Option<String>,
    #[serde(default)]
    namespaces: Vec<String>,
}

/// Each grant, by the digest of its token.
#[derive(Default)]
pub struct Tokens(Vec<(Digest, Arc<Grant>)>);

impl Tokens {
    pub fn one(token: &str, grant: Grant) -> Self {
        Self(vec![(Digest::of(token), Arc::new(grant))])
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        const SHAPE: &str = "write \"tokens:\" and a list of entries, each with name, token or sha256, role, perhaps agent, and namespaces, as [a, b] or [\"*\"] with its quotes";
        let misshapen = |error: yaml::Error| match error.at {
            Some(at) => format!("line {}, column {}: {SHAPE}", at.line, at.column),
            None => SHAPE.to_owned(),
        };
        let [document] = &yaml::parse(bytes).map_err(misshapen)?[..] else { return Err(SHAPE.into()) };
        let mut tokens = Self::default();
        for (index, entry) in File::deserialize(Strict(document)).map_err(misshapen)?.tokens.into_iter().enumerate() {
            let (digest, grant) = entry.check().map_err(|why| format!("tokens[{index}]: {why}"))?;
            if let Some(first) = tokens.0.iter().position(|(known, _)| *known == digest) {
                return Err(format!("tokens[{index}]: has the token of tokens[{first}]; give each its own"));
            }
            tokens.0.push((digest, Arc::new(grant)));
        }
        Ok(tokens)
    }

    /// Takes as long whichever token matches, and however nearly.
    pub fn find(&self, token: &Digest) -> Option<Arc<Grant>> {
        let pick = |found, (known, grant): &(Digest, Arc<Grant>)| {
            if known.0.ct_eq(&token.0).into() { Some(grant.clone()) } else { found }
        };
        self.0.iter().fold(None, pick)
    }
}

impl Entry {
    fn check(self) -> Result<(Digest, Grant), &'static str> {
        let digest = match (self.token, self.sha256) {
            (Some(token), None) if token.len() >= MIN_LENGTH && token.bytes().all(|c| c.is_ascii_graphic()) => {
                Digest::of(token)
            }
            (Some(_), None) => {
                return Err(
                    "token needs 16 or more ASCII characters and no space; make one with: openssl rand -hex 32",
                );
            }
            (None, Some(hex)) => Digest::parse(&hex).ok_or("sha256 must be 64 hex digits")?,
            _ => return Err("give either token or sha256"),
        };
        let role = match (self.role.as_str(), self.agent) {
            ("admin", None) => Role::Admin,
            ("reader", None) => Role::Reader,
            ("approver", None) => Role::Approver,
            ("agent", Some(agent)) if validate::name(&agent).is_ok() => Role::Agent(agent),
            ("agent", _) => return Err("set agent to the name that its Consumers have in spec.agent"),
            ("admin" | "reader" | "approver", Some(_)) => return Err("only the role agent takes agent; remove it"),
            _ => return Err("role must be admin, reader, approver or agent"),
        };
        let namespaces = match &self.namespaces[..] {
            [only] if only == "*" => None,
            names if !names.is_empty() && names.iter().all(|name| validate::namespace(name).is_ok()) => {
                Some(self.namespaces.into_iter().collect())
            }
            _ => return Err("namespaces must list names of namespaces, or be [\"*\"]"),
        };
        Ok((digest, Grant { name: self.name, role, namespaces }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "hush-0123456789abcdef";

    #[test]
    fn a_token_is_given_as_itself_or_as_its_digest() {
        for field in [format!("token: {TOKEN}"), format!("sha256: {}", Digest::of(TOKEN).hex())] {
            let file = format!("tokens: [{{name: a, {field}, role: reader, namespaces: ['*']}}]");
            let tokens = Tokens::parse(file.as_bytes()).unwrap();
            assert_eq!(tokens.find(&Digest::of(TOKEN)).unwrap().namespaces, None);
            assert_eq!(tokens.find(&Digest::of(Digest::of(TOKEN).hex())), None);
        }
    }

    #[test]
    fn errors_give_the_place_and_quote_nothing() {
        let good = format!("{{name: a, token: {TOKEN}, role: admin, namespaces: [a]}}");
        for (entries, expected) in [
            (TOKEN.to_owned(), "line 1"),
            (good.replace("token: ", ""), "line 1"),
            (good.replace("token: ", "token: *"), "line 1"),
            (good.replace("namespaces", "namespace"), "line 1"),
            (good.replace("admin", TOKEN), "tokens[0]: role must be"),
            (good.replace("admin", "agent"), "set agent"),
            (good.replace("admin", "admin, agent: a"), "only the role agent"),
            (good.replace(TOKEN, "hush"), "16 or more"),
            (good.replace("token", "sha256"), "64 hex digits"),
            (good.replace("[a]", "[]"), "namespaces must"),
            (good.replace("[a]", "[a, '*']"), "namespaces must"),
            (format!("{good}, {good}"), "tokens[1]: has the token of tokens[0]"),
        ] {
            let error = Tokens::parse(format!("tokens: [{entries}]").as_bytes()).err().unwrap();
            assert!(error.contains(expected) && !error.contains("hush"), "{entries}: {error}");
        }
        assert!(Tokens::parse(b"").is_err() && Tokens::parse(b"tokens: []").is_ok());
    }
}
