//! Flux at its default settings, with and without `--wake-flux`. No manifest differs between the two.

use std::{fs, thread, time::Duration};

use serde_json::{Value, json};

use super::api::{APPLIED, ARTIFACT, Api};
use crate::{
    Options,
    report::{Samples, Target::*, judge, show},
    support::{cluster::Cluster, flux_objects::*, git::*, process::Daemon, real_flux, server::Server, *},
    usage,
};

const WOKEN: &str = "default";
const ALONE: &str = "flux-system";
const AUDIT_POLICY: &str = r#"{"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [{"level": "Metadata", "users": ["system:serviceaccount:flux-system:sheaf"], "verbs": ["create", "update", "patch", "delete"]}]}"#;

struct Stock {
    flux: [Daemon; 3],
    api: Api,
    cluster: Cluster,
    repo: Repo,
    _git: GitServer,
}

impl Stock {
    fn start(options: &Options, api_server_flags: &[&str]) -> Self {
        let (git, cluster) = (GitServer::start(), Cluster::start_with(api_server_flags));
        cluster.install_flux_crds();
        cluster.allow_waking();
        let flux = real_flux::start(&cluster, options.flux.as_ref().unwrap());
        Self { flux, api: Api::start(&cluster), cluster, repo: git.repo("r", &[]), _git: git }
    }

    fn sheaf(&self, args: &[&str]) -> Server {
        crate::sheaf::start_with(|command| {
            command.env("KUBECONFIG", self.cluster.kubeconfig("sheaf")).env("SHEAF_TOKEN", "admin-token");
            command.args(["--kubernetes", "--agent", "-A"]).args(args);
        })
    }

    fn add_source(&self, namespace: &str, name: &str) {
        let source = git_repository(&format!("{namespace}/{name}"), &self.repo);
        self.api.time(namespace, "GitRepository", ARTIFACT, 1, || self.api.create(&[source]));
    }

    fn await_rest(&self) {
        usage::await_rest(&self.flux.each_ref());
    }
}

fn applier(kind: &str, name: &str, source: &str, spec: Value) -> Value {
    if kind == "Kustomization" {
        kustomization(name, from_git(source), spec)
    } else {
        helm_release(name, from_git(source), spec)
    }
}

/// A field that changes when an object of the kind has applied something new.
fn result_of(kind: &str) -> &'static str {
    if kind == "Kustomization" { APPLIED } else { "/status/history/0/chartVersion" }
}

pub fn a_chain_of_kustomizations(options: &Options) {
    chain(options, "Kustomization");
}

pub fn a_chain_of_releases(options: &Options) {
    chain(options, "HelmRelease");
}

fn chain(options: &Options, kind: &str) {
    let links: Vec<String> = (0..options.size(10, 2)).map(|n| format!("link{n}")).collect();
    println!("a chain of {} {kind}s on one GitRepository, until all are applied", links.len());
    let (stock, mut commits) = (Stock::start(options, &[]), 0..);
    let (api, _server) = (&stock.api, stock.sheaf(&["--wake-flux", WOKEN]));
    let mut commit = || {
        let number = commits.next().unwrap();
        links.iter().for_each(|name| write_directory(&stock.repo, name, &number.to_string()));
        write_chart(&stock.repo, number, &number.to_string());
        stock.repo.commit(&[]);
    };
    let mut race =
        |namespace: &str, rounds: usize| {
            let (mut created, mut pushed) = (Samples::times(), Samples::times());
            commit();
            stock.add_source(namespace, "r");
            for _ in 0..options.rounds(rounds) {
                let link = |n: usize| {
                    applier(kind, &format!("{namespace}/{}", links[n]), "r", after(&links[n.saturating_sub(1)..n]))
                };
                let chain: Vec<Value> = (0..links.len()).map(link).collect();
                stock.await_rest();
                created.add_time(api.time(namespace, kind, result_of(kind), links.len(), || api.kube.create(&chain)));
                commit();
                stock.await_rest();
                pushed.add_time(api.time(namespace, kind, result_of(kind), links.len(), || {
                    api.request(namespace, "GitRepository", "r")
                }));
                stock.cluster.kubectl(&format!("delete {kind} --all -n {namespace}")).ok();
            }
            [created, pushed]
        };
    let woken = race(WOKEN, 5);
    let starts = ["from creation", "from a push"];
    starts.iter().zip(&woken).for_each(|(start, times)| show(&format!("{start}, with Sheaf"), times));
    for ((start, woken), alone) in starts.iter().zip(woken).zip(race(ALONE, 1)) {
        show(&format!("{start}, Flux alone"), &alone);
        match kind {
            "Kustomization" => {
                judge(&format!("{start}, speed over Flux alone"), alone.over(&woken), "×", AtLeast(50.0))
            }
            _ => show(&format!("{start}, speed over Flux alone"), format!("{:.1}×", alone.over(&woken))),
        }
    }
}

