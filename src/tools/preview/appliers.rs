//! Finds the Consumers and Kustomizations that a change concerns, and says what comes of it for each.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{
    Fate, Preview, RenderDiff,
    bundles::Shelf,
    compare::{Difference, Outcome, Recipe, Renderer, Side},
    flux::{self, Manifests, Places},
};
use crate::{
    cluster::json::key_of,
    model::{Consumer, Id, Key, Kind, TargetKind, catalog::Catalog, path},
    render::Overlay,
    support::work,
    tools::explain::impact::{self, Changes, Effect, Impact},
};

/// How deep a change is followed through Kustomizations that change the specs of others.
const MAX_ROUNDS: usize = 8;

pub struct Change<'a> {
    pub before: &'a Catalog,
    pub after: &'a Catalog,
    /// The members whose removal would be held, with their sets.
    pub held: BTreeMap<Id, Key>,
    /// The paths that differ in each Bundle that gets another revision.
    pub files: BTreeMap<Key, Vec<String>>,
    pub uncompared: BTreeSet<Id>,
}

/// A Consumer or a Kustomization, and the cluster whose spec is meant where that is in doubt.
type Name = (Id, Option<String>);

#[derive(Clone, PartialEq)]
struct Subject {
    /// The Bundle that it reads and how, before and after.
    sides: [Option<(Key, Result<Recipe, String>)>; 2],
    /// Why it runs even if it renders the same.
    cause: Option<&'static str>,
    prunes: bool,
    value_sources: Vec<Id>,
    notes: Vec<String>,
}

type Results = BTreeMap<Name, (Subject, Outcome)>;

