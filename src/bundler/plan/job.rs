//! What one build is given, and what it gives back.

use std::sync::Arc;

use crate::{
    content::compose::Listing,
    model::{Bundle, Reason, Revision, catalog::History},
    source::{Available, IncludedFiles, Input, Problem, Severity, Snapshot},
};

pub struct Job {
    pub bundle: Arc<Bundle>,
    pub history: History,
    /// One for each include, or why the Bundle as a whole cannot be built.
    pub inputs: Result<Vec<Input>, Problem>,
    /// Another Bundle needs the files of what this one serves.
    pub is_included: bool,
}

#[derive(Clone, Default)]
pub struct BuildOutcome {
    /// The newest revision, if it could be built. Its file is durable.
    pub built: Option<Arc<Revision>>,
    /// Why it could not; or, beside `built`, a remote that did not answer.
    pub problem: Option<Problem>,
    /// The revision to serve from now on.
    pub served: Option<Arc<Revision>>,
    /// The file of `served` is gone, and could not be made again.
    pub is_lost: bool,
    /// The files of `served`, unless they must not be built upon.
    pub files: Option<Listing>,
    /// What each include took, if it was built.
    pub included: Vec<Arc<IncludedFiles>>,
}

impl BuildOutcome {
    /// It waits for a fetch, and a later wave will tell more.
    pub fn is_pending(&self) -> bool {
        self.problem.as_ref().is_some_and(|problem| problem.severity == Severity::Pending)
    }

    /// What a Bundle that includes this one gets.
    pub fn as_input(&self, bundle: &Bundle) -> Input {
        let problem = self.problem.clone().map(|problem| problem.about(format!("Bundle {}", bundle.metadata.key())));
        let unavailable = |message: String| Problem::new(Severity::Build, Reason::INCLUDE_UNAVAILABLE, message);
        match (&self.served, &self.files, problem) {
            // What it serves is older than the commit that the includer may have from the same repository.
            (_, _, Some(problem)) if self.is_pending() && !bundle.is_held() => Err(problem),
            (Some(served), Some(files), problem) => Ok(Available {
                revision: Some(served.clone()),
                stale: problem.filter(|_| !bundle.is_held()),
                ..Available::new(Snapshot::Listing(files.clone()), served.origin.clone())
            }),
            (_, _, Some(problem)) if problem.severity <= Severity::Fetch => Err(problem),
            (_, _, Some(problem)) => Err(unavailable(problem.message)),
            (_, _, None) => {
                Err(unavailable(format!("Bundle {} has no artifact to give; see its status", bundle.metadata.key())))
            }
        }
    }
}
