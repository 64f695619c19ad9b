//! Random commits that add, remove and move objects among Consumers, held against a model of what Git wants.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{cluster::*, git::*, process::*, server::Server, *};

const CONSUMERS: usize = 4;
/// Nothing depends on it and it renders no containers, so it can be deleted and made again.
const LAST: usize = CONSUMERS - 1;
const AGENTS: [&str; 2] = ["even", "odd"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Thing {
    Namespace(u8),
    Definition(u8),
    /// A ConfigMap, or an object of a definition; in `default`, or in a numbered Namespace.
    Object {
        kind: Option<u8>,
        namespace: Option<u8>,
        name: u8,
    },
}

impl Thing {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..8) {
            0 => Self::Namespace(rng.u8(..2)),
            1 => Self::Definition(rng.u8(..2)),
            _ => Self::Object {
                kind: Some(rng.u8(..4)).filter(|kind| *kind < 2),
                namespace: Some(rng.u8(..4)).filter(|namespace| *namespace < 2),
                name: rng.u8(..3),
            },
        }
    }

    fn is_container(self) -> bool {
        !matches!(self, Self::Object { .. })
    }

    fn containers(self) -> Vec<Self> {
        let Self::Object { kind, namespace, .. } = self else { return Vec::new() };
        kind.map(Self::Definition).into_iter().chain(namespace.map(Self::Namespace)).collect()
    }

    fn manifest(self) -> Value {
        let (api_version, kind, name, fields) = match self {
            Self::Namespace(n) => ("v1", "Namespace".into(), format!("n{n}"), json!({})),
            Self::Definition(k) => {
                let schema = json!({"openAPIV3Schema": {"type": "object"}});
                let spec = json!({
                    "group": "example.com",
                    "scope": "Namespaced",
                    "names": {"kind": format!("K{k}"), "plural": format!("k{k}s")},
                    "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
                });
                let name = format!("k{k}s.example.com");
                ("apiextensions.k8s.io/v1", "CustomResourceDefinition".into(), name, json!({"spec": spec}))
            }
            Self::Object { kind, namespace, name } => {
                let fields =
                    json!({"metadata": {"namespace": namespace.map_or("default".into(), |n| format!("n{n}"))}});
                let (api_version, kind) =
                    kind.map_or(("v1", "ConfigMap".into()), |k| ("example.com/v1", format!("K{k}")));
                (api_version, kind, format!("o{name}"), fields)
            }
        };
        let metadata = json!({"name": name, "labels": {"random": ""}, "annotations": {"thing": self.id()}});
        with(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), fields)
    }

    fn id(self) -> String {
        format!("{self:?}")
    }
}

/// Which Consumers render each thing.
#[derive(Clone, Default)]
struct Commit(BTreeMap<Thing, BTreeSet<usize>>);

impl Commit {
    /// What the cluster must hold: what is rendered, and what that lives in.
    fn wanted(&self) -> BTreeSet<Thing> {
        self.0.keys().flat_map(|thing| thing.containers().into_iter().chain([*thing])).collect()
    }

    fn edit(&mut self, rng: &mut Rng, consumers: usize) {
        let (existing, to) = (rng.choice(self.0.keys().copied()), rng.usize(..consumers));
        match (rng.u8(..10), existing) {
            (0..4, Some(thing)) => drop(self.0.insert(thing, [to].into())),
            (4, Some(thing)) => drop(self.0.entry(thing).or_default().insert(to)),
            (5..7, Some(thing)) => drop(self.0.remove(&thing)),
            _ => {
                let thing = Thing::random(rng);
                for container in
                    thing.containers().into_iter().filter(|it| !self.wanted().contains(it)).collect::<Vec<_>>()
                {
                    self.0.insert(container, [0].into());
                }
                self.0.entry(thing).or_insert([if thing.is_container() { 0 } else { to }].into());
            }
        }
    }

    /// A container that may not exist yet comes from the Consumer that waits for no other.
    fn can_be_applied(&self, existing: &BTreeMap<Thing, String>) -> bool {
        self.wanted().into_iter().filter(|thing| thing.is_container()).all(|container| {
            let renderers = self.0.get(&container).cloned().unwrap_or_default();
            !renderers.contains(&LAST) && (existing.contains_key(&container) || renderers.contains(&0))
        })
    }
}

