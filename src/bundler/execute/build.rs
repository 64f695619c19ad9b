//! One build of one Bundle. Everything here blocks.

use std::sync::Arc;

use super::{
    Builder,
    cache::{BuildCache, Combined},
    record::{Content, Contribution, record},
};
use crate::{
    bundler::plan::{
        BuildOutcome, Job,
        pins::{self, Goal},
    },
    content::compose::{self, FluxRules, Listing, Part},
    model::{self, Bundle, Include, Key, Reason, Revision},
    source::{Available, IncludedFiles, Input, Problem, Severity, Snapshot, included},
    store::Written,
    support::{cancel::Cancel, clock, hash::Digest},
};

pub struct Build<'a> {
    pub builder: &'a Builder,
    pub job: &'a Job,
    pub key: Key,
    pub cache: BuildCache,
    pub cancel: &'a Cancel,
}

impl<'a> Build<'a> {
    pub fn run(&mut self) -> BuildOutcome {
        let Job { bundle, history, is_included, .. } = self.job;
        let mut outcome = match pins::goal(bundle, history, |record| self.is_lost(record)) {
            Goal::Newest => self.build_unless_hopeless(None),
            Goal::Restore(revision) => self.build_unless_hopeless(Some(revision)),
            Goal::Nothing => BuildOutcome::default(),
        };
        outcome.served = pins::served(bundle, history, outcome.built.as_ref()).cloned();
        if outcome.served == outcome.built {
            self.cache.unpacked = None;
            return outcome;
        }
        outcome.is_lost = outcome.served.as_ref().is_some_and(|served| self.is_lost(served));
        let is_current = outcome.problem.as_ref().is_none_or(|it| it.severity == Severity::Fetch && !it.is_behind);
        let is_usable = *is_included && !outcome.is_lost && (bundle.is_held() || is_current);
        outcome.files = outcome.served.as_ref().filter(|_| is_usable).and_then(|served| self.unpack(served));
        outcome
    }

    fn is_lost(&self, record: &Revision) -> bool {
        self.builder.artifacts.is_lost(&self.key, &record.digest)
    }

    /// Does not repeat a build that the same spec and sources have failed.
    fn build_unless_hopeless(&mut self, only: Option<&str>) -> BuildOutcome {
        let sources = self.job.inputs.iter().flatten().map(|input| Some(input.as_ref().ok()?.files.clone()));
        let sources: Option<Vec<Snapshot>> = sources.collect::<Option<_>>().filter(|_| self.job.inputs.is_ok());
        let failed = self.cache.failed.take().filter(|(bundle, tried, _)| {
            bundle.spec == self.job.bundle.spec
                && sources.as_ref().is_some_and(|now| now.iter().zip(tried).all(|(a, b)| a.is_same(b)))
        });
        let built = failed.map_or_else(|| self.build(only), |(.., problem)| Err(problem));
        built.unwrap_or_else(|problem| {
            let is_final = problem.severity == Severity::Build
                && problem.reason != Reason::STORAGE_FAILED
                && !self.cancel.is_set();
            self.cache.failed =
                sources.filter(|_| is_final).map(|sources| (self.job.bundle.clone(), sources, problem.clone()));
            BuildOutcome { problem: Some(problem), ..BuildOutcome::default() }
        })
    }

    /// Builds nothing if the revision would differ from `only`.
    fn build(&mut self, only: Option<&str>) -> Result<BuildOutcome, Problem> {
        let spec = &self.job.bundle.spec;
        let (inputs, taken): (Vec<&Available>, Vec<Arc<IncludedFiles>>) = self.take_all()?.into_iter().unzip();
        let parts: Vec<Part> = (spec.includes.iter().zip(&inputs).zip(&taken))
            .map(|((include, input), taken)| Part {
                include,
                files: &taken.placed.files,
                empty_in_source: input.revision.as_ref().map_or(&[], |revision| &revision.empty_directories),
            })
            .collect();
        let files = match &self.cache.combined {
            Some(Combined { from, files, .. })
                if from.len() == taken.len() && from.iter().zip(&taken).all(|(a, b)| Arc::ptr_eq(a, b)) =>
            {
                files.clone()
            }
            _ => compose::combine(
                &parts,
                spec.like_flux.as_ref().map(|like| like.kind),
                &self.builder.limits,
                self.cancel,
            )?,
        };
        let checksums =
            spec.includes.iter().zip(&taken).map(|(include, taken)| (taken.placed.checksum, include.on_conflict));
        let revision = compose::revision(checksums);
        self.cache.combined = Some(Combined { from: taken.clone(), files: files.clone(), revision: revision.clone() });
        if only.is_some_and(|only| only != revision) {
            return Ok(BuildOutcome::default());
        }

        // Empty directories are not part of a revision, so a held archive keeps the ones that it has.
        let held =
            self.job.history.iter().find(|old| old.revision == revision && (spec.suspend || spec.pin == revision));
        let empty_directories = match held {
            Some(held) => held.empty_directories.clone(),
            None => compose::empty_directories(&parts, &files)?,
        };
        let content = Content { revision, empty_directories };
        let written = self.archive(&content, &files)?;
        let contributions =
            inputs.iter().zip(&taken).map(|(input, taken)| Contribution { input, placed: &taken.placed });
        let previous = self.job.history.first();
        let built =
            record(spec, &contributions.collect::<Vec<_>>(), (content, written), previous.map(|p| &**p), clock::now());
        let built = previous.filter(|previous| ***previous == built).cloned().unwrap_or_else(|| Arc::new(built));
        let problem = (spec.includes.iter().zip(&inputs))
            .find_map(|(include, input)| Some(input.stale.clone()?.about_include(&include.name)));
        Ok(BuildOutcome { built: Some(built), problem, files: Some(files), included: taken, ..BuildOutcome::default() })
    }

