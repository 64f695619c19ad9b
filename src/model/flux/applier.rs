//! One Kustomization or HelmRelease, as the cluster or a manifest has it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{
    FluxChild, FluxDependency, FluxId, FluxKind, FluxSourceRef, FluxSpec, FluxTargetKind, Lack,
    report::{FluxCondition, Report, may_lack_values},
};
use crate::model::{ConditionStatus, Id, Key, Kind, REQUESTED_AT, Timestamp, group_of};

/// Set to the value of `requestedAt`, it gives a HelmRelease that is out of retries one more attempt.
pub const RESET_AT: &str = "reconcile.fluxcd.io/resetAt";
const FORCE_AT: &str = "reconcile.fluxcd.io/forceAt";
const WAKE: &str = "sheaf.dev/wake";
pub const SHARE_WITH: &str = "sheaf.dev/share-with";

#[derive(Clone, Debug, PartialEq)]
pub struct Applier {
    pub id: Id,
    pub uid: String,
    pub version: u128,
    pub generation: i64,
    pub created_at: Option<Timestamp>,
    pub is_deleting: bool,
    pub is_wake_disabled: bool,
    pub requested_at: Option<String>,
    /// That request also asks for a reset or a forced upgrade, which another request would cancel.
    pub has_special_request: bool,
    pub spec: FluxSpec,
    pub values: Vec<ValuesRef>,
    pub report: Report,
    /// What its last run lacked, if that is why it failed.
    pub lack: Option<Lack>,
    /// The version since which its dependents could have gone ahead.
    pub ready_since: u128,
}

/// A ConfigMap or a Secret that a run reads.
#[derive(Clone, Debug, PartialEq)]
pub struct ValuesRef {
    pub id: Id,
    pub is_optional: bool,
    /// It goes into what is applied, as a decryption key or a kubeconfig does not.
    pub is_input: bool,
}

/// The fields of both kinds that Sheaf reads.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    suspend: bool,
    depends_on: Vec<Named>,
    source_ref: Option<Named>,
    chart_ref: Option<Named>,
    values_from: Vec<Named>,
    wait: bool,
    health_checks: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a reference such as {name: NAME}")]
struct Named {
    api_version: String,
    kind: String,
    namespace: String,
    name: String,
    optional: bool,
    ready_expr: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    annotations: BTreeMap<String, String>,
}

impl Named {
    fn key(&self, from: &str) -> Key {
        Key::new(if self.namespace.is_empty() { from } else { &self.namespace }, &self.name)
    }
}

/// The default, if nothing is at `pointer`.
fn read<'a, T: Default + Deserialize<'a>>(object: &'a Value, pointer: &str) -> Result<T, String> {
    let found = object.pointer(pointer).filter(|value| !value.is_null());
    let field = || pointer.trim_start_matches('/').replace('/', ".");
    found.map_or_else(|| Ok(T::default()), T::deserialize).map_err(|error| format!("{}: {error}", field()))
}

impl Applier {
    /// `kind` is Kustomization or HelmRelease. The error names the field.
    pub fn parse(kind: Kind, object: &Value) -> Result<Self, String> {
        let (meta, spec): (Meta, Spec) = (read(object, "/metadata")?, read(object, "/spec")?);
        let annotation = |name: &str| meta.annotations.get(name).map(String::as_str);
        let (key, version) = (Key::new(&meta.namespace, &meta.name), meta.resource_version.parse().unwrap_or_default());
        let dependency = |entry: &Named| {
            let Key { namespace, name } = entry.key(&key.namespace);
            FluxDependency { namespace, name, has_ready_expr: !entry.ready_expr.is_empty() }
        };
        let shared = annotation(SHARE_WITH).unwrap_or_default().split(',').map(str::trim);
        let requested_at = annotation(REQUESTED_AT);
        let mut applier = Self {
            uid: meta.uid.clone(),
            version,
            generation: meta.generation,
            created_at: meta.creation_timestamp,
            is_deleting: meta.deletion_timestamp.is_some(),
            is_wake_disabled: annotation(WAKE).is_some_and(|value| value.eq_ignore_ascii_case("disabled")),
            requested_at: requested_at.map(str::to_owned),
            has_special_request: requested_at.is_some() && [RESET_AT, FORCE_AT].map(annotation).contains(&requested_at),
            spec: FluxSpec {
                source: source(object, &spec, &key)?,
                depends_on: spec.depends_on.iter().map(dependency).collect(),
                applies: children(object, &spec, &key.namespace),
                suspend: spec.suspend,
                share_with: shared.filter(|entry| !entry.is_empty()).map(str::to_owned).collect(),
                own_retries: retry_setting(&object["spec"]),
            },
            values: values(object, &spec, &key)?,
            report: read::<Report>(object, "/status")?.trimmed(),
            lack: None,
            ready_since: version,
            id: Id::new(kind, key),
        };
        let source = applier.spec.source.as_ref().map_or("", |source| &source.name);
        let values = applier.values.iter().map(|values| &values.id);
        applier.lack = applier.failure().and_then(|failure| failure.lack(source, values));
        Ok(applier)
    }

