//! Talks to a Kubernetes API server, for the bridge, the agent and the commands alike.

mod cause;
pub mod client;
pub mod discovery;
pub mod health;
pub mod watch;

pub use client::Cluster;
