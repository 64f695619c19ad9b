//! Directories that stand in for sources, as `--source NAME=DIR` names them.

use std::collections::BTreeSet;

use crate::model::{
    Bundle, BundleSet, Id, Include, Kind, LocalId, Metadata, catalog::Catalog, git_url::GitUrl, set::Mark,
};

/// The name of an include counts only in the objects that the user gave and in their members, and the name of a source
/// only in their namespaces.
pub struct StandIns {
    named: Vec<(String, LocalId)>,
    given: BTreeSet<Id>,
}

impl StandIns {
    pub fn new(named: Vec<(String, LocalId)>, given: BTreeSet<Id>) -> Self {
        Self { named, given }
    }

    /// A name that stands for nothing in `catalog`.
    pub fn unused(&self, catalog: &Catalog) -> Option<&str> {
        let in_bundle = |name: &str, bundle: &Bundle| {
            bundle.spec.includes.iter().any(|include| self.names(name, include, Kind::Bundle, &bundle.metadata))
        };
        let in_set = |name: &str, set: &BundleSet| {
            // What a capture makes of a name is not known yet.
            let may_name = |it: &Include| it.name.contains('{') || self.names(name, it, Kind::BundleSet, &set.metadata);
            self.names_source(name, set) || set.spec.bundle.spec.includes.iter().any(may_name)
        };
        self.named
            .iter()
            .map(|(name, _)| name.as_str())
            .find(|name| !catalog.bundles().any(|it| in_bundle(name, it)) && !catalog.all().any(|it| in_set(name, it)))
    }

    /// `catalog`, with each include and each set that is meant pointed at its directory.
    pub fn placed_in(&self, catalog: &Catalog) -> Catalog {
        let mut placed = catalog.clone();
        for (name, files) in &self.named {
            for set in catalog.all::<BundleSet>().filter(|set| self.names_source(name, set)) {
                let mut set = BundleSet::clone(set);
                set.spec.local = Some(*files);
                placed.put(set);
            }
            for mut bundle in placed.clone().bundles().map(|bundle| Bundle::clone(bundle)) {
                let set = Mark::set_of(&bundle.metadata).and_then(|key| catalog.set(&key));
                for include in &mut bundle.spec.includes {
                    let through_set = set.is_some_and(|set| {
                        self.names(name, include, Kind::BundleSet, &set.metadata)
                            || (self.names_source(name, set) && has_source_of(include, set))
                    });
                    if through_set || self.names(name, include, Kind::Bundle, &bundle.metadata) {
                        include.local = Some(*files);
                    }
                }
                placed.put(bundle);
            }
        }
        placed
    }

    fn names(&self, name: &str, include: &Include, kind: Kind, owner: &Metadata) -> bool {
        (include.name == name && self.given.contains(&Id::new(kind, owner.key())))
            || self.names_object(name, include, owner)
    }

    /// Whether it names the Flux source or the Bundle that `include` reads.
    fn names_object(&self, name: &str, include: &Include, owner: &Metadata) -> bool {
        let source = include.flux.as_ref().map(|it| &*it.name).or(include.bundle.as_ref().map(|it| &*it.name));
        source == Some(name) && self.given.iter().any(|id| id.key.namespace == owner.namespace)
    }

    /// A set looks where its members read, so one name stands for both.
    fn names_source(&self, name: &str, set: &BundleSet) -> bool {
        let is_given = self.given.contains(&Id::new(Kind::BundleSet, set.metadata.key()));
        let is_shared = |include: &Include| include.name == name && has_source_of(include, set);
        (is_given && (set.metadata.name == name || set.spec.bundle.spec.includes.iter().any(is_shared)))
            || self.names_object(name, &set.source(), &set.metadata)
    }
}

/// The same Flux source, the same Bundle, or the same ref of one repository.
fn has_source_of(include: &Include, set: &BundleSet) -> bool {
    let repository = |url: &str| GitUrl::parse(url).ok().and_then(|it| it.repository()).unwrap_or_else(|| url.into());
    let place = |it: &Include| {
        let git = it.git.as_ref().map(|git| (repository(&git.url), git.reference.clone()));
        let flux = it.flux.as_ref().map(|flux| flux.resolve(&set.metadata));
        (git, flux, it.bundle.as_ref().map(|bundle| bundle.resolve(&set.metadata)))
    };
    place(include) == place(&set.source())
}
