//! The binary against a real Git server. Needs only git, GNU tar and a shell.

#[path = "../support/mod.rs"]
mod support;

mod api;
mod bad_days;
mod build;
mod commands;
mod crashes;
mod hooks;
mod import;
mod includes;
mod ordering;
mod placement;
mod remotes;
mod retention;
mod retries;
mod rig;
mod submodules;
mod targets;
