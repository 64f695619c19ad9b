//! The state of a Consumer's runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::SiteStatus;
use crate::model::{
    Duration, NextAttempt, TargetRoot,
    footprint::{Footprint, Source},
};

/// What changes with each run of a Consumer, and so is kept apart from its status and its events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Runtime {
    /// For a target that is the same whichever agent runs it.
    #[serde(flatten)]
    pub shared: Seat,
    /// The copies of a `directory` target, by the id of their root. Boxed, since a map keeps room for many.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sites: BTreeMap<String, Box<Site>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub footprint: Option<Arc<Footprint>>,
    /// That of the Bundle's newest revision, while the Consumer is at an older one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest_footprint: Option<Arc<Footprint>>,
    /// What it has rendered from since it last had nothing to prune.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub sources: BTreeSet<Source>,
}

/// The id of a site's root, or `None` for the shared seat.
pub type SeatId = Option<String>;

impl Runtime {
    pub fn seats(&self) -> impl Iterator<Item = (Option<&String>, &Seat)> {
        [(None, &self.shared)].into_iter().chain(self.sites.iter().map(|(id, site)| (Some(id), &site.seat)))
    }

    pub fn seat_mut(&mut self, id: &SeatId) -> &mut Seat {
        id.as_ref().and_then(|id| self.sites.get_mut(id)).map_or(&mut self.shared, |site| &mut site.seat)
    }
}

/// The right to run a Consumer's target, which one agent has at a time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Seat {
    pub lease: Option<Lease>,
    pub last_run_at: Option<Timestamp>,
    pub next_attempt: Option<NextAttempt>,
    pub contact: Option<Contact>,
    /// The Consumer is being deleted, and nothing is left to do here.
    pub is_cleaned: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub token: String,
    pub holder: String,
    pub duration: Duration,
    pub expires_at: Timestamp,
}

/// The last that was heard from an agent about a Consumer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contact {
    pub holder: String,
    pub at: Timestamp,
    pub lease_duration: Duration,
    /// A hash of the Consumer as it was when the agent claimed it.
    pub seen: String,
    /// The agent will be back when it has a free worker.
    pub is_queued: bool,
}

/// One copy of a `directory` target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Site {
    pub agent: String,
    pub root: TargetRoot,
    pub seat: Seat,
    pub status: SiteStatus,
}
