//! What an operator decides about Git hosts.

use std::{num::NonZeroU16, path::PathBuf};

use super::{Error, ErrorKind};
use crate::model::git_url::Address;

const HOST_CONCURRENCY: NonZeroU16 = NonZeroU16::new(16).unwrap();

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Git")]
#[group(id = "git-options")]
pub struct Options {
    /// Connect only to these hosts, such as git.example.com, git.example.com:22 or *.example.com [default: any]
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = HostPattern::parse)]
    allow_git_host: Vec<HostPattern>,
    /// The most requests at once to one host and port
    #[arg(long, default_value_t = HOST_CONCURRENCY, value_name = "N")]
    pub(super) git_host_concurrency: NonZeroU16,
    /// Accept push webhooks that are signed with the secret in this file
    #[arg(long, value_name = "FILE")]
    pub webhook_secret_file: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self { allow_git_host: Vec::new(), git_host_concurrency: HOST_CONCURRENCY, webhook_secret_file: None }
    }
}

impl Options {
    pub fn check(&self, address: &Address) -> Result<(), Error> {
        if self.allow_git_host.is_empty() || self.allow_git_host.iter().any(|pattern| pattern.matches(address)) {
            return Ok(());
        }
        let message =
            format!("this server may not connect to {address}; ask its operator to add it to --allow-git-host");
        Err(Error::new(ErrorKind::HostNotAllowed, message))
    }
}

#[derive(Clone, Debug)]
struct HostPattern {
    host: String,
    is_parent: bool,
    port: Option<u16>,
}

impl HostPattern {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const ADVICE: &str = "write a host without scheme or path, such as git.example.com:443 or *.example.com";
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| ADVICE)?)),
            None => (text, None),
        };
        let parent = host.strip_prefix("*.");
        let host = url::Host::parse(parent.unwrap_or(host)).map_err(|_| ADVICE)?.to_string();
        if host.contains('*') { Err(ADVICE) } else { Ok(Self { host, is_parent: parent.is_some(), port }) }
    }

    fn matches(&self, address: &Address) -> bool {
        let rest = address.host.strip_suffix(&self.host);
        rest.is_some_and(|rest| if self.is_parent { rest.ends_with('.') } else { rest.is_empty() })
            && self.port.is_none_or(|port| port == address.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_only() {
        for (pattern, host, expected) in [
            ("Git.test", "git.test", true),
            ("git.test", "a.git.test", false),
            ("git.test:22", "git.test", false),
            ("*.git.test:443", "a.b.git.test", true),
            ("*.git.test", "evilgit.test", false),
            ("*.git.test", "git.test", false),
            ("[::1]", "[::1]", true),
        ] {
            let address = Address { host: host.into(), port: 443 };
            assert_eq!(HostPattern::parse(pattern).unwrap().matches(&address), expected, "{pattern} {host}");
        }
        assert!(HostPattern::parse("https://git.test").is_err() && HostPattern::parse("*").is_err());
    }
}
