//! Replicas on one database and one artifact store.

use std::{fs, process::Command};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    s3::S3,
    support::{git::*, postgres::Postgres, server::Server, *},
};

/// Stands for a load balancer, and is never dialled: the tests choose the replica themselves.
const FRONT: &str = "http://artifacts.invalid";
pub const HOOK_SECRET: &str = "the-hook-secret";

pub struct Rig {
    pub replicas: Vec<Server>,
    pub postgres: Postgres,
    pub git: GitServer,
    /// Without it, the artifact store is `volume` in `dir`.
    pub s3: Option<S3>,
    pub dir: TempDir,
    front: String,
}

impl Rig {
    /// The first replica leads.
    pub fn start(count: usize, s3: Option<S3>, args: &[&str]) -> Self {
        Self::start_behind(FRONT, count, s3, args)
    }

    /// With `front` as the address of the artifacts.
    pub fn start_behind(front: &str, count: usize, s3: Option<S3>, args: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("key"), "the key that all replicas share").unwrap();
        fs::write(dir.path().join("hook"), HOOK_SECRET).unwrap();
        fs::create_dir(dir.path().join("volume")).unwrap();
        let mut rig = Self {
            replicas: Vec::new(),
            postgres: Postgres::start(),
            git: GitServer::start(),
            s3,
            dir,
            front: front.into(),
        };
        for _ in 0..count {
            rig.replicas.push(Server::start_with(|command| {
                rig.configure(command.args(args));
            }));
            rig.leader();
        }
        rig
    }

    pub fn configure<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        match &self.s3 {
            Some(s3) => s3.configure(command),
            None => drop(command.arg(format!("--artifact-store=file://{}/volume", self.dir.path().display()))),
        }
        command.env("SHEAF_DATABASE_URL", &self.postgres.url).args(["--artifact-url", &self.front]);
        command.arg("--secret-key-file").arg(self.dir.path().join("key"));
        command.arg("--webhook-secret-file").arg(self.dir.path().join("hook"))
    }

    pub fn leader(&self) -> usize {
        self.leader_other_than(usize::MAX)
    }

    /// `absent` is not asked, so it may be paused or dead.
    pub fn leader_other_than(&self, absent: usize) -> usize {
        let leads = |index: &usize| *index != absent && self.replicas[*index].metric("leader") == 1.0;
        eventually(|| (0..self.replicas.len()).find(leads).ok_or("no replica leads".into()))
    }
}

/// Downloads an artifact, a revision or an event's data from one replica. Wrong bytes fail the test, as does a 404.
pub fn download(replica: &str, announced: &Value) -> Result<Vec<u8>, String> {
    Ok(download_if_there(replica, announced)?.unwrap_or_else(|| panic!("{replica} does not know {announced}")))
}

pub fn download_if_there(replica: &str, announced: &Value) -> Result<Option<Vec<u8>>, String> {
    let url = url::Url::parse(&text(&announced["url"])).unwrap();
    let answer = http::send("GET", &format!("{replica}{}", url.path()), &[], b"")?;
    match answer.status {
        200 => assert_eq!(digest(&answer.body), announced["digest"]),
        404 => return Ok(None),
        _ => return Err(answer.text()),
    }
    Ok(Some(answer.body))
}

/// The file `f` in a Bundle's artifact, from one replica.
#[track_caller]
pub fn content(replica: &Server, bundle: &Value) -> String {
    untar(&download(&replica.artifact_url, &bundle["status"]["artifact"]).unwrap())["f"].clone()
}
