//! What a Bundle has served in each wave, as far as that is retained.

use crate::{
    model::{
        Artifact, Bundle, Duration, Revision, Timestamp,
        catalog::{Catalog, Log},
    },
    support::hash::Digest,
};

/// One time that a revision went into service.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub revision: &'a str,
    digest: &'a str,
    record: Option<&'a Revision>,
    pub wave: Timestamp,
    pub served_at: Option<Timestamp>,
    /// The wave of the next entry. Absent for the newest.
    pub replaced_by: Option<Timestamp>,
    /// The next entry came late, or is no longer known.
    pub is_replaced_late: bool,
    /// The Bundle was rolled back from it.
    pub is_withdrawn: bool,
}

impl Entry<'_> {
    /// Stands for a Consumer's settings with this artifact. `news` is that of its Flux object.
    pub fn stamp(&self, settings: &str, news: Option<&str>) -> String {
        Digest::of_parts([settings, self.revision, self.digest].into_iter().chain(news)).short()
    }

    pub fn is_newest(&self) -> bool {
        self.replaced_by.is_none()
    }

    /// Whether the Bundle had nothing newer, published or not, at that time.
    pub fn lasted_past(&self, time: Timestamp) -> bool {
        self.replaced_by.is_none_or(|replaced| replaced > time && !self.is_replaced_late)
    }
}

pub struct Waves<'a> {
    pub bundle: &'a Bundle,
    served: &'a Artifact,
    /// Newest first, and never empty.
    entries: Vec<Entry<'a>>,
}

/// The first wave that could follow this one.
pub fn just_after(wave: Timestamp) -> Timestamp {
    Duration::from(std::time::Duration::from_nanos(1)).after(wave)
}

impl<'a> Waves<'a> {
    /// Nothing if it has no artifact.
    pub fn of(catalog: &'a Catalog, bundle: &'a Bundle) -> Option<Self> {
        let (served, mut entries) = (bundle.status.artifact.as_ref()?, Vec::new());
        let log = Log::of(catalog.history(&bundle.metadata.key()));
        let mut logged = log.entries().peekable();
        let newest = logged.next_if(|(record, _)| record.revision == served.revision).map(|(_, entry)| entry);
        let mut later = newest;
        entries.push(Entry {
            revision: &served.revision,
            digest: &served.digest,
            record: None,
            wave: newest.map_or(served.last_update_time, |entry| entry.wave()),
            served_at: newest.map(|entry| entry.served.at),
            replaced_by: None,
            is_replaced_late: false,
            is_withdrawn: false,
        });
        for (record, entry) in logged {
            let next = later.replace(entry).filter(|next| next.served.number == entry.served.number + 1);
            entries.push(Entry {
                revision: &record.revision,
                digest: &record.digest,
                record: Some(record),
                wave: entry.wave(),
                served_at: Some(entry.served.at),
                replaced_by: Some(next.map_or_else(|| just_after(entry.wave()), |next| next.wave())),
                is_replaced_late: next.is_none_or(|next| next.is_late),
                is_withdrawn: entry.is_withdrawn,
            });
        }
        Some(Self { bundle, served, entries })
    }

    pub fn newest(&self) -> Entry<'a> {
        self.entries[0]
    }

    /// Newest first.
    pub fn iter(&self) -> impl Iterator<Item = Entry<'a>> {
        self.entries.iter().copied()
    }

    /// The last time that it was served.
    pub fn find(&self, revision: &str) -> Option<Entry<'a>> {
        self.iter().find(|entry| entry.revision == revision)
    }

    pub fn artifact(&self, entry: &Entry<'_>) -> Artifact {
        let base_url = self.served.url.strip_suffix(&format!("/artifacts/{}", self.served.path)).unwrap_or_default();
        entry
            .record
            .map_or_else(|| self.served.clone(), |record| record.artifact(&self.bundle.metadata.key(), base_url))
    }
}
