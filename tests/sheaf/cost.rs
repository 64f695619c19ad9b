//! The work of the gate and the agent follows the change. These count it.

use serde_json::{Value, json};

use crate::{
    rig::*,
    support::{server::*, *},
};

/// How many verdicts one push costs, until the last of the Consumers has applied it.
fn verdicts(count: usize, edges_of: impl Fn(usize) -> Vec<usize>) -> f64 {
    let rig = Rig::new(&[("version", "1")]);
    let describe = |n| {
        let edges = Vec::from_iter(edges_of(n).iter().map(|before| json!({"name": format!("c{before}")})));
        consumer(&format!("c{n}"), "b", json!({"dependsOn": edges, "target": {"command": {"name": "true"}}}))
    };
    let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..count).map(describe))});
    assert_eq!(rig.server.send("POST", "/v1/apply", &list.to_string()).status, 200);
    let last = format!("c{}", count - 1);
    rig.settled(&last);
    let before = rig.server.metric("gate_verdicts_total");
    rig.push(&[("version", "2")]);
    rig.settled(&last);
    rig.server.metric("gate_verdicts_total") - before
}

#[test]
fn a_chain_and_a_fan_in_cost_a_few_verdicts_for_each_consumer() {
    const COUNT: usize = 60;
    let chain = verdicts(COUNT, |n| Vec::from_iter(n.checked_sub(1)));
    let fan_in = verdicts(COUNT, |n| if n + 1 == COUNT { (0..n).collect() } else { Vec::new() });
    // Going through all of them at each status write would take more than 2 × COUNT².
    assert!(chain.max(fan_in) < (COUNT * COUNT) as f64, "{chain} {fan_in}");
}

#[test]
fn the_safety_net_claims_nothing_until_something_has_moved() {
    let rig = Rig::new(&[("f", "")]);
    rig.consume("x", "b", json!({"dependsOn": [{"name": "absent", "requeueAfter": "20ms"}]}));
    rig.reason("x", "DependencyNotFound");
    let count = |name| rig.server.metric(name);
    eventually(|| {
        let (claims, looks) = (count("consumer_claims_total"), count("consumer_looks_total"));
        eventually_eq(|| count("consumer_looks_total") > looks + 5.0, true);
        (count("consumer_claims_total") == claims).then_some(()).ok_or("it is still claimed".to_owned())
    });
}

#[test]
fn a_look_tells_when_a_wait_has_ended() {
    let (git, server) = (git::GitServer::start(), Server::start(&[]));
    let spec = json!({"valuesFrom": [{"kind": "ConfigMap", "name": "m"}], "target": {"command": {"name": "true"}}});
    server.build(bundle("b", json!([git.repo("r", &[("f", "")]).include("i", json!({}))])));
    server.put(consumer("x", "b", spec));
    let post = |route: &str, body: Value| server.send("POST", route, &body.to_string()).json();
    let request = json!({"agent": "default", "holder": "h", "leaseDuration": "1h"});
    let mark = post(&format!("{}/claim", route("consumer", "x")), request)["mark"].clone();
    let looks = ["x", "absent"].map(|name| json!({"namespace": "default", "name": name, "mark": mark}));
    let look = |agent: &str| post("/v1/looks", json!({"agent": agent, "consumers": looks}));
    assert_eq!([look("default"), look("other")], [json!([false, true]), json!([true, true])]);
    server.put(object("ConfigMap", "m", json!({})));
    assert_eq!(look("default"), json!([true, true]));
}
