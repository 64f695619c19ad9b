//! From a Git include and its Secrets to the remote that it needs, and what it asks of each commit.

use std::sync::Arc;

use super::{Access, Endpoint, Git, Head, SecretData, Trust};
use crate::{
    model::{GitRef, GitSource, Include, Key, LikeFlux, LocalRef, Reason, git_url::GitUrl},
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
    /// The include and the rules whose selection decides which LFS objects are fetched.
    pub lfs: Option<(Include, Option<LikeFlux>)>,
}

impl Preparation {
    /// Most repositories have no LFS file, and must not pay for a search for one.
    pub fn has_work_on(&self, head: &Head) -> bool {
        self.trust.is_some() || self.submodules || head.may_have_lfs_pointers
    }
}

pub struct Binder<'a> {
    pub git: &'a Git,
    pub mode: Mode,
    pub user: User<'a>,
    pub secrets: Secrets<'a>,
}

impl Binder<'_> {
    pub fn bind(&self, include: &Include, source: &GitSource) -> Result<(Endpoint, Option<Arc<Preparation>>), Problem> {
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

    fn preparation(&self, include: &Include, source: &GitSource) -> Result<Option<Arc<Preparation>>, Problem> {
        let trust = source
            .verify
            .as_ref()
            .map(|verify| self.read(&verify.secret_ref, |keys| Ok(Trust::new(verify.mode, keys))));
        let trust = trust.transpose().map_err(|(key, why): (Key, String)| {
            Problem::of_secret(Severity::Build, Reason::VERIFICATION_FAILED, key, &why)
        })?;
        let submodules = source.recurse_submodules == Some(true);
        if trust.is_none() && !submodules && !source.fetches_lfs() {
            return Ok(None);
        }
        let like_flux = self.user.like_flux.cloned();
        let (reference, lfs) = (source.reference.clone(), source.fetches_lfs().then(|| (include.clone(), like_flux)));
        let keys = trust.as_ref().map(|trust| trust.id.hex());
        let id = Digest::of(serde_json::json!([reference, keys, submodules, lfs]).to_string());
        Ok(Some(Arc::new(Preparation { id, reference, trust: trust.map(Arc::new), submodules, lfs })))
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
