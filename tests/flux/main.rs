//! Sheaf with Flux's real controllers, which this project does not build.
//!
//! `FLUX_CONTROLLERS` names a directory with source-controller, source-watcher, kustomize-controller and
//! helm-controller; `FLUX_EXAMPLE` names a clone of fluxcd/flux2-kustomize-helm-example.

#[path = "../stock/mod.rs"]
mod stock;
#[path = "../support/mod.rs"]
mod support;

mod backing_out;
mod controllers;
mod driving;
mod example;
mod files;
mod holds;
mod in_place;
mod ordered;
mod why;

use support::{cluster::Cluster, git::GitServer, kube_api::KubeApi, real_flux};

fn start_flux(cluster: &Cluster, _: &KubeApi, _: &GitServer) -> Box<dyn std::any::Any> {
    Box::new(real_flux::start(cluster, &directory_from("FLUX_CONTROLLERS")))
}

fn directory_from(variable: &str) -> std::path::PathBuf {
    let directory = std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}; see docs/kubernetes.md"));
    std::path::absolute(directory).unwrap()
}
