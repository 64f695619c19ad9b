//! Builds one Bundle from its inputs. Everything here blocks.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use quick_cache::{Weighter, unsync::Cache};

use super::{
    input::{Available, Input, Problem, Severity},
    record::{Content, Contribution, record},
};
use crate::{
    content::{
        archive::{self, RunCache},
        compose::{self, FluxRules, Listing, Part},
    },
    model::{self, Bundle, Include, Key, Reason, Revision, catalog::History, limits::Limits},
    source::{self, Gathered, Source, Taken},
    store::{Artifacts, Written},
    support::{clock, hash::Digest, work},
};

/// How many files, over all Bundles, are remembered between waves.
const REMEMBERED_FILES: u64 = 2_000_000;

pub struct Job {
    pub bundle: Arc<Bundle>,
    pub history: History,
    /// One for each include, or why the Bundle as a whole cannot be built.
    pub inputs: Result<Vec<Input>, Problem>,
    /// Another Bundle needs the files of what this one serves.
    pub is_included: bool,
}

#[derive(Clone, Default)]
pub struct Outcome {
    /// The newest revision, if it could be built. Its file is durable.
    pub built: Option<Arc<Revision>>,
    /// Why it could not; or, beside `built`, a remote that did not answer.
    pub problem: Option<Problem>,
    /// The revision to serve from now on.
    pub served: Option<Arc<Revision>>,
    /// The file of `served` is gone, and could not be made again.
    pub is_lost: bool,
    /// The files of `served`, unless they must not be built upon.
    pub files: Option<Listing>,
    /// What each include took, if it was built.
    pub taken: Vec<Arc<Taken>>,
}

/// The work of earlier waves on one Bundle.
#[derive(Clone, Default)]
struct Memo {
    gathered: Option<Arc<Gathered>>,
    taken: Vec<Option<Arc<Taken>>>,
    combined: Option<(Vec<Arc<Taken>>, Listing)>,
    /// An archive that may not be published yet.
    archived: Option<(Content, Written)>,
    /// The files of an artifact that the sources no longer give, by digest.
    unpacked: Option<(String, Listing)>,
    /// The spec and the sources that could not be built, and never will be.
    failed: Option<(Arc<Bundle>, Vec<Source>, Problem)>,
}

#[derive(Clone)]
struct ByFiles;

impl Weighter<Key, Memo> for ByFiles {
    fn weight(&self, _: &Key, memo: &Memo) -> u64 {
        let taken = memo.taken.iter().flatten().map(|taken| taken.placed.files.len());
        (8 + taken.chain(memo.unpacked.iter().map(|(_, files)| files.len())).sum::<usize>()) as u64
    }
}

pub struct Builder {
    pub limits: Limits,
    pub artifacts: Arc<Artifacts>,
    /// Record why each file was dropped.
    explain: bool,
    runs: RunCache,
    scratch: PathBuf,
    memos: Mutex<Cache<Key, Memo, ByFiles>>,
}

impl Builder {
    pub fn new(data_dir: &Path, artifacts: Arc<Artifacts>, limits: Limits, explain: bool) -> Arc<Self> {
        Arc::new(Self {
            limits,
            artifacts,
            explain,
            runs: RunCache::new(data_dir.join("runs")),
            scratch: data_dir.join("scratch"),
            memos: Mutex::new(Cache::with_weighter(REMEMBERED_FILES, ByFiles)),
        })
    }

    pub fn forget(&self, key: &Key) {
        self.memos.lock().remove(key);
    }

    /// Removes the cached runs that no Bundle's present files would use.
    pub fn sweep_runs(&self, grace: Duration) {
        let listings: Vec<Listing> =
            self.memos.lock().iter().filter_map(|(_, memo)| Some(memo.combined.clone()?.1)).collect();
        let used: HashSet<Digest> = listings.iter().flat_map(|files| archive::run_ids(files)).collect();
        self.runs.sweep(&used, grace);
    }

