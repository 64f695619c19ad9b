//! The Bundles of one cluster: one for each source that is read, and with `--split` one for each Kustomization.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{Edit, Site, source_of};
use crate::{
    cluster::json::key_of,
    model::{FluxId, FluxKind, Key, path},
    tools::{
        checkout::{Deployed, Maker, Object, is_unresolved},
        import::{
            Draft, Imported, bundle, checked, generator, items,
            ordered::{claim, objects},
            repository, text,
        },
    },
};

/// The annotation by which a later import finds the Bundle of a source.
const IMPORTED_FROM: &str = "sheaf.dev/imported-from";
const SUFFIX: &str = "-bundle";
const NARROW_SUFFIX: &str = "-files";

pub struct Bundles<'a> {
    cluster: &'a Deployed,
    /// The sources that some Kustomization goes on reading.
    staying: BTreeSet<FluxId>,
    of_source: BTreeMap<FluxId, Result<Key, String>>,
    /// The place in `new` of each Bundle, or of the BundleSet that makes it.
    places: BTreeMap<Key, usize>,
    readers: BTreeMap<Key, BTreeSet<String>>,
    /// The names of ExternalArtifacts.
    pub taken: BTreeSet<Key>,
    pub new: Vec<Value>,
    /// Each new Bundle that should have the same files as a source.
    pub replacing: Vec<(Key, FluxId)>,
    pub warnings: Vec<String>,
}

fn label_of(source: &FluxId) -> String {
    format!("{}/{}", text(&json!(source.kind), ""), source.key.name)
}

pub fn is_narrow(maker: &Maker) -> bool {
    items(&maker.recipe["includes"]).any(|include| items(&include["kustomize"]).next().is_some())
}

impl<'a> Bundles<'a> {
    pub fn new(cluster: &'a Deployed, staying: BTreeSet<FluxId>, read: impl Iterator<Item = FluxId>) -> Self {
        let read = read.filter(|source| source.kind == FluxKind::ExternalArtifact).map(|source| source.key);
        let taken = read.chain(cluster.makers.keys().cloned()).collect();
        let (of_source, places, readers, new, replacing, warnings) = Default::default();
        Self { cluster, staying, of_source, places, readers, taken, new, replacing, warnings }
    }

    /// The Bundle with all of a source's files, or why there can be none.
    pub fn whole(&mut self, source: &FluxId) -> Result<Key, String> {
        if let Some(known) = self.of_source.get(source) {
            return known.clone();
        }
        let made = match (source.kind, self.cluster.makers.get(&source.key)) {
            (FluxKind::ExternalArtifact, Some(maker)) if maker.is_generator() => self.of_generator(source, maker),
            (FluxKind::ExternalArtifact, Some(_)) => Ok(source.key.clone()),
            (FluxKind::ExternalArtifact, None) => Err(format!("nothing in the checkout is seen to make {source}")),
            _ => self.earlier(source).or_else(|| self.of_repository(source)).map_or_else(|| self.wrapper(source), Ok),
        };
        self.of_source.insert(source.clone(), made.clone());
        made
    }

    /// The one that an earlier import has made.
    fn earlier(&self, source: &FluxId) -> Option<Key> {
        let label = label_of(source);
        let is_meant = |it: &&Object| {
            it.value["metadata"]["annotations"][IMPORTED_FROM] == *label && it.key().namespace == source.key.namespace
        };
        self.cluster.others.iter().find(is_meant).map(Object::key)
    }

    /// The source's own name, where that is free, makes for the smallest edits.
    fn name_for(&mut self, source: &FluxId) -> Key {
        let suffix = if self.taken.contains(&source.key) { SUFFIX } else { "" };
        source.key.sibling(&claim(&mut self.taken, &source.key, suffix))
    }

