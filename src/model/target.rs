//! Where a Consumer's content goes, and what the rest of Sheaf needs to know of each kind of target.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ConsumerSpec, ConsumerStatus, FluxTarget, KubernetesTarget, Observation, flux, is_default, kubernetes,
    validate::{Checked, check, directory_path, require, within},
};

/// Exactly one target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TargetSpec {
    /// Keep a copy of the files on the agent's disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory: Option<DirectoryTarget>,
    /// Run a program on the files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandTarget>,
    /// Apply the manifests to the agent's cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<KubernetesTarget>,
    /// Have Flux apply, through a Kustomization or a HelmRelease in the server's cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flux: Option<FluxTarget>,
}

/// The one field of a [`TargetSpec`] that is set. Code in this crate matches on this, and never reads those fields.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TargetKind<'a> {
    Directory(&'a DirectoryTarget),
    Command(&'a CommandTarget),
    Kubernetes(&'a KubernetesTarget),
    Flux(&'a FluxTarget),
}

impl TargetSpec {
    /// `None` unless exactly one target is set, as validation requires.
    pub(crate) fn kind(&self) -> Option<TargetKind<'_>> {
        let Self { directory, command, kubernetes, flux } = self;
        let fields = [
            directory.as_ref().map(TargetKind::Directory),
            command.as_ref().map(TargetKind::Command),
            kubernetes.as_ref().map(TargetKind::Kubernetes),
            flux.as_ref().map(TargetKind::Flux),
        ];
        let mut set = fields.into_iter().flatten();
        set.next().filter(|_| set.next().is_none())
    }

    /// Whether each target root keeps a copy, with a lease and a status of its own. Any other target is
    /// run by one agent at a time.
    pub(crate) fn has_copy_per_root(&self) -> bool {
        match self.kind() {
            Some(TargetKind::Directory(_)) => true,
            Some(TargetKind::Command(_) | TargetKind::Kubernetes(_) | TargetKind::Flux(_)) | None => false,
        }
    }

    /// Whether the agent renders Kubernetes objects from the artifact. Such a target may read files outside
    /// its `path`, takes its values as `${variables}`, and tells the server which objects it wants.
    pub(crate) fn renders_objects(&self) -> bool {
        match self.kind() {
            Some(TargetKind::Kubernetes(_)) => true,
            Some(TargetKind::Directory(_) | TargetKind::Command(_) | TargetKind::Flux(_)) | None => false,
        }
    }
}

/// What the requeue policy needs to know of the status fields that belong to one kind of target.
impl ConsumerStatus {
    /// Whether the last success left work to finish, such as objects that could not be pruned yet. The target
    /// plans when, in `next_attempt`.
    pub(crate) fn has_follow_up(&self) -> bool {
        !self.kept.is_empty()
    }

    /// The conditions beside Ready, Reconciling and Stalled.
    pub(crate) fn target_conditions(&self) -> impl Iterator<Item = Observation> + use<> {
        kubernetes::prune_held(self).into_iter()
    }
}

impl fmt::Display for TargetSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            Some(TargetKind::Directory(directory)) => write!(f, "directory {}", directory.path),
            Some(TargetKind::Command(command)) => write!(f, "command {}", command.name),
            Some(TargetKind::Kubernetes(_)) => f.write_str("kubernetes"),
            Some(TargetKind::Flux(flux)) => write!(f, "flux {} {}", flux.kind, flux.name),
            None => f.write_str("invalid"),
        }
    }
}

/// A symlink that always points to one whole revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DirectoryTarget {
    /// The symlink's place under the agent's `--target-root`.
    pub path: String,
}

/// A program that the agent's operator registered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CommandTarget {
    /// The name given to `--command`.
    pub name: String,
    /// Arguments, passed as they are, without a shell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Vec<String>,
}

pub(super) fn validate(spec: &ConsumerSpec) -> Checked {
    match spec.target.kind() {
        Some(TargetKind::Directory(directory)) => {
            let unused = "is not used by a directory target, which copies files as they are; remove it";
            require("spec.values", spec.values.is_empty(), unused)?;
            require("spec.valuesFrom", spec.values_from.is_empty(), unused)?;
            check("spec.target.directory.path", directory_path(&directory.path))
        }
        Some(TargetKind::Command(command)) => {
            require("spec.target.command.name", !command.name.is_empty(), "must name a command of the agent")?;
            let passable = command.args.iter().all(|argument| !argument.contains('\0'));
            require("spec.target.command.args", passable, "cannot hold a NUL character")
        }
        Some(TargetKind::Kubernetes(target)) => within("spec.target.kubernetes", kubernetes::validate(target)),
        Some(TargetKind::Flux(target)) => flux::validate(spec, target),
        None => require("spec.target", false, "needs exactly one of directory, command, kubernetes and flux"),
    }
}
