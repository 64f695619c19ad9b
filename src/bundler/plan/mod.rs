//! Decides what is built, when, and what is published together. Nothing here does I/O or reads a clock.

mod job;
pub mod pins;
mod publication;
mod schedule;
#[cfg(test)]
mod simulation;
mod status;
#[cfg(test)]
mod tests;
mod trigger;
mod wave;

pub use job::{BuildOutcome, Job};
pub use publication::Publication;
pub use schedule::{Schedule, WaveId};
pub use status::{Retention, marked_as_building, next_update};
pub use trigger::{Need, Trigger};