struct World {
    agents: [Option<Daemon>; 2],
    server: Server,
    _proxy: Daemon,
    cluster: Cluster,
    api: String,
    repo: Repo,
    commit: Commit,
    /// How many of the Consumers exist.
    consumers: usize,
    failing: BTreeSet<usize>,
    /// The UIDs of what has been wanted in every commit since it was seen in the cluster.
    uids: BTreeMap<Thing, String>,
    counts: BTreeMap<&'static str, usize>,
}

impl World {
    fn count(&mut self, what: &'static str, more: usize) {
        *self.counts.entry(what).or_default() += more;
    }

    fn start_agent(&mut self, index: usize) {
        let name = AGENTS[index];
        let mut command = self.server.client();
        command.env("KUBECONFIG", self.cluster.kubeconfig("sheaf"));
        command.args(["agent", "--name", name, "--data-dir", name, "--requeue-dependency", "1h"]);
        command.args(["--concurrency", &(1 + 3 * index).to_string()]);
        self.agents[index]
            .get_or_insert_with(|| Daemon::start(&mut command, &self.server.dir.path().join(format!("{name}.log"))));
    }

    fn consume(&self, index: usize, rng: &mut Rng) {
        let edges: Vec<Value> =
            (0..index).filter(|_| rng.u8(..3) == 0).map(|on| json!({"name": format!("c{on}")})).collect();
        let spec = json!({
            "path": format!("c{index}"),
            "agent": AGENTS[index % 2],
            "retryInterval": "1s",
            "dependsOn": edges,
            "target": {"kubernetes": {"serviceAccountName": "admin"}},
        });
        let name = format!("c{index}");
        self.cluster.apply(&[consumer(&name, ["left", "right"][index / 2], spec)]);
        let generation = self.cluster.get("consumer", &name)["metadata"]["generation"].clone();
        eventually_eq(|| self.server.get("consumer", &name)["metadata"]["generation"].clone(), generation);
    }

    fn write_files(&self) {
        for index in 0..CONSUMERS {
            let things = self.commit.0.iter().filter(|(_, by)| by.contains(&index));
            let mut documents: Vec<String> = things.map(|(thing, _)| thing.manifest().to_string()).collect();
            documents.push(config_map(&format!("anchor{index}"), ""));
            documents.extend(self.failing.contains(&index).then(|| config_map("Not_A_Name", "")));
            self.repo.write(&format!("c{index}/all.yaml"), format!("---\n{}\n", documents.join("\n---\n")));
        }
        self.repo.commit(&[]);
    }

    fn push(&mut self, next: Commit) {
        self.check_uids();
        let moved = next.0.iter().filter(|(thing, by)| self.commit.0.get(thing).is_some_and(|was| !was.is_subset(by)));
        let (moved, wanted) = (moved.count(), next.wanted());
        self.count("moves", moved);
        self.count("removals", self.commit.0.keys().filter(|thing| !next.0.contains_key(thing)).count());
        self.count(
            "containers kept",
            self.commit.0.keys().filter(|it| !next.0.contains_key(it) && wanted.contains(it)).count(),
        );
        self.count("commits", 1);
        self.uids.retain(|thing, _| wanted.contains(thing));
        self.commit = next;
        self.write_files();
        self.server.reconcile("left");
    }

    /// The UID of each thing in the cluster, by its id. One that is being deleted has none.
    fn live(&self) -> BTreeMap<String, String> {
        let collections = [
            "api/v1/namespaces",
            "api/v1/configmaps",
            "apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            "apis/example.com/v1/k0s",
            "apis/example.com/v1/k1s",
        ];
        let mut live = BTreeMap::new();
        for collection in collections {
            let answer = eventually(|| {
                let answer = http::get(&format!("{}/{collection}?labelSelector=random", self.api));
                if [200, 404].contains(&answer.status) { Ok(answer) } else { Err(answer.text()) }
            });
            let list = if answer.status == 200 { answer.json() } else { json!({"items": []}) };
            for metadata in list["items"].as_array().unwrap().iter().map(|item| &item["metadata"]) {
                let uid = if metadata["deletionTimestamp"].is_null() { text(&metadata["uid"]) } else { String::new() };
                live.insert(text(&metadata["annotations"]["thing"]), uid);
            }
        }
        live
    }

    fn check_uids(&mut self) {
        let live = self.live();
        for (thing, uid) in &self.uids {
            assert_eq!(live.get(&thing.id()), Some(uid), "{thing:?} was deleted while it was wanted");
        }
        self.count("UIDs checked", self.uids.len());
    }

