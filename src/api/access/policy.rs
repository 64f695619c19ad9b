//! What can be asked for, and what each role allows: a pure function of the two.

use std::{collections::BTreeSet, fmt};

use crate::model::{Ability, Kind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Write,
    Delete,
    Reconcile,
    /// Pin or suspend, and undo that.
    Hold,
    /// Let go ahead what waits for a person.
    Approve,
    /// Use the routes for agents. Under which name is [`Action::RunAs`].
    Run,
}

/// Which objects of a kind.
#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    /// Those of at least one namespace, which is not known yet.
    Somewhere,
    Namespace(&'a str),
    Object {
        namespace: &'a str,
        name: &'a str,
    },
}

impl<'a> Scope<'a> {
    pub fn namespace(self) -> Option<&'a str> {
        match self {
            Self::Somewhere => None,
            Self::Namespace(namespace) | Self::Object { namespace, .. } => Some(namespace),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    Objects(Verb, Kind, Scope<'a>),
    /// Get the values, and write the statuses, of one agent's Consumers.
    RunAs {
        agent: &'a str,
        namespace: &'a str,
    },
    /// The metrics name objects of every namespace.
    Scrape,
}

impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Objects(verb, kind, scope) => {
                write!(f, "{} {kind}s", format!("{verb:?}").to_lowercase())?;
                scope.namespace().map_or(Ok(()), |namespace| write!(f, " in the namespace {namespace:?}"))
            }
            Self::RunAs { agent, namespace } => write!(f, "act as the agent {agent:?} in the namespace {namespace:?}"),
            Self::Scrape => f.write_str("read the metrics, which name objects of every namespace"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Admin,
    Reader,
    /// A reader who may also approve.
    Approver,
    /// With the name that its Consumers have in `spec.agent`.
    Agent(String),
}

/// What a token stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// For messages.
    pub name: String,
    pub role: Role,
    /// `None` is every namespace.
    pub namespaces: Option<BTreeSet<String>>,
}

impl Grant {
    pub fn allows(&self, action: Action<'_>) -> bool {
        match action {
            Action::Objects(verb, kind, scope) => {
                let is_read = matches!(verb, Verb::Get | Verb::List | Verb::Watch);
                let fits_role = match self.role {
                    // A claim would give it the values of Secrets.
                    Role::Admin => verb != Verb::Run,
                    Role::Reader => is_read,
                    Role::Approver => is_read || verb == Verb::Approve,
                    Role::Agent(_) => kind.has(Ability::Claim) && (is_read || verb == Verb::Run),
                };
                fits_role && scope.namespace().is_none_or(|namespace| self.covers(namespace))
            }
            Action::RunAs { agent, namespace } => self.agent() == Some(agent) && self.covers(namespace),
            Action::Scrape => self.agent().is_none() && self.namespaces.is_none(),
        }
    }

    pub fn agent(&self) -> Option<&str> {
        match &self.role {
            Role::Agent(name) => Some(name),
            Role::Admin | Role::Reader | Role::Approver => None,
        }
    }

    fn covers(&self, namespace: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(namespace))
    }
}