    fn add(&mut self, key: &Key, mut object: Value, source: Option<&FluxId>) -> Result<Key, String> {
        if object.to_string().contains("${") {
            return Err("its Bundle would hold a variable whose value is not in the checkout".into());
        }
        if let Some(source) = source {
            object["metadata"]["annotations"][IMPORTED_FROM] = label_of(source).into();
        }
        checked(&object)?;
        self.replacing.extend(source.map(|source| (key.clone(), source.clone())));
        self.places.insert(key.clone(), self.new.len());
        self.new.push(object);
        Ok(key.clone())
    }

    fn wrapper(&mut self, source: &FluxId) -> Result<Key, String> {
        let key = self.name_for(source);
        self.add(&key, objects::wrapper(source, &key, BTreeSet::new()), Some(source))
    }

    /// One that polls Git itself. Beside a Kustomization that stays, it could have a commit before that does.
    fn of_repository(&mut self, source: &FluxId) -> Option<Key> {
        let is_meant = |it: &&Object| it.kind() == "GitRepository" && it.key() == source.key;
        let object = self.cluster.others.iter().find(is_meant).filter(|_| source.kind == FluxKind::GitRepository)?;
        let written = object.as_written();
        if self.staying.contains(source) || !written["sops"].is_null() || written["spec"].to_string().contains("${") {
            return None;
        }
        let draft = repository::draft(&source_of(object, &object.value), &mut Imported::default())?;
        bundle(&draft, &source.key, &BTreeMap::new(), None).ok()?;
        let key = self.name_for(source);
        let made = self.add(&key, bundle(&draft, &key, &BTreeMap::new(), None).ok()?, Some(source)).ok()?;
        let advice = "add its ExternalArtifact to the Receivers and Alerts that name the GitRepository, which stays. That needs Flux 2.8 and, in a Receiver, apiVersion: source.toolkit.fluxcd.io/v1";
        self.warnings.push(format!("Bundle {key} polls Git itself; {advice}"));
        Some(made)
    }

    /// The generator keeps its names, so that nothing is pruned and no name changes hands.
    fn of_generator(&mut self, source: &FluxId, maker: &Maker) -> Result<Key, String> {
        let member = source.key.sibling(&format!("{}{SUFFIX}", source.key.name));
        let is_set = |it: &Maker| it.object.kind() == "BundleSet" && it.directory == maker.directory;
        if let Some(earlier) =
            self.earlier(source).or(self.cluster.makers.get(&member).is_some_and(is_set).then(|| member.clone()))
        {
            return Ok(earlier);
        }
        let generator = source_of(&maker.object, &maker.object.value);
        generator::check(&generator).map_err(|why| format!("{}: {why}", generator.label()))?;
        let mut warnings = Vec::new();
        let draft = generator::draft(&generator, maker.index, &mut warnings)?;
        let name = maker.recipe["name"].as_str().unwrap_or_default();
        let made = match &maker.directory {
            Some(directory) if name != source.key.name || self.taken.contains(&member) => {
                Err(format!("a BundleSet could not name a Bundle {:?} for {directory:?}; rename that", member.name))
            }
            Some(_) => self.member(&draft, &member),
            None => {
                let key = self.name_for(source);
                self.of_draft(&draft, &key).and_then(|object| self.add(&key, object, Some(source)))
            }
        };
        warnings.retain(|it| made.is_ok() && !self.warnings.contains(it));
        self.warnings.extend(warnings);
        made.map_err(|why| format!("{}: {why}", draft.label))
    }

    fn member(&mut self, draft: &Draft, member: &Key) -> Result<Key, String> {
        let template = member.sibling(&format!("{}{SUFFIX}", draft.replaces.key.name));
        if !self.places.contains_key(&template) {
            let set = self.of_draft(draft, &template)?;
            if self
                .cluster
                .others
                .iter()
                .map(|it| &it.value)
                .chain(&self.new)
                .any(|it| it["kind"] == "BundleSet" && key_of(it) == key_of(&set))
            {
                return Err(format!("another BundleSet is named {} already; rename one", key_of(&set)));
            }
            self.add(&template, set, None)?;
        }
        self.places.extend(self.places.get(&template).map(|place| (member.clone(), *place)));
        self.taken.insert(member.clone());
        Ok(member.clone())
    }

