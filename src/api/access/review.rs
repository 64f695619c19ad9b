//! Lets Kubernetes decide: a TokenReview says who calls, and a SubjectAccessReview what they may do.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use quick_cache::sync::Cache;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::Instant};

use super::{
    Denial,
    policy::{Action, Scope, Verb},
};
use crate::{
    cluster::{ApiResource, Cluster, Error, built_in, json::text},
    support::hash::Digest,
};

/// How long an answer is reused, and so how long a revocation can go unnoticed.
const LIFETIME: Duration = Duration::from_secs(10);
const CAPACITY: usize = 16_384;
const CONCURRENCY: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Whom a token stands for.
#[derive(PartialEq)]
pub struct User {
    pub name: String,
    /// The fields of a SubjectAccessReview that say who asks.
    subject: Value,
}

pub struct Reviewer {
    cluster: Cluster,
    audience: Option<String>,
    // Apart, so that a flood of bad tokens neither evicts nor delays the verdicts on good ones.
    users: Reviews<Option<Arc<User>>>,
    verdicts: Reviews<bool>,
}

impl Reviewer {
    pub fn new(cluster: Cluster, audience: Option<String>) -> Self {
        let users = Reviews::new(built_in::<TokenReview>());
        Self { cluster, audience, users, verdicts: Reviews::new(built_in::<SubjectAccessReview>()) }
    }

    pub async fn user(&self, token: &str) -> Result<Option<Arc<User>>, Denial> {
        let spec = json!({"token": token, "audiences": Vec::from_iter(&self.audience)});
        self.users.ask(&self.cluster, spec, |status| user_in(status, self.audience.as_deref()).map(Arc::new)).await
    }

    pub async fn allows(&self, user: &User, action: Action<'_>) -> Result<bool, Denial> {
        for (field, attributes) in questions(action) {
            let mut spec = user.subject.clone();
            spec[field] = attributes;
            if self.verdicts.ask(&self.cluster, spec, |status| status["allowed"] == true).await? {
                return Ok(true);
            }
        }
        // Kubernetes cannot be asked about "some namespace"; each one is, once it is known.
        Ok(matches!(action, Action::Objects(_, _, Scope::Somewhere)))
    }
}

fn user_in(status: &Value, audience: Option<&str>) -> Option<User> {
    // An authenticator that knows nothing of audiences accepts a token and names none.
    let is_for = |audience| status["audiences"].as_array().is_some_and(|all| all.iter().any(|one| one == audience));
    let user = &status["user"];
    (status["authenticated"] == true && audience.is_none_or(is_for)).then(|| User {
        name: text(user, "/username").to_owned(),
        subject: json!({"user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"]}),
    })
}

/// The reviews of which one must succeed. The widest is first, since its answer serves most requests.
fn questions(action: Action<'_>) -> Vec<(&'static str, Value)> {
    let (verb, group, resource, namespace, name) = match action {
        Action::Scrape => return vec![("nonResourceAttributes", json!({"verb": "get", "path": "/metrics"}))],
        Action::RunAs { agent, namespace } => ("use", "sheaf.dev", "agents", namespace, agent),
        Action::Objects(_, _, Scope::Somewhere) => return Vec::new(),
        Action::Objects(verb, kind, Scope::Namespace(namespace)) => {
            (verb_of(verb), kind.group(), kind.plural(), namespace, "")
        }
        Action::Objects(verb, kind, Scope::Object { namespace, name }) => {
            (verb_of(verb), kind.group(), kind.plural(), namespace, name)
        }
    };
    let question = |(namespace, name): (&str, &str)| {
        let attributes =
            json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace, "name": name});
        ("resourceAttributes", attributes)
    };
    let mut scopes = vec![("", ""), (namespace, ""), (namespace, name)];
    scopes.dedup();
    scopes.into_iter().map(question).collect()
}

/// The rule of a Role that allows an action.
pub fn rule_for(action: Action<'_>) -> String {
    let Some((_, asked)) = questions(action).pop() else { return String::new() };
    let resource = [text(&asked, "/resource"), text(&asked, "/group"), text(&asked, "/path")];
    let resource: Vec<&str> = resource.into_iter().filter(|part| !part.is_empty()).collect();
    format!("the verb {} on {}", text(&asked, "/verb"), resource.join("."))
}

fn verb_of(verb: Verb) -> &'static str {
    match verb {
        Verb::Get | Verb::Run => "get",
        Verb::List => "list",
        Verb::Watch => "watch",
        Verb::Write => "update",
        Verb::Delete => "delete",
        Verb::Approve => "approve",
        // As it takes to do the same with kubectl.
        Verb::Reconcile | Verb::Hold => "patch",
    }
}

/// One kind of review, with its recent answers by the digest of the question.
struct Reviews<T> {
    resource: ApiResource,
    answers: Cache<Digest, (Instant, T)>,
    in_flight: Semaphore,
}

impl<T: Clone> Reviews<T> {
    fn new(resource: ApiResource) -> Self {
        Self { resource, answers: Cache::new(CAPACITY), in_flight: Semaphore::new(CONCURRENCY) }
    }

    async fn ask(&self, cluster: &Cluster, spec: Value, read: impl FnOnce(&Value) -> T) -> Result<T, Denial> {
        let key = Digest::of(spec.to_string());
        self.answers.remove_if(&key, |(asked_at, _)| asked_at.elapsed() > LIFETIME);
        let review = async {
            let (_permit, asked_at) = (self.in_flight.acquire().await, Instant::now());
            let review = json!({"apiVersion": self.resource.api_version, "kind": self.resource.kind, "spec": spec});
            let answer = cluster.create(&self.resource, &review).await?;
            Ok((asked_at, read(&answer["status"])))
        };
        let answer = tokio::time::timeout(TIMEOUT, self.answers.get_or_insert_async(&key, review)).await;
        answer.unwrap_or(Err(Error::TimedOut)).map(|(_, answer)| answer).map_err(|error| {
            tracing::warn!(%error, "cannot create a {}", self.resource.kind);
            Denial::Undecided
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_counts_only_if_kubernetes_confirms_the_audience() {
        let status = |audiences| json!({"authenticated": true, "user": {"username": "u"}, "audiences": audiences});
        assert!(user_in(&status(json!(["sheaf"])), Some("sheaf")).is_some());
        assert!(user_in(&status(json!(["other"])), Some("sheaf")).is_none());
        assert!(user_in(&status(Value::Null), Some("sheaf")).is_none());
        assert!(user_in(&status(Value::Null), None).is_some());
        assert!(user_in(&json!({"user": {}, "error": "expired"}), None).is_none());
    }
}
