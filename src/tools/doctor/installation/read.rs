//! Gathers the facts of an installation. It stores nothing, and goes on without what the user may not read.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, future::join_all, stream};
use k8s_openapi::{
    api::{apps::v1::Deployment, authorization::v1::SubjectAccessReview},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::Value;
use url::Url;

use super::{
    Installation, Server, Workload,
    artifacts::{self, Probe},
    definitions::{self, Definition, State},
    rights::{self, Right},
};
use crate::{
    cluster::{
        Address, ApiResource, Cluster, Error, built_in,
        discovery::Discovery,
        json::{key_of, text},
    },
    model::{FluxKind, Key, Kind},
    tools::{doctor::live::Failure, install},
};

const REVIEWS_AT_ONCE: usize = 8;
/// Each shard has one.
const MAX_ARTIFACT_URLS: usize = 16;

/// `None` if the cluster has neither a kind nor a Deployment of Sheaf's.
pub async fn read(discovery: &Discovery, is_beside_flux: bool) -> Result<Option<Installation>, Failure> {
    let (cluster, reference) = (&discovery.cluster, install::reference()?);
    let mut definitions = Vec::new();
    for own in reference.iter().filter(|it| it["kind"] == "CustomResourceDefinition") {
        definitions.push(read_definition(discovery, own).await?);
    }
    let workloads = find_servers(cluster).await.map_err(why);
    let seen = workloads.as_deref().unwrap_or_default();
    if seen.is_empty() && definitions.iter().all(|it| it.state == State::Missing) {
        return Ok(None);
    }
    let urls = artifact_urls(cluster, seen).await;
    let probes = urls.into_iter().map(|(url, bundle)| artifacts::probe(cluster, url, bundle, is_beside_flux));
    let artifact_urls: Vec<Probe> = join_all(probes).await;
    let servers = match workloads {
        Ok(workloads) => Ok(stream::iter(workloads).then(|it| review(cluster, it, &reference)).collect().await),
        Err(why) => Err(why),
    };
    let external = ApiResource::from(FluxKind::ExternalArtifact);
    let has_external_artifacts = discovery.find_kind(&external.api_version, &external.kind).await?.is_some();
    Ok(Some(Installation { definitions, servers, has_external_artifacts, artifact_urls }))
}

pub(super) fn why(error: Error) -> String {
    if matches!(error, Error::Forbidden(_)) { "you may not".to_owned() } else { error.to_string() }
}

async fn read_definition(discovery: &Discovery, own: &Value) -> Result<Definition, Error> {
    let name = text(own, "/metadata/name").to_owned();
    let state = match discovery.cluster.get(&Address::new(built_in::<CustomResourceDefinition>(), key_of(own))).await {
        Ok(Some(installed)) => definitions::compare(own, &installed),
        Ok(None) => State::Missing,
        // Everyone may ask which kinds there are.
        Err(error) => {
            let api_version = format!("{}/{}", text(own, "/spec/group"), text(own, "/spec/versions/0/name"));
            let served = discovery.find_kind(&api_version, text(own, "/spec/names/kind")).await?;
            served.map_or(State::Missing, |_| State::Unread(why(error)))
        }
    };
    Ok(Definition { name, state })
}

/// By their label, or where `deploy/` puts one if the user may not list the cluster's.
async fn find_servers(cluster: &Cluster) -> Result<Vec<Workload>, Error> {
    let (resource, mut found) = (built_in::<Deployment>(), Vec::new());
    let listed = cluster.list_each(&resource, "", "app.kubernetes.io/name=sheaf", |it| found.push(Workload(it))).await;
    found.retain(|it| it.has_arg("serve") && it.has_arg("--kubernetes"));
    if found.is_empty() {
        found.extend(cluster.get(&Address::new(resource, Key::new("flux-system", "sheaf"))).await?.map(Workload));
    }
    if found.is_empty() { listed.map(|()| found) } else { Ok(found) }
}

async fn review(cluster: &Cluster, workload: Workload, reference: &[Value]) -> Server {
    let (resource, account) = (&built_in::<SubjectAccessReview>(), &workload.account());
    let answers = stream::iter(rights::needed(&workload, reference)).map(|right: Right| async move {
        let answer = cluster.create(resource, &right.review(account)).await.map_err(why)?;
        Ok::<_, String>((answer["status"]["allowed"] != true).then_some(right))
    });
    let answers: Result<Vec<_>, _> = answers.buffered(REVIEWS_AT_ONCE).try_collect().await;
    Server { workload, lacking_rights: answers.map(|all| all.into_iter().flatten().collect()) }
}

/// One URL of each origin: that of a Bundle's artifact, or else a server's `--artifact-url`.
async fn artifact_urls(cluster: &Cluster, servers: &[Workload]) -> Vec<(Url, Option<Key>)> {
    let mut by_origin = BTreeMap::new();
    let mut add = |url: &str, bundle: Option<Key>| {
        if let Some(url) = Url::parse(url).ok().filter(|_| by_origin.len() < MAX_ARTIFACT_URLS) {
            by_origin.entry(url.origin().ascii_serialization()).or_insert((url, bundle));
        }
    };
    let take = |bundle: Value| add(text(&bundle, "/status/artifact/url"), Some(key_of(&bundle)));
    // Without Bundles, the flags still tell the address.
    let _ = cluster.list_each(&Kind::Bundle.into(), "", "", take).await;
    for url in servers.iter().filter_map(|it| it.expand(it.values("--artifact-url").last()?)) {
        add(&url, None);
    }
    by_origin.into_values().collect()
}
