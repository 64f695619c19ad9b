//! The rights that a server needs, which are those that the roles of `deploy/` give it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Finding, Outcome, Workload, some};
use crate::{
    cluster::json::{list, text},
    model::Key,
    tools::install::{WAKE_ROLE, Waking},
};

const SERVER_ROLE: &str = "sheaf-server";
const AGENT_ROLE: &str = "sheaf-agent";

pub struct Right {
    role: &'static str,
    /// The `resourceAttributes` of a SubjectAccessReview.
    attributes: Value,
}

impl Right {
    /// Asks whether the account has it.
    pub fn review(&self, account: &Key) -> Value {
        let Key { namespace, name } = account;
        let user = format!("system:serviceaccount:{namespace}:{name}");
        let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
        json!({"metadata": {}, "spec": {"user": user, "groups": groups, "resourceAttributes": self.attributes}})
    }

    /// Such as `patch bundles/status`.
    fn describe(&self) -> String {
        let parts = [("", "/verb"), (" ", "/resource"), ("/", "/subresource"), (" ", "/name"), (" in ", "/namespace")];
        let parts = parts.map(|(before, field)| [before, text(&self.attributes, field)]);
        parts.into_iter().filter(|[_, value]| !value.is_empty()).flatten().collect()
    }
}

pub fn needed(server: &Workload, reference: &[Value]) -> Vec<Right> {
    let mut roles = vec![(SERVER_ROLE, String::new())];
    roles.extend(server.has_arg("--agent").then(|| (AGENT_ROLE, String::new())));
    match server.waking() {
        Waking::Nowhere => {}
        Waking::In(namespaces) => roles.extend(namespaces.into_iter().map(|namespace| (WAKE_ROLE, namespace))),
        Waking::Everywhere => roles.push((WAKE_ROLE, String::new())),
    }
    let mut rights = Vec::new();
    for (role, namespace) in roles {
        let defined = reference.iter().filter(|it| it["kind"] == "ClusterRole" && it["metadata"]["name"] == role);
        let granted = defined.flat_map(|it| list(&it["rules"])).flat_map(|rule| granted_by(rule, &namespace));
        rights.extend(granted.map(|attributes| Right { role, attributes }));
    }
    rights
}

fn granted_by(rule: &Value, namespace: &str) -> Vec<Value> {
    let words = |field: &str| Vec::from_iter(list(&rule[field]).filter_map(Value::as_str));
    let names = Some(words("resourceNames")).filter(|it| !it.is_empty()).unwrap_or_else(|| vec![""]);
    let mut granted = Vec::new();
    for group in words("apiGroups") {
        for resource in words("resources") {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            for verb in words("verbs") {
                granted.extend(names.iter().map(|name| {
                    json!({
                        "verb": verb, "group": group, "resource": resource, "subresource": subresource,
                        "name": name, "namespace": namespace,
                    })
                }));
            }
        }
    }
    granted
}

pub fn judge(account: &Key, lacking: &Result<Vec<Right>, String>) -> Vec<Finding> {
    let who = format!("the ServiceAccount {account}");
    let mut by_role = BTreeMap::<_, Vec<String>>::new();
    match lacking {
        Err(why) => return vec![(Outcome::Unknown, format!("cannot create SubjectAccessReviews for {who}: {why}"))],
        Ok(none) if none.is_empty() => return vec![(Outcome::Ok, format!("{who} has all that the server needs"))],
        Ok(lacking) => lacking.iter().for_each(|right| by_role.entry(right.role).or_default().push(right.describe())),
    }
    let judge_role = |(role, rights): (&str, Vec<String>)| {
        let lack = format!("{who} may not {}", some(&rights));
        let fix = format!("give it the ClusterRole {role} that `sheaf install --export` prints");
        match role {
            AGENT_ROLE => (Outcome::Warning, format!("{lack}; for kubernetes and flux targets, {fix}")),
            WAKE_ROLE => (Outcome::Fault, format!("{lack}; {fix} with --wake-flux")),
            _ => (Outcome::Fault, format!("{lack}; {fix}")),
        }
    };
    by_role.into_iter().map(judge_role).collect()
}
