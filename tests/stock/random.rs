//! Random graphs of driven and woken Kustomizations and one HelmRelease, under commits, failures and crashes.

use serde_json::json;

use super::{Rig, driver, driving::*};
use crate::support::{flux_objects::*, *};

#[test]
fn order_and_the_count_of_upgrades_hold_whenever_sheaf_is_killed() {
    let (mut random, steps) = random::run(1, 12);
    let mut rig = Rig::start(&["--wake-flux", "*"]);
    rig.allow_driving("default");
    let (repo, charts) = (rig.git.repo("r", &[]), rig.git.repo("charts", &[]));
    let [driven, woken] = ["driven", "woken"].map(|role| (0..4).map(|n| format!("{role}{n}")).collect::<Vec<_>>());
    let mut graph = |names: &[String]| -> Vec<Vec<String>> {
        (0..names.len()).map(|n| names[..n].iter().filter(|_| random.u8(..3) > 0).cloned().collect()).collect()
    };
    let (driven_edges, woken_edges) = (graph(&driven), graph(&woken));
    let mut commits = Vec::new();
    let mut commit = |broken: Option<&String>| {
        for name in driven.iter().chain(&woken) {
            // A file that Flux passes over, so that a broken directory changes too.
            repo.write(&format!("{name}/commit.txt"), commits.len().to_string());
            write_directory(&repo, name, &if Some(name) == broken { BROKEN.into() } else { commits.len().to_string() });
        }
        commits.push(repo.commit(&[]));
    };
    commit(None);
    write_chart(&charts, 0, "0");
    charts.commit(&[]);
    rig.api.create(&[git_repository("r", &repo), git_repository("charts", &charts)]);
    for n in 0..driven.len() {
        let policy = json!({"retries": random.i32(-1..2), "retryInterval": "500ms"});
        rig.api.create(&gated(&repo, &driven[n], with(after(&driven_edges[n]), policy)));
        rig.api.create(&[kustomization(&woken[n], from_git("r"), after(&woken_edges[n]))]);
    }
    let retries = random.i64(1..3);
    let policy = json!({"retries": retries, "retryInterval": "50ms"});
    rig.api.create(&[helm_release("app", from_git("charts"), json!({})), driver("HelmRelease", "app", None, policy)]);
    driven.iter().map(String::as_str).chain(["app"]).for_each(|name| drop(rig.settled(name)));

    let (mut releases, mut kills) = (1, 0);
    for chart in 1..=steps as u32 {
        let is_chart_broken = random.bool();
        write_chart(&charts, chart, if is_chart_broken { BROKEN } else { "fine" });
        rig.push("charts", &charts);
        for _ in 0..random.u8(1..4) {
            commit(driven.iter().chain(&woken).nth(random.usize(..16)));
            rig.api.request("GitRepository", "r");
            rig.api.request("Bundle", &driven[0]);
            // It only moves the moment of the next step among those of Sheaf and Flux.
            std::thread::sleep(std::time::Duration::from_millis(random.u64(..400)));
            match random.u8(..8) {
                0..3 => {
                    rig.server.restart();
                    kills += 1;
                }
                3 => drop(rig.api.request("Kustomization", &driven[random.usize(..driven.len())])),
                4 => drop(rig.api.request("HelmRelease", "app")),
                _ => {}
            }
        }
        let ending = if is_chart_broken { "RetriesExceeded" } else { "Succeeded" };
        rig.server.until("consumer", "app", |it| {
            it["status"]["lastAttemptedRevision"] == format!("1.0.{chart}")
                && condition(it, "Ready")["reason"] == ending
        });
        releases += if is_chart_broken { 1 + retries } else { 1 };
        assert_eq!(rig.api.get("HelmRelease", "app")["status"]["history"][0]["version"], releases, "chart {chart}");

        if random.u8(..3) == 0 || u64::from(chart) == steps {
            commit(None);
            rig.api.request("GitRepository", "r");
            driven.iter().for_each(|name| await_current(&rig, name));
            woken.iter().for_each(|name| rig.applied(name, &format!("main@sha1:{}", repo.head())));
        }
    }
    let mut offers = 0;
    for (name, edges) in driven.iter().zip(&driven_edges) {
        offers += edges.iter().map(|dependency| assert_in_order(&rig, &commits, dependency, name)).max().unwrap_or(0);
    }
    let pokes: usize = driven.iter().chain(&woken).map(|name| rig.pokes("Kustomization", name).len()).sum();
    println!("{} commits, {releases} releases, {kills} kills, {offers} offers in order, {pokes} pokes", commits.len());
}
