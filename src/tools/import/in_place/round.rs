//! From the plans of all clusters to the files that carry them out.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Edit, Files, Request, Rewritten, Site, check,
    home::Home,
    plan::{self, Obstacles, Plan, kustomizations},
    rewrite, sharing_patch,
};
use crate::{
    support::yaml::Position,
    tools::checkout::{Checkout, Deployed, Object, Tree},
};

/// One attempt at all the chosen clusters. Its lists are in their order.
pub struct Round<'a> {
    tree: &'a Tree,
    clusters: &'a [&'a Deployed],
    pub plans: Vec<Result<(Home, Plan), String>>,
    pub obstacles: &'a mut [Obstacles],
}

impl<'a> Round<'a> {
    pub fn new(
        tree: &'a Tree,
        clusters: &'a [&'a Deployed],
        request: &Request<'_>,
        obstacles: &'a mut [Obstacles],
    ) -> Self {
        let plan = |(cluster, obstacles): (&&Deployed, &Obstacles)| {
            let home = obstacles.refusal.clone().map_or_else(|| Home::of(tree, cluster), Err)?;
            let plan = plan::plan(tree, cluster, &home, request, obstacles);
            Ok((home, plan))
        };
        Self { tree, clusters, plans: clusters.iter().zip(&*obstacles).map(plan).collect(), obstacles }
    }

    fn each(&mut self) -> impl Iterator<Item = (&'a Deployed, &Plan, &mut Obstacles)> {
        let all = self.clusters.iter().zip(&self.plans).zip(&mut *self.obstacles);
        all.filter_map(|((cluster, planned), obstacles)| Some((*cluster, &planned.as_ref().ok()?.1, obstacles)))
    }

    /// Holds each Kustomization whose manifest is also given to one that needs another edit, or none.
    pub fn agree(&mut self, all: &[Deployed]) {
        let mut wishes = BTreeMap::<Site, Vec<(Option<&Value>, String)>>::new();
        for cluster in all {
            let at = self.clusters.iter().position(|it| std::ptr::eq(*it, cluster));
            let plan = at.and_then(|at| self.plans[at].as_ref().ok()).map(|(_, plan)| plan);
            for it in kustomizations(cluster).chain(cluster.repeats.iter().filter(|it| it.kind() == "Kustomization")) {
                let (site, key) = (Site::of(it), it.key());
                let edits = plan.filter(|plan| plan.moved.contains_key(&key)).into_iter().flat_map(|plan| &plan.edits);
                let patches = Vec::from_iter(edits.filter_map(|edit| match edit {
                    (at, Edit::Source(patch)) if *at == site => Some(Some(patch)),
                    _ => None,
                }));
                let fate = match (at, patches.is_empty()) {
                    (None, _) => "which was not named",
                    (_, true) => "where it stays",
                    _ => "where it needs another sourceRef",
                };
                let who = format!("its manifest is also {key} of {}, {fate}", cluster.name);
                let patches = if patches.is_empty() { vec![None] } else { patches };
                wishes.entry(site).or_default().extend(patches.into_iter().map(|patch| (patch, who.clone())));
            }
        }
        wishes.retain(|_, all| all.iter().any(|(patch, _)| *patch != all[0].0));
        for ((cluster, planned), obstacles) in self.clusters.iter().zip(&self.plans).zip(&mut *self.obstacles) {
            let Ok((_, plan)) = planned else { continue };
            for it in kustomizations(cluster).filter(|it| plan.moved.contains_key(&it.key())) {
                let own = format!("its manifest is also {} of {},", it.key(), cluster.name);
                let others = wishes.get(&Site::of(it)).into_iter().flatten().filter(|(_, who)| !who.starts_with(&own));
                obstacles
                    .holds
                    .extend(others.min_by_key(|(patch, _)| patch.is_some()).map(|(_, who)| (it.key(), who.clone())));
            }
        }
    }

    /// The files as they are to be, and for each cluster the objects that are new or changed.
    pub fn write(&mut self) -> (Files, Vec<Vec<(String, Value)>>) {
        let (tree, edited) = (self.tree, self.edited());
        let mut by_file = BTreeMap::<&str, Vec<(Position, Value)>>::new();
        edited
            .iter()
            .for_each(|(site, (_, patch))| by_file.entry(&site.file).or_default().push((site.at, patch.clone())));
        let mut files = Files::new();
        for (file, patches) in by_file {
            let before = tree.bytes(file).unwrap_or_default();
            match rewrite::rewrite(&before, &patches) {
                Ok(after) => drop(files.insert(file.to_owned(), Rewritten { before: Some(before), after })),
                Err(failed) => failed.into_iter().for_each(|at| self.give_up(&Site { file: file.to_owned(), at })),
            }
        }
        let mut objects = Vec::new();
        for (planned, obstacles) in self.plans.iter().zip(&mut *self.obstacles) {
            let mut listed = Vec::new();
            if let Ok((home, plan)) = planned {
                match home.place(tree, &plan.new, &mut files) {
                    Ok(placed) => listed.extend(placed.into_iter().map(|(file, it)| (tree.show(&file), it))),
                    Err(why) => obstacles.refusal = Some(why),
                }
                let sites: BTreeSet<&Site> = plan.edits.iter().map(|(site, _)| site).collect();
                listed.extend(
                    sites
                        .into_iter()
                        .filter_map(|it| Some((tree.place(&it.file, it.at.line), edited.get(it)?.0.clone()))),
                );
            }
            objects.push(listed);
        }
        (files, objects)
    }

    /// Each manifest that changes, as it is to be, with the one merge patch that makes it so.
    fn edited(&mut self) -> BTreeMap<Site, (Value, Value)> {
        let mut edited = BTreeMap::new();
        for (cluster, plan, _) in self.each() {
            let objects: BTreeMap<Site, &Object> =
                cluster.appliers.values().chain(&cluster.others).map(|it| (Site::of(it), it)).collect();
            for (site, edit) in &plan.edits {
                let Some(object) = objects.get(site) else { continue };
                let (value, all) = edited.entry(site.clone()).or_insert_with(|| (object.as_written(), json!({})));
                let patch = match edit {
                    Edit::Source(patch) => patch.clone(),
                    Edit::Share(namespaces) => sharing_patch(value, namespaces),
                };
                json_patch::merge(value, &patch);
                // A Kustomization's two edits are in different fields at the top, and a later one holds the earlier.
                patch.as_object().into_iter().flatten().for_each(|(field, change)| all[field] = change.clone());
            }
        }
        edited.retain(|_, (_, patch)| *patch != json!({}));
        edited
    }

    fn give_up(&mut self, site: &Site) {
        let why = "its YAML cannot be edited without changing more; write its sourceRef out, with no merge key and no block of text";
        let place = self.tree.place(&site.file, site.at.line);
        for (cluster, plan, obstacles) in self.each().filter(|(_, plan, _)| plan.edits.iter().any(|(at, _)| at == site))
        {
            let there = Vec::from_iter(kustomizations(cluster).filter(|it| Site::of(it) == *site).map(Object::key));
            if there.is_empty() {
                obstacles.refusal =
                    Some(format!("{place}: its shareWith cannot be added to; write it as a plain list"));
            }
            for key in there {
                match plan.moved.contains_key(&key) {
                    true => drop(obstacles.holds.insert(key, why.to_owned())),
                    false => drop(obstacles.closed.insert(key)),
                }
            }
        }
    }

    pub fn check(&mut self, after: &Checkout) {
        for (cluster, plan, obstacles) in
            self.each().filter(|(_, plan, _)| !(plan.edits.is_empty() && plan.new.is_empty()))
        {
            check::check(cluster, after.clusters.iter().find(|it| it.name == cluster.name), plan, obstacles);
        }
    }
}
