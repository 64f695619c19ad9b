//! From an artifact to Kubernetes objects, for the agent that applies them and for a preview alike.

pub mod kustomization;
pub mod kustomize;
mod overlay;
pub mod secrets;

pub use overlay::Overlay;
