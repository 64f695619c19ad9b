//! Decides what is built, when, and what is published together. Nothing here does I/O or reads a clock.
//!
//! | A Bundle is | when |
//! |---|---|
//! | behind | something new has arrived for it, and is not published |
//! | busy | a wave under way has yet to publish it |
//! | late | a wave has gone ahead without it. No wave waits for it again until it has caught up |
//! | superseded | it is built, but something newer has arrived meanwhile |
//! | marked | its status says that it is behind. That is done if it is late, or another Bundle overtakes it |
//! | held | it is pinned or suspended |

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
pub use trigger::{MemberState, Trigger};
