//! Narrowed artifacts against kustomize itself, on random trees that use every field which names a file.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use serde_json::{Value, json};

use crate::support::{
    cluster::config_map,
    git::GitServer,
    process::{isolated, run},
    server::{Server, files},
    *,
};

const FEATURES: usize = 22;

struct Generator {
    random: fastrand::Rng,
    files: BTreeMap<String, String>,
    names: usize,
    /// The next of the features to use, so that each has its turn.
    feature: usize,
}

/// One kustomization, while it is being made.
struct Draft {
    directory: String,
    fields: Value,
    /// All that building it reads.
    reads: BTreeSet<String>,
}

impl Draft {
    fn push(&mut self, field: &str, entry: Value) {
        self.fields[field] = self.fields[field].as_array().into_iter().flatten().cloned().chain([entry]).collect();
    }

    fn way_to(&self, path: &str) -> String {
        match path.strip_prefix(&format!("{}/", self.directory)) {
            Some(inside) => inside.to_owned(),
            None => "../".repeat(self.directory.split('/').count()) + path,
        }
    }
}

impl Generator {
    fn name(&mut self) -> String {
        self.names += 1;
        format!("n{}", self.names)
    }

    /// Puts a file somewhere, beside one that nothing reads, and returns the way to it.
    fn file(&mut self, draft: &mut Draft, text: impl ToString) -> String {
        let places = [draft.directory.clone(), format!("{}/sub", draft.directory), "shared".into()];
        let path = format!("{}/{}.yaml", places[self.random.usize(..3)], self.name());
        self.files.extend([(path.clone(), text.to_string()), (format!("{path}.unread.yaml"), String::new())]);
        let way = draft.way_to(&path);
        draft.reads.insert(path);
        [way.clone(), format!("./{way}"), format!("nowhere/../{way}")][self.random.usize(..3)].clone()
    }

    fn kustomization(&mut self, kind: &str, depth: usize) -> Draft {
        let directory = format!("{}{}", ["", "a/", "a/b/"][self.random.usize(..3)], self.name());
        let mut draft = Draft { directory, fields: json!({"kind": kind}), reads: BTreeSet::new() };
        let own = self.name();
        let resource = self.file(&mut draft, config_map(&own, "x"));
        draft.push("resources", resource.into());
        for _ in 0..self.random.usize(2..6) {
            self.feature += 1;
            self.add(self.feature % FEATURES, &mut draft, &own, depth);
        }
        let name = ["kustomization.yaml", "kustomization.yml", "Kustomization"][self.random.usize(..3)];
        let path = format!("{}/{name}", draft.directory);
        self.files.insert(path.clone(), serde_saphyr::to_string(&draft.fields).unwrap());
        draft.reads.insert(path);
        draft
    }

