use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Behaviour, Blame, ConditionType, Conditions, Duration, FluxId, FluxRef, GitSource, Hold, Id, Key, Kind, Metadata,
    ObjectRef, Reason, git_url::GitUrl, is_default, meta::is_shared, validate,
};

/// Composes its includes into one artifact, whose revision is a checksum of what they give.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Bundle {
    /// `sheaf.dev/v1`.
    pub api_version: String,
    /// `Bundle`.
    pub kind: String,
    /// The Bundle's identity.
    pub metadata: Metadata,
    /// What to build.
    pub spec: BundleSpec,
    /// What was built. Set by the server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: BundleStatus,
}

impl Bundle {
    pub(crate) fn flux_sources(&self) -> impl Iterator<Item = FluxId> {
        self.spec.includes.iter().filter_map(|include| include.flux_source(&self.metadata))
    }

    /// Whether it serves a revision of an operator's choice, and not the newest.
    pub(crate) fn is_held(&self) -> bool {
        self.spec.suspend || !self.spec.pin.is_empty()
    }

    pub(crate) fn is_shared_with(&self, namespace: &str) -> bool {
        is_shared(&self.metadata, &self.spec.share_with, namespace)
    }
}

impl Behaviour for Bundle {
    fn has_same_spec(&self, other: &Self) -> bool {
        self.spec == other.spec
    }

    fn validate(&self) -> validate::Checked {
        validate::bundle_spec(&self.spec).and_then(|()| validate::bundle_spelling(&self.spec))
    }

    fn references(&self) -> Vec<Id> {
        let (own, includes) = (&self.metadata, self.spec.includes.iter());
        let bundles = includes.clone().filter_map(|include| include.included_bundle(own));
        let secrets = includes.filter_map(Include::git_source).flat_map(|git| git.secrets());
        (bundles.map(|bundle| Id::new(Kind::Bundle, bundle)))
            .chain(secrets.map(|(_, secret)| Id::new(Kind::Secret, own.key().sibling(&secret.name))))
            .collect()
    }

    fn conditions(&self) -> Option<&Conditions> {
        Some(&self.status.conditions)
    }

    fn start_status(&mut self, now: Timestamp) {
        let waiting = Conditions::progressing("waiting for the first build");
        self.status.conditions = self.status.conditions.replaced(waiting, 1, now);
    }

    fn take_status_of(&mut self, other: &Self) {
        self.status = other.status.clone();
    }

    fn holds(&self) -> Vec<Hold> {
        vec![Hold::Pin(self.spec.pin.clone()), Hold::Suspend(self.spec.suspend)]
    }

    fn set_hold(&mut self, hold: Hold) {
        match hold {
            Hold::Pin(revision) => self.spec.pin = revision,
            Hold::Suspend(is_on) => self.spec.suspend = is_on,
        }
    }
}

/// What a Bundle builds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BundleSpec {
    /// How often to poll the remotes.
    #[serde(default = "one_minute")]
    pub interval: Duration,
    /// Keep serving the artifact, and build nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// A retained revision to serve instead of the newest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pin: String,
    /// Other namespaces that may refer to this Bundle, or `*` for all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub share_with: Vec<String>,
    /// The include whose commit gets commit statuses. Defaults to the first that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// Keep only the files that one of Flux's objects would. `sheaf import` sets this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub like_flux: Option<LikeFlux>,
    /// The sources of the files, in order.
    #[schemars(length(min = 1))]
    pub includes: Vec<Include>,
}

/// Flux's rules for which files go into an artifact. They apply to the paths in the bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LikeFlux {
    /// The kind of object whose rules apply.
    pub kind: LikeFluxKind,
    /// As a GitRepository's `spec.ignore`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore: String,
}

/// A `GitRepository` drops symlinks, and what its patterns match or else Flux's default list. An
/// `ArtifactGenerator` reads no `.sourceignore`, and lets a `Merge` meet no file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum LikeFluxKind {
    GitRepository,
    ArtifactGenerator,
}

pub(super) fn one_minute() -> Duration {
    Duration::from_secs(60)
}

/// One source of files, and where they go. Has exactly one source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Include {
    /// Names the include in statuses, events and errors. Unique in its Bundle.
    pub name: String,
    /// Take the files from a Git repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<GitSource>,
    /// Take the files from another Bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bundle: Option<ObjectRef>,
    /// Take the files from the artifact of a Flux source in this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flux: Option<FluxRef>,
    /// A directory whose contents to take, or one file. Defaults to the source's root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from_path: String,
    /// Where the files go. For one file: its new path, or a directory if it ends in `/`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub to_path: String,
    /// Take only what these gitignore patterns match, relative to `fromPath`. Each must match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub select: Vec<String>,
    /// Leave out what these gitignore lines match, relative to the source's root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore: String,
    /// Take only the files that building these directories reads. They are relative to `fromPath`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kustomize: Vec<String>,
    /// The selected files are `.tar.gz` or `.tgz`; take their contents.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unpack: bool,
    /// What to do when an earlier include has a different file at the same path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_conflict: OnConflict,
    /// A missing `fromPath` or an empty selection adds nothing, and is no error.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// Set by a command that has the files at hand, in place of the source above.
    #[serde(skip)]
    pub(crate) local: Option<LocalId>,
}

/// Names files that a command has read or downloaded itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LocalId(pub usize);

