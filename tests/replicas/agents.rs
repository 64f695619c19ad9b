//! Two agents of one name, their Consumers, and a journal of what the targets were given.

use std::{fs, io::Write, path::PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{process::*, *};

/// Each Consumer with its Bundle. `files` depends on `top`, and that on `base`. `held` keeps its first revision.
pub const CONSUMERS: [(&str, &str); 4] = [("base", "base"), ("top", "top"), ("files", "top"), ("held", "base")];
/// What the journal calls the directory of `files` under each agent's root.
pub const DIRECTORIES: [&str; 2] = ["files@0", "files@1"];

/// Only builtins, so that a run is one process.
const RECORD: &str =
    r#"read own <f; base=$own; [ ! -e base/f ] || read base <base/f; echo "$SHEAF_NAME $own $base" >>"$0""#;

/// One line of the journal. Each push writes a higher number to the file `f`.
#[derive(Clone, Debug, PartialEq)]
pub struct Applied {
    pub target: String,
    /// The number from the Bundle's own repository.
    pub own: u64,
    /// The number from the repository `base`.
    pub base: u64,
}

pub struct Agents {
    api: String,
    dir: TempDir,
}

impl Agents {
    pub fn new(api: &str) -> Self {
        let agents = Self { api: api.to_owned(), dir: tempfile::tempdir().unwrap() };
        fs::write(agents.path("journal"), "").unwrap();
        agents
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn start(&self, agent: usize) -> Daemon {
        let mut command = sheaf();
        command.current_dir(&self.dir).env("SHEAF_SERVER", &self.api);
        command.args(format!("agent --data-dir {agent} --lease-duration 2s --command sh=sh").split(' '));
        Daemon::start(&mut command, &self.path(&format!("agent-{agent}.log")))
    }

    pub fn consumers(&self) -> impl Iterator<Item = Value> {
        CONSUMERS.into_iter().map(|(name, bundle)| {
            let record = json!({"command": {"name": "sh", "args": ["-c", RECORD, self.path("journal")]}});
            let own = match name {
                "top" => json!({"dependsOn": [{"name": "base"}]}),
                "files" => {
                    json!({"dependsOn": [{"name": "top"}], "target": {"command": null, "directory": {"path": "out"}}})
                }
                "held" => json!({"dwell": "24h"}),
                _ => json!({}),
            };
            consumer(name, bundle, with(json!({"retryInterval": "200ms", "target": record}), own))
        })
    }

    /// What an agent's directory holds, unless it has none yet or has removed that tree meanwhile.
    pub fn directory(&self, agent: usize) -> Option<Applied> {
        let tree = self.path(&format!("{agent}/targets/out")).canonicalize().ok()?;
        let number = |file| fs::read_to_string(tree.join(file)).ok().map(|text| text.parse().unwrap());
        Some(Applied { target: DIRECTORIES[agent].into(), own: number("f")?, base: number("base/f")? })
    }

    pub fn note(&self, Applied { target, own, base }: &Applied) {
        let mut journal = fs::File::options().append(true).open(self.path("journal")).unwrap();
        journal.write_all(format!("{target} {own} {base}\n").as_bytes()).unwrap();
    }

    pub fn journal(&self) -> Vec<Applied> {
        let text = fs::read_to_string(self.path("journal")).unwrap();
        let parse = |line: &str| {
            let [target, own, base] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("a target got {line:?}") };
            Applied { target: target.into(), own: own.parse().unwrap(), base: base.parse().unwrap() }
        };
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(parse).collect()
    }
}
