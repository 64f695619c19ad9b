//! Random edits of directory Consumers and their agents, while a reader checks each tree that it resolves.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    agents::agent,
    directories::directory,
    rig::Rig,
    support::{process::Daemon, *},
};

const CONSUMERS: usize = 4;
const PATHS: [&str; 8] = ["a", "b", "c", "d", "a/x", "a/y", "b/x/z", "c/x"];
/// The name and the home of each agent.
const AGENTS: [(&str, &str); 3] = [("pair", "left"), ("pair", "right"), ("single", "single")];

/// The files of one version of one Consumer. Each says which those are.
fn tree(consumer: usize, version: usize) -> BTreeMap<String, String> {
    let files = 20 + (7 * consumer + 13 * version) % 30;
    let names = (0..files).map(|n| format!("x/{}/f{n}", (n + version) % 3)).chain(["id".into()]);
    names.map(|name| (name, format!("{consumer} {version}"))).collect()
}

/// The files and the symlinks under a directory, but for Sheaf's own.
fn walk(directory: &Path, prefix: &str, files: &mut BTreeMap<String, String>, links: &mut BTreeSet<String>) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten().filter(|it| it.file_name() != ".sheaf") {
        let name = format!("{prefix}{}", entry.file_name().display());
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => walk(&entry.path(), &format!("{name}/"), files, links),
            Ok(kind) if kind.is_symlink() => drop(links.insert(name)),
            _ => drop(files.insert(name, fs::read_to_string(entry.path()).unwrap_or_default())),
        }
    }
}

fn files_in(directory: &Path) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    walk(directory, "", &mut files, &mut BTreeSet::new());
    files
}

