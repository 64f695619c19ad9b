//! The dashboard's page and files. They hold no data, so they take no token.

use axum::{
    http::header,
    response::{IntoResponse, Response},
};

use super::{extract::Segments, problem::Problem};
use crate::{api::dashboard, model::ProblemCode};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

pub async fn index() -> Response {
    respond("text/html; charset=utf-8", dashboard::PAGE)
}

pub async fn asset(Segments(name): Segments<String>) -> Result<Response, Problem> {
    let missing = || Problem::new(ProblemCode::NoSuchRoute, "the dashboard has no such file; reload the page");
    dashboard::asset(&name).map(|(media_type, text)| respond(media_type, text)).ok_or_else(missing)
}

fn respond(media_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