    fn settle(&mut self) {
        if !std::mem::take(&mut self.failing).is_empty() {
            self.push(self.commit.clone());
        }
        (0..AGENTS.len()).for_each(|index| self.start_agent(index));
        let is_done = |c: &Value| is_true(c, "Ready") && has_seen_newest(c);
        eventually(|| {
            self.check_uids();
            let mut consumers = (0..self.consumers).map(|index| self.server.get("consumer", &format!("c{index}")));
            consumers.find(|it| !is_done(it)).map_or(Ok(()), |behind| Err(format!("{behind:#}")))
        });
        let (wanted, live) = (self.commit.wanted(), self.live());
        for thing in &wanted {
            let uid = live.get(&thing.id()).filter(|uid| !uid.is_empty());
            self.uids
                .entry(*thing)
                .or_insert(uid.unwrap_or_else(|| panic!("all are Ready, but {thing:?} is missing")).clone());
        }
        let expected: BTreeSet<String> = wanted.iter().map(|thing| thing.id()).collect();
        eventually_eq(|| self.live().into_keys().collect::<BTreeSet<_>>(), expected);
        if self.consumers == LAST {
            eventually_eq(|| self.server.get("consumer", &format!("c{LAST}"))["status"].clone(), 404);
        }
        self.check_uids();
        self.count("comparisons", 1);
    }

    fn step(&mut self, rng: &mut Rng) {
        let index = rng.usize(..self.consumers);
        let retires = self.consumers == CONSUMERS && rng.u8(..12) == 0;
        match rng.u8(..8) {
            0 => self.consume(index, rng),
            1 if self.failing.insert(index) => self.count("failing applies", 1),
            _ => {}
        }
        let next = loop {
            let (mut next, consumers) = (self.commit.clone(), self.consumers - usize::from(retires));
            (0..rng.usize(1..7)).for_each(|_| next.edit(rng, consumers));
            for by in next.0.values_mut().filter(|by| retires && by.contains(&LAST)) {
                *by = [rng.usize(..LAST)].into();
            }
            if next.can_be_applied(&self.uids) {
                break next;
            }
        };
        self.push(next);
        if retires {
            self.cluster.kubectl(&format!("delete consumer c{LAST} --wait=false")).ok();
            self.consumers = LAST;
            self.count("deleted Consumers", 1);
        }
        if rng.u8(..4) == 0 {
            // Its work is to be cut at any point.
            std::thread::sleep(std::time::Duration::from_millis(rng.u64(..600)));
            let agent = rng.usize(..AGENTS.len());
            let killed = self.agents[agent].take().into_iter().count();
            self.count("killed agents", killed);
            if rng.bool() {
                self.start_agent(agent);
            }
        }
        if rng.bool() {
            self.settle();
            if self.consumers == LAST {
                self.consume(LAST, rng);
                self.consumers = CONSUMERS;
            }
        }
    }
}

#[test]
fn what_stays_rendered_keeps_its_uid_and_the_cluster_ends_up_as_the_render() {
    let (mut rng, steps) = crate::support::random::run(1, 14);
    let (git, cluster, port) = (GitServer::start(), Cluster::start(), free_port());
    let proxy = Daemon::start(
        cluster.command("kubectl").args(["proxy", &format!("--port={port}")]),
        &cluster.dir.path().join("proxy.log"),
    );
    let server = Server::start_with(|command| {
        command.env("KUBECONFIG", cluster.kubeconfig("sheaf")).env("SHEAF_TOKEN", "admin-token").arg("--kubernetes");
    });
    cluster.grant("admin", true);
    let mut world = World {
        agents: [None, None],
        server,
        _proxy: proxy,
        cluster,
        api: format!("http://127.0.0.1:{port}"),
        repo: git.repo("r", &[("README", "")]),
        commit: Commit::default(),
        consumers: CONSUMERS,
        failing: BTreeSet::new(),
        uids: BTreeMap::new(),
        counts: BTreeMap::new(),
    };
    eventually(|| http::send("GET", &format!("{}/readyz", world.api), &[], b""));
    while world.commit.0.len() < 12 {
        let mut next = world.commit.clone();
        next.edit(&mut rng, CONSUMERS);
        world.commit = if next.can_be_applied(&world.uids) { next } else { world.commit };
    }
    world.write_files();
    for name in ["left", "right"] {
        world.cluster.apply(&[bundle(name, json!([world.repo.include(name, json!({}))]))]);
        world.server.reason("bundle", name, "Succeeded");
    }
    (0..CONSUMERS).for_each(|index| world.consume(index, &mut rng));
    world.settle();
    (0..steps).for_each(|_| world.step(&mut rng));
    world.settle();
    println!("{:?}", world.counts);
}
