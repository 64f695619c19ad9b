//! Keeps web pages away from an API that takes no token: those on other origins, and those whose
//! own name has been pointed at this machine.

use axum::{
    extract::Request,
    http::{HeaderName, header},
    middleware::Next,
    response::Response,
};

use super::problem::Problem;
use crate::{model::ProblemCode, support::net};

pub async fn refuse_foreign(request: Request, next: Next) -> Result<Response, Problem> {
    let headers = request.headers();
    let text = |name: HeaderName| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    check(text(header::HOST), text(header::ORIGIN))
        .map_err(|why| Problem::new(ProblemCode::ForeignOrigin, why).counted("foreign_origin"))?;
    Ok(next.run(request).await)
}

/// A browser always sends a Host, so a request without one is from no page.
fn check(host: Option<&str>, origin: Option<&str>) -> Result<(), &'static str> {
    // Any port will do, since a tunnel changes it.
    let is_local = |host: &str| {
        !host.contains(['@', '/', '\\', '?', '#'])
            && url::Url::parse(&format!("http://{host}")).is_ok_and(|url| net::is_loopback(&url))
    };
    let is_same = |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| Some(authority) == host);
    if !host.is_none_or(is_local) {
        Err("the Host header is not this machine's loopback; use localhost, or start the server with --token-file")
    } else if !origin.is_none_or(is_same) {
        Err("the Origin header names another site, which may not use a server that has no --token-file")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_hosts_and_their_own_pages_pass() {
        for host in ["localhost", "LOCALHOST:1", "127.0.0.1:7480", "127.1.2.3", "[::1]:7480"] {
            assert_eq!(check(Some(host), None).and(check(Some(host), Some(&format!("http://{host}")))), Ok(()));
        }
        for host in ["", "a.test", "localhost.a.test", "127.0.0.1.a.test", "a.test@localhost", "0.0.0.0:7480"] {
            assert!(check(Some(host), None).is_err(), "{host}");
        }
        for origin in ["", "null", "http://a.test", "http://localhost:3000"] {
            assert!(check(Some("localhost:7480"), Some(origin)).is_err(), "{origin}");
        }
    }
}
