//! The producing loop: follow the sources, plan waves, execute their builds, and publish them.

mod arrivals;
mod execute;
mod handle;
mod once;
mod plan;
pub mod preview;
mod publish;
mod recovery;
mod requests;
mod run;
mod sets;
mod stand_ins;
mod sweep;

use std::{path::PathBuf, sync::Arc, time::Duration};

pub use handle::Bundler;
pub use once::{BuiltOnce, Given, Workshop, build_once};
pub use plan::Retention;
pub use sets::MemberWriter;
pub use stand_ins::StandIns;

use crate::{
    model::{Bundle, Id, Key, Kind, Object, Secret, catalog::Catalog, limits::Limits},
    source::{Source, User},
};

#[derive(Clone)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// What artifact URLs start with, without a trailing slash.
    pub base_url: String,
    pub allow_local: bool,
    /// Something offers the artifacts of Flux sources.
    pub has_flux_sources: bool,
    pub git: crate::source::git::Options,
    pub limits: Limits,
    pub wave_timeout: Duration,
    pub retention: Retention,
}

impl Settings {
    /// How often what is no longer needed is looked for.
    pub fn sweep_period(&self) -> Duration {
        self.retention.age.clamp(Duration::from_millis(200), Duration::from_secs(60))
    }
}

fn as_user(bundle: &Bundle) -> User<'_> {
    let Bundle { metadata, spec, status, .. } = bundle;
    User {
        metadata,
        includes: &spec.includes,
        like_flux: spec.like_flux.as_ref(),
        is_new: status.artifact.is_none(),
        finds_directories: false,
    }
}

/// Has the sources follow what a Bundle includes now. They poll for it only if it `is_active`.
fn follow(sources: &mut impl Source, catalog: &Catalog, key: &Key, is_active: bool) {
    let Some(bundle) = catalog.bundle(key) else { return sources.forget(key) };
    sources.follow(as_user(bundle), is_active.then(|| bundle.spec.interval.get()), &secrets_in(catalog));
}

fn secrets_in(catalog: &Catalog) -> impl Fn(&Key) -> Result<Arc<Secret>, String> {
    |key| match catalog.unreadable(&Id::new(Kind::Secret, key.clone())) {
        Some(why) => Err(format!("cannot be read: {why}")),
        None => catalog.secret(key).cloned().ok_or_else(|| "does not exist; create it".to_owned()),
    }
}

/// Whether an object was created, deleted, or given another spec.
fn is_edit(old: Option<&Object>, new: Option<&Object>) -> bool {
    let identity = |object: &Object| (object.metadata().uid.clone(), object.metadata().generation);
    old.map(identity) != new.map(identity)
}
