//! The `git` source of an include, and its rules.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Duration, LocalRef,
    bundle::one_minute,
    git_url::GitUrl,
    is_default,
    validate::{Checked, check, name, positive, require, within},
    version_range::VersionRange,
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
    /// A Secret with a proxy's `address`, and perhaps its `username` and `password`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy_secret_ref: Option<LocalRef>,
    /// Build only what a trusted key has signed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
    /// `true` puts the files of submodules in their places, and `false` leaves them out. With
    /// neither, a submodule among the selected files is an error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recurse_submodules: Option<bool>,
    /// `false` takes Git LFS pointers as they are. Otherwise the selected files' objects are fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lfs: Option<bool>,
    /// How long one poll may take, its fetch included.
    #[serde(default = "one_minute")]
    pub timeout: Duration,
}

impl GitSource {
    pub(crate) fn fetches_lfs(&self) -> bool {
        self.lfs != Some(false)
    }

    /// Each Secret that it names, with its field.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = (&'static str, &LocalRef)> {
        let named = [
            ("secretRef", self.secret_ref.as_ref()),
            ("proxySecretRef", self.proxy_secret_ref.as_ref()),
            ("verify.secretRef", self.verify.as_ref().map(|verify| &verify.secret_ref)),
        ];
        named.into_iter().filter_map(|(field, secret)| Some((field, secret?)))
    }
}

/// What must be signed, and by whom.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Verify {
    /// What must be signed. Defaults to `HEAD`.
    #[serde(default)]
    pub mode: VerifyMode,
    /// A Secret with public keys: SSH keys under names that end in `.sshpub`, armored OpenPGP keys
    /// under any other.
    pub secret_ref: LocalRef,
}

/// `HEAD` or `head` checks the commit, `Tag` the tag, and `TagAndHEAD` both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum VerifyMode {
    #[default]
    #[serde(rename = "HEAD")]
    Head,
    // A schema would not list an alias.
    #[serde(rename = "head")]
    LowercaseHead,
    Tag,
    #[serde(rename = "TagAndHEAD")]
    TagAndHead,
}

impl VerifyMode {
    pub(crate) fn covers_tag(self) -> bool {
        matches!(self, Self::Tag | Self::TagAndHead)
    }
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
    /// The tag with the highest version in this range, such as `1.x` or `>=1.2.0 <2.0.0`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub semver: Option<String>,
    /// With `semver`: what stands before the version in the tags to consider, such as `shop/`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag_prefix: Option<String>,
    /// A full ref, such as `refs/pull/7/head`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A commit id of 40 hex digits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

impl GitRef {
    /// `name` without the suffix `^{}`, with which Flux asks for the commit of an annotated tag. Every ref is
    /// followed to its commit here.
    pub(crate) fn plain_name(&self) -> Option<&str> {
        self.name.as_deref().map(|name| name.strip_suffix("^{}").unwrap_or(name))
    }
}

pub(super) fn validate(git: &GitSource) -> Checked {
    check("url", GitUrl::parse(&git.url))?;
    // Without a Secret beside it, the user name is most likely a token.
    let has_user =
        url::Url::parse(&git.url).is_ok_and(|url| url.scheme().starts_with("http") && !url.username().is_empty());
    require(
        "url",
        !has_user || git.secret_ref.is_some(),
        "holds a user name or token; move it to a Secret and name that in secretRef",
    )?;
    positive("timeout", Some(git.timeout))?;
    for (field, secret) in git.secrets() {
        check(format!("{field}.name"), name(&secret.name))?;
    }
    let GitRef { tag, semver, name, .. } = &git.reference;
    let is_tag = tag.is_some() || semver.is_some() || name.as_ref().is_some_and(|name| name.starts_with("refs/tags/"));
    let needs_tag = git.verify.as_ref().is_some_and(|verify| verify.mode.covers_tag());
    require("verify.mode", is_tag || !needs_tag, "checks a tag; set ref.tag or ref.semver, or use the mode HEAD")?;
    within("ref", git_ref(&git.reference))
}

fn git_ref(reference: &GitRef) -> Checked {
    let GitRef { branch, tag, semver, tag_prefix, name, commit } = reference;
    let ways = [branch.is_some() || commit.is_some(), tag.is_some(), semver.is_some(), name.is_some()];
    let one_way = ways.into_iter().filter(|given| *given).count() <= 1;
    require("", one_way, "takes one of branch, tag, semver, name and commit; only commit and branch go together")?;
    if let Some(range) = semver {
        check("semver", VersionRange::parse(range))?;
    }
    if let Some(prefix) = tag_prefix {
        require("tagPrefix", semver.is_some(), "needs semver beside it")?;
        require("tagPrefix", is_ref_name(&format!("{prefix}1")), "is not how a name that Git allows can start")?;
    }
    for (field, text) in [("branch", branch.as_deref()), ("tag", tag.as_deref()), ("name", reference.plain_name())] {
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
