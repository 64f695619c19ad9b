//! The binary against real servers on loopback: sshd, Gitea and tinyproxy. `tests/e2e hosting` installs them.

#[path = "../support/mod.rs"]
mod support;

mod gitea;
mod https;
mod installer;
mod signatures;
mod ssh;
mod tools;
