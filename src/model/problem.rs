//! Why the API refused a request, in a form that programs can match on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why a request was refused. Each code has one HTTP status. Later releases may add codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum ProblemCode {
    /// The path, the query or the framing of the request cannot be read.
    BadRequest,
    /// The token or the webhook's signature is missing or wrong.
    Unauthenticated,
    /// The caller may not do this.
    Forbidden,
    /// A page of another origin made the request.
    ForeignOrigin,
    /// The server takes its objects from Kubernetes, so they are changed there.
    ManagedByKubernetes,
    /// The object does not exist.
    NotFound,
    /// The revision, the artifact or the file does not exist.
    ContentNotFound,
    /// The server has no such route, or has it turned off.
    NoSuchRoute,
    /// The route does not take this method.
    MethodNotAllowed,
    /// The headers or the body did not arrive in time.
    RequestTimeout,
    /// The object is being deleted, and can no longer be changed.
    BeingDeleted,
    /// The revision is past a limit that was lowered after it was built.
    LimitLowered,
    /// The Consumer names another agent.
    OtherAgent,
    /// The Consumer still names the agent that wants to leave it.
    SameAgent,
    /// The agent's lease has passed to another.
    LeaseLost,
    /// The agent reported a clean-up of a Consumer that is not being deleted.
    NotDeleting,
    /// The object waits for no such approval.
    NothingToApprove,
    /// The server no longer has the events after this cursor.
    CursorExpired,
    /// The object's generation is not the one that the request was made for.
    GenerationChanged,
    /// The body is past its limit.
    BodyTooLarge,
    /// The range lies outside the artifact.
    RangeNotSatisfiable,
    /// The body is not valid.
    Invalid,
    /// As many agents as are allowed keep this directory already.
    TooManyAgents,
    /// Another agent holds the lease.
    LeaseHeld,
    /// The server has no room for this request now. Try again.
    Busy,
    /// The server, or something that it needs, cannot answer now. Try again.
    Unavailable,
}

impl ProblemCode {
    /// The HTTP status of an answer with this code.
    pub fn status(self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::Unauthenticated => 401,
            Self::Forbidden | Self::ForeignOrigin | Self::ManagedByKubernetes => 403,
            Self::NotFound | Self::ContentNotFound | Self::NoSuchRoute => 404,
            Self::MethodNotAllowed => 405,
            Self::RequestTimeout => 408,
            Self::BeingDeleted
            | Self::LimitLowered
            | Self::OtherAgent
            | Self::SameAgent
            | Self::LeaseLost
            | Self::NotDeleting
            | Self::NothingToApprove => 409,
            Self::CursorExpired => 410,
            Self::GenerationChanged => 412,
            Self::BodyTooLarge => 413,
            Self::RangeNotSatisfiable => 416,
            Self::Invalid | Self::TooManyAgents => 422,
            Self::LeaseHeld => 423,
            Self::Busy => 429,
            Self::Unavailable => 503,
        }
    }
}

/// The field of a manifest for which a request was refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InvalidField {
    /// Its line in the body, from 1.
    pub line: usize,
    /// Its path in the object, such as `spec.includes[0].git.url`.
    pub path: String,
    /// What is wrong with it, for people.
    pub message: String,
}
