//! Sheaf against a real API server. Run it with `tests/e2e cluster`, which installs what it needs.
//!
//! Of the controller manager only the namespace, garbage, TTL and account controllers run, and there is
//! no kubelet, so the tests set workloads' statuses themselves.

#[path = "../stock/mod.rs"]
mod stock;
#[path = "../support/mod.rs"]
mod support;

mod access;
mod applying;
mod bombs;
mod bridge;
mod cases;
mod content;
mod deploy;
mod doctor;
mod fairness;
mod flux_graph;
mod flux_libraries;
mod flux_stand_in;
mod handover;
mod health;
mod holds;
mod isolation;
mod kstatus;
mod leaks;
mod narrowing;
mod notifications;
mod ownership;
mod preview;
mod promotion;
mod random;
mod rendering;
mod replicas;
mod rig;
mod set_rights;
mod sets;
mod target;
mod waking;

use support::{cluster::Cluster, git::GitServer, kube_api::KubeApi};

fn start_flux(_: &Cluster, api: &KubeApi, git: &GitServer) -> Box<dyn std::any::Any> {
    flux_stand_in::start(api, git);
    Box::new(())
}
