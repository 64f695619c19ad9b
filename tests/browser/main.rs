//! The dashboard in headless Chromium. `tests/e2e browser` installs that and its driver.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod address;
mod driver;
mod finding;
mod flux;
mod liveness;
mod page;
mod sets;
mod stages;