    /// A source of another namespace can be read only through a Bundle there.
    fn of_draft(&mut self, draft: &Draft, key: &Key) -> Result<Value, String> {
        let mut bundles_of = BTreeMap::new();
        for source in draft.sources().filter(|source| source.key.namespace != key.namespace) {
            // Generators may read each other's artifacts, and would lead back here.
            self.of_source.insert(draft.replaces.clone(), Err("generators read each other's artifacts".into()));
            self.staying.insert(source.clone());
            let shared = self.whole(source)?;
            self.share(&shared, &key.namespace);
            bundles_of.insert(source.clone(), shared);
        }
        bundle(draft, key, &bundles_of, None)
    }

    /// A Bundle of just what a Kustomization reads in `whole`, or why that cannot be told.
    pub fn narrow(&mut self, kustomization: &Object, whole: &Key) -> Result<Key, String> {
        let (key, directories) = (kustomization.key(), directories(self.cluster, kustomization)?);
        let namespace = Some(&whole.namespace).filter(|it| **it != key.namespace);
        let include =
            json!({"name": "source", "bundle": {"name": whole.name, "namespace": namespace}, "kustomize": directories});
        let narrow = key.sibling(&claim(&mut self.taken, &key, NARROW_SUFFIX));
        self.add(&narrow, objects::object("Bundle", &narrow, &Value::Null, json!({"includes": [include]})), None)?;
        self.share(whole, &key.namespace);
        Ok(narrow)
    }

    pub fn share(&mut self, bundle: &Key, namespace: &str) {
        if bundle.namespace != namespace {
            self.readers.entry(bundle.clone()).or_default().insert(namespace.to_owned());
        }
    }

    /// Fills in the `shareWith` of the new Bundles, and returns the edits for those that the checkout has already.
    pub fn finish_sharing(&mut self) -> Vec<(Site, Edit)> {
        let mut edits = Vec::new();
        for (bundle, namespaces) in std::mem::take(&mut self.readers) {
            if let Some(new) = self.places.get(&bundle).and_then(|place| self.new.get_mut(*place)) {
                let patch = super::sharing_patch(new, &namespaces);
                json_patch::merge(new, &patch);
            } else if let Some(maker) = self.cluster.makers.get(&bundle) {
                edits.push((Site::of(&maker.object), Edit::Share(namespaces)));
            }
        }
        edits
    }
}

/// Its path and its components, as patches have left them.
fn directories(cluster: &Deployed, kustomization: &Object) -> Result<Vec<String>, String> {
    let (spec, written) = (kustomization.spec(), kustomization.as_written());
    let has_variable =
        |spec: &Value| items(&spec["components"]).chain([&spec["path"]]).filter_map(Value::as_str).any(is_unresolved);
    if has_variable(spec) || has_variable(&written["spec"]) {
        return Err("a variable is in its path or its components".into());
    }
    if spec["ignoreMissingComponents"] == true && items(&spec["components"]).next().is_some() {
        return Err("with ignoreMissingComponents, a component may come and go".into());
    }
    let id = kustomization.applier();
    if cluster.unread.iter().any(|(unread, gap)| Some(unread) == id.as_ref() && gap.holds_nothing()) {
        return Err("its path is not there".into());
    }
    let root = path::clean(text(spec, "/path"))?;
    let components = items(&spec["components"]).map(|it| path::clean(&path::join(&root, text(it, ""))));
    let all = [Ok(root.clone())].into_iter().chain(components);
    all.map(|it| it.map(|directory| if directory.is_empty() { ".".into() } else { directory })).collect()
}
