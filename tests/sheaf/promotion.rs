//! Soak, approval, windows, dwell, and a Consumer's history and rollback.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    rig::Rig,
    support::{process::*, server::*, *},
};

fn soaking(length: &str) -> Value {
    json!({"dependsOn": [{"name": "staging", "soak": length}]})
}

fn runs_of_prod(rig: &Rig) -> Vec<String> {
    rig.journal().iter().filter_map(|run| Some(run.strip_prefix("prod ")?.to_owned())).collect()
}

fn time(value: &Value) -> Timestamp {
    text(value).parse().unwrap()
}

/// Both stages have applied version 1, and then prod gets `spec`.
fn stages(spec: Value) -> Rig {
    let rig = Rig::new(&[("version", "1")]);
    rig.consume("staging", "b", json!({"retries": 0}));
    rig.consume("prod", "b", json!({"dependsOn": [{"name": "staging"}]}));
    rig.settled("prod");
    rig.server.patch("consumer", "prod", spec);
    rig.settled("prod");
    rig
}

#[test]
fn a_revision_that_is_replaced_or_fails_during_its_soak_never_reaches_prod() {
    let mut rig = stages(soaking("1h"));
    rig.push(&[("version", "replaced")]);
    rig.reason("prod", "Soaking");
    rig.push(&[("version", "failed")]);
    let since = time(&rig.settled("staging")["status"]["history"][0]["succeededAt"]);
    let until = |rig: &Rig| rig.reason("prod", "Soaking")["status"]["waitingFor"]["until"].clone();
    assert_eq!(time(&until(&rig)), since + SignedDuration::from_hours(1));
    rig.server.restart();
    rig.restart_agent();
    rig.round_trip();
    assert_eq!(time(&until(&rig)), since + SignedDuration::from_hours(1));
    assert_contains(rig.server.cli("describe consumer/prod").ok(), "1h in default/staging");
    assert_contains(rig.server.cli("tree").ok(), "(Soaking, for ");

    // The agent's end during a run is a failure.
    rig.hold("staging", true);
    rig.server.send("POST", &format!("{}/reconcile", route("consumer", "staging")), "");
    eventually_eq(|| rig.journal().iter().filter(|run| *run == "staging failed").count(), 2);
    rig.restart_agent();
    rig.reason("staging", "RetriesExceeded");
    rig.hold("staging", false);
    rig.server.cli("reconcile consumer/staging").ok();
    rig.server.until("consumer", "prod", |prod| ready_message(prod).contains("without failure or replacement"));

    rig.push(&[("version", "good")]);
    let since = time(&rig.settled("staging")["status"]["history"][0]["succeededAt"]);
    eventually_eq(|| until(&rig), json!(since + SignedDuration::from_hours(1)));
    assert_eq!(runs_of_prod(&rig), ["1"]);
}

#[test]
fn with_dwell_steady_commits_get_through_a_soak_that_a_timer_ends_after_a_restart() {
    let mut rig = stages(soaking("2s"));
    rig.server.patch("consumer", "staging", json!({"dwell": "2s"}));
    let mut version = 1;
    eventually(|| {
        version += 1;
        rig.push(&[("version", &version.to_string())]);
        if runs_of_prod(&rig).len() > 2 { Ok(()) } else { Err(format!("{:?}", rig.journal())) }
    });
    rig.server.restart();
    let (prod, staging) = (rig.settled("prod"), rig.settled("staging"));
    assert_eq!(runs_of_prod(&rig).pop(), Some(version.to_string()));
    for run in prod["status"]["history"].as_array().unwrap().iter().filter(|run| run["number"] != 1) {
        let mut earlier = staging["status"]["history"].as_array().unwrap().iter();
        let soaked = earlier.find(|it| it["revision"] == run["revision"]).unwrap();
        assert!(time(&soaked["succeededAt"]) + SignedDuration::from_secs(2) <= time(&run["startedAt"]));
    }
}

