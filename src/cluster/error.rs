//! Why a request to the API server failed. No error holds a credential.

use kube::{client::AuthError, config::KubeconfigError, core::Status};

use crate::support::net;

/// The texts are the API server's own messages, where it gave one.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// There is no usable kubeconfig.
    #[error("{0}")]
    NoCluster(String),
    #[error("cannot reach the Kubernetes API server: {0}")]
    Unreachable(String),
    #[error("the Kubernetes API server did not answer in time")]
    TimedOut,
    #[error("the Kubernetes API server's answer is not the JSON that was asked for")]
    Garbled,
    #[error("{collection} has more than {limit} objects")]
    TooMany { collection: String, limit: usize },
    /// The request was not sent.
    #[error("the {field} {name:?} is not valid: it may not be empty, \".\" or \"..\", nor hold \"/\" or \"%\"")]
    BadName { field: &'static str, name: String },
    /// The API server could not make sense of the request.
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    Unauthenticated(String),
    /// The account lacks a right, or a quota is used up.
    #[error("{0}")]
    Forbidden(String),
    #[error("{message}")]
    NotFound { missing: Missing, message: String },
    /// The object exists already, or has changed since it was read.
    #[error("{0}")]
    Conflict(String),
    /// The history that a watch asked for is no longer kept.
    #[error("{0}")]
    Expired(String),
    /// Validation names the field that is at fault. An admission policy names none.
    #[error("{message}")]
    Invalid { names_field: bool, message: String },
    /// Any other refusal, as by a webhook.
    #[error("{0}")]
    Denied(String),
    /// The API server failed or is overloaded, or a webhook or an aggregated API behind it is down.
    #[error("{0}")]
    Unavailable(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Missing {
    Kind,
    Namespace,
    /// The object that was asked for, or another that it names.
    Object,
}

/// The causes that the API server, or a webhook, tells apart only in words.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wording {
    /// The manifest has an unknown field, or a value such as `memory: 1GB`.
    ManifestUnfit,
    /// The stored object does not fit a version of its kind in which some manager once wrote.
    StoredObjectUnfit,
    /// Another object has what this one asks for, such as a node port or an Ingress's host.
    InUse,
    Immutable,
}

impl Error {
    /// Whether the request is known to have changed nothing.
    pub fn is_refusal(&self) -> bool {
        !self.is_unanswered() && !matches!(self, Self::Unavailable(_))
    }

    /// Whether nothing usable came from the API server.
    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::NoCluster(_) | Self::Unreachable(_) | Self::TimedOut | Self::Garbled)
    }

    /// The only code that reads the API server's messages.
    pub fn wording(&self) -> Option<Wording> {
        let phrases: &[_] = match self {
            Self::Unavailable(_) => &[
                ("failed to create typed patch object", Wording::ManifestUnfit),
                ("unable to convert unstructured object", Wording::ManifestUnfit),
                ("not declared in schema", Wording::StoredObjectUnfit),
            ],
            _ if self.is_refusal() => &[
                ("is already allocated", Wording::InUse),
                ("is already defined in ingress", Wording::InUse),
                ("immutable", Wording::Immutable),
            ],
            _ => &[],
        };
        let message = match self {
            // It quotes the names of the object and the account, which may hold any word.
            Self::Forbidden(message) => message.split('"').step_by(2).collect(),
            other => other.to_string(),
        };
        phrases.iter().find(|(phrase, _)| message.contains(phrase)).map(|(_, wording)| *wording)
    }
}

impl From<Status> for Error {
    fn from(Status { code, reason, details, message, .. }: Status) -> Self {
        match code {
            400 if reason == "BadRequest" => Self::BadRequest(message),
            401 => Self::Unauthenticated(message),
            403 => Self::Forbidden(message),
            404 => {
                let missing = match details.as_ref().map_or("", |details| &details.kind) {
                    "" => Missing::Kind,
                    "namespaces" => Missing::Namespace,
                    _ => Missing::Object,
                };
                Self::NotFound { missing, message }
            }
            409 => Self::Conflict(message),
            410 => Self::Expired(message),
            422 => {
                let mut causes = details.iter().flat_map(|details| &details.causes);
                Self::Invalid { names_field: causes.any(|cause| !cause.field.is_empty()), message }
            }
            429 | 500.. => Self::Unavailable(message),
            _ => Self::Denied(message),
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => (*status).into(),
            // These can quote the answer, which may be a Secret.
            kube::Error::SerdeError(_) | kube::Error::FromUtf8(_) => Self::Garbled,
            other => Self::Unreachable(root_cause(&other)),
        }
    }
}

/// The root cause of an error of kube's, fit for a log or a status.
pub(super) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let mut chain = std::iter::successors(Some(error), |&error| error.source());
    chain.find_map(without_credentials).unwrap_or_else(|| net::root_cause(error))
}

/// Rewords the errors that quote the kubeconfig, or a credential plugin's arguments, environment and output.
fn without_credentials(error: &(dyn std::error::Error + 'static)) -> Option<String> {
    if let Some(KubeconfigError::Parse(error)) = error.downcast_ref() {
        let place = error.location().map(|at| format!(" at line {}", at.line())).unwrap_or_default();
        return Some(format!("the kubeconfig is not valid{place}"));
    }
    let fault = match error.downcast_ref()? {
        AuthError::AuthExecRun { out, .. } => format!("ended with {}", out.status),
        AuthError::AuthExecParse(_) => "printed no ExecCredential".to_owned(),
        _ => return None,
    };
    Some(format!("the kubeconfig's credential plugin {fault}; run it by hand to see why"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_in_a_name_is_no_cause() {
        let wording = |message: &str| Error::Forbidden(message.into()).wording();
        assert_eq!(wording(r#"configmaps "immutable-config" is forbidden: User "a" cannot patch"#), None);
        assert_eq!(wording(r#"admission webhook "w" denied the request: size is immutable"#), Some(Wording::Immutable));
    }
}
