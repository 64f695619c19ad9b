//! The `git` source of an include, and its rules.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Duration, LocalRef,
    bundle::one_minute,
    git_url::GitUrl,
    is_default,
    validate::{Checked, check, name, positive, require, within},
};

/// A Git repository at one ref.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GitSource {
    /// The repository's address, or a local path where those are allowed.
    pub url: String,
    /// What to follow. Defaults to the remote's HEAD.
    #[serde(default, rename = "ref", skip_serializing_if = "is_default")]
    pub reference: GitRef,
    /// A Secret with credentials, in Flux's format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<LocalRef>,
    /// How long one poll may take, its fetch included.
    #[serde(default = "one_minute")]
    pub timeout: Duration,
}

/// One way to name a commit. Only `commit` and `branch` go together.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct GitRef {
    /// A branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// A tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    /// A full ref, such as `refs/pull/7/head`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A commit id of 40 hex digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

pub(super) fn validate(git: &GitSource) -> Checked {
    check("url", GitUrl::parse(&git.url))?;
    positive("timeout", Some(git.timeout))?;
    if let Some(secret) = &git.secret_ref {
        check("secretRef.name", name(&secret.name))?;
    }
    within("ref", git_ref(&git.reference))
}

fn git_ref(reference: &GitRef) -> Checked {
    let GitRef { branch, tag, name, commit } = reference;
    let ways = [branch.is_some() || commit.is_some(), tag.is_some(), name.is_some()];
    let one_way = ways.into_iter().filter(|given| *given).count() <= 1;
    require("", one_way, "takes one of branch, tag, name and commit; only commit and branch go together")?;
    for (field, text) in [("branch", branch), ("tag", tag), ("name", name)] {
        if let Some(text) = text {
            require(field, is_ref_name(text), &format!("{text:?} is not a name that Git allows for a ref"))?;
        }
    }
    let is_full = name.as_ref().is_none_or(|name| name == "HEAD" || name.starts_with("refs/"));
    require("name", is_full, "must be a full ref, such as refs/heads/main; or use branch or tag")?;
    let is_id = |id: &String| id.len() == 40 && id.bytes().all(|c| c.is_ascii_hexdigit());
    require(
        "commit",
        commit.as_ref().is_none_or(is_id),
        "must be a whole commit id of 40 hex digits; git rev-parse prints it",
    )
}

/// The rules of git-check-ref-format(1).
fn is_ref_name(text: &str) -> bool {
    text.len() <= 1024
        && !text.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !text.contains("..")
        && !text.contains("@{")
        && !text.ends_with('.')
        && text.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock"))
}
