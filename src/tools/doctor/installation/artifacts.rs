//! Whether the address that Flux downloads from answers, as far as that can be told from where doctor runs.

use std::time::Duration;

use http::{StatusCode, header::CONTENT_TYPE};
use k8s_openapi::api::core::v1::Service;
use url::Url;

use super::{Finding, Outcome, read::why};
use crate::{
    cluster::{Address, Cluster, built_in, json::list},
    model::Key,
    support::{net, work},
};

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Probe {
    url: Url,
    /// The Bundle whose artifact it is. Without one, the URL is the server's `--artifact-url`.
    bundle: Option<Key>,
    /// Doctor runs in a pod that the network treats as it does Flux's.
    is_beside_flux: bool,
    answer: Answer,
}

enum Answer {
    AsSheaf,
    Other(StatusCode),
    Silence(String),
    /// The name means nothing outside the cluster. With whether the Service exists and has the URL's port.
    NotAsked(Key, Result<bool, String>),
}

pub async fn probe(cluster: &Cluster, url: Url, bundle: Option<Key>, is_beside_flux: bool) -> Probe {
    let answer = match service_of(&url).filter(|_| !is_beside_flux) {
        Some(service) => {
            let found = cluster.get(&Address::new(built_in::<Service>(), service.clone())).await;
            let port = url.port_or_known_default().unwrap_or_default();
            let has_port = found.map(|it| it.is_some_and(|it| list(&it["spec"]["ports"]).any(|it| it["port"] == port)));
            Answer::NotAsked(service, has_port.map_err(why))
        }
        None => ask(&url, bundle.is_some()).await.unwrap_or_else(Answer::Silence),
    };
    Probe { url, bundle, is_beside_flux, answer }
}

/// The Service in a host such as `NAME.NAMESPACE.svc.cluster.local`.
fn service_of(url: &Url) -> Option<Key> {
    match Vec::from_iter(url.domain()?.trim_end_matches('.').split('.'))[..] {
        [name, namespace, "svc"] | [name, namespace, "svc", .., "local"] => Some(Key::new(namespace, name)),
        _ => None,
    }
}

async fn ask(url: &Url, is_artifact: bool) -> Result<Answer, String> {
    let origin = url.clone();
    let client = work::blocking(move || net::direct_client(&origin)).await?;
    let response = client.head(url.clone()).timeout(TIMEOUT).send().await.map_err(|error| net::root_cause(&error))?;
    let is_problem = response.headers().get(CONTENT_TYPE).is_some_and(|it| it == "application/problem+json");
    Ok(match response.status() {
        StatusCode::OK if is_artifact => Answer::AsSheaf,
        // So Sheaf answers for anything but an artifact.
        StatusCode::NOT_FOUND if !is_artifact && is_problem => Answer::AsSheaf,
        status => Answer::Other(status),
    })
}

/// `server` is a Deployment in which doctor can be run again.
pub fn judge(probes: &[Probe], server: Option<Key>) -> Vec<Finding> {
    if probes.is_empty() {
        return vec![(Outcome::Unknown, "no Bundle that you may list has an artifact yet".into())];
    }
    let from_inside = server.map_or_else(String::new, |Key { namespace, name }| {
        format!("; to try it from inside, run `kubectl -n {namespace} exec deploy/{name} -- sheaf doctor`")
    });
    probes.iter().map(|probe| judge_one(probe, &from_inside)).collect()
}

fn judge_one(Probe { url, bundle, is_beside_flux, answer }: &Probe, from_inside: &str) -> Finding {
    // The path holds the digest, which is the permission to download.
    let origin = url.origin().ascii_serialization();
    let here = if *is_beside_flux { "from this pod" } else { "from this machine" };
    let about = bundle.as_ref().map_or_else(String::new, |key| format!(" for the Bundle {key}"));
    let fix = "check --artifact-url, and what forwards it to --artifact-listen";
    match answer {
        Answer::AsSheaf if net::is_loopback(url) => {
            (Outcome::Warning, format!("{origin} answers{about} {here}, but no other pod can use a loopback address"))
        }
        Answer::AsSheaf => (Outcome::Ok, format!("{origin} answers{about} {here}")),
        Answer::Other(status) => {
            (Outcome::Fault, format!("{origin} answers {status}{about}, and not as Sheaf's server would; {fix}"))
        }
        Answer::Silence(why) if *is_beside_flux => {
            (Outcome::Fault, format!("{origin} does not answer {here} ({why}); {fix}"))
        }
        Answer::Silence(why) => {
            (Outcome::Unknown, format!("{origin} does not answer {here} ({why}), though it may for Flux{from_inside}"))
        }
        Answer::NotAsked(service, Ok(false)) => (
            Outcome::Fault,
            format!("{origin} leads nowhere, since there is no Service {service} with that port; {fix}"),
        ),
        Answer::NotAsked(service, found) => {
            let state = found.as_ref().map_or_else(|why| format!("cannot be read ({why})"), |_| "has that port".into());
            let message = format!("{origin} is an address inside the cluster, so it was not tried");
            (Outcome::Unknown, format!("{message}. The Service {service} {state}{from_inside}"))
        }
    }
}