/// Reads what each link points to until `is_over`, and returns how many whole trees that were.
fn read_on(roots: &[PathBuf], is_over: &AtomicBool) -> usize {
    let mut whole = 0;
    while !is_over.load(Ordering::Relaxed) {
        for link in roots.iter().flat_map(|root| PATHS.map(|path| root.join(path))) {
            let Ok(target) = fs::read_link(&link) else { continue };
            let root = roots.iter().find(|root| link.starts_with(root)).unwrap();
            let files = files_in(&root.join(target.to_str().unwrap().trim_start_matches("../")));
            let id = files.get("id").and_then(|id| id.split_once(' '));
            let is_whole = id
                .is_some_and(|(consumer, version)| files == tree(consumer.parse().unwrap(), version.parse().unwrap()));
            // A tree may be removed under a slow reader, but only once it is no longer linked.
            assert!(is_whole || fs::read_link(&link).ok() != Some(target), "{link:?} is not whole: {files:?}");
            whole += usize::from(is_whole);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    whole
}

#[derive(Clone)]
struct Spec {
    path: &'static str,
    agent: &'static str,
    timeout: Option<u64>,
}

fn overlap(specs: &[Spec]) -> bool {
    let covers = |a: &Spec, b: &Spec| a.agent == b.agent && Path::new(b.path).starts_with(a.path);
    (0..specs.len()).any(|i| (0..specs.len()).any(|j| i != j && covers(&specs[i], &specs[j])))
}

struct World<'a> {
    rig: &'a Rig,
    agents: [Option<Daemon>; 3],
    specs: Vec<Spec>,
    versions: [usize; CONSUMERS],
    counts: BTreeMap<&'static str, usize>,
}

impl World<'_> {
    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn start_agent(&mut self, index: usize) {
        self.agents[index].get_or_insert_with(|| agent(&self.rig.server, AGENTS[index].0, AGENTS[index].1));
    }

    fn push(&self) {
        for (index, version) in self.versions.iter().enumerate() {
            let _ = fs::remove_dir_all(self.rig.repo.dir.join(format!("c{index}")));
            tree(index, *version)
                .iter()
                .for_each(|(name, text)| self.rig.repo.write(&format!("c{index}/{name}"), text));
        }
        self.rig.push(&[]);
    }

    fn apply(&self) {
        let manifest = |(index, spec): (usize, &Spec)| {
            let (name, timeout) = (format!("c{index}"), spec.timeout.map(|millis| format!("{millis}ms")));
            directory(
                &name,
                spec.path,
                json!({"path": name, "agent": spec.agent, "timeout": timeout, "retryInterval": "200ms"}),
            )
        };
        let list = json!({"kind": "List", "items": self.specs.iter().enumerate().map(manifest).collect::<Vec<_>>()});
        let answer = self.rig.server.send("POST", "/v1/apply", &list.to_string());
        assert_eq!(answer.status, 200, "{}", answer.text());
    }

    fn edit(&mut self, rng: &mut Rng) {
        let (mut specs, a, b) = (self.specs.clone(), rng.usize(..CONSUMERS), rng.usize(..CONSUMERS));
        let edit = ["renames", "renames", "swaps", "handovers", "moves between agents", "timeouts"][rng.usize(..6)];
        match edit {
            "renames" => specs[a].path = PATHS[rng.usize(..PATHS.len())],
            "swaps" => specs.swap(a, b),
            "handovers" => (specs[b], specs[a].path) = (specs[a].clone(), PATHS[rng.usize(..PATHS.len())]),
            "moves between agents" => specs[a].agent = AGENTS[rng.usize(1..3)].0,
            _ => specs[a].timeout = Some(rng.u64(1..40)),
        }
        if !overlap(&specs) {
            self.specs = specs;
            self.count(edit);
        }
    }

    fn settle(&mut self) {
        self.specs.iter_mut().for_each(|spec| spec.timeout = None);
        self.apply();
        (0..AGENTS.len()).for_each(|index| self.start_agent(index));
        for (index, spec) in self.specs.iter().enumerate() {
            let ready = self.rig.settled(&format!("c{index}"));
            for listed in ready["status"]["agents"].as_array().into_iter().flatten().map(|it: &Value| text(&it["root"]))
            {
                let found = files_in(&Path::new(&listed).join(spec.path));
                assert_eq!(found, tree(index, self.versions[index]), "c{index} is Ready at {listed}");
            }
        }
        for (name, home) in AGENTS {
            let own = || self.specs.iter().enumerate().filter(|(_, spec)| spec.agent == name);
            let expected: BTreeMap<_, _> =
                own().map(|(index, spec)| (spec.path.to_owned(), tree(index, self.versions[index]))).collect();
            let root = self.rig.path(home).join("targets");
            eventually(|| {
                let mut links = BTreeSet::new();
                walk(&root, "", &mut BTreeMap::new(), &mut links);
                let found: BTreeMap<_, _> =
                    links.iter().map(|link| (link.clone(), files_in(&root.join(link)))).collect();
                let ids: Vec<_> = found.iter().map(|(link, files)| (link, files.get("id"))).collect();
                if found == expected { Ok(()) } else { Err(format!("{home} has {ids:?}, not {:?}", expected.keys())) }
            });
        }
        self.count("comparisons");
    }

    fn step(&mut self, rng: &mut Rng) {
        if rng.bool() {
            self.versions.iter_mut().for_each(|version| *version += rng.usize(..2));
            self.push();
            self.count("commits");
        }
        (0..rng.usize(..4)).for_each(|_| self.edit(rng));
        self.apply();
        // What follows is to hit that work at any point.
        std::thread::sleep(Duration::from_millis(rng.u64(..80)));
        if rng.u8(..5) == 0 {
            let index = rng.usize(..AGENTS.len());
            if self.agents[index].take().is_some() {
                self.count("killed agents");
            }
            if rng.bool() {
                self.start_agent(index);
            }
        }
        if rng.u8(..3) == 0 {
            self.settle();
        }
    }
}

/// Ends the reader, also when the test fails.
struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn every_linked_tree_is_whole_and_each_root_ends_up_as_the_specs_say() {
    let ((mut rng, steps), rig, is_over) = (random::run(1, 40), Rig::new(&[("README", "")]), AtomicBool::new(false));
    let specs = (0..CONSUMERS).map(|index| Spec { path: PATHS[index], agent: AGENTS[index % 3].0, timeout: None });
    let mut world = World {
        rig: &rig,
        agents: [None, None, None],
        specs: specs.collect(),
        versions: [0; CONSUMERS],
        counts: BTreeMap::new(),
    };
    let roots = AGENTS.map(|(_, home)| rig.path(home).join("targets"));
    std::thread::scope(|scope| {
        let (reader, over) = (scope.spawn(|| read_on(&roots, &is_over)), Over(&is_over));
        world.push();
        world.settle();
        for _ in (0..steps).take_while(|_| !reader.is_finished()) {
            world.step(&mut rng);
        }
        world.settle();
        drop(over);
        let whole = reader.join().unwrap();
        assert!(whole > 0);
        println!("{whole} whole trees read; {:?}", world.counts);
    });
}
