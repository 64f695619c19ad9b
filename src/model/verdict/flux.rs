//! The reading of a Flux object's summary beside the Bundle or Consumer that publishes its source.
//!
//! A summary follows the cluster, so it learns of a Bundle's new revision only once the ExternalArtifact has that.

use std::borrow::Cow;

use crate::model::{
    Backlog, ConditionStatus, ConditionType, FluxKind, FluxObject, FluxState, Id, Kind, Reason, catalog::Catalog,
    flux::ArtifactOwner, gate::flux::gatekeeper,
};

/// What to do about a Flux object that exists, and of which the server has no summary.
pub const HOW_TO_FOLLOW: &str = "start the server with --kubernetes, and with the namespace in --wake-flux";

impl Kind {
    /// What it means that the server has no such object, to follow its name.
    pub(crate) fn absence(self) -> String {
        match self.is_of_flux() {
            true => format!("does not exist, or the server does not follow it; {HOW_TO_FOLLOW}"),
            false => "does not exist".to_owned(),
        }
    }
}

impl FluxObject {
    /// The Bundle or Consumer in `catalog` whose ExternalArtifact it reads, even if that is yet to be made.
    pub(crate) fn publisher(&self, catalog: &Catalog) -> Option<Id> {
        let source = self.spec.source.as_ref().filter(|source| source.kind == FluxKind::ExternalArtifact)?.id().key;
        let id = match &self.status.source_owner {
            Some(ArtifactOwner::Other) => return None,
            Some(ArtifactOwner::Consumer(name)) => Id::new(Kind::Consumer, source.sibling(name)),
            None if catalog.bundle(&source).is_none() => Id::new(Kind::Consumer, gatekeeper(catalog, &self.id())?),
            Some(ArtifactOwner::Bundle) | None => Id::new(Kind::Bundle, source),
        };
        catalog.get(&id).map(|_| id)
    }

    /// Its publisher, if that has or is building a revision which its source lacks.
    fn publisher_ahead(&self, catalog: &Catalog) -> Option<Id> {
        let publisher = self.publisher(catalog)?;
        let key = match publisher.kind {
            Kind::Consumer => catalog.consumer(&publisher.key)?.bundle()?,
            _ => publisher.key.clone(),
        };
        let bundle = catalog.bundle(&key).filter(|bundle| bundle.is_shared_with(&publisher.key.namespace))?;
        let served = bundle.status.artifact.as_ref().map(|artifact| &artifact.revision);
        (bundle.backlog() == Backlog::Building || served != self.status.source_revision.as_ref()).then_some(publisher)
    }

    /// As reads show it. With another revision on its way, a success is not Ready, and a failure is not Stalled.
    pub(crate) fn as_read(&self, catalog: &Catalog) -> Cow<'_, Self> {
        let Some(ready) = self.ready() else { return Cow::Borrowed(self) };
        let is_stall_over = |reason| {
            let was_of_older_chart = ends_with_its_chart(reason) && !self.status.is_attempted;
            was_of_older_chart || self.publisher_ahead(catalog).is_some()
        };
        let only_ready = |status, reason, message| {
            let observed = [(ConditionType::READY, status, reason, message)];
            let mut read = self.clone();
            read.status.conditions =
                self.status.conditions.replaced(observed, self.metadata.generation, ready.last_transition_time);
            read
        };
        match self.status.state {
            FluxState::Applied if let Some(publisher) = self.publisher_ahead(catalog) => {
                let message = format!("{publisher} has a change that its ExternalArtifact does not hold yet");
                let mut read = only_ready(ConditionStatus::Unknown, Reason::ARTIFACT_NOT_READY, message);
                (read.status.state, read.status.waiting_for) = (FluxState::Waiting, Some(publisher.reference()));
                Cow::Owned(read)
            }
            FluxState::Failed if self.stall().is_some_and(is_stall_over) => {
                Cow::Owned(only_ready(ready.status, ready.reason.clone(), ready.message.clone()))
            }
            _ => Cow::Borrowed(self),
        }
    }

    /// The reason for which Flux has given up, if it has.
    pub(crate) fn stall(&self) -> Option<&Reason> {
        self.status.conditions.get(&ConditionType::STALLED).map(|stalled| &stalled.reason)
    }
}

/// Whether helm-controller starts afresh after such a stall once it has another chart.
fn ends_with_its_chart(stall: &Reason) -> bool {
    *stall == Reason::RETRIES_EXCEEDED || stall.as_str() == "MissingRollbackTarget"
}
