//! Many small applications, ten to a repository.

use serde_json::{Value, json};

use crate::support::{
    cluster::config_map,
    git::{GitServer, Repo},
    *,
};

const PER_REPOSITORY: usize = 10;

pub struct Fleet {
    pub repos: Vec<Repo>,
    pub size: usize,
    _git: GitServer,
}

/// Also its directory. All have one length, since Flux's sparse checkout matches by prefix.
fn name(n: usize) -> String {
    format!("app{n:05}")
}

impl Fleet {
    /// Each application is a kustomization and a ConfigMap.
    pub fn new(size: usize) -> Self {
        let git = GitServer::start();
        let repo = |first: usize| {
            let repo = Repo::init(&git.root.path().join(name(first)), format!("{}/{}", git.url, name(first)));
            for name in (first..size).take(PER_REPOSITORY).map(name) {
                repo.write(&format!("{name}/kustomization.yaml"), "resources: [map.yaml]\n");
                repo.write(&format!("{name}/map.yaml"), config_map(&name, &name.repeat(100)));
            }
            repo.commit(&[]);
            repo
        };
        let repos = (0..size).step_by(PER_REPOSITORY).map(repo).collect();
        rustix::fs::sync();
        Self { repos, size, _git: git }
    }

    /// What `describe` makes of each application's name and repository.
    pub fn each(&self, describe: impl Fn(&str, &Repo) -> Value) -> Vec<Value> {
        (0..self.size).map(|n| describe(&name(n), &self.repos[n / PER_REPOSITORY])).collect()
    }

    pub fn bundles(&self, interval: &str) -> Vec<Value> {
        self.each(|name, repo| {
            let include = repo.include("own", json!({"fromPath": name, "toPath": name}));
            with(bundle(name, json!([include])), json!({"spec": {"interval": interval}}))
        })
    }
}