    pub fn run(&self, job: &Job) -> Outcome {
        let key = job.bundle.metadata.key();
        let mut memo = self.memos.lock().get(&key).cloned().unwrap_or_default();
        let outcome = self.evaluate(job, &key, &mut memo);
        self.memos.lock().insert(key, memo);
        outcome
    }

    fn evaluate(&self, job: &Job, key: &Key, memo: &mut Memo) -> Outcome {
        let spec = &job.bundle.spec;
        let retained = |revision: &str| job.history.iter().find(|record| record.revision == revision).cloned();
        let current = || job.bundle.status.artifact.as_ref().and_then(|artifact| retained(&artifact.revision));
        let is_lost = |record: &Arc<Revision>| self.artifacts.is_lost(key, &record.digest);
        let is_held = spec.suspend || !spec.pin.is_empty();
        let held = if is_held { retained(&spec.pin).or_else(current) } else { None };

        let mut outcome = Outcome::default();
        // A suspended Bundle builds only to bring back the very revision whose file it has lost.
        if !spec.suspend || held.as_ref().is_some_and(is_lost) {
            let only = held.as_ref().filter(|_| spec.suspend).map(|held| &*held.revision);
            outcome = self.build_unless_hopeless(job, key, memo, only);
        }
        outcome.served = match (&outcome.built, held) {
            (Some(built), Some(held)) if built.revision == held.revision => Some(built.clone()),
            // A pin that is not retained may name the revision that was just built.
            (Some(built), _) if !is_held || built.revision == spec.pin => Some(built.clone()),
            (_, held) => held.or_else(current),
        };
        if outcome.served != outcome.built {
            outcome.is_lost = outcome.served.as_ref().is_some_and(is_lost);
            let is_current = outcome.problem.as_ref().is_none_or(|p| p.severity == Severity::Fetch && !p.is_behind);
            let usable =
                outcome.served.as_ref().filter(|_| job.is_included && !outcome.is_lost && (is_held || is_current));
            outcome.files = usable.and_then(|served| self.unpack(key, served, memo));
        } else {
            memo.unpacked = None;
        }
        outcome
    }

    /// Does not repeat a build that the same spec and sources have failed.
    fn build_unless_hopeless(&self, job: &Job, key: &Key, memo: &mut Memo, only: Option<&str>) -> Outcome {
        let sources = job.inputs.iter().flatten().map(|input| Some(input.as_ref().ok()?.source.clone()));
        let sources: Option<Vec<Source>> = sources.collect::<Option<_>>().filter(|_| job.inputs.is_ok());
        let failed = memo.failed.take().filter(|(bundle, tried, _)| {
            bundle.spec == job.bundle.spec
                && sources.as_ref().is_some_and(|now| now.iter().zip(tried).all(|(a, b)| a.is_same(b)))
        });
        let built = failed.map_or_else(|| self.build(job, key, memo, only), |(.., problem)| Err(problem));
        built.unwrap_or_else(|problem| {
            let is_final = problem.severity == Severity::Build && problem.reason != Reason::STORAGE_FAILED;
            memo.failed = sources.filter(|_| is_final).map(|sources| (job.bundle.clone(), sources, problem.clone()));
            Outcome { problem: Some(problem), ..Outcome::default() }
        })
    }

