//! Errors that quote what an LFS server gave as its reason.

use std::collections::BTreeSet;

use reqwest::{Response, StatusCode};
use serde::Deserialize;

use crate::{
    source::git::{
        Error,
        web::{self, Web},
    },
    support::mask,
};

const MAX_QUOTED: usize = 400;

/// The body of an error, or the `error` of one object in a batch.
#[derive(Clone, Default, Deserialize)]
pub struct Refusal {
    code: Option<i64>,
    message: Option<String>,
}

impl Refusal {
    fn quoted(&self, secrets: &BTreeSet<String>) -> Option<String> {
        let masked = mask::masked(self.message.as_ref()?.as_bytes(), 0, secrets);
        let words = masked.split_whitespace().collect::<Vec<_>>().join(" ");
        (!words.is_empty()).then(|| format!("{:?}", words.chars().take(MAX_QUOTED).collect::<String>()))
    }

    /// For a file that the server has offered no download of.
    pub fn of_object(&self, path: &str, secrets: &BTreeSet<String>) -> Error {
        let said = self.quoted(secrets).map(|said| format!(", and says {said}")).unwrap_or_default();
        Error::unreachable(match self.code {
            None | Some(404 | 410) => {
                format!("the server does not have the object for {path:?}{said}; run git lfs push --all")
            }
            Some(code) => format!("the server refuses the object for {path:?} with {code}{said}; {ADVICE}"),
        })
    }
}

const ADVICE: &str = "check the repository's LFS settings and quota on the server";

/// Like `Web::accept`, but with the message in the body of an error.
pub async fn accept(web: &Web, response: Response, secrets: &BTreeSet<String>) -> Result<Response, Error> {
    let Some(error) = web.failure(&response) else { return Ok(response) };
    let status = response.status();
    let Some(said) = web::json::<Refusal>(response).await.unwrap_or_default().quoted(secrets) else {
        return Err(error);
    };
    Err(match status {
        // Credentials that were good enough to fetch the commit are seldom the cause.
        StatusCode::FORBIDDEN if error.retry_at.is_none() => {
            Error::unreachable(format!("the server answered {status}, and says {said}; {ADVICE}"))
        }
        _ => error.about(said),
    })
}
