//! From a Git include and its Secrets to the remote that it needs, and what it asks of each commit.

use std::sync::Arc;

use super::{Access, Endpoint, Git, Head, SecretData, Trust};
use crate::{
    model::{GitRef, GitSource, Include, Key, LikeFlux, LikeFluxKind, LocalRef, Reason, git_url::GitUrl, path},
    source::{Problem, Secrets, Severity, User},
    support::hash::Digest,
};

/// Whose includes these are.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Server {
        allow_local: bool,
    },
    /// The person at the command line, whose disk and credentials may be used.
    Caller,
}

/// What must be done with a commit before a build may see it.
pub struct Preparation {
    /// Includes with the same id share the outcome.
    pub id: Digest,
    pub reference: GitRef,
    pub trust: Option<Arc<Trust>>,
    pub submodules: bool,
    pub lfs: bool,
    /// With the Bundle's rules, it decides which blobs and LFS objects are fetched.
    pub include: Include,
    pub like_flux: Option<LikeFlux>,
    pub needs: Needs,
}

/// Which of a commit's blobs must be here.
#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    Symlinks,
    /// Those that the include reads or takes.
    Taken,
    All,
}

impl Preparation {
    /// Most repositories have no LFS file, and must not pay for a search for one.
    pub fn has_work_on(&self, head: &Head) -> bool {
        self.trust.is_some() || self.submodules || head.objects.is_partial() || (self.lfs && head.may_have_lfs_pointers)
    }

    /// Whether its spec leaves anything out. Otherwise a filter would only add requests.
    pub fn takes_part(&self) -> bool {
        let Include { from_path, select, kustomize, ignore, .. } = &self.include;
        let has_rules = !(select.is_empty() && kustomize.is_empty() && ignore.is_empty())
            || self.like_flux.as_ref().is_some_and(|like| !like.ignore.is_empty())
            || path::clean(from_path).is_ok_and(|from| !from.is_empty());
        self.needs == Needs::Symlinks || (self.needs == Needs::Taken && has_rules)
    }
}

pub struct Binder<'a> {
    pub git: &'a Git,
    pub mode: Mode,
    pub user: User<'a>,
    pub secrets: Secrets<'a>,
}

impl Binder<'_> {
    pub fn bind(&self, include: &Include, source: &GitSource) -> Result<(Endpoint, Arc<Preparation>), Problem> {
        let invalid = |message: String| Problem::new(Severity::Stalled, Reason::INVALID_SPEC, message);
        let url = GitUrl::parse(&source.url).map_err(|why| invalid(format!("git.url {why}")))?;
        if matches!(url, GitUrl::Local(_)) && self.mode == (Mode::Server { allow_local: false }) {
            return Err(invalid(format!("git.url {}", crate::model::validate::LOCAL_REFUSED)));
        }
        let about = |problem: Problem| problem.about(&url);
        let endpoint = Endpoint { access: self.access(source, &url).map_err(about)?, url: url.clone() };
        self.git.check(&endpoint).map_err(|error| about(Problem::from(&error)))?;
        Ok((endpoint, self.preparation(include, source).map_err(about)?))
    }

    fn access(&self, source: &GitSource, url: &GitUrl) -> Result<Access, Problem> {
        let mut access = Access::new(self.mode == Mode::Caller);
        let refused =
            |(key, why): (Key, String)| Problem::of_secret(Severity::Fetch, Reason::AUTHENTICATION_FAILED, key, &why);
        // A manifest that is written for a cluster builds on a laptop without the cluster's Secrets.
        let is_needed = |name: &&LocalRef| {
            self.mode != Mode::Caller || (self.secrets)(&self.user.metadata.key().sibling(&name.name)).is_ok()
        };
        if let Some(name) = source.secret_ref.as_ref().filter(is_needed) {
            self.read(name, |data| access.add_secret(data, url)).map_err(refused)?;
            access.add_user_of(&source.url);
        }
        if let Some(name) = source.proxy_secret_ref.as_ref().filter(is_needed) {
            self.read(name, |data| access.add_proxy(data)).map_err(refused)?;
        }
        Ok(access)
    }

    fn preparation(&self, include: &Include, source: &GitSource) -> Result<Arc<Preparation>, Problem> {
        let trust = source
            .verify
            .as_ref()
            .map(|verify| self.read(&verify.secret_ref, |keys| Ok(Trust::new(verify.mode, keys))));
        let trust = trust.transpose().map_err(|(key, why): (Key, String)| {
            Problem::of_secret(Severity::Build, Reason::VERIFICATION_FAILED, key, &why)
        })?;
        let submodules = source.recurse_submodules == Some(true);
        let (include, like_flux, lfs) = (include.clone(), self.user.like_flux.cloned(), source.fetches_lfs());
        let needs = match &like_flux {
            _ if self.user.finds_directories => Needs::Symlinks,
            // Another include's .sourceignore has a say in what this one takes.
            Some(like) if like.kind == LikeFluxKind::GitRepository && self.user.includes.len() > 1 => Needs::All,
            _ => Needs::Taken,
        };
        let (reference, keys) = (source.reference.clone(), trust.as_ref().map(|trust| trust.id.hex()));
        let id = Digest::of(serde_json::json!([keys, include, like_flux, needs as u8]).to_string());
        Ok(Arc::new(Preparation {
            id,
            reference,
            trust: trust.map(Arc::new),
            submodules,
            lfs,
            include,
            like_flux,
            needs,
        }))
    }

    fn read<T>(
        &self,
        name: &LocalRef,
        take: impl FnOnce(&SecretData) -> Result<T, &'static str>,
    ) -> Result<T, (Key, String)> {
        let key = self.user.metadata.key().sibling(&name.name);
        (self.secrets)(&key).and_then(|secret| Ok(take(&secret.data)?)).map_err(|why| (key, why))
    }
}
