//! Sheaf with Flux's real controllers, which this project does not build.
//!
//! `FLUX_CONTROLLERS` names a directory with source-controller, kustomize-controller and
//! helm-controller; `FLUX_EXAMPLE` names a clone of fluxcd/flux2-kustomize-helm-example.

#[path = "../support/mod.rs"]
mod support;

mod backing_out;
mod controllers;
mod example;
mod files;
mod holds;
mod ordered;
mod why;

fn directory_from(variable: &str) -> std::path::PathBuf {
    let directory = std::env::var_os(variable).unwrap_or_else(|| panic!("set {variable}; see docs/kubernetes.md"));
    std::path::absolute(directory).unwrap()
}
