//! What a source gives an include, and what can stand in the way.

use std::sync::Arc;

use super::{Snapshot, git};
use crate::{
    content::compose,
    model::{Key, Provenance, Reason, Revision},
};

/// In rising order of what a status reports first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// A fetch or a build is under way.
    Pending,
    /// A remote did not answer.
    Fetch,
    /// What arrived cannot be built. Another commit may mend that.
    Build,
    /// Only a change of a spec can mend it.
    Stalled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub severity: Severity,
    pub reason: Reason,
    pub message: String,
    /// Something new is known to have arrived, and is not built.
    pub is_behind: bool,
    /// What the status is to blame.
    pub culprit: Option<Box<Culprit>>,
}

/// What a problem is about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Culprit {
    /// The include's name, and the message as it was before that name was put in front of it.
    pub include: Option<(String, String)>,
    /// A Secret that is missing or unusable.
    pub secret: Option<Key>,
}

impl Problem {
    pub fn new(severity: Severity, reason: Reason, message: impl Into<String>) -> Self {
        Self { severity, reason, message: message.into(), is_behind: severity >= Severity::Build, culprit: None }
    }

    pub fn pending(message: impl Into<String>) -> Self {
        Self::new(Severity::Pending, Reason::PROGRESSING, message)
    }

    pub fn storage(error: impl std::fmt::Display) -> Self {
        let message = format!("cannot store the artifact: {error}; make room, or mend the storage");
        Self::new(Severity::Build, Reason::STORAGE_FAILED, message)
    }

    /// Blames an include, in place of any that an included Bundle has blamed.
    pub fn about_include(mut self, name: &str) -> Self {
        self.culprit.get_or_insert_default().include = Some((name.to_owned(), self.message.clone()));
        self.about(format!("include {name:?}"))
    }

    /// Blames a Secret. The message completes a sentence about it.
    pub fn of_secret(severity: Severity, reason: Reason, secret: Key, message: &str) -> Self {
        let problem = Self::new(severity, reason, format!("Secret {secret} {message}"));
        Self { culprit: Some(Box::new(Culprit { include: None, secret: Some(secret) })), ..problem }
    }

    /// Puts what it is about in front of the message.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl From<&git::Error> for Problem {
    fn from(error: &git::Error) -> Self {
        let (severity, reason) = match error.kind {
            git::ErrorKind::Unreachable | git::ErrorKind::Refused => (Severity::Fetch, Reason::FETCH_FAILED),
            git::ErrorKind::Authentication => (Severity::Fetch, Reason::AUTHENTICATION_FAILED),
            git::ErrorKind::Limit => (Severity::Fetch, Reason::LIMIT_EXCEEDED),
            git::ErrorKind::Storage => (Severity::Fetch, Reason::STORAGE_FAILED),
            git::ErrorKind::RefNotFound => (Severity::Build, Reason::REF_NOT_FOUND),
            git::ErrorKind::Verification => (Severity::Build, Reason::VERIFICATION_FAILED),
            git::ErrorKind::Content => (Severity::Build, Reason::BUILD_FAILED),
            git::ErrorKind::HostNotAllowed => (Severity::Fetch, Reason::HOST_NOT_ALLOWED),
        };
        Self::new(severity, reason, &error.message)
    }
}

impl From<compose::Error> for Problem {
    fn from(error: compose::Error) -> Self {
        let reason = match &error {
            compose::Error::Invalid(_) => Reason::BUILD_FAILED,
            compose::Error::Limit(_) => Reason::LIMIT_EXCEEDED,
            compose::Error::Read(cause) if cause.kind() == std::io::ErrorKind::FileTooLarge => Reason::LIMIT_EXCEEDED,
            compose::Error::Read(_) => Reason::STORAGE_FAILED,
        };
        Self::new(Severity::Build, reason, error.to_string())
    }
}

/// What one include gets, or why it gets nothing.
pub type Input = Result<Available, Problem>;

#[derive(Clone)]
pub struct Available {
    pub files: Snapshot,
    pub from: Option<Provenance>,
    /// For an included Bundle, the revision that it serves.
    pub revision: Option<Arc<Revision>>,
    /// The last poll failed, so this is the last commit that was fetched.
    pub stale: Option<Problem>,
    /// An earlier process fetched that commit, so it may be older than what is published. It may be
    /// used only if it gives the published checksum.
    pub is_unconfirmed: bool,
}

impl Available {
    pub fn new(files: Snapshot, from: Option<Provenance>) -> Self {
        Self { files, from, revision: None, stale: None, is_unconfirmed: false }
    }
}
