//! The binary against a real Git server. Needs only git, GNU tar, openssl and a shell.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod api;
mod bad_days;
mod bombs;
mod build;
mod commands;
mod crashes;
mod hooks;
mod import;
mod includes;
mod limits;
mod metrics;
mod ordering;
mod placement;
mod remotes;
mod retention;
mod retries;
mod rig;
mod roles;
mod submodules;
mod targets;
mod tls;
