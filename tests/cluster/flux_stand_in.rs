//! Writes the statuses that Flux's controllers would, and applies nothing.
//!
//! It has none of their timers, so only Sheaf can end a wait. The suite `flux` runs the same
//! cases under the real controllers, which keeps this one true to them.

use std::{collections::BTreeMap, path::PathBuf, sync::mpsc, thread};

use serde_json::{Value, json};

use crate::support::{
    cluster::flux_object,
    flux_objects::{BROKEN, MISSES_SOURCE},
    git::GitServer,
    kube_api::*,
    process::*,
    *,
};

const KINDS: [&str; 5] = ["GitRepository", "HelmChart", "ExternalArtifact", "Kustomization", "HelmRelease"];

type Files = BTreeMap<String, String>;
/// The error is that of a request, after which the whole round is made again.
type Done = Result<(), String>;

/// Runs until the API server goes.
pub fn start(api: &KubeApi, git: &GitServer) {
    let (tell, news) = mpsc::sync_channel(1);
    for kind in KINDS {
        let (watch, tell) = (api.watch("", kind, "0".into()), tell.clone());
        thread::spawn(move || watch.for_each(|_| _ = tell.try_send(())));
    }
    let mut flux = StandIn {
        api: api.clone(),
        repositories: git.root.path().to_owned(),
        seen: BTreeMap::new(),
        files: BTreeMap::new(),
    };
    thread::spawn(move || news.iter().for_each(|()| drop(flux.round())));
}

struct StandIn {
    api: KubeApi,
    repositories: PathBuf,
    /// By UID: the generation and request of the last run, and the source's revision since.
    seen: BTreeMap<String, (Value, String)>,
    /// By the revision of a GitRepository or a HelmChart.
    files: BTreeMap<String, Files>,
}