/// Where an include takes its files from.
#[derive(Clone, Copy)]
pub(crate) enum IncludeSource<'a> {
    Git(&'a GitSource),
    Bundle(&'a ObjectRef),
    Flux(&'a FluxRef),
    Local(LocalId),
}

impl Include {
    /// One that has no source yet, and would take all of it.
    pub(crate) fn named(name: &str) -> Self {
        let (git, bundle, flux, local, on_conflict) = Default::default();
        let (from_path, to_path, select, ignore, kustomize, unpack, optional) = Default::default();
        let name = name.to_owned();
        Self {
            name,
            git,
            bundle,
            flux,
            from_path,
            to_path,
            select,
            ignore,
            kustomize,
            unpack,
            on_conflict,
            optional,
            local,
        }
    }

    /// Whether kustomizations decide which files of the source it looks at.
    pub(crate) fn narrows_source(&self) -> bool {
        !self.kustomize.is_empty() && !self.unpack
    }

    /// Nothing unless it has exactly one source, which validation demands.
    pub(crate) fn source(&self) -> Option<IncludeSource<'_>> {
        match (self.local, &self.git, &self.bundle, &self.flux) {
            (Some(files), ..) => Some(IncludeSource::Local(files)),
            (_, Some(git), None, None) => Some(IncludeSource::Git(git)),
            (_, None, Some(bundle), None) => Some(IncludeSource::Bundle(bundle)),
            (_, None, None, Some(flux)) => Some(IncludeSource::Flux(flux)),
            _ => None,
        }
    }

    pub(crate) fn git_source(&self) -> Option<&GitSource> {
        let IncludeSource::Git(git) = self.source()? else { return None };
        Some(git)
    }

    pub(crate) fn flux_source(&self, bundle: &Metadata) -> Option<FluxId> {
        let IncludeSource::Flux(flux) = self.source()? else { return None };
        Some(flux.resolve(bundle))
    }

    pub(crate) fn included_bundle(&self, bundle: &Metadata) -> Option<Key> {
        let IncludeSource::Bundle(included) = self.source()? else { return None };
        Some(included.resolve(bundle))
    }

    /// The source in a few words, without credentials.
    pub(crate) fn describe_source(&self, bundle: &Metadata) -> String {
        match self.source() {
            Some(IncludeSource::Git(git)) => GitUrl::parse(&git.url).map(|url| url.to_string()).unwrap_or_default(),
            Some(IncludeSource::Bundle(included)) => format!("Bundle {}", included.resolve(bundle)),
            Some(IncludeSource::Flux(flux)) => flux.resolve(bundle).to_string(),
            Some(IncludeSource::Local(_)) => "local files".into(),
            None => String::new(),
        }
    }
}

/// `Fail` refuses the build, `Overwrite` keeps the later file, and `Merge` merges YAML maps as
/// Helm merges values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum OnConflict {
    #[default]
    Fail,
    Overwrite,
    Merge,
}

/// What a Bundle serves, and how it fares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct BundleStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// Ready, Reconciling, Stalled, FetchFailed and ArtifactOutdated.
    pub conditions: Conditions,
    /// The include that the conditions complain of, if they are about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blame: Option<Box<Blame>>,
    /// The artifact being served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub artifact: Option<Artifact>,
    /// What each include gave to that artifact.
    #[serde(skip_serializing_if = "is_default")]
    pub includes: Vec<IncludeStatus>,
    /// The last `reconcile.fluxcd.io/requestedAt` annotation that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_reconcile_at: Option<String>,
    /// The polling of each Git include. Shown on API reads only.
    #[serde(skip_serializing_if = "is_default")]
    pub remotes: Vec<RemoteStatus>,
}

impl BundleStatus {
    /// Whether it is outdated only because a build or a fetch has not ended.
    pub(crate) fn is_building_newer(&self) -> bool {
        self.conditions.get(&ConditionType::ARTIFACT_OUTDATED).is_some_and(|it| it.reason == Reason::PROGRESSING)
    }
}

/// A `tar.gz` that can be downloaded, described as Flux describes one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Artifact {
    /// Identifies the content.
    pub revision: String,
    /// The checksum of the served bytes, as `sha256:<hex>`.
    pub digest: String,
    /// Where to download it.
    pub url: String,
    /// The URL's path below `/artifacts/`.
    pub path: String,
    /// The length in bytes.
    #[serde(default)]
    pub size: u64,
    /// When it was built.
    pub last_update_time: Timestamp,
    /// Holds the origin's commit under `org.opencontainers.image.revision`, and any directories
    /// without a file as a JSON list under `sheaf.dev/empty-directories`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: BTreeMap<String, String>,
}

/// What one include gave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct IncludeStatus {
    /// The include's name.
    pub name: String,
    /// The checksum of its files, as `sha256:<hex>`.
    pub checksum: String,
    /// How many files it gave.
    pub files: u64,
    /// The commit at which this checksum was first seen, as `main@sha1:<id>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Why it took all files in spite of `kustomize`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_narrowed: Option<String>,
}

/// The polling of one Git include.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RemoteStatus {
    /// The include's name.
    pub include: String,
    /// The newest commit seen, whether or not it changed any selected file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest_commit: Option<String>,
    /// When the last poll ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_poll: Option<Timestamp>,
    /// When the last poll that succeeded ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_fetch: Option<Timestamp>,
    /// When the next poll is due.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_poll: Option<Timestamp>,
}
