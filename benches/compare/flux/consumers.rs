//! Many `kubernetes` Consumers on one Bundle, beside as many Kustomizations on one GitRepository.

use serde_json::{Value, json};

use super::{
    api::{APPLIED, ARTIFACT},
    controllers::{KUSTOMIZE, SOURCE},
    *,
};
use crate::{
    report::{Samples, Target::*, judge},
    support::git::GitServer,
    usage,
};

/// kustomize-controller gets whichever of these suits it best at the smaller size.
const WORKERS: [usize; 3] = [4, 10, 20];

pub fn on_one_bundle(options: &Options) {
    println!("from a push until all report its revision, when it changes the ConfigMaps of all, and that of one");
    let best = compare(options, options.size(100, 3), &WORKERS, options.rounds(3));
    compare(options, options.size(1000, 6), &[best], 1);
}

/// Returns the number of workers with which Flux was fastest.
fn compare(options: &Options, count: usize, settings: &[usize], rounds: usize) -> usize {
    let (git, arena) = (GitServer::start(), Arena::start(options));
    let (api, repo, names) = (&arena.api, git.repo("apps", &[]), Vec::from_iter((0..count).map(|n| format!("app{n}"))));
    let push = |changed: &[String]| {
        let value = format!("v{}", fastrand::u64(..));
        for name in changed {
            repo.write(&format!("{name}/kustomization.yaml"), "resources: [map.yaml]\n");
            repo.write(&format!("{name}/map.yaml"), config_map(name, &value));
        }
        repo.commit(&[]);
        value
    };
    let create = |namespace, kind, describe: fn(&str, &str, Value) -> Value| {
        let objects: Vec<Value> = names.iter().map(|name| describe(name, "b", json!({}))).collect();
        api.time(namespace, kind, APPLIED, count, || api.create(&objects));
    };
    let race = |namespace, source_kind, kind, await_rest: &dyn Fn()| {
        [&names[..], &names[..1]].map(|changed| -> Samples {
            let round = |_| {
                let value = push(changed);
                await_rest();
                let time = api.time(namespace, kind, APPLIED, count, || api.request(namespace, source_kind, "b"));
                let values = api.list(namespace, "ConfigMap", "/data/value").0;
                assert!(changed.iter().all(|name| values[name] == value));
                time
            };
            (0..rounds).map(round).collect()
        })
    };
    let report =
        |who: &str, [all, one]: &[Samples; 2]| show(&format!("{count}, {who}"), format!("all {all}; one {one}"));

    push(&names);
    let server = arena.sheaf();
    api.create(&[bundle("b", json!([repo.include("all", json!({}))]))]);
    create(OURS, "Consumer", kubernetes_consumer);
    let ours = race(OURS, "Bundle", "Consumer", &|| usage::await_rest(&[&server.process]));
    report("Sheaf", &ours);
    drop(server);

    let _source = arena.controller(SOURCE);
    api.time(THEIRS, "GitRepository", ARTIFACT, 1, || api.create(&[git_repository("b", &repo, json!({}))]));
    let with_workers = |(index, &workers): (usize, &usize)| {
        let kustomize = arena.controller_with(KUSTOMIZE, workers);
        if index == 0 {
            create(THEIRS, "Kustomization", kustomization);
        }
        let theirs = race(THEIRS, "GitRepository", "Kustomization", &|| kustomize.await_idle());
        report(&format!("Flux at --concurrent={workers}"), &theirs);
        (workers, [0, 1].map(|case| theirs[case].over(&ours[case])))
    };
    let speeds: Vec<(usize, [f64; 2])> = settings.iter().enumerate().map(with_workers).collect();
    let least = |case: usize| *speeds.iter().min_by(|a, b| a.1[case].total_cmp(&b.1[case])).unwrap();
    judge("all changed, speed over Flux's best", least(0).1[0], "×", AtLeast(5.0));
    judge("one changed, speed over Flux's best", least(1).1[1], "×", AtLeast(20.0));
    least(0).0
}
