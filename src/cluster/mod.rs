//! Talks to a Kubernetes API server, for the bridge, the agent and the commands alike.

mod address;
mod client;
pub mod discovery;
mod error;
pub mod health;
pub mod json;
pub mod watch;

pub use address::{Address, built_in};
pub use client::{Cluster, FIELD_MANAGER};
pub use error::{Error, Missing, Wording};
pub use kube::core::ApiResource;