    /// Builds nothing if the revision would differ from `only`.
    fn build(&self, job: &Job, key: &Key, memo: &mut Memo, only: Option<&str>) -> Result<Outcome, Problem> {
        let spec = &job.bundle.spec;
        let (inputs, taken): (Vec<&Available>, Vec<Arc<Taken>>) = self.take_all(job, memo)?.into_iter().unzip();
        let parts: Vec<Part> = (spec.includes.iter().zip(&inputs).zip(&taken))
            .map(|((include, input), taken)| Part {
                include,
                files: &taken.placed.files,
                empty_in_source: input.revision.as_ref().map_or(&[], |revision| &revision.empty_directories),
            })
            .collect();
        let files = match &memo.combined {
            Some((from, files))
                if from.len() == taken.len() && from.iter().zip(&taken).all(|(a, b)| Arc::ptr_eq(a, b)) =>
            {
                files.clone()
            }
            _ => compose::combine(&parts, spec.like_flux.as_ref().map(|like| like.kind), &self.limits)?,
        };
        memo.combined = Some((taken.clone(), files.clone()));
        let checksums =
            spec.includes.iter().zip(&taken).map(|(include, taken)| (taken.placed.checksum, include.on_conflict));
        let revision = compose::revision(checksums);
        if only.is_some_and(|only| only != revision) {
            return Ok(Outcome::default());
        }

        // A revision stands only for the files, and a hold is on the whole archive.
        let held = job.history.iter().find(|old| old.revision == revision && (spec.suspend || spec.pin == revision));
        let empty_directories = match held {
            Some(held) => held.empty_directories.clone(),
            None => compose::empty_directories(&parts, &files)?,
        };
        let content = Content { revision, empty_directories };
        let written = self.archive(job, key, &content, &files, memo)?;
        let contributions =
            inputs.iter().zip(&taken).map(|(input, taken)| Contribution { input, placed: &taken.placed });
        let previous = job.history.first();
        let built =
            record(spec, &contributions.collect::<Vec<_>>(), (content, written), previous.map(|p| &**p), clock::now());
        let built = previous.filter(|previous| ***previous == built).cloned().unwrap_or_else(|| Arc::new(built));
        let problem = (spec.includes.iter().zip(&inputs))
            .find_map(|(include, input)| Some(input.stale.clone()?.about_include(&include.name)));
        Ok(Outcome { built: Some(built), problem, files: Some(files), taken, ..Outcome::default() })
    }

