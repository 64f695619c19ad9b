//! Judges each attempt by the commits and by what the targets have done, without a look at the gate's notes.

use serde_json::Value;

use crate::{
    agent::policy::RunOutcome,
    model::{ApprovalMode, Claim, ConsumerSpec, Dependency, Timestamp, window::Opening},
};

/// For each directory, the commit that wrote its content.
pub type Tree = Vec<usize>;

pub fn version_in(revision: &str, index: usize) -> usize {
    revision.split([':', ',', ';']).nth(index + 1).unwrap().parse().unwrap()
}

/// From a success of an input until it failed or was replaced.
struct Stay {
    version: usize,
    /// It began with a recovery, and so counts only for revisions that are served in this wave or a later one.
    from_wave: Option<usize>,
    since: Timestamp,
    until: Option<Timestamp>,
}

#[derive(Default)]
struct Target {
    /// The version and the settings.
    attempted: Option<(usize, Option<String>)>,
    /// The earliest commit that it can be at.
    commit: usize,
    stays: Vec<Stay>,
    has_succeeded: bool,
    /// The number of waves when it first failed after that success.
    spoiled: Option<usize>,
    has_failed: bool,
    approvals: Vec<(String, bool)>,
}

pub struct Referee {
    pub commits: Vec<Tree>,
    /// Each revision that has gone into service.
    pub waves: Vec<String>,
    pub may_have_given_up: bool,
    specs: Vec<ConsumerSpec>,
    homes: Vec<usize>,
    targets: Vec<Target>,
    story: Vec<String>,
}

fn index_of(edge: &Dependency) -> usize {
    edge.name[1..].parse().unwrap()
}

impl Referee {
    pub fn new(seed: u64, specs: &[Value], homes: &[usize]) -> Self {
        Self {
            commits: vec![vec![0; specs.len()]],
            waves: Vec::new(),
            may_have_given_up: false,
            specs: specs.iter().map(|spec| serde_json::from_value(spec.clone()).unwrap()).collect(),
            homes: homes.to_vec(),
            targets: specs.iter().map(|_| Target::default()).collect(),
            story: specs.iter().map(Value::to_string).chain([format!("seed {seed}")]).collect(),
        }
    }

    pub fn note(&mut self, now: Timestamp, what: String) {
        self.story.push(format!("{} {what}", now.as_second()));
    }

    #[track_caller]
    pub fn require(&self, holds: bool, otherwise: &str) {
        assert!(holds, "{}\n{otherwise}", self.story.join("\n"));
    }

    pub fn head(&self) -> &Tree {
        self.commits.last().unwrap()
    }

    pub fn commit(&mut self, now: Timestamp, tree: Tree) {
        self.note(now, format!("commit {}: {tree:?}", self.commits.len()));
        self.commits.push(tree);
    }

    pub fn approve(&mut self, now: Timestamp, index: usize, revision: String, overrides: bool) {
        self.note(now, format!("c{index} is approved for {revision}, overriding: {overrides}"));
        self.targets[index].approvals.push((revision, overrides));
    }

    pub fn has_applied(&self, index: usize) -> Option<usize> {
        self.targets[index].stays.last().map(|stay| stay.version)
    }

    pub fn needs_new_commit(&self) -> bool {
        let may_be_stuck =
            |spec: &ConsumerSpec| spec.retries >= 0 || spec.depends_on.iter().any(|it| it.soak.is_some());
        self.may_have_given_up && self.specs.iter().any(may_be_stuck)
    }

    /// Its dependencies on its own Bundle.
    fn neighbours(&self, index: usize) -> impl Iterator<Item = usize> {
        let open = self.specs[index].depends_on.iter().filter(|edge| !edge.once).map(index_of);
        open.filter(move |to| self.homes[*to] == self.homes[index])
    }

    /// A revision may have to be one that several dependencies have applied, and they may pass over different ones.
    pub fn may_starve(&self, index: usize) -> bool {
        let spec = &self.specs[index];
        (spec.approval == ApprovalMode::Manual && self.neighbours(index).count() > 0 && spec.depends_on.len() > 1)
            || spec.depends_on.iter().any(|edge| {
                (edge.soak.is_some() && self.specs[index_of(edge)].dwell.is_none()) || self.may_starve(index_of(edge))
            })
    }

    /// The latest commit at which this directory had this version.
    fn last_with(&self, index: usize, version: usize) -> usize {
        self.commits.iter().rposition(|tree| tree[index] == version).unwrap()
    }