impl Change<'_> {
    pub async fn follow(
        self,
        shelf: &mut Shelf<'_>,
        renderer: &Arc<Renderer>,
        places: Places,
        preview: &mut Preview,
    ) -> anyhow::Result<()> {
        let is_quiet = self.files.is_empty() && preview.objects.is_empty() && preview.sets.is_empty();
        let (manifests, trouble) =
            if is_quiet { Default::default() } else { work::blocking(move || places.read()).await };
        preview
            .notes
            .extend(trouble.map(|why| format!("the checkout is not searched for Flux's Kustomizations: {why}")));

        let (consumers, mut results) = (self.consumers(), Results::new());
        for _ in 0..MAX_ROUNDS {
            let mut wanted = consumers.clone();
            wanted.extend(self.kustomizations(&manifests, &results));
            wanted.retain(|_, subject| !subject.sides[1].as_ref().is_some_and(|(bundle, _)| shelf.has_failed(bundle)));
            results.retain(|name, (subject, _)| wanted.get(name) == Some(subject));
            wanted.retain(|name, _| !results.contains_key(name));
            if wanted.is_empty() {
                break;
            }
            let mut jobs = Vec::new();
            for (name, subject) in wanted {
                jobs.push((sides_of(&subject, shelf).await?, name, subject));
            }
            let compared = stream::iter(jobs).map(async |(sides, name, subject)| {
                let outcome = match sides {
                    Ok([old, new]) => renderer.compare(old, new).await?,
                    Err(why) => Outcome::Unknown(why),
                };
                anyhow::Ok((name, (subject, outcome)))
            });
            results.extend(compared.buffer_unordered(*work::CORES).try_collect::<Vec<_>>().await?);
        }
        if results.values().any(|(_, outcome)| matches!(outcome, Outcome::NoProgram)) {
            let program = renderer.wanted.display();
            preview.notes.push(format!(
                "nothing was rendered, since {program} was not found; install it, or name it with --kustomize"
            ));
        }
        self.report(results, &manifests, preview);
        Ok(())
    }

    fn is_concerned(&self, subject: &Subject) -> bool {
        let [old, new] = &subject.sides;
        old != new || new.as_ref().is_some_and(|(bundle, _)| self.files.contains_key(bundle))
    }

    fn consumers(&self) -> BTreeMap<Name, Subject> {
        let side = |consumer: &Consumer| {
            let Some(TargetKind::Kubernetes(target)) = consumer.spec.target.kind() else { return None };
            let recipe = |path| Recipe { path, overlay: Overlay::from(target), common_metadata: Value::Null };
            Some((consumer.bundle()?, path::clean(&consumer.spec.path).map(recipe)))
        };
        let subject = |consumer: &Arc<Consumer>| {
            let id = Id::new(Kind::Consumer, consumer.metadata.key());
            let (old, new) = (self.before.consumer(&id.key), self.after.consumer(&id.key));
            let new = new.filter(|_| !self.held.contains_key(&id));
            let Some(TargetKind::Kubernetes(target)) = new.or(old)?.spec.target.kind() else { return None };
            let has_values = !consumer.spec.values.is_empty() || !consumer.spec.values_from.is_empty();
            let notes =
                has_values.then(|| "values are not substituted, so variables stay as they are written".to_owned());
            let subject = Subject {
                sides: [old, new].map(|it| side(it?)),
                cause: None,
                prunes: target.prune && (new.is_some() || !consumer.orphans()),
                value_sources: Vec::new(),
                notes: notes.into_iter().collect(),
            };
            self.is_concerned(&subject).then_some(((id, None), subject))
        };
        self.before.consumers().chain(self.after.consumers()).filter_map(subject).collect()
    }

    /// A spec is the checkout's on both sides, unless the render that applies it shows how it changes.
    fn kustomizations(&self, manifests: &Manifests, results: &Results) -> BTreeMap<Name, Subject> {
        let mut edited = BTreeMap::<Id, [Option<&Value>; 2]>::new();
        for (parent, pair) in followed(results, false) {
            for (side, object) in pair.iter().enumerate().filter_map(|(side, it)| Some((side, it.as_ref()?))) {
                if let Some(id) = flux::id_of(object, &parent.key.namespace) {
                    edited.entry(id).or_default()[side] = Some(&object["spec"]);
                }
            }
        }
        edited.retain(|id, [old, new]| old != new && !old.iter().chain(&*new).any(|spec| flux::is_template(id, spec)));
        let unedited = manifests.iter().filter(|(id, _)| !edited.contains_key(id)).flat_map(|(id, variants)| {
            variants.iter().map(|it| ((id.clone(), it.cluster.clone()), [Some(&it.spec); 2], it.doubt.as_ref()))
        });
        let changed_values = changed_values(results);
        let all = edited.iter().map(|(id, specs)| ((id.clone(), None), *specs, None)).chain(unedited);
        let subjects = all.filter_map(|(name, [old, new], doubt): (Name, [Option<&Value>; 2], Option<&String>)| {
            let (id, spec) = (&name.0, new.or(old)?);
            let side = |catalog, spec| Some((flux::bundle_of(catalog, id, Some(spec))?, flux::recipe(id, spec)));
            let mut sides = [old.and_then(|it| side(self.before, it)), new.and_then(|it| side(self.after, it))];
            if new.is_some() && sides[1].is_none() {
                let (bundle, _) = sides[0].clone()?;
                sides[1] = Some((bundle.clone(), Err(format!("it would no longer get the files of Bundle {bundle}"))));
            }
            let mut notes = flux::not_applied(spec);
            notes.extend(doubt.map(|why| format!("its spec may be another than in the checkout: {why}")));
            if old.is_some() && sides[0].is_none() {
                notes.push("it reads no Bundle before the change, so all its objects are shown as created".into());
            }
            let subject = Subject {
                sides,
                cause: match Fate::of(old, new) {
                    Fate::Created => Some("it is new"),
                    Fate::Removed => Some("it is removed"),
                    Fate::Changed => (old != new).then_some("its spec changes"),
                },
                prunes: spec["prune"] == json!(true) && (new.is_some() || spec["deletionPolicy"] != "Orphan"),
                value_sources: flux::value_sources(id, spec),
                notes,
            };
            let is_woken =
                subject.cause.is_some() || subject.value_sources.iter().any(|it| changed_values.contains(it));
            (subject.sides.iter().any(Option::is_some) && (is_woken || self.is_concerned(&subject)))
                .then_some((name, subject))
        });
        subjects.collect()
    }

    fn report(self, results: Results, manifests: &Manifests, preview: &mut Preview) {
        let values = changed_values(&results);
        preview.kustomizations = self.without_manifests(manifests, &results);
        let mut rendered = BTreeMap::<Key, (Effect, String)>::new();
        for ((id, cluster), (subject, outcome)) in results {
            let place = cluster.map(|cluster| format!(" as in {cluster}")).unwrap_or_default();
            let (effect, why) = verdict(&subject, &outcome, &values);
            let is_known = !matches!(outcome, Outcome::NoProgram | Outcome::Unknown(_));
            if id.kind == Kind::Consumer {
                rendered.extend((!matches!(outcome, Outcome::NoProgram)).then(|| (id.key.clone(), (effect, why))));
            } else {
                let driver =
                    self.after.driver_of(&id).filter(|it| it.bundle().is_some_and(|it| self.files.contains_key(&it)));
                if let Some(key) = driver.filter(|_| is_known).map(|driver| driver.metadata.key())
                    && rendered.get(&key).is_none_or(|(other, _)| *other == Effect::Unchanged)
                {
                    rendered.insert(key, (effect, format!("through {id}{place}: {why}")));
                }
                let why = if place.is_empty() { why } else { format!("{why},{place}") };
                preview.kustomizations.push(impact_on(&id.key, effect, why));
            }
            match outcome {
                Outcome::Breaks(why) => preview.errors.push(format!("{id}{place} would not render: {why}")),
                Outcome::StaysBroken(why) => {
                    preview.notes.push(format!("{id}{place} does not render before the change either: {why}"))
                }
                Outcome::Differs(difference) => {
                    preview.rendered.push(render_diff(format!("{id}{place}"), subject, difference))
                }
                _ => {}
            }
        }
        preview.kustomizations.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));

        let removed = self.before.consumers().filter_map(|consumer| {
            let id = Id::new(Kind::Consumer, consumer.metadata.key());
            let (effect, why) = match self.held.get(&id) {
                Some(set) => (Effect::Blocked, format!("it would be removed, but BundleSet {set} holds the removal")),
                None if self.after.get(&id).is_none() => (Effect::Runs, "it is removed, and cleans up".into()),
                None => return None,
            };
            Some(impact_on(&id.key, effect, why))
        });
        let removed: Vec<Impact> = removed.collect();
        let changes = Changes { files: self.files, uncompared: &self.uncompared | &values, rendered };
        preview.consumers = impact::consumers(self.before, self.after, &changes);
        preview
            .consumers
            .retain(|it| !self.held.contains_key(&Id::new(Kind::Consumer, Key::new(&it.namespace, &it.name))));
        preview.consumers.extend(removed);
    }

    /// Those that the server follows or a Consumer drives, and that the files do not have.
    fn without_manifests(&self, manifests: &Manifests, results: &Results) -> Vec<Impact> {
        let driven = self.after.consumers().filter_map(|consumer| Some(consumer.flux_target()?.0));
        let ids: BTreeSet<Id> = self.after.list(Kind::Kustomization, None).map(|it| it.id()).chain(driven).collect();
        let unknown = ids.iter().filter(|id| {
            id.kind == Kind::Kustomization
                && !manifests.contains_key(id)
                && !results.contains_key(&((*id).clone(), None))
        });
        let impact = |id: &Id| {
            let bundle = flux::bundle_of(self.after, id, None).filter(|bundle| self.files.contains_key(bundle))?;
            let why =
                format!("Bundle {bundle} changes; it is not rendered, since neither -f nor --source has its manifest");
            Some(impact_on(&id.key, Effect::MayRun, why))
        };
        unknown.filter_map(impact).collect()
    }
}

