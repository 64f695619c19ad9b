//! Sheaf against a real API server. Run it with `tests/e2e cluster`, which installs what it needs.
//!
//! There is no kubelet and no controller manager, so the tests set workloads' statuses themselves.

#[path = "../support/mod.rs"]
mod support;

mod access;
mod bombs;
mod bridge;
mod flux_libraries;
mod replicas;
mod target;
