//! What a preview finds. Each output format shows this, and nothing else.

use serde::Serialize;

use crate::{
    model::{Hold, SkippedDirectory, contents::FileDiff, is_default},
    tools::explain::impact::Impact,
};

#[derive(Default, Serialize)]
pub struct Preview {
    /// Those of the files, and then the members of sets.
    pub objects: Vec<ObjectDiff>,
    /// The ConfigMaps and Secrets whose values cannot be read back.
    pub uncompared: Vec<String>,
    /// The objects that keep an operator's hold.
    pub held: Vec<Held>,
    pub sets: Vec<SetDiff>,
    pub bundles: Vec<BundleDiff>,
    pub rendered: Vec<RenderDiff>,
    pub consumers: Vec<Impact>,
    pub kustomizations: Vec<Impact>,
    /// What could not be previewed, and what is broken already.
    pub notes: Vec<String>,
    /// What the change breaks.
    pub errors: Vec<String>,
}

impl Preview {
    pub fn differs(&self) -> bool {
        !(self.objects.is_empty() && self.bundles.is_empty() && self.uncompared.is_empty() && self.sets.is_empty())
    }
}

#[derive(Serialize)]
pub struct ObjectDiff {
    pub object: String,
    pub created: bool,
    pub patch: String,
}

#[derive(Serialize)]
pub struct Held {
    pub object: String,
    pub holds: Vec<Hold>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Fate {
    Created,
    Changed,
    Removed,
}

impl Fate {
    pub fn of<T>(old: Option<T>, new: Option<T>) -> Self {
        match (old, new) {
            (None, _) => Self::Created,
            (_, None) => Self::Removed,
            _ => Self::Changed,
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Changed => "changed",
            Self::Removed => "removed",
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SetDiff {
    pub namespace: String,
    pub name: String,
    pub members: Vec<MemberDiff>,
    /// Why the members that would be removed stay until someone approves.
    pub removal_held: Option<String>,
    /// The directories that it would come to pass over.
    pub skipped: Vec<SkippedDirectory>,
}

#[derive(Serialize)]
pub struct MemberDiff {
    pub directory: String,
    pub object: String,
    pub change: Fate,
}

#[derive(Serialize)]
pub struct BundleDiff {
    pub namespace: String,
    pub name: String,
    pub from: Option<String>,
    pub to: String,
    pub files: Vec<FileChange>,
}

#[derive(Serialize)]
pub struct FileChange {
    #[serde(flatten)]
    pub diff: FileDiff,
    /// It has no patch, since it may hold a Secret's values.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden: bool,
}

/// How the objects of one Consumer or Kustomization differ.
#[derive(Serialize)]
pub struct RenderDiff {
    pub of: String,
    /// How the render may differ from what is applied.
    pub notes: Vec<String>,
    pub objects: Vec<RenderedObject>,
}

#[derive(Serialize)]
pub struct RenderedObject {
    pub object: String,
    pub change: Fate,
    pub patch: String,
}
