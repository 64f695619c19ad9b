//! The cost of order among many Consumers, whose targets do nothing.

use std::{thread, time::Duration};

use serde_json::{Value, json};

use crate::{
    Options,
    report::{Samples, Target::*, judge, show},
    sheaf::{self, request, until_applied},
    support::{git::*, server::*, *},
    usage,
};

/// One apply of `count` Consumers of the Bundle `b`.
fn create(server: &Server, count: usize, edges_of: impl Fn(usize) -> Vec<String>) {
    let describe = |n| {
        let edges = Vec::from_iter(edges_of(n).iter().map(|name| json!({"name": name})));
        consumer(&name(n), "b", json!({"dependsOn": edges, "target": {"command": {"name": "true"}}}))
    };
    let items: Vec<Value> = (0..count).map(describe).collect();
    assert_eq!(
        server
            .send("POST", "/v1/apply", &json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string())
            .status,
        200
    );
}

fn name(n: usize) -> String {
    format!("c{n}")
}

fn start() -> Server {
    sheaf::start(&["--agent", "--command", "true=true"])
}

fn compare(options: &Options, edges_of: fn(usize, usize) -> Vec<String>) {
    let [few, many] = [options.size(100, 5), options.size(1000, 20)].map(|count| {
        let (git, server) = (GitServer::start(), start());
        let repo = git.repo("r", &[("version", "first")]);
        create(&server, count, |n| edges_of(n, count));
        until_applied(&server, count, || drop(server.put(bundle("b", json!([repo.include("all", json!({}))])))));
        let [mut time, mut processor] = [(); 2].map(|()| Samples::times());
        for round in 0..options.rounds(3) {
            repo.commit(&[("version", &round.to_string())]);
            usage::await_rest(&[&server.process]);
            let before = usage::processor_time(&server.process);
            time.add_time(until_applied(&server, count, || request(&server, "b")));
            usage::await_rest(&[&server.process]);
            processor.add((usage::processor_time(&server.process) - before) as f64 * 10.0);
        }
        show(&format!("{count}, until all have applied a push"), time);
        show("  processor time of server and agent", &processor);
        processor
    });
    judge("processor time of the many over the few", many.over(&few), "×", AtMost(12.0));
}

pub fn a_chain(options: &Options) {
    println!("Consumers that each depend on the one before");
    compare(options, |n, _| Vec::from_iter(n.checked_sub(1).map(name)));
}

pub fn a_fan_in(options: &Options) {
    println!("one Consumer that depends on all others");
    compare(options, |n, count| (0..n).filter(|_| n + 1 == count).map(name).collect());
}

pub fn while_waiting(options: &Options) {
    let (git, server, count) = (GitServer::start(), start(), options.size(1000, 20));
    println!("{count} Consumers that wait for a dependency which does not exist");
    server.build(bundle("b", json!([git.repo("r", &[("f", "")]).include("all", json!({}))])));
    create(&server, count, |_| vec!["absent".into()]);
    (0..count).for_each(|n| drop(server.reason("consumer", &name(n), "DependencyNotFound")));
    usage::await_rest(&[&server.process]);
    let (seconds, before) = (options.size(30, 1), usage::processor_time(&server.process));
    thread::sleep(Duration::from_secs(seconds as u64));
    let share = (usage::processor_time(&server.process) - before) as f64 / seconds as f64;
    judge("of one core, for server and agent", share, "%", Under(1.0));
}