#[test]
fn an_approval_names_one_revision_skips_nothing_and_is_in_the_history_and_the_events() {
    let hour = |ahead| (Timestamp::now() + SignedDuration::from_hours(ahead)).strftime("%H:00").to_string();
    let mut rig = stages(json!({"approval": "Manual", "windows": [{"from": hour(3), "to": hour(4)}]}));
    let cursor = rig.server.cursor();
    assert_contains(rig.server.cli("approve consumer/prod").fails(1), "has no revision that waits");
    assert_contains(rig.server.cli("approve consumer/staging").fails(1), "needs no approval");
    assert_contains(rig.server.cli("approve consumer/prod --revision 0000").fails(1), "no retained revision \"0000\"");
    rig.server.cli("approve consumer/prod --now").fails(2);

    rig.push(&[("version", "2")]);
    let second = revision(&rig.server.get("bundle", "b"));
    rig.reason("prod", "AwaitingApproval");
    let why = rig.server.cli("why consumer/prod").ok();
    rig.push(&[("version", "3")]);
    rig.settled("staging");
    rig.server.cli(why.split_once("Next: sheaf ").unwrap().1.trim()).ok();
    assert_eq!(rig.reason("prod", "OutsideWindow")["status"]["waitingFor"]["revision"], second);
    assert_eq!(
        rig.server.metric(r#"object_behind{kind="consumer",namespace="default",name="prod",reason="OutsideWindow"}"#),
        1.0
    );
    rig.server.restart();
    rig.server.patch("consumer", "prod", json!({"windows": [{"from": hour(-1), "to": hour(2)}]}));
    eventually_eq(|| runs_of_prod(&rig), ["1", "2"]);
    rig.reason("prod", "AwaitingApproval");

    // An override skips the soak, but not the order.
    rig.server.patch("consumer", "prod", soaking("1h"));
    rig.hold("staging", true);
    rig.push(&[("version", "4")]);
    let fourth = revision(&rig.server.get("bundle", "b"));
    rig.server.cli(&format!("approve consumer/prod --revision {fourth} --now --reason outage\u{1b}[2J")).ok();
    rig.reason("prod", "DependencyNotReady");
    rig.hold("staging", false);
    rig.settled("prod");
    assert_eq!(runs_of_prod(&rig), ["1", "2", "4"]);

    rig.server.restart();
    let history = rig.server.cli("history consumer/prod").ok();
    assert_contains(&history, "overridden by anonymous: outage\\u{1b}[2J");
    assert_contains(history.lines().nth(2).unwrap(), "approved by anonymous");
    let events = rig.server.events_since(&cursor);
    let of_type =
        |name: &str| Vec::from_iter(events.iter().filter(|it| it["type"] == format!("dev.sheaf.consumer.{name}")));
    assert_eq!(of_type("approval-needed")[0]["data"]["nextRevision"], second);
    let approved = of_type("approved").into_iter().map(|event| text(&event["data"]["approval"]["revision"]));
    assert_eq!(approved.collect::<Vec<_>>(), [second, fourth]);
}

#[test]
fn an_approval_of_a_revision_that_staging_passed_over_or_that_was_rolled_back_lets_nothing_through() {
    let rig = stages(json!({"approval": "Manual"}));
    let push = |version: &str| {
        rig.push(&[("version", version)]);
        revision(&rig.server.get("bundle", "b"))
    };
    let awaits = |next: &str| {
        rig.server.until("consumer", "prod", |prod| {
            prod["status"]["waitingFor"]["revision"] == next && condition(prod, "Ready")["reason"] == "AwaitingApproval"
        });
    };
    rig.server.cli("suspend consumer/staging").ok();
    push("passed");
    rig.server.cli("approve consumer/prod").ok();
    let second = push("2");
    rig.server.cli("resume consumer/staging").ok();
    awaits(&second);

    for rolled_back in ["bundle/b", "consumer/staging"] {
        rig.server.patch("consumer", "prod", json!({"dwell": "1h"}));
        awaits(&push(rolled_back));
        rig.server.cli("approve consumer/prod").ok();
        rig.server.cli(&format!("rollback {rolled_back}")).ok();
        rig.server.cli("wait consumer/staging").ok();
        rig.server.patch("consumer", "prod", json!({"dwell": null}));
        let fix = push(&format!("fix of {rolled_back}"));
        rig.server.cli(&format!("rollback {rolled_back} --undo")).ok();
        let served = revision(&rig.server.get("bundle", "b"));
        awaits(if rolled_back == "bundle/b" { &served } else { &fix });
    }
    assert_eq!(runs_of_prod(&rig), ["1"]);

    // An override means the newest, although an older one has come further.
    rig.hold("staging", true);
    push("hotfix");
    rig.server.cli("approve consumer/prod --now --reason outage").ok();
    rig.hold("staging", false);
    rig.settled("prod");
    assert_eq!(runs_of_prod(&rig), ["1", "hotfix"]);
}

#[test]
fn edits_cost_a_stage_neither_its_way_back_nor_its_approver_and_do_not_hold_what_follows_it() {
    let rig = stages(json!({"approval": "Manual"}));
    rig.consume("app", "b", json!({"dependsOn": [{"name": "prod"}]}));
    rig.push(&[("version", "2")]);
    rig.server.cli("approve consumer/prod").ok();
    for edit in 0..17 {
        rig.settled("prod");
        rig.server.patch("consumer", "prod", json!({"values": {"edit": edit.to_string()}}));
    }
    rig.settled("prod");
    rig.settled("app");
    assert_contains(rig.server.cli("history consumer/prod").ok().lines().nth(1).unwrap(), "approved by");
    rig.push(&[("version", "3")]);
    assert_contains(rig.server.cli("reconcile consumer/prod").ok(), "Its next revision is held");
    rig.server.patch("consumer", "app", json!({"timeout": "1m"}));
    eventually_eq(|| rig.journal().pop().unwrap(), "app 2");
    rig.server.cli("rollback consumer/prod").ok();
    assert_eq!(runs_of_prod(&rig).pop().unwrap(), "1");
}

#[test]
fn neither_a_manifest_nor_a_pin_nor_an_agent_stands_in_for_an_approval() {
    let rig = stages(json!({"approval": "Manual"}));
    rig.push(&[("version", "2")]);
    let (prod, next) = (rig.reason("prod", "AwaitingApproval"), revision(&rig.server.get("bundle", "b")));
    let approval = json!({"revision": next, "by": "boss", "at": "2030-01-01T00:00:00Z"});
    let run =
        json!({"number": 9, "revision": next, "startedAt": approval["at"], "result": "Succeeded", "pinned": true});
    let forged = json!({"approvals": [approval], "history": [run]});
    rig.server.put(with(prod, json!({"status": forged})));
    assert_contains(rig.server.cli(&format!("rollback consumer/prod --to {next}")).fails(1), "has applied no revision");
    rig.server.patch("consumer", "prod", json!({"pin": next}));
    rig.reason("prod", "PinNotFound");
    rig.server.patch("consumer", "prod", json!({"pin": "", "agent": "other"}));

    let send = |method, route_end, body: Value| {
        rig.server.send(method, &format!("{}/{route_end}", route("consumer", "prod")), &body.to_string())
    };
    let bid = json!({"agent": "other", "holder": "h", "leaseDuration": "1m"});
    let claim =
        eventually(|| Some(send("POST", "claim", bid.clone())).filter(|it| it.status == 200).ok_or("held".into()))
            .json();
    let status = with(claim["consumer"]["status"].clone(), forged);
    let status = with(status, json!({"observedGeneration": claim["consumer"]["metadata"]["generation"]}));
    assert_eq!(
        send("PUT", "status", json!({"lease": claim["lease"], "status": status, "then": "Release"})).status,
        204
    );
    let status = &rig.server.get("consumer", "prod")["status"];
    assert_eq!((&status["approvals"], &status["waitingFor"]["reason"]), (&Value::Null, &json!("AwaitingApproval")));
    assert_eq!(runs_of_prod(&rig), ["1"]);
}

#[test]
fn rollbacks_walk_one_consumer_back_whatever_its_dependency_does() {
    let rig = stages(json!({}));
    assert_contains(rig.server.cli("rollback consumer/prod").fails(1), "has applied no revision before");
    for version in ["2", "3"] {
        rig.push(&[("version", version)]);
        rig.settled("prod");
    }
    rig.push(&[("version", "4"), ("fail", "")]);
    rig.reason("staging", "RetriesExceeded");
    rig.server.cli("rollback consumer/prod").ok();
    rig.server.cli("rollback consumer/prod").ok();
    assert_contains(rig.server.cli("get consumer/prod").ok(), "(pinned)");
    assert_contains(rig.server.cli("why consumer/prod").ok(), "Next: sheaf rollback --undo consumer/prod");
    rig.consume("prod", "b", json!({"dependsOn": [{"name": "staging"}]}));
    rig.repo.git(&["rm", "-q", "fail"]);
    rig.push(&[("version", "5")]);
    rig.settled("staging");
    assert_eq!(runs_of_prod(&rig), ["1", "2", "3", "2", "1"]);
    rig.server.cli("rollback consumer/prod --undo").ok();
    assert_eq!(runs_of_prod(&rig).pop().unwrap(), "5");
}

#[test]
fn validate_refuses_a_bad_window_and_points_out_a_dwell_that_is_too_short() {
    let validate = |staging: Value| {
        let target = json!({"target": {"command": {"name": "c"}}});
        let stage = |name, spec| consumer(name, "b", with(target.clone(), spec)).to_string();
        let manifests = [stage("staging", staging), stage("prod", soaking("30m"))].join("\n---\n");
        run_with_input(sheaf().args(["validate", "-f", "-"]), manifests)
    };
    assert_contains(validate(json!({"dwell": "10m"})).err, "which has a dwell of only 10m");
    assert_contains(validate(json!({})).err, "which has no dwell");
    assert!(!validate(json!({"dwell": "30m"})).err.contains("dwell"));
    let window = json!({"windows": [{"from": "09:00", "to": "16:00", "timeZone": "Mars/Olympus"}]});
    assert_contains(validate(window).fails(2), "spec.windows[0].timeZone");
}

#[test]
fn the_example_promotes_two_releases_and_rolls_prod_back() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = isolated(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/promotion/run"));
    command.env("SHEAF", env!("CARGO_BIN_EXE_sheaf")).env("TMPDIR", dir.path());
    let out = run(command.env("API_PORT", free_port().to_string()).env("ARTIFACT_PORT", free_port().to_string())).ok();
    let prod: Vec<&str> =
        out.lines().filter_map(|line| line.strip_prefix("dev has 1.1, staging 1.1, and prod ")).collect();
    assert_eq!(prod, ["1.0.", "1.1.", "1.0."], "{out}");
}
