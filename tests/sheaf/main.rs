//! The binary against a real Git server. Needs only git, GNU tar, openssl and a shell.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod api;
mod bad_days;
mod build;
mod commands;
mod crashes;
mod dashboard;
mod explain;
mod hooks;
mod import;
mod includes;
mod limits;
mod metrics;
mod ordering;
mod placement;
mod preview;
mod remotes;
mod retention;
mod retries;
mod rig;
mod roles;
mod submodules;
mod targets;
mod tls;