    /// Takes every include that can be taken, even if another cannot, to learn whether any has moved.
    fn take_all(&mut self) -> Result<Vec<(&'a Available, Arc<IncludedFiles>)>, Problem> {
        let (bundle, inputs) = (&self.job.bundle, self.job.inputs.as_ref().map_err(Clone::clone)?);
        let newest = self.job.history.first();
        let mut is_behind = bundle.status.observed_generation != bundle.metadata.generation
            || bundle.status.conditions.is_true(&model::ConditionType::ARTIFACT_OUTDATED);
        let (mut results, mut problems) = (Vec::new(), Vec::new());
        let rules = self.flux_rules(bundle, inputs)?;
        let Builder { limits, explain, scratch, .. } = self.builder;
        let taker = included::Taker { limits, explain: *explain, cancel: self.cancel, scratch: Some(scratch) };
        self.cache.taken.resize(inputs.len(), None);
        for ((include, input), remembered) in bundle.spec.includes.iter().zip(inputs).zip(&mut self.cache.taken) {
            let result = input.as_ref().map_err(Clone::clone).and_then(|input| {
                let taken = taker
                    .take(include, &input.files, rules.as_ref(), remembered.as_ref())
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

    fn flux_rules(&mut self, bundle: &Bundle, inputs: &[Input]) -> Result<Option<Arc<FluxRules>>, Problem> {
        let earlier = self.cache.gathered.take();
        let Some(like) = &bundle.spec.like_flux else { return Ok(None) };
        let available =
            |(include, input): (&Include, &Input)| Some((include.clone(), input.as_ref().ok()?.files.clone()));
        let sources = bundle.spec.includes.iter().zip(inputs).filter_map(available).collect();
        let gathered = included::gather(like, sources, earlier.as_ref(), &self.builder.limits, self.cancel)
            .map_err(|(include, error)| Problem::from(error).about_include(&include))?;
        Ok(Some(self.cache.gathered.insert(gathered).rules.clone()))
    }

    /// The archive of a revision: the one that exists, if its file is whole.
    fn archive(&mut self, content: &Content, files: &Listing) -> Result<Written, Problem> {
        let retained = self.job.history.iter().filter(|record| content.is_that_of(record));
        let retained =
            retained.filter_map(|record| Some(Written { digest: Digest::parse(&record.digest)?, size: record.size }));
        let unpublished = self.cache.archived.iter().filter(|(built, _)| built == content).map(|(_, written)| *written);
        if let Some(written) = retained
            .chain(unpublished)
            .find(|written| !self.builder.artifacts.is_lost(&self.key, &written.digest.hex()))
        {
            return Ok(written);
        }
        let written = self.store(&content.empty_directories, files).map_err(Problem::storage)?;
        self.cache.archived = Some((content.clone(), written));
        Ok(written)
    }

    fn unpack(&mut self, revision: &Revision) -> Option<Listing> {
        if self.cache.unpacked.as_ref().is_none_or(|(digest, _)| *digest != revision.digest) {
            let files = self.builder.unpack(&self.key, revision, self.cancel)?;
            self.cache.unpacked = Some((revision.digest.clone(), files));
        }
        self.cache.unpacked.as_ref().map(|(_, files)| files.clone())
    }
}

/// The poll fetches the LFS objects that it sees an include take. One that it did not foresee must not ship as a pointer.
fn without_pointers(include: &Include, taken: Arc<IncludedFiles>) -> Result<Arc<IncludedFiles>, compose::Error> {
    match taken.placed.lfs_pointers.first().filter(|_| include.git.as_ref().is_some_and(|git| git.fetches_lfs())) {
        Some((path, _)) => Err(compose::Error::Invalid(format!(
            "{path:?} is a Git LFS pointer whose object was not fetched; ignore it, or set git.lfs: false to take the pointer"
        ))),
        None => Ok(taken),
    }
}
