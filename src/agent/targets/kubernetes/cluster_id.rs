//! Tells one cluster from another, by the UID of its namespace kube-system.

use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    cluster::{Address, Cluster, Error, built_in, json::text},
    model::Key,
};

/// How long a refusal is remembered, and so how soon a right that is granted later takes effect.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ClusterId(Mutex<Reading>);

#[derive(Default)]
enum Reading {
    #[default]
    Unread,
    Refused(Instant),
    Uid(String),
}

impl ClusterId {
    pub async fn get(&self, cluster: &Cluster) -> Option<String> {
        self.get_with(|| async {
            let namespace = cluster.get(&Address::new(built_in::<Namespace>(), Key::new("", "kube-system"))).await?;
            Ok(namespace.map(|namespace| text(&namespace, "/metadata/uid").to_owned()))
        })
        .await
    }

    async fn get_with<F: Future<Output = Result<Option<String>, Error>>>(
        &self,
        read: impl FnOnce() -> F,
    ) -> Option<String> {
        let mut reading = self.0.lock().await;
        match &*reading {
            Reading::Uid(uid) => return Some(uid.clone()),
            Reading::Refused(at) if at.elapsed() < REFUSAL_LIFETIME => return None,
            _ => {}
        }
        let answer = read().await;
        *reading = match &answer {
            Ok(Some(uid)) => Reading::Uid(uid.clone()),
            Ok(None) | Err(Error::Forbidden(_)) => Reading::Refused(Instant::now()),
            Err(_) => Reading::Unread,
        };
        answer.ok()?
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_remembered_for_a_while_an_outage_not_at_all_and_the_uid_for_good() {
        let (id, uid) = (ClusterId::default(), || ready(Ok(Some("uid".to_owned()))));
        assert_eq!(id.get_with(|| ready(Err(Error::Forbidden(String::new())))).await, None);
        assert_eq!(id.get_with(uid).await, None);
        tokio::time::advance(REFUSAL_LIFETIME).await;
        assert_eq!(id.get_with(|| ready(Err(Error::TimedOut))).await, None);
        assert_eq!(id.get_with(uid).await.as_deref(), Some("uid"));
        assert_eq!(id.get_with(|| ready(Err(Error::TimedOut))).await.as_deref(), Some("uid"));
    }
}