fn annotation(object: &Value, name: &str) -> Value {
    object["metadata"]["annotations"][format!("reconcile.fluxcd.io/{name}")].clone()
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The name that a reference in `object` leads to.
fn resolve(object: &Value, reference: &Value) -> String {
    let namespace = reference.get("namespace").unwrap_or(&object["metadata"]["namespace"]);
    name_of(&json!({"metadata": {"namespace": namespace, "name": reference["name"]}}))
}

fn source_of(object: &Value) -> (String, String) {
    let (spec, metadata) = (&object["spec"], &object["metadata"]);
    let made =
        json!({"kind": "HelmChart", "name": format!("{}-{}", text(&metadata["namespace"]), text(&metadata["name"]))});
    let reference = spec.get("sourceRef").or(spec.get("chartRef")).unwrap_or(&made);
    (text(&reference["kind"]), resolve(object, reference))
}

fn has_cycle(mut readers: Vec<&Value>) -> bool {
    loop {
        let names: Vec<String> = readers.iter().map(|it| name_of(it)).collect();
        readers.retain(|it| entries(&it["spec"]["dependsOn"]).any(|edge| names.contains(&resolve(it, edge))));
        if readers.len() == names.len() {
            return !names.is_empty();
        }
    }
}

impl StandIn {
    fn round(&mut self) -> Done {
        for kind in KINDS.into_iter().filter(|kind| *kind != "ExternalArtifact") {
            let objects = self.api.list(kind)?;
            for object in &objects {
                let (uid, source) = (text(&object["metadata"]["uid"]), source_of(object));
                let source_object =
                    object["spec"].get("url").map_or_else(|| self.api.find(&source.0, &source.1), |_| None);
                let offered = source_object.as_ref().map(revision).unwrap_or_default();
                let now = (json!([object["metadata"]["generation"], annotation(object, "requestedAt")]), offered);
                let readers = || objects.iter().filter(|it| source_of(it) == source).collect();
                let is_due = self.seen.get(&uid).is_none_or(|(asked, offered)| {
                    let is_noticed = !offered.is_empty() || object["metadata"]["labels"][MISSES_SOURCE].is_null();
                    let is_news = *offered != now.1 && !now.1.is_empty() && is_noticed;
                    *asked != now.0 || (is_news && !(kind == "Kustomization" && has_cycle(readers())))
                });
                match kind {
                    _ if !is_due => {}
                    "GitRepository" => self.fetch(object)?,
                    "HelmChart" => self.package(object, &now.1)?,
                    _ => self.apply(object, source_object.as_ref())?,
                }
                self.seen.insert(uid, now);
            }
        }
        Ok(())
    }

    /// Like Flux, it writes the conditions first. Each is a type, a status, a reason and a message.
    fn report(&self, object: &Value, conditions: &[[&str; 4]], rest: Value) -> Done {
        let condition = |[kind, status, reason, message]: &[&str; 4]| {
            let generation = &object["metadata"]["generation"];
            json!({"type": kind, "status": status, "reason": reason, "message": message, "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z"})
        };
        let first = (!conditions.is_empty())
            .then(|| json!({"conditions": conditions.iter().map(condition).collect::<Vec<_>>()}));
        for status in first.into_iter().chain([rest]) {
            self.api.try_patch(&text(&object["kind"]), &name_of(object), &json!({"status": status}))?;
        }
        Ok(())
    }

    fn publish(&mut self, source: &Value, revision: String, files: Files) -> Done {
        let artifact = json!({"revision": revision, "digest": digest(revision.as_bytes()), "url": "http://unused", "path": "unused", "lastUpdateTime": "2026-01-01T00:00:00Z"});
        self.files.insert(revision, files);
        let status = json!({"artifact": artifact, "observedGeneration": source["metadata"]["generation"]});
        self.report(source, &[["Ready", "True", "Succeeded", "stored"]], status)
    }

    fn fetch(&mut self, repository: &Value) -> Done {
        let directory = self.repositories.join(text(&repository["spec"]["url"]).rsplit('/').next().unwrap());
        let git =
            |args: &[&str]| isolated("git").current_dir(&directory).args(args).output().map_err(|it| it.to_string());
        let commit = String::from_utf8(git(&["rev-parse", "HEAD"])?.stdout).unwrap();
        let files = untar(&git(&["archive", "--format=tar.gz", &format!("{}^{{tree}}", commit.trim())])?.stdout);
        self.publish(repository, format!("main@sha1:{}", commit.trim()), files)
    }

    fn package(&mut self, chart: &Value, commit: &str) -> Done {
        let Some(files) = self.files.get(commit).cloned() else { return Ok(()) };
        self.publish(chart, chart_version(&files), files)
    }

    fn apply(&self, object: &Value, source: Option<&Value>) -> Done {
        let (spec, is_helm) = (&object["spec"], object["kind"] == "HelmRelease");
        let handled = json!({"lastHandledReconcileAt": annotation(object, "requestedAt")});
        let observed = with(handled.clone(), json!({"observedGeneration": object["metadata"]["generation"]}));
        if spec["suspend"] == true {
            return self.report(object, &[], observed);
        }
        if spec.get("chart").is_some() && source.is_none() {
            let chart = json!({"chart": "chart", "sourceRef": spec["chart"]["spec"]["sourceRef"], "interval": "24h"});
            self.api.try_create(&flux_object("HelmChart", &source_of(object).1, chart))?;
        }
        let (files, values) = match self.gather(object, source) {
            Ok(inputs) => inputs,
            Err((reason, message)) => return self.report(object, &[["Ready", "False", reason, &message]], handled),
        };
        let artifact = &source.unwrap()["status"]["artifact"];
        if is_helm {
            return self.release(object, artifact, &files, values, observed);
        }
        let running =
            [["Ready", "Unknown", "Progressing", "in progress"], ["Reconciling", "True", "Progressing", "building"]];
        self.report(object, &running, json!({"lastAttemptedRevision": artifact["revision"]}))?;
        if is_broken(&files, &format!("/{}/", text(&spec["path"]))) {
            let failed = [
                ["Ready", "False", "ReconciliationFailed", BROKEN],
                ["Reconciling", "True", "ProgressingWithRetry", ""],
            ];
            return self.report(object, &failed, handled);
        }
        let origin = &artifact["metadata"]["org.opencontainers.image.revision"];
        let applied = json!({"lastAppliedRevision": artifact["revision"], "lastAppliedOriginRevision": origin});
        self.report(object, &[["Ready", "True", "ReconciliationSucceeded", "applied"]], with(observed, applied))
    }

    /// The files and a digest of the values, or the reason and the message of what it lacks.
    fn gather(&self, object: &Value, source: Option<&Value>) -> Result<(Files, String), (&'static str, String)> {
        let (spec, is_helm) = (&object["spec"], object["kind"] == "HelmRelease");
        let offered = source.map(revision).unwrap_or_default();
        let lacks_source = match source {
            _ if is_helm && (source.is_some() || spec.get("chart").is_some()) => {
                ("SourceNotReady", "it has no artifact".into())
            }
            Some(_) => ("ArtifactFailed", "Source artifact not found, retrying in 30s".into()),
            None => ("ArtifactFailed", format!("the source {:?} not found", split_name(&source_of(object).1).1)),
        };
        let is_met = |edge: &Value| {
            self.api.find(&text(&object["kind"]), &resolve(object, edge)).is_some_and(|it| {
                let is_behind =
                    !is_helm && source_of(&it) == source_of(object) && it["status"]["lastAppliedRevision"] != offered;
                is_true(&it, "Ready")
                    && it["status"]["observedGeneration"] == it["metadata"]["generation"]
                    && !is_behind
            })
        };
        match entries(&spec["dependsOn"]).all(is_met) {
            false if is_helm || !offered.is_empty() => {
                return Err(("DependencyNotReady", "a dependency is not ready".into()));
            }
            _ if offered.is_empty() => return Err(lacks_source),
            _ => {}
        }
        let mut values = String::new();
        for named in entries(&spec["valuesFrom"]).chain(entries(&spec["postBuild"]["substituteFrom"])) {
            let missing = || {
                (
                    if is_helm { "ValuesError" } else { "BuildFailed" },
                    format!("{} {} not found", text(&named["kind"]), named["name"]),
                )
            };
            values +=
                &self.api.find(&text(&named["kind"]), &resolve(object, named)).ok_or_else(missing)?["data"].to_string();
        }
        // Flux tries a download again for minutes, which outlasts a restart of Sheaf.
        let download =
            || eventually(|| http::send("GET", &text(&source.unwrap()["status"]["artifact"]["url"]), &[], b""));
        let files = self
            .files
            .get(&offered)
            .cloned()
            .or_else(|| Some(download()).filter(|it| it.status == 200).map(|it| untar(&it.body)));
        Ok((
            files.ok_or(("ArtifactFailed", "Source is not ready, artifact not found".into()))?,
            digest(values.as_bytes()),
        ))
    }

    fn release(&self, object: &Value, artifact: &Value, files: &Files, values: String, observed: Value) -> Done {
        let (status, reset) = (&object["status"], annotation(object, "resetAt"));
        let (last, checksum) = (&status["history"][0], Some(text(&artifact["revision"])).filter(|it| it.contains(':')));
        let attempt = json!({"lastAttemptedRevision": chart_version(files), "lastAttemptedRevisionDigest": checksum, "lastAttemptedConfigDigest": values});
        let is_new = attempt.as_object().unwrap().iter().any(|(field, value)| status[field] != *value);
        let is_reset = reset == annotation(object, "requestedAt")
            && reset != status["lastHandledResetAt"]
            && reset != status["lastHandledReconcileAt"];
        let is_edited = status["lastAttemptedGeneration"] != object["metadata"]["generation"];
        let mut release = last.clone();
        if is_new || (last["status"] == "failed" && (is_reset || is_edited)) {
            self.report(object, &[["Ready", "Unknown", "Progressing", "upgrading"]], attempt)?;
            let time = "2026-01-01T00:00:00Z";
            let fixed = json!({"name": "app", "namespace": "default", "chartName": "app", "digest": values, "firstDeployed": time, "lastDeployed": time});
            let result = if is_broken(files, "/templates/") { "failed" } else { "deployed" };
            let version = last["version"].as_i64().unwrap_or_default() + 1;
            release = with(
                fixed,
                json!({"version": version, "status": result, "chartVersion": chart_version(files), "configDigest": values, "ociDigest": checksum}),
            );
        }
        let rest = json!({"history": [release], "lastHandledResetAt": reset, "lastAttemptedGeneration": object["metadata"]["generation"]});
        if release["status"] == "deployed" {
            return self.report(object, &[["Ready", "True", "UpgradeSucceeded", "upgraded"]], with(observed, rest));
        }
        let failed = ["Ready", "False", "UpgradeFailed", BROKEN];
        self.report(object, &[failed, ["Reconciling", "True", "Progressing", "upgrading"]], rest)?;
        self.report(
            object,
            &[failed, ["Stalled", "True", "RetriesExceeded", "Failed to upgrade after 1 attempt(s)"]],
            observed,
        )
    }
}

fn is_broken(files: &Files, directory: &str) -> bool {
    files.iter().any(|(path, content)| format!("/{path}").contains(directory) && content.contains(BROKEN))
}

fn chart_version(files: &Files) -> String {
    let chart = files.iter().find(|(path, _)| path.ends_with("Chart.yaml")).unwrap().1;
    chart.lines().find_map(|line| line.strip_prefix("version: ")).unwrap().to_owned()
}
