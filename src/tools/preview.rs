//! What applying manifests would change. It only reads from the server, and builds where it runs.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Seek,
    path::Path,
};

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    bundler::{
        Given, Workshop,
        preview::{self, Built, Content},
    },
    client::Client,
    content::archive,
    model::{
        Bundle, Consumer, Hold, Id, Key, Kind, Object, ProblemCode,
        catalog::{Catalog, Declared, revisions},
        contents::FileDiff,
        limits::Limits,
    },
    support::{clock, disk, hash::random_id, work},
    tools::explain::{
        files,
        impact::{self, Changes, Impact},
    },
};

#[derive(Serialize)]
pub struct Preview {
    pub objects: Vec<ObjectDiff>,
    /// The ConfigMaps and Secrets whose values cannot be read back.
    pub uncompared: Vec<String>,
    /// The objects that keep an operator's hold.
    pub held: Vec<Held>,
    pub bundles: Vec<BundleDiff>,
    pub consumers: Vec<Impact>,
    /// The Bundles that cannot be built, and why.
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct ObjectDiff {
    pub object: String,
    pub created: bool,
    pub patch: String,
}

#[derive(Serialize)]
pub struct Held {
    pub object: String,
    pub holds: Vec<Hold>,
}

#[derive(Serialize)]
pub struct BundleDiff {
    pub namespace: String,
    pub name: String,
    pub from: Option<String>,
    pub to: String,
    pub files: Vec<FileDiff>,
}

/// The server's objects, and the same with the manifests applied.
pub struct Proposal {
    before: Catalog,
    after: Catalog,
    objects: Vec<ObjectDiff>,
    uncompared: BTreeSet<Id>,
    held: Vec<Held>,
    /// What is built; the caller may point its includes elsewhere.
    pub to_build: Catalog,
}

impl Proposal {
    pub async fn new(client: &Client, manifests: Vec<Declared>) -> anyhow::Result<Self> {
        let (mut before, mut uncompared) = (Catalog::default(), BTreeSet::new());
        client.list::<Bundle>(None).await?.items.into_iter().for_each(|bundle| before.put(bundle));
        client.list::<Consumer>(None).await?.items.into_iter().for_each(|consumer| before.put(consumer));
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
        let (mut after, mut objects, mut held) = (before.clone(), Vec::new(), Vec::new());
        for declared in manifests {
            let id = declared.object.id();
            after.apply(declared, random_id(), clock::now()).map_err(anyhow::Error::msg)?;
            let (old, Some(object)) = (before.get(&id), after.get(&id)) else { continue };
            let patch = files::patch(&old.map(shown).transpose()?.unwrap_or_default(), &shown(object)?);
            if !patch.is_empty() && (old.is_some() || !uncompared.contains(&id)) {
                objects.push(ObjectDiff { object: id.to_string(), created: old.is_none(), patch });
            }
            let holds = object.operator_holds();
            held.extend((!holds.is_empty()).then(|| Held { object: id.to_string(), holds }));
        }
        Ok(Self { to_build: after.clone(), before, after, objects, uncompared, held })
    }

