//! The `sheaf` program: its commands and flags, and the wiring of a server.

pub mod commands;
#[cfg(test)]
mod contracts;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod leadership;
mod server;
mod storage;
mod timers;
