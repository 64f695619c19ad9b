//! One poll of one remote, with all else that needs the network, so that no build waits for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use tokio::time::Instant;

use super::{binding::Recipe, input::Problem};
use crate::{
    compose::{Placer, Tree},
    git::{self, Checkout, Deadline, Head, Heads, Repository},
    hash::Digest,
    limits::Limits,
    model::GitRef,
    work,
};

/// A commit that has passed a recipe.
#[derive(Clone)]
pub struct Prepared {
    pub head: Arc<Head>,
    /// Absent if the commit's own objects are all that is needed.
    pub checkout: Option<Arc<Checkout>>,
}

impl Prepared {
    pub fn tree(&self) -> Arc<dyn Tree> {
        match &self.checkout {
            Some(checkout) => checkout.clone(),
            None => self.head.objects.clone(),
        }
    }

    pub fn is_damaged(&self) -> bool {
        self.head.objects.is_damaged() || self.checkout.as_ref().is_some_and(|checkout| checkout.is_damaged())
    }
}

type Outcome = Result<Prepared, git::Error>;

/// A recipe that runs beside the polls. It ends by its own deadline.
#[derive(Clone)]
pub struct Underway {
    head: Arc<Head>,
    pub outcome: Shared<BoxFuture<'static, Outcome>>,
}

/// What a remote last gave.
#[derive(Clone, Default)]
pub struct Known {
    pub heads: Heads,
    /// By the id of the recipe, for the refs that have a head.
    pub prepared: BTreeMap<Digest, Outcome>,
    /// The recipes that outlasted a poll's patience.
    pub underway: BTreeMap<Digest, Underway>,
    /// A poll has succeeded since this process started.
    pub is_confirmed: bool,
    pub failure: Option<git::Error>,
}

impl Known {
    /// Whether no build could tell the two apart. With recipes, that is not worth working out.
    pub fn is_same(&self, other: &Self) -> bool {
        let has_same_head = |(reference, head): (&GitRef, &Result<Arc<Head>, git::Error>)| matches!((head, other.heads.get(reference)), (Ok(head), Some(Ok(same))) if head.is_same(same));
        let is_plain = |known: &Self| {
            known.is_confirmed && known.failure.is_none() && known.prepared.is_empty() && known.underway.is_empty()
        };
        is_plain(self) && is_plain(other) && self.heads.iter().all(has_same_head)
    }

    /// The failures that may pass without a push or a new spec.
    pub fn passing_failures(&self) -> impl Iterator<Item = &git::Error> {
        use git::ErrorKind::{Content, HostNotAllowed, Verification};
        let of_recipes = self.prepared.values().filter_map(|prepared| prepared.as_ref().err());
        self.failure
            .iter()
            .chain(of_recipes.filter(|error| !matches!(error.kind, Content | HostNotAllowed | Verification)))
    }

    /// Nothing if the poll that will tell is still to come.
    pub fn get(&self, reference: &GitRef, recipe: Option<&Recipe>) -> Option<Result<Prepared, Problem>> {
        Some(match (self.heads.get(reference)?, recipe) {
            (Err(error), _) => Err(error.into()),
            (Ok(head), None) => Ok(Prepared { head: head.clone(), checkout: None }),
            (Ok(_), Some(Recipe { id, .. })) if self.underway.contains_key(id) && !self.prepared.contains_key(id) => {
                Err(Problem { is_behind: true, ..Problem::pending("fetching submodules or LFS objects") })
            }
            (Ok(_), Some(recipe)) => {
                self.prepared.get(&recipe.id)?.clone().map_err(|error| Problem { is_behind: true, ..(&error).into() })
            }
        })
    }
}

pub struct Poll {
    pub repository: Arc<Repository>,
    pub references: BTreeSet<GitRef>,
    pub recipes: BTreeMap<Digest, Arc<Recipe>>,
    pub timeout: Duration,
    /// How long the remote's other users wait for a recipe, so as to be published together with it.
    pub patience: Duration,
    pub limits: Limits,
}

