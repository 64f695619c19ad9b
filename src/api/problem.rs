//! Errors as `application/problem+json`.

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    api::access::Denial,
    model::{Id, InvalidField, ProblemCode},
    store,
    support::{metrics::METRICS, yaml},
};

pub const MEDIA_TYPE: &str = "application/problem+json";

/// An error, as RFC 9457 describes.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Problem {
    /// The name of the HTTP status.
    title: &'static str,
    /// The HTTP status.
    status: u16,
    /// Why, for programs.
    code: ProblemCode,
    /// The cause, and the fix.
    detail: String,
    /// For a manifest that is not valid, the field at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<Box<InvalidField>>,
}

impl Problem {
    pub fn new(code: ProblemCode, detail: impl ToString) -> Self {
        let status = code.status();
        let title = StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()).unwrap_or_default();
        Self { title, status, code, detail: detail.to_string(), field: None }
    }

    /// Counts this as a refusal by access control or by a limit.
    pub fn counted(self, reason: &'static str) -> Self {
        METRICS.refusals.get_or_create(&[("reason", reason)]).inc();
        self
    }

    /// A whole HTTP response, for a connection that is refused before it has sent a request.
    pub fn to_last_response(&self) -> String {
        let (Self { status, title, .. }, body) = (self, serde_json::json!(self).to_string());
        let headers = format!("content-type: {MEDIA_TYPE}\r\ncontent-length: {}\r\nconnection: close", body.len());
        format!("HTTP/1.1 {status} {title}\r\n{headers}\r\n\r\n{body}")
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(ProblemCode::BadRequest, detail)
    }

    pub fn not_found(id: &Id) -> Self {
        Self::new(ProblemCode::NotFound, format!("{id} {}", id.kind.absence()))
    }

    pub fn no_route() -> Self {
        Self::new(ProblemCode::NoSuchRoute, "no such route; /openapi.json lists them")
    }

    pub fn wrong_method() -> Self {
        Self::new(
            ProblemCode::MethodNotAllowed,
            "the route does not take this method; /openapi.json lists those it does",
        )
    }
}

impl From<store::Error> for Problem {
    fn from(error: store::Error) -> Self {
        Self::new(ProblemCode::Unavailable, error)
    }
}

impl From<yaml::Error> for Problem {
    fn from(error: yaml::Error) -> Self {
        let problem = Self::new(ProblemCode::Invalid, &error);
        let yaml::Error { at, field: path, message } = error;
        let field = at.filter(|_| !path.is_empty()).map(|at| Box::new(InvalidField { line: at.line, path, message }));
        Self { field, ..problem }
    }
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        let (code, reason) = match denial {
            Denial::NoToken | Denial::BadToken => (ProblemCode::Unauthenticated, "unauthenticated"),
            Denial::Forbidden(_) => (ProblemCode::Forbidden, "forbidden"),
            Denial::Undecided => (ProblemCode::Unavailable, "review_failed"),
        };
        Self::new(code, denial).counted(reason)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        let retry = (self.code == ProblemCode::Busy).then_some([(header::RETRY_AFTER, "1")]);
        (status, challenge, retry, [(header::CONTENT_TYPE, MEDIA_TYPE)], serde_json::json!(self).to_string())
            .into_response()
    }
}