fn impact_on(key: &Key, effect: Effect, why: String) -> Impact {
    Impact { namespace: key.namespace.clone(), name: key.name.clone(), effect, why }
}

/// The files and the recipe of each side, or why one cannot be had.
async fn sides_of(subject: &Subject, shelf: &mut Shelf<'_>) -> anyhow::Result<Result<[Option<Side>; 2], String>> {
    let [old, new] = &subject.sides;
    let mut contents = [None, None];
    if let Some((bundle, _)) = old {
        contents[0] = shelf.old(bundle).await?;
    }
    if let Some((bundle, _)) = new {
        let lacking = || Err(format!("Bundle {bundle} has no artifact, or you may not see it"));
        contents[1] = Some(shelf.proposed(bundle).await?.unwrap_or_else(lacking));
    }
    let [old, new] = [0, 1].map(|at| {
        let ((_, recipe), content) = (subject.sides[at].clone()?, contents[at].take()?);
        Some(recipe.and_then(|recipe| Ok(Side { recipe, content: content? })))
    });
    Ok(old.transpose().and_then(|old| Ok([old, new.transpose()?])))
}

/// Each changed object that others may go by, with what applies it.
fn followed(results: &Results, of_every_cluster: bool) -> impl Iterator<Item = (&Id, &[Option<Value>; 2])> {
    results.iter().filter(move |((_, cluster), _)| of_every_cluster || cluster.is_none()).flat_map(
        |((id, _), (_, outcome))| {
            let pairs = match outcome {
                Outcome::Differs(difference) if !difference.was_broken => &difference.followed[..],
                _ => &[],
            };
            pairs.iter().map(move |pair| (id, pair))
        },
    )
}

