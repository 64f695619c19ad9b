//! The survey of a cluster. It only reads, and goes on without what the user may not read.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::Deployment;
use serde_json::Value;

use super::{
    Survey,
    installation::{self, Workload},
    waiting::awaited,
};
use crate::{
    cluster::{Address, ApiResource, Cluster, Error, built_in, discovery::Discovery},
    model::{Duration, FluxTargetKind, Key, Kind, flux::Collection},
    tools::{checkout::Gap, install},
};

/// What `Cluster::connect_as_user` calls the cluster of the pod that it runs in.
const OWN_CLUSTER: &str = "this cluster";

/// Why there is nothing to report on.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}; check the kubeconfig and --context, or read a checkout with -f DIR")]
    Cluster(#[from] Error),
    #[error(
        "the cluster has neither Kustomizations nor HelmReleases among its kinds; install Flux, or name another --context"
    )]
    NoFlux,
    #[error("{0}; name a namespace that you may read with -n, or ask for the right to list Flux's objects")]
    Denied(String),
    #[error(transparent)]
    Manifests(#[from] install::Error),
}

struct Reader {
    discovery: Discovery,
    survey: Survey,
    /// `None` for a kind that is not served.
    resources: BTreeMap<Collection, Option<ApiResource>>,
    /// Each list that was tried, by namespace, with why it failed. The empty namespace is the whole cluster.
    tried: BTreeMap<(Collection, String), Option<String>>,
}

/// Without `namespaces` it is about the whole cluster, or about the kubeconfig's namespace if the user may list no more.
pub async fn survey(cluster: Cluster, name: String, namespaces: &[String]) -> Result<Survey, Failure> {
    let is_beside_flux = name == OWN_CLUSTER && cluster.default_namespace() == "flux-system";
    let survey = Survey { name, is_live: true, namespaces: namespaces.to_vec(), ..Survey::default() };
    let (resources, tried) = Default::default();
    let mut reader = Reader { discovery: Discovery::new(cluster), survey, resources, tried };
    reader.survey.installation = installation::read(&reader.discovery, is_beside_flux).await?;
    match reader.read_appliers().await {
        // Sheaf also works without Flux.
        Err(Failure::NoFlux) if reader.survey.installation.is_some() => {
            reader.survey.notes.push(Failure::NoFlux.to_string());
        }
        read => read?,
    }
    reader.read_needs().await?;
    reader.read_controllers().await;
    Ok(reader.finish())
}

fn resource_of(collection: Collection) -> ApiResource {
    match collection {
        Collection::Objects(kind) => kind.into(),
        Collection::Sources(kind) => kind.into(),
    }
}

impl Reader {
    async fn resource(&mut self, collection: Collection) -> Result<Option<ApiResource>, Error> {
        if let Some(known) = self.resources.get(&collection) {
            return Ok(known.clone());
        }
        let wanted = resource_of(collection);
        let served = self.discovery.find_kind(&wanted.api_version, &wanted.kind).await?;
        if let Some(older) = served.as_ref().filter(|it| it.api_version != wanted.api_version) {
            self.survey.notes.push(format!(
                "the cluster serves {} as {}, and Sheaf's server needs {}; upgrade Flux before you install Sheaf",
                wanted.plural, older.api_version, wanted.api_version
            ));
        }
        self.resources.insert(collection, served.clone());
        Ok(served)
    }

    /// Lists it once, and tells whether that worked. Of ConfigMaps and Secrets it asks only for the metadata.
    async fn list(&mut self, collection: Collection, namespace: &str) -> Result<bool, Error> {
        let outcome = |namespace: &str| self.tried.get(&(collection, namespace.to_owned())).map(Option::is_none);
        if let Some(is_listed) = outcome("").filter(|is_listed| *is_listed).or(outcome(namespace)) {
            return Ok(is_listed);
        }
        let resource = self.resource(collection).await?;
        let (cluster, survey) = (&self.discovery.cluster, &mut self.survey);
        let take = |object: Value| survey.take(collection, &object);
        let listed = match (resource, collection) {
            (None, _) => Ok(()),
            (Some(resource), Collection::Objects(Kind::ConfigMap | Kind::Secret)) => {
                cluster.list_metadata(&resource, namespace).await.map(|all| all.into_iter().for_each(take))
            }
            (Some(resource), _) => cluster.list_each(&resource, namespace, "", take).await,
        };
        let why = match listed {
            Err(error) if error.is_unanswered() || matches!(error, Error::Unauthenticated(_)) => return Err(error),
            Err(Error::Forbidden(_)) => Some("you may not".to_owned()),
            listed => listed.err().map(|error| error.to_string()),
        };
        Ok(self.tried.entry((collection, namespace.to_owned())).or_insert(why).is_none())
    }