    pub fn source(&self) -> Option<FluxId> {
        self.spec.source.as_ref().map(FluxSourceRef::id)
    }

    pub fn dependencies(&self) -> impl Iterator<Item = (Id, &FluxDependency)> {
        self.spec.depends_on.iter().map(|entry| (entry.id(self.id.kind), entry))
    }

    /// Its Ready condition, if that is of a run at the present generation.
    pub fn current_ready(&self) -> Option<&FluxCondition> {
        self.report.ready().filter(|ready| ready.observed_generation.is_none_or(|it| it == self.generation))
    }

    pub fn failure(&self) -> Option<&FluxCondition> {
        self.current_ready().filter(|ready| ready.status == ConditionStatus::False)
    }

    /// Whether its last run failed at a step that reads ConfigMaps and Secrets.
    pub fn may_lack_values(&self) -> bool {
        self.failure().is_some_and(|failure| may_lack_values(&failure.reason))
    }

    /// What Flux asks of every dependency. A suspended object keeps its Ready condition, and so passes.
    pub fn is_ready(&self) -> bool {
        self.report.readiness() == Some(ConditionStatus::True) && self.report.observed_generation == self.generation
    }

    pub fn is_running(&self) -> bool {
        let reconciling = self.report.reconciling();
        match self.report.readiness() {
            Some(ConditionStatus::Unknown) => true,
            // A HelmRelease that waits keeps the reason Progressing.
            Some(ConditionStatus::False) => {
                self.id.kind == Kind::Kustomization && reconciling.is_some_and(|it| it.reason == "Progressing")
            }
            Some(ConditionStatus::True) | None => reconciling.is_some(),
        }
    }

    /// Whether a run has been asked for, and has not ended.
    pub fn is_requested(&self) -> bool {
        self.requested_at.is_some() && self.requested_at != self.report.last_handled_reconcile_at
    }

    /// Whether a request now would cancel nothing, and would be heeded.
    pub fn may_be_poked(&self) -> bool {
        let is_asked_already = self.has_special_request && self.is_requested();
        !(self.spec.suspend || self.is_deleting || self.is_running() || is_asked_already)
    }

    /// Whether its last run got as far as this revision of its source.
    pub fn has_attempted(&self, revision: &str) -> bool {
        let Report { last_attempted_revision: attempted, last_attempted_revision_digest: digest, .. } = &self.report;
        match self.spec.source.as_ref().map(|source| source.kind) {
            _ if self.id.kind == Kind::Kustomization => attempted == revision,
            Some(FluxKind::HelmChart) => is_same_version(attempted, revision),
            // helm-controller does not follow a revision that has no checksum.
            _ if checksum(revision).is_none() => !attempted.is_empty(),
            _ => checksum(digest) == checksum(revision),
        }
    }

    /// Whether what it has last put in place, and last attempted, is of this revision and its present spec.
    pub fn is_at(&self, revision: &str) -> bool {
        let report = &self.report;
        let is_in_place = match report.release() {
            _ if self.id.kind == Kind::Kustomization => report.last_applied_revision == revision,
            Some(release) => {
                let is_that_chart = match self.spec.source.as_ref().map(|source| source.kind) {
                    Some(FluxKind::HelmChart) => is_same_version(&release.chart_version, revision),
                    // A release that a rollback made has no digest, but its version holds the start of one.
                    _ if release.oci_digest.is_empty() => release.chart_version == report.last_attempted_revision,
                    _ => checksum(&release.oci_digest) == checksum(revision),
                };
                is_that_chart
                    && release.status == "deployed"
                    && release.config_digest == report.last_attempted_config_digest
            }
            None => false,
        };
        // A suspended object takes each new generation as observed.
        is_in_place
            && (self.has_attempted(revision) || report.last_attempted_revision.is_empty())
            && report.observed_generation == self.generation
            && !(self.spec.suspend || self.is_deleting)
    }
}