/// The rendered ConfigMaps and Secrets that change.
fn changed_values(results: &Results) -> BTreeSet<Id> {
    let objects = followed(results, true).flat_map(|(parent, pair)| pair.iter().flatten().map(move |it| (parent, it)));
    let id = |(parent, object): (&Id, &Value)| {
        let kind = [Kind::ConfigMap, Kind::Secret].into_iter().find(|kind| object["kind"] == kind.to_string())?;
        let key = key_of(object);
        Some(Id::new(kind, if key.namespace.is_empty() { parent.key.sibling(&key.name) } else { key }))
    };
    objects.filter_map(id).collect()
}

fn verdict(subject: &Subject, outcome: &Outcome, changed_values: &BTreeSet<Id>) -> (Effect, String) {
    let changed_source = subject.value_sources.iter().find(|id| changed_values.contains(id));
    match (outcome, subject.cause) {
        (Outcome::Breaks(_), _) => (Effect::Fails, "it would not render".into()),
        (Outcome::StaysBroken(_), _) => (Effect::Blocked, "it renders neither before nor after the change".into()),
        (Outcome::Differs(difference), None) => (Effect::Runs, counted(difference)),
        (Outcome::Differs(difference), Some(cause)) => (Effect::Runs, format!("{cause}; {}", counted(difference))),
        (_, Some(cause)) => (Effect::Runs, cause.into()),
        (Outcome::Unknown(why), None) => (Effect::MayRun, format!("it is not rendered: {why}")),
        (Outcome::NoProgram, None) => (Effect::MayRun, "it may read a file that changes".into()),
        (Outcome::Same, None) => match changed_source {
            Some(id) => (Effect::MayRun, format!("it takes variables from {id}, which changes")),
            None => (Effect::Unchanged, "its objects stay the same".into()),
        },
    }
}

/// As `2 objects changed, 1 removed`.
fn counted(difference: &Difference) -> String {
    let counts = [Fate::Created, Fate::Changed, Fate::Removed]
        .map(|fate| (difference.shown.iter().filter(|object| object.change == fate).count(), fate.word()));
    let parts =
        counts.iter().filter(|(count, _)| *count > 0).enumerate().map(|(at, (count, word))| match (at, count) {
            (0, 1) => format!("1 object {word}"),
            (0, _) => format!("{count} objects {word}"),
            _ => format!("{count} {word}"),
        });
    if difference.was_broken { "it renders again".into() } else { parts.collect::<Vec<_>>().join(", ") }
}

fn render_diff(of: String, subject: Subject, difference: Difference) -> RenderDiff {
    let mut notes = subject.notes;
    if difference.was_broken {
        notes.push("it does not render before the change, so all its objects are shown as created".into());
    }
    if !subject.prunes && difference.shown.iter().any(|object| object.change == Fate::Removed) {
        notes.push("it does not prune, so the removed objects stay in the cluster".into());
    }
    RenderDiff { of, notes, objects: difference.shown }
}