    async fn read_appliers(&mut self) -> Result<(), Failure> {
        let mut served = Vec::new();
        for collection in FluxTargetKind::ALL.map(|kind| Collection::Objects(kind.into())) {
            served.extend(self.resource(collection).await?.map(|_| collection));
        }
        if served.is_empty() {
            return Err(Failure::NoFlux);
        }
        let mut has_listed = false;
        if self.survey.namespaces.is_empty() {
            for &collection in &served {
                has_listed |= self.list(collection, "").await?;
            }
            if !has_listed {
                self.survey.namespaces.push(self.discovery.cluster.default_namespace().to_owned());
            }
        }
        let namespaces = self.survey.namespaces.clone();
        for namespace in &namespaces {
            for &collection in &served {
                has_listed |= self.list(collection, namespace).await?;
            }
        }
        if !has_listed {
            let why = self.tried.values().flatten().next().map_or("", String::as_str);
            let namespaces = namespaces.join(", ");
            return Err(Failure::Denied(format!("cannot list Kustomizations or HelmReleases in {namespaces}: {why}")));
        }
        // Dependencies and health checks lead into other namespaces.
        loop {
            let known = self.survey.appliers.iter().filter_map(|id| self.survey.fleet.applier(id));
            let named = known.flat_map(|it| it.dependencies().map(|(id, _)| id).chain(awaited(it)));
            let wanted: BTreeSet<_> = named.map(|id| (Collection::Objects(id.kind), id.key.namespace)).collect();
            let before = self.tried.len();
            for (collection, namespace) in wanted {
                self.list(collection, &namespace).await?;
            }
            if self.tried.len() == before {
                return Ok(());
            }
        }
    }

    /// The sources and the Consumers, and the values of those that have failed.
    async fn read_needs(&mut self) -> Result<(), Error> {
        let (mut common, mut values) = (BTreeSet::new(), BTreeSet::new());
        for applier in self.survey.appliers.iter().filter_map(|id| self.survey.fleet.applier(id)) {
            let namespace = &applier.id.key.namespace;
            common.extend(applier.source().map(|id| (Collection::Sources(id.kind), id.key.namespace)));
            common.extend(
                self.survey.covers(&applier.id).then(|| (Collection::Objects(Kind::Consumer), namespace.clone())),
            );
            let needed = applier.values.iter().filter(|it| !it.is_optional && applier.may_lack_values());
            values.extend(needed.map(|it| (Collection::Objects(it.id.kind), namespace.clone())));
        }
        for (collection, _) in common.iter().filter(|_| self.survey.namespaces.is_empty()).collect::<Vec<_>>() {
            self.list(*collection, "").await?;
        }
        for (collection, namespace) in common.into_iter().chain(values) {
            self.list(collection, &namespace).await?;
        }
        Ok(())
    }

    /// A controller that cannot be read is taken to have the default requeue.
    async fn read_controllers(&mut self) {
        let (cluster, resource) = (&self.discovery.cluster, built_in::<Deployment>());
        for kind in FluxTargetKind::ALL {
            let name = kind.controller();
            let usual = Address::new(resource.clone(), Key::new("flux-system", name));
            let mut found = cluster.get(&usual).await.ok().flatten();
            if found.is_none() {
                let selector = format!("app.kubernetes.io/component={name}");
                let _ = cluster.list_each(&resource, "", &selector, |it| found = Some(it)).await;
            }
            if let Some(deployment) = found.map(Workload) {
                let known = (requeue_of(&deployment), format!("read from Deployment {}", deployment.key()));
                self.survey.requeues.insert(kind.into(), known);
                self.survey.controllers.insert(kind.into(), deployment);
            }
        }
    }

    fn finish(self) -> Survey {
        let (mut survey, mut refusals) = (self.survey, BTreeMap::<_, Vec<&str>>::new());
        for ((collection, namespace), why) in self.tried.iter().filter_map(|(it, why)| Some((it, why.as_ref()?))) {
            let (plural, is_everywhere) = (resource_of(*collection).plural, namespace.is_empty());
            let applier_kind = if let Collection::Objects(kind) = collection {
                Some(*kind).filter(|it| it.is_of_flux())
            } else {
                None
            };
            // A refusal for the whole cluster hides only appliers, since all else was then asked for by namespace.
            if applier_kind.is_some() || !is_everywhere {
                refusals.entry((plural.clone(), why)).or_default().push(if is_everywhere {
                    "the whole cluster"
                } else {
                    namespace
                });
            }
            if !is_everywhere {
                survey.unseen.insert((*collection, namespace.clone()));
                let why = format!("cannot list {plural} in {namespace}: {why}");
                survey.gaps.extend(applier_kind.map(|kind| (None, Gap::within(why, Some(kind), namespace))));
            }
        }
        for ((plural, why), namespaces) in refusals {
            survey.notes.push(format!("cannot list {plural} in {}: {why}", super::text::some(&namespaces)));
        }
        survey.fleet.settle();
        survey
    }
}

/// The last flag wins.
pub(super) fn requeue_of(controller: &Workload) -> Duration {
    let values = controller.values("--requeue-dependency").into_iter();
    values.filter_map(|value| value.parse().ok()).next_back().unwrap_or(super::order::DEFAULT_REQUEUE)
}