    pub fn begin(&mut self, now: Timestamp, index: usize, claim: &Claim) {
        let (revision, spec) = (claim.revision(), &claim.consumer.spec);
        let version = version_in(&revision, index);
        self.note(now, format!("c{index} begins {revision}"));
        self.require(!spec.suspend, "it is suspended");
        let target = &self.targets[index];
        if target.attempted.as_ref().is_none_or(|(last, _)| *last != version) {
            let is_pinned = !spec.pin.is_empty();
            let earliest = if is_pinned { 0 } else { target.commit };
            let commit = (earliest..self.commits.len()).find(|commit| self.commits[*commit][index] == version);
            self.require(commit.is_some(), "it goes back unasked");
            if is_pinned {
                self.require(spec.pin == revision, "it ignores its pin");
                self.require(target.stays.iter().any(|stay| stay.version == version), "it has never applied its pin");
            } else {
                self.check_order(index, commit.unwrap());
                self.check_promotion(now, index, commit.unwrap(), &revision);
            }
            self.targets[index].commit = commit.unwrap();
        }
        let target = &mut self.targets[index];
        let input = Some((version, claim.settings.clone()));
        if std::mem::replace(&mut target.attempted, input.clone()) != input {
            (target.has_succeeded, target.spoiled) = (false, None);
            target.interrupt(now);
        }
    }

    fn check_order(&self, index: usize, commit: usize) {
        for edge in &self.specs[index].depends_on {
            let dependency = &self.targets[index_of(edge)];
            self.require(!dependency.stays.is_empty(), "a dependency has never succeeded");
            let minds_failure = !edge.once && !edge.skip_unchanged;
            self.require(!(minds_failure && dependency.has_failed), "the latest attempt of a dependency has failed");
        }
        self.check_reach(index, commit);
    }

    fn check_reach(&self, index: usize, commit: usize) {
        for edge in self.specs[index].depends_on.iter().filter(|edge| !edge.once) {
            let to = index_of(edge);
            let reached = self.has_applied(to).map(|version| self.last_with(to, version));
            self.require(reached >= Some(commit), &format!("at commit {commit} it is ahead of c{to}"));
            if !edge.skip_unchanged {
                self.check_reach(to, commit);
            }
        }
    }

    fn check_promotion(&self, now: Timestamp, index: usize, commit: usize, revision: &str) {
        let (spec, target) = (&self.specs[index], &self.targets[index]);
        let mut approvals = target.approvals.iter().filter(|(approved, _)| approved == revision).peekable();
        self.require(spec.approval == ApprovalMode::Automatic || approvals.peek().is_some(), "it is not approved");
        let is_overridden = approvals.any(|(_, overrides)| *overrides);
        for to in self.neighbours(index).filter(|_| spec.approval == ApprovalMode::Manual) {
            let has_applied = self.targets[to].stays.iter().any(|stay| stay.version == version_in(revision, to));
            self.require(has_applied, &format!("c{to} has never applied it"));
        }
        if is_overridden {
            return;
        }
        self.require(spec.windows.is_empty() || Opening::of(&spec.windows).is_open(now), "no window is open");
        if let Some((dwell, stay)) = spec.dwell.zip(target.stays.last()) {
            self.require(
                stay.until.is_some() || stay.from_wave.is_some() || dwell.after(stay.since) <= now,
                "it does not dwell",
            );
        }
        for (to, soak) in spec.depends_on.iter().filter_map(|edge| Some((index_of(edge), edge.soak?))) {
            let covers = |stay: &Stay| match self.homes[to] == self.homes[index] {
                true => stay.version == version_in(revision, to),
                false => self.last_with(to, stay.version) >= commit,
            };
            let wave = self.waves.iter().rposition(|served| served == revision);
            let has_soaked = |stay: &Stay| {
                covers(stay) && stay.from_wave <= wave && soak.after(stay.since) <= stay.until.unwrap_or(now)
            };
            self.require(self.targets[to].stays.iter().any(has_soaked), &format!("it has not soaked in c{to}"));
        }
    }

    /// A result that the server has refused is one that the gate cannot know.
    pub fn end(&mut self, now: Timestamp, index: usize, outcome: &RunOutcome, is_stored: bool) {
        let target = &mut self.targets[index];
        let what = match outcome {
            RunOutcome::Applied { revision, .. } => {
                if target.stays.last().is_none_or(|stay| stay.until.is_some()) {
                    let (version, from_wave) = (version_in(revision, index), target.spoiled);
                    target.stays.push(Stay { version, from_wave, since: now, until: None });
                }
                target.has_succeeded = true;
                target.has_failed = false;
                "succeeds"
            }
            RunOutcome::Failed { .. } => {
                target.interrupt(now);
                target.spoiled = target.spoiled.or(target.has_succeeded.then_some(self.waves.len()));
                (target.has_failed, self.may_have_given_up) = (is_stored, true);
                "fails"
            }
            RunOutcome::Superseded => "gives way",
            _ => return,
        };
        self.note(now, format!("c{index} {what}{}", if is_stored { "" } else { ", which is not stored" }));
    }
}

impl Target {
    fn interrupt(&mut self, now: Timestamp) {
        if let Some(stay) = self.stays.last_mut() {
            stay.until.get_or_insert(now);
        }
    }
}