impl Poll {
    pub async fn run(self, mut known: Known) -> Known {
        match self.repository.sync(&self.references, Deadline::after(self.timeout)).await {
            Ok(heads) => (known.heads, known.is_confirmed, known.failure) = (heads, true, None),
            Err(error) => {
                if !known.is_confirmed {
                    known.heads = self.repository.last_heads().await;
                }
                known.failure = Some(error);
            }
        }
        let runs = join_all(self.recipes.values().map(|recipe| self.advance(recipe, &known))).await;
        (known.prepared, known.underway) = Default::default();
        for (id, (outcome, underway)) in self.recipes.keys().zip(runs) {
            known.prepared.extend(outcome.map(|outcome| (*id, outcome)));
            known.underway.extend(underway.map(|underway| (*id, underway)));
        }
        known
    }

    /// What to report of a recipe, and its run if that goes on. A recipe has one run at a time.
    async fn advance(&self, recipe: &Arc<Recipe>, known: &Known) -> (Option<Outcome>, Option<Underway>) {
        let Some(Ok(head)) = known.heads.get(&recipe.reference) else { return (None, None) };
        let mut last = known.prepared.get(&recipe.id).cloned();
        if let Some(underway) = known.underway.get(&recipe.id) {
            match underway.outcome.clone().now_or_never() {
                None => return (last, Some(underway.clone())),
                Some(outcome) if underway.head.is_same(head) => return (Some(outcome), None),
                outcome => last = outcome,
            }
        }
        let (earlier, failure) = match last {
            Some(Ok(earlier)) if earlier.is_damaged() => (None, None),
            Some(Ok(earlier)) if earlier.head.is_same(head) => return (Some(Ok(earlier)), None),
            Some(Ok(earlier)) => (earlier.checkout, None),
            Some(Err(error)) if error.retry_at.is_some_and(|at| Instant::now() < at) => {
                return (Some(Err(error)), None);
            }
            failure => (None, failure),
        };
        let run = Run {
            repository: self.repository.clone(),
            recipe: recipe.clone(),
            head: head.clone(),
            limits: self.limits,
        };
        let outcome = work::detach(run.prepare(earlier, Deadline::after(self.timeout)));
        match tokio::time::timeout(self.patience, outcome.clone()).await {
            Ok(outcome) => (Some(outcome), None),
            Err(_) => (failure, Some(Underway { head: head.clone(), outcome })),
        }
    }
}

struct Run {
    repository: Arc<Repository>,
    recipe: Arc<Recipe>,
    head: Arc<Head>,
    limits: Limits,
}

impl Run {
    async fn prepare(self, earlier: Option<Arc<Checkout>>, deadline: Deadline) -> Outcome {
        let Self { recipe, head, .. } = &self;
        // First, so that an untrusted commit cannot send the server anywhere.
        if let Some(trust) = recipe.trust.clone() {
            let head = head.clone();
            work::blocking(move || trust.verify(&head)).await?;
        }
        if !recipe.submodules && recipe.lfs.is_none() {
            return Ok(Prepared { head: head.clone(), checkout: None });
        }
        let mut checkout = Checkout::new(self.repository.clone(), head.clone());
        if recipe.submodules {
            checkout.add_submodules(deadline).await?;
        }
        if let Some(include) = recipe.lfs.clone() {
            let (tree, root, limits) = (Arc::new(checkout.clone()) as Arc<dyn Tree>, head.tree, self.limits);
            let placed = work::blocking(move || Placer::new(&include, &limits, false)?.place_tree(&tree, root)).await;
            // The build meets the same error, and reports it.
            let pointers = placed.map(|(placed, _)| placed.lfs_pointers).unwrap_or_default();
            checkout.add_large_files(pointers, deadline).await?;
        }
        // Builds reuse their work only for the very same tree.
        let same = earlier.filter(|old| old.reads_like(&checkout));
        Ok(Prepared { head: head.clone(), checkout: Some(same.unwrap_or_else(|| Arc::new(checkout))) })
    }
}