pub fn after_a_late_arrival(options: &Options) {
    let delay = Duration::from_secs(options.size(60, 1) as u64);
    println!("from the arrival of what was missing for {delay:?} until the object is applied");
    let stock = Stock::start(options, &[]);
    let (api, _server, lacks) =
        (&stock.api, stock.sheaf(&["--wake-flux", WOKEN]), ["GitRepository", "ConfigMap", "Secret"]);
    let cases = || ["Kustomization", "HelmRelease"].into_iter().flat_map(|kind| lacks.map(|lack| (kind, lack)));
    let name = |kind: &str, lack: &str| format!("{kind}-{lack}").to_lowercase();
    cases().for_each(|(kind, lack)| write_directory(&stock.repo, &name(kind, lack), "1"));
    write_chart(&stock.repo, 1, "1");
    stock.repo.commit(&[]);
    stock.add_source(WOKEN, "r");
    for (kind, lack) in cases() {
        let name = name(kind, lack);
        api.create(&[match lack {
            "GitRepository" => applier(kind, &name, &name, json!({})),
            _ => applier(kind, &name, "r", reading(kind, lack, &name)),
        }]);
    }
    thread::sleep(delay);
    for (kind, lack) in cases() {
        let name = name(kind, lack);
        let late =
            if lack == "GitRepository" { git_repository(&name, &stock.repo) } else { values(lack, &name, "here") };
        let time = api.time(WOKEN, kind, result_of(kind), 1, || api.create(&[late]));
        judge(&format!("a {kind}'s {lack}"), time.as_secs_f64(), " s", Under(2.0));
    }
}

pub fn at_rest(options: &Options) {
    let (count, window) = (options.size(1000, 10), Duration::from_secs(options.size(600, 2) as u64));
    println!("{count} applied Flux objects, one in ten a HelmRelease, for {window:?} in which Flux runs each");
    let audit = tempfile::tempdir().unwrap();
    let [policy, log] = ["policy.json", "audit.log"].map(|name| audit.path().join(name));
    fs::write(&policy, AUDIT_POLICY).unwrap();
    let flags = [format!("--audit-policy-file={}", policy.display()), format!("--audit-log-path={}", log.display())];
    let stock = Stock::start(options, &flags.each_ref().map(String::as_str));
    let (api, releases) = (&stock.api, count / 10);
    write_directory(&stock.repo, "app", "1");
    write_chart(&stock.repo, 1, "1");
    stock.repo.commit(&[]);
    stock.add_source(WOKEN, "r");
    for (kind, count) in [("Kustomization", count - releases), ("HelmRelease", releases)] {
        let one = |n: usize| {
            let own = if kind == "Kustomization" {
                json!({"path": "app", "namePrefix": format!("n{n}-")})
            } else {
                json!({})
            };
            applier(kind, &format!("n{n}"), "r", with(own, json!({"interval": "9m"})))
        };
        api.time(WOKEN, kind, result_of(kind), count, || api.create(&(0..count).map(one).collect::<Vec<_>>()));
    }
    stock.await_rest();

    let (plain, waking) = (stock.sheaf(&[]), stock.sheaf(&["--wake-flux", "*"]));
    let followed =
        || ["kustomization", "helmrelease"].map(|kind| waking.metric(&format!("objects{{kind=\"{kind}\"}}")));
    eventually_eq(|| followed().iter().sum::<f64>(), count as f64);
    let stored = waking.metric("store_statements_total");
    let versions = || api.list(WOKEN, "Kustomization", "/metadata/resourceVersion").0;
    // Each look at the metrics costs a review of the token, which the audit log counts as a write.
    let (before, requests) = (versions(), fs::read_to_string(&log).unwrap().lines().count());
    thread::sleep(window);
    let written = fs::read_to_string(&log).unwrap().lines().count() - requests;
    let [without, with] = [&plain, &waking].map(|server| usage::now(&server.process));
    show(
        "Kustomizations that Flux ran meanwhile",
        versions().iter().filter(|(name, now)| before[*name] != **now).count(),
    );
    judge("Sheaf's writes to the cluster", written as f64, "", AtMost(0.0));
    judge("and to its own store", waking.metric("store_statements_total") - stored, "", AtMost(0.0));
    show("without --wake-flux", &without);
    show("with it", &with);
    judge("the difference", with.resident - without.resident, " MiB", Under(20.0));
}