    /// `own` is a ConfigMap that the kustomization has.
    fn add(&mut self, feature: usize, draft: &mut Draft, own: &str, depth: usize) {
        let (name, target) = (self.name(), json!({"version": "v1", "kind": "ConfigMap", "name": own}));
        let merge = with(serde_json::from_str(&config_map(own, "x")).unwrap(), json!({"data": {&name: "merged"}}));
        let operations = json!([{"op": "add", "path": format!("/data/{name}"), "value": "added"}]);
        let copy = json!({"select": target, "fieldPaths": [format!("data.{name}")], "options": {"create": true}});
        let replacement =
            json!({"source": with(target.clone(), json!({"fieldPath": "data.value"})), "targets": [copy]});
        let plugin = |kind: &str, fields| {
            with(json!({"apiVersion": "builtin", "kind": kind, "metadata": {"name": name}}), fields)
        };
        let (field, entry): (&str, Value) = match feature {
            0..3 if depth == 0 => return,
            0..3 => {
                let (field, kind) =
                    [("resources", "Kustomization"), ("bases", "Kustomization"), ("components", "Component")][feature];
                let base = self.kustomization(kind, depth - 1);
                draft.reads.extend(base.reads);
                (field, draft.way_to(&base.directory).into())
            }
            3 => ("patches", json!({"path": self.file(draft, merge)})),
            4 => ("patches", json!({"patch": merge.to_string()})),
            5 => ("patchesStrategicMerge", self.file(draft, merge).into()),
            6 => ("patchesStrategicMerge", merge.to_string().into()),
            7 => ("patchesJson6902", json!({"target": target, "path": self.file(draft, operations)})),
            8 => (
                "configMapGenerator",
                json!({"name": name, "files": [self.file(draft, 1), format!("k={}", self.file(draft, 2))]}),
            ),
            9 => (
                "secretGenerator",
                json!({"name": name, "envs": [self.file(draft, "A=1")], "env": self.file(draft, "B=2")}),
            ),
            10 => ("crds", self.file(draft, "{}").into()),
            11 => ("configurations", self.file(draft, "nameReference: []").into()),
            12 => ("replacements", json!({"path": self.file(draft, replacement)})),
            13 => return draft.fields["openapi"] = json!({"path": self.file(draft, r#"{"definitions": {}}"#)}),
            _ => {
                let (field, configuration) = match feature {
                    14 => ("generators", plugin("ConfigMapGenerator", json!({"files": [self.file(draft, 3)]}))),
                    15 => ("generators", plugin("SecretGenerator", json!({"envs": [self.file(draft, "C=3")]}))),
                    16 => ("transformers", plugin("PatchTransformer", json!({"path": self.file(draft, merge)}))),
                    17 => (
                        "transformers",
                        plugin("PatchStrategicMergeTransformer", json!({"paths": [self.file(draft, merge)]})),
                    ),
                    18 => (
                        "transformers",
                        plugin(
                            "PatchJson6902Transformer",
                            json!({"target": target, "path": self.file(draft, operations)}),
                        ),
                    ),
                    19 => (
                        "transformers",
                        plugin(
                            "ReplacementTransformer",
                            json!({"replacements": [{"path": self.file(draft, replacement)}]}),
                        ),
                    ),
                    20 => {
                        let targets = json!({"targets": [{"selector": target, "fieldPath": format!("data/{name}")}]});
                        (
                            "transformers",
                            plugin(
                                "ValueAddTransformer",
                                json!({"value": "v", "targetFilePath": self.file(draft, targets)}),
                            ),
                        )
                    }
                    _ => {
                        let same = json!({"select": target, "fieldPaths": ["data.value"]});
                        let path = self.file(draft, with(replacement, json!({"targets": [same]})));
                        ("validators", plugin("ReplacementTransformer", json!({"replacements": [{"path": path}]})))
                    }
                };
                (
                    field,
                    if self.random.bool() { self.file(draft, configuration) } else { configuration.to_string() }.into(),
                )
            }
        };
        draft.push(field, entry);
    }
}

fn build(directory: &Path) -> String {
    run(isolated("kustomize").args(["build", "--load-restrictor=LoadRestrictionsNone"]).arg(directory)).ok()
}

#[test]
fn kustomize_builds_the_same_from_a_narrowed_artifact_which_holds_nothing_else() {
    let (random, steps) = random::run(1, 24);
    let mut generator = Generator { random, files: BTreeMap::new(), names: 0, feature: 0 };
    let roots: Vec<Draft> = (0..steps).map(|_| generator.kustomization("Kustomization", 3)).collect();
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &generator.files.iter().map(|(path, text)| (&**path, &**text)).collect::<Vec<_>>());
    server.build(bundle("whole", json!([repo.include("all", json!({}))])));
    for (number, root) in roots.iter().enumerate() {
        let source = [json!({"git": {"url": repo.url}}), json!({"bundle": {"name": "whole"}})][number % 2].clone();
        let include = with(json!({"name": "i", "kustomize": [root.directory]}), source);
        let (narrowed, copy) =
            (files(&server.build(bundle("narrowed", json!([include])))), tempfile::tempdir().unwrap());
        for (path, text) in &narrowed {
            fs::create_dir_all(copy.path().join(path).parent().unwrap()).unwrap();
            fs::write(copy.path().join(path), text).unwrap();
        }
        assert_eq!(build(&copy.path().join(&root.directory)), build(&repo.dir.join(&root.directory)));
        assert_eq!(narrowed.into_keys().collect::<BTreeSet<_>>(), root.reads);
    }
}
