//! What must hold after a run with faults.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    rig::{Rig, content, download},
    support::{git::Repo, *},
};

/// A write that a replica answered with success.
pub struct Acknowledged {
    pub name: String,
    pub generation: i64,
    pub value: u64,
}

pub fn no_acknowledged_write_is_lost(rig: &Rig, log: &[Value], writes: &[Acknowledged]) {
    let logged: BTreeSet<_> =
        log.iter().map(|event| (text(&event["subject"]), event["data"]["generation"].as_i64())).collect();
    let (mut newest, mut generations) = (BTreeMap::new(), BTreeSet::new());
    for write in writes {
        assert!(
            logged.contains(&(format!("default/{}", write.name), Some(write.generation))),
            "{} has no event",
            write.name
        );
        assert!(
            generations.insert((&write.name, write.generation)),
            "two writes of {} made one generation",
            write.name
        );
        newest.insert(&write.name, write.value);
    }
    for ((name, value), replica) in
        newest.iter().flat_map(|write| rig.replicas.iter().map(move |replica| (write, replica)))
    {
        assert_eq!(replica.get("configmap", name)["data"]["n"], value.to_string(), "{name} has lost a write");
    }
}

pub fn all_saw_one_order(log: &[Value], subscribers: &[Vec<Value>]) {
    for (index, event) in log.iter().enumerate() {
        assert_eq!(text(&event["id"]).split('-').next(), Some(&*(index + 1).to_string()), "the log has a gap");
    }
    for seen in subscribers {
        let differs = seen.iter().zip(log).position(|(seen, logged)| seen != logged);
        assert_eq!((differs, seen.len()), (None, log.len()), "a subscriber saw another order");
    }
}

pub fn revisions(log: &[Value]) -> impl Iterator<Item = &Value> {
    log.iter().filter(|event| event["type"] == "dev.sheaf.bundle.revised")
}

pub fn no_bundle_went_back(log: &[Value], repos: &[Repo]) {
    let listed: String = repos.iter().map(|repo| repo.git(&["rev-list", "--reverse", "HEAD"]) + "\n").collect();
    let order: BTreeMap<&str, usize> = listed.lines().enumerate().map(|(index, commit)| (commit, index)).collect();
    let (mut served, mut reached) = (BTreeMap::new(), BTreeMap::new());
    for event in revisions(log) {
        let (bundle, data) = (text(&event["subject"]), &event["data"]);
        let previous = served.insert(bundle.clone(), &data["revision"]).unwrap_or(&Value::Null);
        assert_eq!(&data["previousRevision"], previous, "{bundle} skipped an event");
        for change in data["changed"].as_array().unwrap() {
            let commit = order[text(&change["commit"]).rsplit(':').next().unwrap()];
            let before = reached.insert((bundle.clone(), text(&change["name"])), commit);
            assert!(before < Some(commit), "{bundle} went back to an older commit: {event}");
        }
    }
}

pub fn every_announced_url_serves_its_digest(rig: &Rig, log: &[Value]) {
    for (event, replica) in revisions(log).flat_map(|event| rig.replicas.iter().map(move |replica| (event, replica))) {
        download(&replica.artifact_url, &event["data"]).unwrap();
    }
}

/// Without being asked, each Bundle comes to serve the last commits, on every replica.
pub fn everything_converges(rig: &Rig, expected: &[(&str, Vec<&Repo>)]) {
    for ((name, repos), replica) in
        expected.iter().flat_map(|bundle| rig.replicas.iter().map(move |replica| (bundle, replica)))
    {
        let heads: Vec<String> = repos.iter().map(|repo| format!("main@sha1:{}", repo.head())).collect();
        let bundle = replica.until("bundle", name, |bundle| {
            let commits =
                bundle["status"]["includes"].as_array().into_iter().flatten().map(|include| text(&include["commit"]));
            is_true(bundle, "Ready") && commits.eq(heads.iter().cloned())
        });
        assert_eq!(content(replica, &bundle), std::fs::read_to_string(repos[0].dir.join("f")).unwrap());
    }
}
