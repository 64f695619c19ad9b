//! What applying manifests would change. It only reads from the server, and builds and renders where it runs.
//!
//! `sets` settles the members, `bundles` builds, `appliers` finds who reads a change, and `compare` renders both sides.
//! All that is shown of an object or a file passes through `conceal`.

mod appliers;
mod bundles;
mod compare;
mod conceal;
pub mod flux;
mod report;
mod sets;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use self::{bundles::Shelf, compare::Renderer, conceal::Veil};
use crate::{
    bundler::{Given, StandIns, Workshop},
    client::Client,
    model::{
        Bundle, Consumer, Id, Kind, Object, ProblemCode,
        catalog::{Catalog, Declared},
        limits::Limits,
    },
    support::{clock, hash::random_id},
};
pub use report::*;

pub struct Settings<'a> {
    pub given: Given,
    pub stand_ins: StandIns,
    pub work_dir: &'a Path,
    pub limits: Limits,
    pub kustomize: PathBuf,
    pub flux: flux::Places,
    pub shows_secret_files: bool,
}

/// The server's objects, and the same with the manifests applied.
pub struct Proposal {
    before: Catalog,
    pub after: Catalog,
    uncompared: BTreeSet<Id>,
    preview: Preview,
}

impl Proposal {
    pub async fn new(client: &Client, manifests: Vec<Declared>) -> anyhow::Result<Self> {
        let (mut before, mut uncompared) = (Catalog::default(), BTreeSet::new());
        client.list::<Bundle>(None).await?.items.into_iter().for_each(|bundle| before.put(bundle));
        client.list::<Consumer>(None).await?.items.into_iter().for_each(|consumer| before.put(consumer));
        for kind in [Kind::BundleSet, Kind::Kustomization] {
            match client.list_as::<Value>(kind, None).await {
                Ok(list) => {
                    list.items.into_iter().try_for_each(|it| Object::deserialize(kind, it).map(|it| before.put(it)))?
                }
                // These take rights of their own.
                Err(error) if error.is(ProblemCode::Forbidden) || error.is(ProblemCode::NotFound) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let ids = manifests.iter().map(|declared| declared.object.id());
        for id in ids.filter(|id| before.get(id).is_none()).collect::<Vec<_>>() {
            let is_data = matches!(id.kind, Kind::ConfigMap | Kind::Secret);
            match client.get_as::<Value>(&id).await {
                Ok(found) => {
                    before.put(Object::deserialize(id.kind, found)?);
                    uncompared.extend((id.kind == Kind::Secret).then_some(id));
                }
                Err(error) if error.is(ProblemCode::NotFound) => {}
                Err(error) if error.is(ProblemCode::Forbidden) && is_data => drop(uncompared.insert(id)),
                Err(error) => return Err(error.into()),
            }
        }
        let (mut after, mut preview) = (before.clone(), Preview::default());
        for declared in manifests {
            let id = declared.object.id();
            after.apply(declared, random_id(), clock::now()).map_err(anyhow::Error::msg)?;
            let (old, Some(object)) = (before.get(&id), after.get(&id)) else { continue };
            if old.is_some() || !uncompared.contains(&id) {
                preview.objects.extend(object_diff(old, object)?);
            }
            let holds = object.operator_holds();
            preview.held.extend((!holds.is_empty()).then(|| Held { object: id.to_string(), holds }));
        }
        preview.uncompared = uncompared.iter().map(Id::to_string).collect();
        Ok(Self { before, after, uncompared, preview })
    }

    pub async fn preview(self, client: &Client, settings: Settings<'_>) -> anyhow::Result<Preview> {
        let Self { before, mut after, uncompared, mut preview } = self;
        let Settings { given, stand_ins, work_dir, limits, kustomize, flux, shows_secret_files } = settings;
        let workshop = Workshop::new(&given, work_dir, limits, false);
        let mut shelf = Shelf::new(client, &before, workshop, stand_ins, work_dir, limits);
        let held = sets::settle_all(&mut shelf, &mut after, &mut preview).await?;
        let files = shelf.build_changes(&after, shows_secret_files, &mut preview).await?;
        let renderer = Renderer::new(kustomize, work_dir).await;
        let change = appliers::Change { before: &before, after: &after, held, files, uncompared };
        change.follow(&mut shelf, &renderer, flux, &mut preview).await?;
        Ok(preview)
    }
}

/// Nothing if the spec is the same.
fn object_diff(old: Option<&Object>, new: &Object) -> anyhow::Result<Option<ObjectDiff>> {
    let patch = Veil::default().patch(old.map(shown).as_ref(), Some(&shown(new)))?;
    Ok((!patch.is_empty()).then(|| ObjectDiff { object: new.id().to_string(), created: old.is_none(), patch }))
}

/// What is compared of an object. Never its metadata: kubectl copies a Secret's values there.
fn shown(object: &Object) -> Value {
    match object {
        Object::Bundle(bundle) => json!({"spec": bundle.spec}),
        Object::BundleSet(set) => json!({"spec": set.spec}),
        Object::Consumer(consumer) => json!({"spec": consumer.spec}),
        Object::Kustomization(object) => json!({"spec": object.spec}),
        Object::HelmRelease(object) => json!({"spec": object.spec}),
        Object::ConfigMap(map) if map.binary_data.is_empty() => json!({"data": map.data}),
        Object::ConfigMap(map) => json!({"data": map.data, "binaryData": map.binary_data}),
        Object::Secret(secret) => {
            json!({"keys": secret.keys.iter().chain(secret.data.keys()).collect::<BTreeSet<_>>()})
        }
    }
}
