//! Errors as `application/problem+json`, and extractors that fail with them.

use std::error::Error as _;

use axum::{
    body::Body,
    extract::{FromRequestParts, Path, Query},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http_body_util::LengthLimitError;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use super::App;
use crate::{
    api::access::Denial,
    model::{Id, InvalidField, Key, Kind, ProblemCode, limits::format_size, validate},
    store,
    support::{metrics::METRICS, yaml},
};

const MEDIA_TYPE: &str = "application/problem+json";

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
        Self::new(ProblemCode::NotFound, format!("{id} does not exist"))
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
        (status, challenge, [(header::CONTENT_TYPE, MEDIA_TYPE)], serde_json::json!(self).to_string()).into_response()
    }
}

/// The parameters in the path.
pub struct Segments<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Segments<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path =
            Path::from_request_parts(parts, state).await.map_err(|error| Problem::bad_request(error.body_text()))?;
        Ok(Self(path.0))
    }
}

/// The query string.
pub struct Params<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(|error| {
            let cause = crate::support::net::root_cause(&error);
            Problem::bad_request(format!("the query is not valid: {cause}; /openapi.json lists the parameters"))
        })
    }
}

/// The object that the path names.
pub struct Named(pub Id);

impl Named {
    /// For routes that only some kinds have.
    pub fn of(self, kinds: &[Kind]) -> Result<Id, Problem> {
        if kinds.contains(&self.0.kind) { Ok(self.0) } else { Err(Problem::no_route()) }
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Segments((namespace, plural, name)) =
            Segments::<(String, String, String)>::from_request_parts(parts, state).await?;
        let kind = kind(&plural)?;
        validate::namespace(&namespace).and(validate::name(&name)).map_err(Problem::bad_request)?;
        Ok(Self(Id::new(kind, Key::new(namespace, name))))
    }
}

pub fn kind(plural: &str) -> Result<Kind, Problem> {
    Kind::ALL.into_iter().find(|kind| kind.plural() == plural).ok_or_else(Problem::no_route)
}

/// Reads a body within the limits for all, and within `object_limit` if it holds one object.
pub async fn read_body(app: &App, body: Body, object_limit: Option<u64>) -> Result<Bytes, Problem> {
    let limits = &app.request_limits;
    let (limit, flag) = match object_limit {
        Some(limit) if limit <= limits.max_body_size => (limit, "--max-object-size"),
        _ => (limits.max_body_size, "--max-body-size"),
    };
    let read = axum::body::to_bytes(body, usize::try_from(limit).unwrap_or(usize::MAX));
    match tokio::time::timeout(limits.body_timeout, read).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(error)) if error.source().is_some_and(|cause| cause.is::<LengthLimitError>()) => {
            let detail = format!("the body is larger than {}; shorten it, or raise {flag}", format_size(limit));
            Err(Problem::new(ProblemCode::BodyTooLarge, detail).counted("body_size"))
        }
        Ok(Err(_)) => Err(Problem::bad_request("the body broke off; send it again")),
        Err(_) => {
            let detail =
                format!("the body took over {:?}; send it again, or raise --body-timeout", limits.body_timeout);
            Err(Problem::new(ProblemCode::RequestTimeout, detail).counted("body_time"))
        }
    }
}
