//! Files in, one revision and its archive out. Everything here blocks.

pub mod archive;
pub mod compose;
pub mod kustomization;
pub mod write;