/// An index or a tag may spell a chart's version with a `v`, or with `_` for `+`.
fn is_same_version(one: &str, other: &str) -> bool {
    let plain = |version: &str| version.trim_start_matches('v').replace('_', "+");
    plain(one) == plain(other)
}

/// All that helm-controller compares of two revisions of a chart.
fn checksum(revision: &str) -> Option<&str> {
    revision.rsplit_once(':').map(|(_, checksum)| checksum)
}

fn source(object: &Value, spec: &Spec, own: &Key) -> Result<Option<FluxSourceRef>, String> {
    if let Some(named) = spec.source_ref.as_ref().or(spec.chart_ref.as_ref()) {
        let kind = FluxKind::ALL.into_iter().find(|kind| kind.names().0 == named.kind);
        let Key { namespace, name } = named.key(&own.namespace);
        return Ok(kind.map(|kind| FluxSourceRef { kind, namespace, name }));
    }
    // helm-controller makes a HelmChart from `spec.chart`, beside the chart's repository.
    let repository: Option<Named> = read(object, "/spec/chart/spec/sourceRef")?;
    Ok(repository.map(|repository| FluxSourceRef {
        kind: FluxKind::HelmChart,
        namespace: repository.key(&own.namespace).namespace,
        name: format!("{}-{}", own.namespace, own.name),
    }))
}

fn values(object: &Value, spec: &Spec, own: &Key) -> Result<Vec<ValuesRef>, String> {
    let substitutions: Vec<Named> = read(object, "/spec/postBuild/substituteFrom")?;
    let input = |named: &Named| {
        let kind = if named.kind == "Secret" { Kind::Secret } else { Kind::ConfigMap };
        ValuesRef { id: Id::new(kind, own.sibling(&named.name)), is_optional: named.optional, is_input: true }
    };
    let access = [
        (Kind::Secret, "/spec/decryption/secretRef/name"),
        (Kind::Secret, "/spec/kubeConfig/secretRef/name"),
        (Kind::ConfigMap, "/spec/kubeConfig/configMapRef/name"),
    ];
    let access = access.into_iter().filter_map(|(kind, pointer)| {
        let id = Id::new(kind, own.sibling(object.pointer(pointer)?.as_str()?));
        Some(ValuesRef { id, is_optional: false, is_input: false })
    });
    Ok(spec.values_from.iter().chain(&substitutions).map(input).chain(access).collect())
}

/// The appliers in a Kustomization's inventory and health checks.
fn children(object: &Value, spec: &Spec, namespace: &str) -> Vec<FluxChild> {
    // Those are in another cluster.
    if !object["spec"]["kubeConfig"].is_null() {
        return Vec::new();
    }
    let mut found = BTreeMap::new();
    for entry in object["status"]["inventory"]["entries"].as_array().into_iter().flatten() {
        if let [namespace, name, group, kind] = *Vec::from_iter(entry["id"].as_str().unwrap_or_default().split('_'))
            && let Some(kind) = FluxTargetKind::named(group, kind)
        {
            found.insert((kind, Key::new(namespace, name)), spec.wait);
        }
    }
    // `wait` replaces the health checks.
    for check in spec.health_checks.iter().filter(|_| !spec.wait) {
        if let Some(kind) = FluxTargetKind::named(group_of(&check.api_version), &check.kind) {
            found.insert((kind, check.key(namespace)), true);
        }
    }
    let child = |((kind, Key { namespace, name }), is_awaited)| FluxChild { kind, namespace, name, is_awaited };
    found.into_iter().map(child).collect()
}

/// The first field by which a HelmRelease retries or undoes a failure by itself.
fn retry_setting(spec: &Value) -> Option<String> {
    ["install", "upgrade"].into_iter().find_map(|action| {
        let (remediation, strategy) = (&spec[action]["remediation"], &spec[action]["strategy"]);
        let field = match () {
            () if strategy["name"] == "RetryOnFailure" => "strategy",
            () if remediation["retries"].as_i64().is_some_and(|retries| retries != 0) => "remediation.retries",
            () if remediation["remediateLastFailure"] == true => "remediation.remediateLastFailure",
            () => return None,
        };
        Some(format!("spec.{action}.{field}"))
    })
}