    /// Takes every include that can be taken, even if another cannot, to learn whether any has moved.
    fn take_all<'a>(&self, job: &'a Job, memo: &mut Memo) -> Result<Vec<(&'a Available, Arc<Taken>)>, Problem> {
        let (bundle, inputs) = (&job.bundle, job.inputs.as_ref().map_err(Clone::clone)?);
        let newest = job.history.first();
        let mut is_behind = bundle.status.observed_generation != bundle.metadata.generation
            || bundle.status.conditions.is_true(&model::ConditionType::ARTIFACT_OUTDATED);
        let (mut results, mut problems) = (Vec::new(), Vec::new());
        let rules = self.flux_rules(bundle, inputs, memo)?;
        memo.taken.resize(inputs.len(), None);
        for ((include, input), remembered) in bundle.spec.includes.iter().zip(inputs).zip(&mut memo.taken) {
            let result = input.as_ref().map_err(Clone::clone).and_then(|input| {
                let taken = source::take(
                    include,
                    &input.source,
                    rules.as_ref(),
                    remembered.as_ref(),
                    &self.limits,
                    self.explain,
                )
                .and_then(|taken| without_pointers(include, taken));
                let is_published = taken.as_ref().is_ok_and(|taken| {
                    let checksum = taken.placed.checksum.to_string();
                    newest.is_some_and(|newest| {
                        newest.includes.iter().any(|i| i.name == include.name && i.checksum == checksum)
                    })
                });
                match &input.stale {
                    Some(problem) if input.is_unconfirmed && !is_published => return Err(problem.clone()),
                    _ => is_behind |= !is_published,
                }
                Ok((input, remembered.insert(taken?).clone()))
            });
            match result {
                Ok(taken) => results.push(taken),
                Err(problem) => problems.push(problem.about_include(&include.name)),
            }
        }
        is_behind |= problems.iter().any(|problem| problem.is_behind);
        match problems.into_iter().min_by_key(|problem| std::cmp::Reverse(problem.severity)) {
            Some(worst) => Err(Problem { is_behind, ..worst }),
            None => Ok(results),
        }
    }

    fn flux_rules(
        &self,
        bundle: &Bundle,
        inputs: &[Input],
        memo: &mut Memo,
    ) -> Result<Option<Arc<FluxRules>>, Problem> {
        let earlier = memo.gathered.take();
        let Some(like) = &bundle.spec.like_flux else { return Ok(None) };
        let available =
            |(include, input): (&Include, &Input)| Some((include.clone(), input.as_ref().ok()?.source.clone()));
        let sources = bundle.spec.includes.iter().zip(inputs).filter_map(available).collect();
        let gathered = source::gather(like, sources, earlier.as_ref(), &self.limits)
            .map_err(|(include, error)| Problem::from(error).about_include(&include))?;
        Ok(Some(memo.gathered.insert(gathered).rules.clone()))
    }

    /// The archive of a revision: the one that exists, if its file is whole.
    fn archive(
        &self,
        job: &Job,
        key: &Key,
        content: &Content,
        files: &Listing,
        memo: &mut Memo,
    ) -> Result<Written, Problem> {
        let retained = job.history.iter().filter(|record| content.is_that_of(record));
        let retained =
            retained.filter_map(|record| Some(Written { digest: Digest::parse(&record.digest)?, size: record.size }));
        let unpublished = memo.archived.iter().filter(|(built, _)| built == content).map(|(_, written)| *written);
        if let Some(written) =
            retained.chain(unpublished).find(|written| !self.artifacts.is_lost(key, &written.digest.hex()))
        {
            return Ok(written);
        }
        let written = (self
            .artifacts
            .save(key, |file| archive::write(files, &content.empty_directories, &self.runs, *work::CORES, file)))
        .map_err(Problem::storage)?;
        memo.archived = Some((content.clone(), written));
        Ok(written)
    }

    fn unpack(&self, key: &Key, revision: &Revision, memo: &mut Memo) -> Option<Listing> {
        if memo.unpacked.as_ref().is_none_or(|(digest, _)| *digest != revision.digest) {
            let (file, _) = self.artifacts.open(key, &revision.digest).ok()??;
            let files = archive::unpack(file, &self.scratch, &self.limits)
                .inspect_err(|error| tracing::warn!(bundle = %key, %error, "cannot read an artifact for the Bundles that include it"));
            memo.unpacked = Some((revision.digest.clone(), files.ok()?));
        }
        memo.unpacked.as_ref().map(|(_, files)| files.clone())
    }
}

/// The poll fetches the LFS objects that it sees an include take. One that it did not foresee must not ship as a pointer.
fn without_pointers(include: &Include, taken: Arc<Taken>) -> Result<Arc<Taken>, compose::Error> {
    match taken.placed.lfs_pointers.first().filter(|_| include.git.as_ref().is_some_and(|git| git.fetches_lfs())) {
        Some((path, _)) => Err(compose::Error::Invalid(format!(
            "{path:?} is a Git LFS pointer whose object was not fetched; ignore it, or set git.lfs: false to take the pointer"
        ))),
        None => Ok(taken),
    }
}

impl Outcome {
    /// What a Bundle that includes this one gets.
    pub fn as_input(&self, bundle: &Bundle) -> Input {
        let is_held = bundle.spec.suspend || !bundle.spec.pin.is_empty();
        let problem = self.problem.clone().map(|problem| problem.about(format!("Bundle {}", bundle.metadata.key())));
        let unavailable = |message: String| Problem::new(Severity::Build, Reason::INCLUDE_UNAVAILABLE, message);
        match (&self.served, &self.files, problem) {
            (Some(served), Some(files), problem) => {
                Ok(Available::of_bundle(files.clone(), served.clone(), problem.filter(|_| !is_held)))
            }
            (_, _, Some(problem)) if problem.severity <= Severity::Fetch => Err(problem),
            (_, _, Some(problem)) => Err(unavailable(problem.message)),
            (_, _, None) => {
                Err(unavailable(format!("Bundle {} has no artifact to give; see its status", bundle.metadata.key())))
            }
        }
    }
}
