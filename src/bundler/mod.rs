//! The producing loop: poll, compose, publish.

mod binding;
mod build;
mod externals;
mod handle;
mod input;
mod once;
mod poll;
pub mod preview;
mod publish;
mod record;
mod remotes;
mod run;
mod status;
mod wave;

use std::{path::PathBuf, time::Duration};

pub use externals::{External, Externals};
pub use handle::Bundler;
pub use once::build_once;
pub use status::Retention;

use crate::model::limits::Limits;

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
