use super::*;
use crate::model::overview::{EdgeKind, NodeState};

fn set(spec: Value, status: Value) -> Object {
    let template = json!({"metadata": {"name": "{app}"}, "spec": {"includes": []}});
    let base = json!({"git": {"url": "https://example.com/r"}, "directories": ["{app}"], "bundle": template});
    let mut set = object(Kind::BundleSet, "apps", json!({"spec": merged(base, spec), "status": status}));
    set.metadata_mut().uid = "uid".into();
    set
}

fn marked(mut member: Object, uid: &str) -> Object {
    let metadata = member.metadata_mut();
    metadata.labels.insert("sheaf.dev/bundleset".into(), "apps".into());
    metadata.annotations.insert("sheaf.dev/owner".into(), format!("{uid}/{}", metadata.name));
    metadata.annotations.insert("sheaf.dev/directory".into(), metadata.name.clone());
    member
}

fn members(name: &str, of_bundle: Value, of_consumer: Value) -> [Object; 2] {
    [bundle(name, "git", json!({}), of_bundle), consumer(name, json!({"bundleRef": {"name": name}}), of_consumer)]
        .map(|member| marked(member, "uid"))
}

fn steps(graph: &Graph, start: &str) -> String {
    let steps = why::chain(graph, start).into_iter();
    steps.map(|node| format!("{}:{}", node.name, node.standing.reason)).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_set_stands_between_its_source_and_its_own_members_only() {
    let orphan = marked(bundle("orphan", "git", json!({}), ready()), "earlier");
    let below = |objects: Vec<Object>| {
        let graph = graph(objects.into_iter().chain(members("web", ready(), ready())).chain([orphan.clone()]));
        let edges = graph.edges.iter().filter(|edge| edge.to != "bundle/a/b");
        edges.map(|edge| (edge.to.clone(), edge.kind)).collect::<std::collections::BTreeSet<_>>()
    };
    let edge = |to: &str, kind| (to.to_owned(), kind);
    let always = [edge("bundle/a/orphan", EdgeKind::Include), edge("consumer/a/web", EdgeKind::BundleRef)];
    let through_set = [edge("bundleset/a/apps", EdgeKind::Directories), edge("bundle/a/web", EdgeKind::Member)];
    assert_eq!(below(vec![set(json!({}), ready())]), always.iter().cloned().chain(through_set).collect());
    assert_eq!(below(Vec::new()), always.into_iter().chain([edge("bundle/a/web", EdgeKind::Include)]).collect());
}

#[test]
fn why_goes_from_a_set_up_to_its_source_or_down_to_its_worst_member() {
    let looking_in = |name: &str| {
        let template = json!({"name": name, "metadata": {"name": "{app}"}, "spec": {"includes": []}});
        json!({"git": null, "bundle": template})
    };
    let why = |objects: Vec<Object>| steps(&graph(objects), "bundleset/a/apps");
    let unavailable = set(looking_in("none"), failing("IncludeUnavailable", ""));
    assert_eq!(why(vec![unavailable]), "apps:IncludeUnavailable none:NotFound");
    let pinned = bundle("all", "git", json!({"pin": "r"}), ready());
    assert_eq!(why(vec![set(looking_in("all"), ready()), pinned]), "apps:Succeeded all:Pinned");
    assert_eq!(why(vec![set(json!({"suspend": true}), ready())]), "apps:Suspended");
    let fleet = [members("db", ready(), json!({})), members("web", ready(), failing("ApplyFailed", ""))].concat();
    assert_eq!(why([fleet, vec![set(json!({}), ready())]].concat()), "apps:Succeeded web:ApplyFailed");

    let down = graph([set(json!({}), failing("FetchFailed", "down"))]);
    assert_eq!(down.by_id()["source/https://example.com/r"].standing.state, NodeState::Failed);
}

#[test]
fn a_held_removal_explains_also_the_members_that_the_status_has_no_room_for() {
    let removal = json!({"count": 2, "of": 3, "held": true, "members": ["bundle/m"]});
    let status = merged(failing("RemovalHeld", ""), json!({"directories": 2, "removal": removal}));
    let broken = || failing("BuildFailed", "");
    let fleet = [("a", broken()), ("m", ready()), ("y", broken()), ("z", ready())];
    let fleet = fleet.into_iter().flat_map(|(name, status)| members(name, status, ready()));
    let graph = graph(fleet.chain([set(json!({}), status)]));
    assert_eq!(steps(&graph, "bundle/a/a"), "a:BuildFailed");
    assert_eq!(steps(&graph, "consumer/a/m"), "m:Succeeded apps:RemovalHeld");
    assert_eq!(steps(&graph, "bundle/a/y"), "y:BuildFailed apps:RemovalHeld");
    assert_eq!(steps(&graph, "consumer/a/z"), "z:Succeeded");
}

#[test]
fn the_tree_folds_a_thousand_members_unless_their_set_is_asked_for() {
    for (failed, listed, folded) in [(0, 0, (1000, 0)), (3, 3, (997, 0)), (500, 20, (980, 480))] {
        let status = |index| if index < failed { failing("ApplyFailed", "") } else { ready() };
        let fleet = (0..1000).flat_map(|index| members(&format!("m{index}"), ready(), status(index)));
        let graph = graph(fleet.chain([set(json!({}), ready())]));
        let rows = tree::rows(&graph, None);
        // The repository, the Bundle `b`, the set and the fold.
        assert_eq!(rows.len(), 4 + 2 * listed);
        assert_eq!(rows.last().unwrap().folded.map(|it| (it.count, it.unready)), Some(folded));
        assert_eq!(tree::rows(&graph, Some("bundleset/a/apps")).len(), 2002);
        assert_eq!(tree::rows(&graph, Some("consumer/a/m999")).len(), 4);
    }
}
