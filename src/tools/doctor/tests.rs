use proptest::prelude::*;
use serde_json::json;

use super::{live::requeue_of, *};
use crate::{
    content::compose::testing::proptest_config,
    model::{FluxKind, Timestamp},
};

fn kustomization(name: &str, source: &str, after: &[String], more: Value) -> Value {
    let edges = Vec::from_iter(after.iter().map(|name| json!({"name": name})));
    let spec = json!({"sourceRef": {"kind": "GitRepository", "name": source}, "dependsOn": edges});
    let mut object = json!({"metadata": {"namespace": "n", "name": name, "generation": 1}, "spec": spec});
    json_patch::merge(&mut object, &more);
    object
}

fn survey(objects: &[Value]) -> Survey {
    let mut survey = Survey { is_live: true, ..Survey::default() };
    let source = json!({"metadata": {"namespace": "n", "name": "git"}, "status": {"artifact": {"revision": "r"}}});
    survey.take(Collection::Sources(FluxKind::GitRepository), &source);
    objects.iter().for_each(|object| survey.take(Collection::Objects(Kind::Kustomization), object));
    survey.fleet.settle();
    survey
}

fn number(reference: &str) -> usize {
    reference.rsplit('k').next().unwrap().parse().unwrap()
}

proptest! {
    #![proptest_config(proptest_config(300))]

    /// Against a closure of the edges, worked out by brute force. Numbers from 7 do not exist.
    #[test]
    fn the_report_agrees_with_a_plain_model(
        nodes in prop::collection::vec((prop::collection::btree_set(0..9usize, 0..3), any::<bool>(), 0..8u8), 7),
    ) {
        let objects = nodes.iter().enumerate().map(|(at, (edges, source, flag))| {
            let wake = if *flag == 1 { "disabled" } else { "" };
            let more = json!({"spec": {"suspend": *flag == 0}, "metadata": {"annotations": {"sheaf.dev/wake": wake}}});
            kustomization(&format!("k{at}"), &source.to_string(), &Vec::from_iter(edges.iter().map(|it| format!("k{it}"))), more)
        });
        let report = examine(&survey(&Vec::from_iter(objects)), Timestamp::UNIX_EPOCH);
        let closure = |counts: &dyn Fn(usize, usize) -> bool| {
            let mut reaches: [[bool; 7]; 7] = std::array::from_fn(|a| std::array::from_fn(|b| nodes[a].0.contains(&b) && counts(a, b)));
            for (via, a, b) in (0..343).map(|it| (it / 49, it / 7 % 7, it % 7)) {
                reaches[a][b] |= reaches[a][via] && reaches[via][b];
            }
            reaches
        };
        let (reaches, on_one_source) = (closure(&|_, _| true), closure(&|a, b| nodes[a].1 == nodes[b].1));
        let those = |holds: &dyn Fn(usize) -> bool| Vec::from_iter((0..7).filter(|it| holds(*it)));
        let numbers = |references: &[String]| Vec::from_iter(references.iter().map(|it| number(it)));

        let mut members = Vec::from_iter(report.cycles.iter().flat_map(|it| numbers(&it.members)));
        members.sort();
        prop_assert_eq!(members, those(&|it| reaches[it][it]));
        for cycle in &report.cycles {
            let own = numbers(&cycle.members);
            prop_assert_eq!(numbers(&cycle.holds_up), those(&|it| reaches[it][own[0]] && !own.contains(&it)));
            let is_silenced = |it: usize| own.iter().any(|&member| on_one_source[member][member] && nodes[member].1 == nodes[it].1);
            prop_assert_eq!(numbers(&cycle.silences), those(&|it| is_silenced(it) && !own.contains(&it)));
        }
        let missing = (0..7).flat_map(|at| nodes[at].0.range(7..).map(move |to| (at, *to)));
        let found = report.missing.iter().map(|it| (number(&it.object), number(&it.dependency)));
        prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(missing));

        let runs = |it: usize| it < 7 && !reaches[it][it] && nodes[it].2 != 0;
        let mut depth = [0; 7];
        for at in (0..49).map(|it| it % 7).filter(|it| runs(*it)) {
            depth[at] = nodes[at].0.iter().filter(|it| runs(**it)).map(|it| depth[*it] + 1).max().unwrap_or(0);
        }
        prop_assert_eq!(report.chains.first().map_or(0, |it| it.cost.get().as_secs()), 30 * depth.iter().max().unwrap());
        for chain in &report.chains {
            prop_assert!(numbers(&chain.objects).windows(2).all(|step| nodes[step[1]].0.contains(&step[0])));
        }
        let coverage = &report.kustomizations;
        prop_assert_eq!(coverage.woken, those(&|it| !nodes[it].0.is_empty() && runs(it) && nodes[it].2 != 1).len());
        prop_assert_eq!(coverage.woken + coverage.left_out.len(), coverage.with_depends_on);
    }
}

#[test]
fn waits_are_gathered_under_their_root_even_when_a_parent_awaits_its_dependent() {
    let failing = |reason: &str| json!({"status": {"conditions": [{"type": "Ready", "status": "False", "reason": reason, "message": reason}]}});
    let waiting = |name: &str, after: &str| kustomization(name, "git", &[after.into()], failing("DependencyNotReady"));
    let mut parent = kustomization("parent", "git", &[], failing("HealthCheckFailed"));
    parent["spec"]["healthChecks"] =
        json!([{"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "name": "child"}]);
    let objects = [
        kustomization("db", "git", &[], failing("BuildFailed")),
        waiting("api", "db"),
        waiting("a-web", "api"),
        waiting("lost", "ghost"),
        parent,
        waiting("child", "parent"),
    ];
    let holdups = examine(&survey(&objects), Timestamp::UNIX_EPOCH).waiting.unwrap();
    let lines = holdups.iter().map(|it| {
        let waits = Vec::from_iter(it.waiting.iter().map(|it| format!("{}>{}", it.object, it.waits_for)));
        format!("{} ({}) {}", it.cause, it.message, waits.join(" ")).replace("kustomization/n/", "")
    });
    let expected = [
        "db (BuildFailed) api>db a-web>api",
        "child (Kustomization n/parent is not ready) parent>child",
        "ghost (Kustomization n/ghost does not exist) lost>ghost",
    ];
    assert_eq!(Vec::from_iter(lines), expected);
}

#[test]
fn the_requeue_flag_is_read_as_the_controller_reads_it() {
    for (args, seconds) in [
        (json!([]), 30),
        (json!(["--requeue-dependency=5s"]), 5),
        (json!(["--requeue-dependency=5s", "--requeue-dependency", "1m"]), 60),
        (json!(["--requeue-dependency-x=5s", "--requeue-dependency"]), 30),
    ] {
        let deployment = json!({"spec": {"template": {"spec": {"containers": [{"args": args}]}}}});
        assert_eq!(requeue_of(&Workload(deployment)), Duration::from_secs(seconds), "{args}");
    }
}
