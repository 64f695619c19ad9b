//! The sources of `flux` includes, which someone else fetches and offers.

use std::collections::BTreeMap;

use super::input::{Available, Input, Problem, Severity};
use crate::{
    model::{Bundle, FluxId, FluxKind, FluxRef, Include, Metadata, Provenance, Reason},
    source::Source,
};

/// What a source gives. Each text completes a sentence about it.
#[derive(Clone)]
pub enum External {
    Files(Source, Option<Provenance>),
    /// It does not exist, or has nothing that could be included.
    Unavailable(String),
    /// Its artifact could not be downloaded, and that will be tried again.
    Unreachable {
        cause: String,
        is_newer: bool,
    },
    TooLarge(String),
}

pub struct Externals {
    offered: BTreeMap<FluxId, External>,
    /// A source that has not been offered yet will be.
    is_fed: bool,
}

impl Externals {
    pub fn new(is_fed: bool) -> Self {
        Self { offered: BTreeMap::new(), is_fed }
    }

    pub fn set(&mut self, source: FluxId, external: Option<External>) {
        match external {
            Some(external) => self.offered.insert(source, external),
            None => self.offered.remove(&source),
        };
    }

    /// Points an include of `bundle` at `files`, in place of its own source. Equal names mean equal files.
    pub fn stand_in(&mut self, include: &mut Include, bundle: &Metadata, name: String, files: Source) {
        let reference = FluxRef { kind: FluxKind::ExternalArtifact, name };
        self.set(reference.resolve(bundle), Some(External::Files(files, None)));
        (include.git, include.bundle, include.flux) = (None, None, Some(reference));
    }

    /// The present source of each `flux` include, by the include's index.
    pub(super) fn inputs(&self, bundle: &Bundle) -> impl Iterator<Item = (usize, Input)> {
        let includes = bundle.spec.includes.iter().enumerate();
        includes
            .filter_map(|(index, include)| Some((index, self.input(&include.flux.as_ref()?.resolve(&bundle.metadata)))))
    }

    fn input(&self, id: &FluxId) -> Input {
        let problem = |severity, reason, text: &str| Problem::new(severity, reason, format!("{id} {text}"));
        Err(match self.offered.get(id).cloned() {
            Some(External::Files(source, from)) => {
                return Ok(Available { source, from, revision: None, stale: None, is_unconfirmed: false });
            }
            Some(External::Unavailable(why)) => problem(Severity::Build, Reason::INCLUDE_UNAVAILABLE, &why),
            Some(External::TooLarge(why)) => problem(Severity::Build, Reason::LIMIT_EXCEEDED, &why),
            Some(External::Unreachable { cause, is_newer }) => {
                Problem { is_behind: is_newer, ..problem(Severity::Fetch, Reason::FETCH_FAILED, &cause) }
            }
            None if self.is_fed => Problem::pending(format!("downloading {id}")),
            None => {
                let advice = "can be read only in a cluster; serve with --kubernetes, or build with --source NAME=DIR";
                problem(Severity::Stalled, Reason::INCLUDE_UNAVAILABLE, advice)
            }
        })
    }
}
