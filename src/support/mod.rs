//! Small tools that know nothing of Bundles or Consumers.

pub mod backoff;
pub mod budget;
pub mod cancel;
pub mod clock;
pub mod disk;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
pub mod hash;
pub mod mask;
pub mod metrics;
pub mod net;
pub mod pieces;
pub mod queue;
pub mod suggest;
pub mod work;
pub mod yaml;