    pub async fn preview(
        self,
        client: &Client,
        given: Given,
        work_dir: &Path,
        limits: Limits,
    ) -> anyhow::Result<Preview> {
        let mut served = Served { client, work_dir, limits, fetched: BTreeMap::new() };
        let touched = impact::touched_bundles(&self.before, &self.to_build);
        let is_built = |key: &&Key| self.after.bundle(key).is_some_and(|bundle| !bundle.is_held());
        let keys: BTreeSet<Key> = touched.iter().filter(is_built).cloned().collect();
        let included = keys.iter().flat_map(|key| self.to_build.included_by(key));
        let needed: BTreeSet<Key> = included.chain(touched.iter().cloned()).collect();
        let mut contents = BTreeMap::new();
        for bundle in needed.difference(&keys).filter_map(|key| self.after.bundle(key)) {
            let wanted = if bundle.spec.pin.is_empty() { revisions::served(bundle) } else { Ok(&*bundle.spec.pin) };
            contents.insert(bundle.metadata.key(), served.content(&bundle.metadata.key(), wanted).await?);
        }
        contents.extend(
            preview::build(&self.to_build, &keys, &contents, &mut Workshop::new(&given, work_dir, limits, false)).await,
        );

        let (mut bundles, mut errors) = (Vec::new(), Vec::new());
        let mut changes = Changes { uncompared: self.uncompared, ..Changes::default() };
        for (key, content) in contents.into_iter().filter(|(key, _)| touched.contains(key)) {
            let from = self.before.bundle(&key).and_then(|bundle| revisions::served(bundle).ok());
            let is_idle = |bundle: &Bundle| bundle.spec.suspend && bundle.spec.pin.is_empty();
            let new = match content {
                _ if self.after.bundle(&key).is_some_and(|bundle| is_idle(bundle)) => continue,
                Ok(new) if from == Some(&new.revision) => continue,
                Ok(new) => new,
                Err(why) => {
                    errors.push(format!("Bundle {key} cannot be built: {why}"));
                    continue;
                }
            };
            let old = match from {
                Some(from) => served.content(&key, Ok(from)).await?.map_err(anyhow::Error::msg)?.files,
                None => Default::default(),
            };
            let compare = move || files::differing(&old, &new.files).map(files::Pair::diff).collect();
            let files: std::io::Result<Vec<FileDiff>> = work::blocking(compare).await;
            let files = files?;
            changes.files.insert(key.clone(), files.iter().map(|file| file.path.clone()).collect());
            let (from, to) = (from.map(str::to_owned), new.revision);
            bundles.push(BundleDiff { namespace: key.namespace, name: key.name, from, to, files });
        }
        Ok(Preview {
            objects: self.objects,
            uncompared: changes.uncompared.iter().map(Id::to_string).collect(),
            held: self.held,
            bundles,
            consumers: impact::consumers(&self.before, &self.after, &changes),
            errors,
        })
    }
}

/// What is compared of an object. Never its metadata: kubectl copies a Secret's values there.
fn shown(object: &Object) -> anyhow::Result<String> {
    let gist = match object {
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
    };
    Ok(serde_saphyr::to_string(&gist)?)
}

/// The server's revisions, each downloaded once.
struct Served<'a> {
    client: &'a Client,
    work_dir: &'a Path,
    limits: Limits,
    fetched: BTreeMap<String, Content>,
}

impl Served<'_> {
    async fn content(&mut self, key: &Key, wanted: Result<&str, String>) -> anyhow::Result<Built> {
        let id = Id::new(Kind::Bundle, key.clone());
        let wanted = match wanted {
            Ok(wanted) => wanted,
            Err(why) => return Ok(Err(format!("{id} {why}"))),
        };
        if let Some(known) = self.fetched.get(wanted) {
            return Ok(Ok(known.clone()));
        }
        let history = match self.client.revisions(key).await {
            Err(error) if error.is(ProblemCode::NotFound) => Vec::new(),
            history => history?,
        };
        let Some(record) = history.iter().find(|record| record.revision == wanted) else {
            return Ok(Err(format!("{id} has no retained revision {wanted:?}; sheaf history -o yaml lists them")));
        };
        let (scratch, limits) = (self.work_dir.to_owned(), self.limits);
        let mut file = disk::unnamed_file(&scratch)?;
        self.client.archive(&id, record, tokio::fs::File::from_std(file.try_clone()?)).await?;
        file.rewind()?;
        let files = work::blocking(move || archive::unpack(file, &scratch, &limits)).await?;
        let content =
            Content { revision: wanted.to_owned(), files, empty_directories: record.empty_directories.clone() };
        self.fetched.insert(wanted.to_owned(), content.clone());
        Ok(Ok(content))
    }
}
