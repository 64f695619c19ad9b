//! Who calls, and whether they may. Knows nothing of routes.

mod policy;
mod review;
mod tokens;

use std::{collections::BTreeSet, sync::Arc};

use tokio::sync::watch;

pub use policy::{Action, Scope, Verb};
use policy::{Grant, Role};
pub use review::Reviewer;
use review::User;
pub use tokens::Tokens;

use crate::{
    model::Kind,
    support::hash::{Digest, random_token},
};

#[derive(Debug, thiserror::Error)]
pub enum Denial {
    #[error("this server needs a bearer token; set SHEAF_TOKEN, or give --token-file")]
    NoToken,
    #[error("the token is unknown, expired, revoked or for another audience; get a new one")]
    BadToken,
    #[error("{0}")]
    Forbidden(String),
    #[error("Kubernetes cannot be asked whether this is allowed; try again, or see the server's log")]
    Undecided,
}

/// Where tokens are looked up. With neither a file nor a cluster, anyone may do anything.
pub struct Access {
    file: Option<watch::Receiver<Arc<Tokens>>>,
    cluster: Option<Reviewer>,
    own_agent: Tokens,
}

impl Access {
    pub fn new(file: Option<watch::Receiver<Arc<Tokens>>>, cluster: Option<Reviewer>) -> Self {
        Self { file, cluster, own_agent: Tokens::default() }
    }

    /// Makes a token for the agent in this process.
    pub fn admit_own_agent(&mut self, agent: String) -> std::io::Result<String> {
        let token = random_token()?;
        self.own_agent =
            Tokens::one(&token, Grant { name: "--agent".into(), role: Role::Agent(agent), namespaces: None });
        Ok(token)
    }

    pub fn is_open(&self) -> bool {
        self.file.is_none() && self.cluster.is_none()
    }

    pub async fn caller(self: &Arc<Self>, token: Option<&str>) -> Result<Caller, Denial> {
        // Taken before the look-up, so that no edit falls between the two.
        let mut edits = self.file.clone();
        edits.iter_mut().for_each(watch::Receiver::mark_unchanged);
        let identity = self.identify(token).await?;
        let is_own_agent = token.is_some_and(|token| self.own_agent.find(&Digest::of(token)).is_some());
        Ok(Caller { access: self.clone(), token: token.map(Arc::from), identity, edits, is_own_agent })
    }

    async fn identify(&self, token: Option<&str>) -> Result<Identity, Denial> {
        if self.is_open() {
            return Ok(Identity::Anyone);
        }
        let token = token.ok_or(Denial::NoToken)?;
        let digest = Digest::of(token);
        let grant = self.own_agent.find(&digest).or_else(|| self.file.as_ref()?.borrow().find(&digest));
        match (grant, &self.cluster) {
            (Some(grant), _) => Ok(Identity::Holder(grant)),
            (None, Some(cluster)) => cluster.user(token).await?.map(Identity::User).ok_or(Denial::BadToken),
            (None, None) => Err(Denial::BadToken),
        }
    }
}

#[derive(Clone, PartialEq)]
enum Identity {
    Anyone,
    Holder(Arc<Grant>),
    User(Arc<User>),
}

/// The sender of one request. Not `Debug`, since it holds the token.
#[derive(Clone)]
pub struct Caller {
    access: Arc<Access>,
    token: Option<Arc<str>>,
    identity: Identity,
    edits: Option<watch::Receiver<Arc<Tokens>>>,
    pub is_own_agent: bool,
}

impl Caller {
    pub async fn may(&self, action: Action<'_>) -> Result<bool, Denial> {
        match (&self.identity, &self.access.cluster) {
            (Identity::Anyone, _) => Ok(true),
            (Identity::Holder(grant), _) => Ok(grant.allows(action)),
            (Identity::User(user), Some(cluster)) => cluster.allows(user, action).await,
            (Identity::User(_), None) => Ok(false),
        }
    }

    /// Of these kinds in these namespaces, the ones that the caller may list.
    pub async fn listable(&self, places: BTreeSet<(Kind, String)>) -> Result<BTreeSet<(Kind, String)>, Denial> {
        let mut allowed = BTreeSet::new();
        for (kind, namespace) in places {
            if self.may(Action::Objects(Verb::List, kind, Scope::Namespace(&namespace))).await? {
                allowed.insert((kind, namespace));
            }
        }
        Ok(allowed)
    }

    /// The refusal depends on the request alone, never on what is stored.
    pub async fn require(&self, action: Action<'_>) -> Result<(), Denial> {
        if self.may(action).await? { Ok(()) } else { Err(self.refusal(action)) }
    }

    /// Passes if the caller may do this to at least one of the kinds.
    pub async fn require_for_any(&self, kinds: &[Kind], verb: Verb, scope: Scope<'_>) -> Result<(), Denial> {
        for kind in kinds {
            if self.may(Action::Objects(verb, *kind, scope)).await? {
                return Ok(());
            }
        }
        Err(kinds.first().map_or(Denial::Undecided, |kind| self.refusal(Action::Objects(verb, *kind, scope))))
    }

    fn refusal(&self, action: Action<'_>) -> Denial {
        Denial::Forbidden(match &self.identity {
            Identity::User(user) => {
                format!("{} may not {action}; bind it to a role with {}", user.name, review::rule_for(action))
            }
            Identity::Holder(grant) => {
                format!("the token {:?} may not {action}; use one with the role and namespaces for that", grant.name)
            }
            Identity::Anyone => format!("you may not {action}"),
        })
    }

    /// For the log.
    pub fn name(&self) -> Option<&str> {
        match &self.identity {
            Identity::Holder(grant) => Some(&grant.name),
            Identity::User(user) => Some(&user.name),
            Identity::Anyone => None,
        }
    }

    /// Whether it is Kubernetes that says what the caller may do.
    pub fn is_cluster_user(&self) -> bool {
        matches!(self.identity, Identity::User(_))
    }

    /// The agent to whose Consumers the caller is confined, if it is.
    pub fn agent(&self) -> Option<&str> {
        match &self.identity {
            Identity::Holder(grant) => grant.agent(),
            Identity::Anyone | Identity::User(_) => None,
        }
    }

    /// Whether the token still stands for what it did.
    pub async fn is_current(&self) -> bool {
        self.access.identify(self.token.as_deref()).await.is_ok_and(|identity| identity == self.identity)
    }

    /// Resolves when the token file has changed. Cancel safe.
    pub async fn tokens_changed(&mut self) {
        if let Some(edits) = &mut self.edits
            && edits.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}
