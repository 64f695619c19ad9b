//! Follows Kustomizations as Flux would, from the files that it is given first.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::json;

use super::{
    Gap, Object, Tree,
    kustomize::{Trace, build},
    makers::Makers,
    object::weight,
    sources::{Artifact, Located, Sources, Unread},
    variables::Variables,
};
use crate::{
    cluster::json::text,
    model::{FluxId, Id, Key, Kind},
};

/// The fields of a Kustomization that decide what it builds, besides its source, its path and its variables.
const SHAPING: [&str; 6] = ["targetNamespace", "namePrefix", "nameSuffix", "patches", "components", "commonMetadata"];

#[derive(Default)]
pub struct Rendered {
    pub appliers: BTreeMap<Id, Object>,
    pub others: Vec<Object>,
    /// The appliers that have the name of an earlier one.
    pub repeats: Vec<Object>,
    pub makers: Makers,
    /// The sources that are this checkout, each with a Kustomization that reads it and the directory that is its root.
    pub origins: Vec<(Key, FluxId, String)>,
    pub trace: Trace,
    /// The Kustomizations whose files are not here.
    pub unread: Vec<(Id, Gap)>,
    /// The files of some Kustomization are.
    pub has_followed: bool,
}

pub struct Renderer<'a> {
    pub tree: &'a Tree,
    pub sources: Sources<'a>,
    pub default_namespace: &'a str,
}

impl Renderer<'_> {
    /// `starts` are files and directories of the tree.
    pub fn render<'s>(&self, starts: impl IntoIterator<Item = &'s str>) -> Rendered {
        let (mut rendered, mut pending, mut built) = (Rendered::default(), VecDeque::new(), BTreeSet::new());
        let (mut config_maps, mut put_off, whole) = (BTreeMap::new(), BTreeSet::new(), Artifact::of(""));
        let first = starts.into_iter().flat_map(|start| build(self.tree, &whole, start, None, &mut rendered.trace));
        let mut objects: Vec<Object> = first.collect();
        loop {
            for mut object in objects.drain(..) {
                if object.key().namespace.is_empty() {
                    object.set_metadata(json!({"namespace": self.default_namespace}));
                    object.is_unplaced = true;
                }
                match (object.applier(), object.kind()) {
                    (Some(id), _) => pending.extend(rendered.add(id, object)),
                    (_, "ConfigMap") => drop(config_maps.insert(object.key(), object.value["data"].clone())),
                    _ => {
                        self.sources.learn(&object, &mut rendered.makers);
                        rendered.trace.gaps.extend(object.templates());
                        rendered.others.push(object);
                    }
                }
            }
            let Some((id, applier)) = pending.pop_front().and_then(|id| rendered.appliers.get_key_value(&id)) else {
                return rendered;
            };
            // What makes its artifact may be applied by one that is still pending.
            if rendered.makers.lacks_artifact_of(applier) && put_off.insert(id.clone()) {
                pending.push_back(id.clone());
                continue;
            }
            let (spec, variables) = (applier.spec(), Variables::of(applier, &config_maps));
            match self.sources.locate(applier, &rendered.makers) {
                Ok(Located { artifact, path, origins }) => {
                    rendered.origins.extend(origins.into_iter().map(|(source, root)| (id.key.clone(), source, root)));
                    rendered.has_followed = true;
                    if built.insert(format!("{artifact:?}{path}{variables:?}{}", json!(SHAPING.map(|it| &spec[it])))) {
                        objects = build(self.tree, &artifact, &path, Some(applier), &mut rendered.trace);
                    }
                }
                Err(Unread::Absent(why)) => {
                    rendered.unread.push((id.clone(), Gap::nothing(format!("{}: {id} {why}", applier.place))));
                }
                Err(Unread::Unknown(why)) => {
                    let gap =
                        Gap::within(format!("{}: {id} {why}", applier.place), None, text(spec, "/targetNamespace"));
                    rendered.unread.push((id.clone(), gap));
                }
            }
            for object in &mut objects {
                variables.substitute(self.tree, &mut object.value);
                if let Some(annotations) = spec["commonMetadata"].get("annotations").filter(|it| it.is_object())
                    && self.tree.spend(weight(annotations))
                {
                    object.set_metadata(json!({"annotations": annotations}));
                }
                object.parent = Some(id.key.clone());
                object.doubt = object.doubt.take().or_else(|| applier.doubt.clone());
            }
        }
    }
}

impl Rendered {
    /// Returns the Kustomization to follow. One with a `kubeConfig` applies its objects to another cluster.
    fn add(&mut self, id: Id, object: Object) -> Option<Id> {
        let Some(first) = self.appliers.get_mut(&id) else {
            let is_followed = id.kind == Kind::Kustomization && object.spec()["kubeConfig"].is_null();
            self.appliers.insert(id.clone(), object);
            return is_followed.then_some(id);
        };
        if first.spec()["dependsOn"] != object.spec()["dependsOn"] {
            let why =
                format!("{}: {id} is defined again, with another dependsOn than at {}", object.place, first.place);
            self.trace.gaps.push(Gap::nothing(why.clone()));
            first.doubt = Some(why);
        }
        self.repeats.push(object);
        None
    }
}
