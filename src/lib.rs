//! Sheaf composes Git repositories into one artifact whose revision is a checksum of what it
//! includes, serves it, announces each change, and applies it in dependency order.
//!
//! This library is for programs beside the `sheaf` binary:
//!
//! - [`client`] calls the API and follows its events, for a controller of your own.
//! - [`agent`] runs Consumers with a target of your own, under Sheaf's requeue policy.
//! - [`model`] has the objects and events that both use.

#![warn(missing_docs)]

pub mod agent;
pub mod client;
pub mod model;

mod access;
mod archive;
mod bundler;
mod catalog;
mod cli;
mod compose;
#[cfg(test)]
mod contracts;
mod dashboard;
mod disk;
mod explain;
#[cfg(all(test, not(fuzzing)))]
mod fuzz;
#[cfg(fuzzing)]
pub mod fuzz;
mod gate;
mod git;
mod graph;
mod hash;
mod import;
mod kubernetes;
mod leadership;
mod limits;
mod manifest;
mod mask;
mod metrics;
mod net;
mod preview;
mod queue;
mod server;
mod source;
mod store;
mod suggest;
mod work;
mod yaml;

/// The entry point of the `sheaf` binary.
#[doc(hidden)]
pub use cli::main;
