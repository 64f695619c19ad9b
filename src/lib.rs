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

mod api;
mod app;
mod bridge;
mod bundler;
mod cluster;
mod content;
mod render;
mod source;
mod store;
mod support;
mod tools;

/// The entry point of the `sheaf` binary.
#[doc(hidden)]
pub use app::commands::main;
#[cfg(fuzzing)]
pub use app::fuzz;
