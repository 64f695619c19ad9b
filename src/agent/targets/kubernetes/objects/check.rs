//! Finds out by a dry run what applying one object would do.

use serde_json::Value;

use super::{MARKERS, Objects, Placed, is_crd, is_left_alone, is_marked, is_terminating, managers, set_managers};
use crate::cluster::{Error, Missing, Wording};

pub enum Finding {
    /// It is neither applied nor waited for. The object, if it was read.
    Skipped(Option<Value>),
    Unchanged(Value),
    Change(Change),
    Blocked(Cause, String),
}

pub enum Change {
    Create,
    /// The object as it is.
    Update(Value),
    /// The object to delete first.
    Replace(Value),
}

/// Why an object cannot be applied now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// Nothing that a render holds could help.
    Final,
    /// It does not fit its schema, or changes a field that cannot be changed.
    Invalid,
    /// The account lacks a right, a quota is used up, or an object that it names is missing.
    Forbidden,
    /// Another object of its kind has what it asks for, such as a node port or an Ingress's host.
    InUse,
    /// By a webhook or a policy.
    Denied,
    NoNamespace,
    NoKind,
    /// The object is being deleted, or its Namespace or CRD is.
    Terminating,
    /// A webhook or an aggregated API is down.
    Unanswered,
}

impl Cause {
    /// Of a read, which says nothing about the manifest.
    pub fn of_read(error: &Error) -> Self {
        match error {
            Error::Forbidden(_) => Self::Forbidden,
            Error::Unavailable(_) => Self::Unanswered,
            _ => Self::Final,
        }
    }

    fn of_dry_run(error: &Error) -> Self {
        match (error, error.wording()) {
            (_, Some(Wording::InUse)) => Self::InUse,
            (_, Some(Wording::ManifestUnfit))
            | (Error::BadRequest(_) | Error::Invalid { names_field: true, .. }, _) => Self::Invalid,
            (Error::NotFound { missing: Missing::Namespace, .. }, _) => Self::NoNamespace,
            (Error::NotFound { missing: Missing::Kind, .. }, _) => Self::NoKind,
            (Error::Forbidden(_) | Error::NotFound { .. }, _) => Self::Forbidden,
            (Error::Unavailable(_), _) => Self::Unanswered,
            (Error::BadName { .. }, _) => Self::Final,
            _ if error.is_refusal() => Self::Denied,
            _ => Self::Final,
        }
    }
}

impl Finding {
    fn of_failed_dry_run(error: &Error) -> Self {
        Self::Blocked(Cause::of_dry_run(error), error.to_string())
    }
}

impl Objects<'_> {
    pub async fn check(&self, placed: &Placed) -> Finding {
        let finding = self.examine(placed).await;
        let finding = finding.unwrap_or_else(|error| Finding::Blocked(Cause::of_read(&error), error.to_string()));
        if matches!(finding, Finding::Blocked(Cause::NoKind, _)) {
            self.discovery.forget(&placed.entry.api_version);
        }
        finding
    }

    async fn examine(&self, placed: &Placed) -> Result<Finding, Error> {
        let Placed { address, manifest, .. } = placed;
        if is_left_alone(manifest) {
            return Ok(Finding::Skipped(None));
        }
        let tried = self.cluster.try_apply(address, manifest).await;
        let is_absent = match &tried {
            Ok(result) => result["metadata"]["resourceVersion"].is_null(),
            Err(refusal) => Cause::of_dry_run(refusal) == Cause::NoNamespace,
        };
        let live = if is_absent { None } else { self.cluster.get(address).await? };
        Ok(match (live, tried) {
            (None, Ok(_)) => Finding::Change(Change::Create),
            (None, Err(refusal)) => Finding::of_failed_dry_run(&refusal),
            (Some(live), _) if is_left_alone(&live) => Finding::Skipped(Some(live)),
            (Some(live), _) if is_terminating(&live) => {
                Finding::Blocked(Cause::Terminating, "it is being deleted".into())
            }
            (Some(live), _) if is_marked(manifest, "ssa", "IfNotPresent") => Finding::Skipped(Some(live)),
            (Some(live), Ok(result)) if is_unchanged(&live, &result, manifest) => Finding::Unchanged(live),
            (Some(live), Ok(_)) => Finding::Change(Change::Update(live)),
            (Some(live), Err(refusal)) => self.reconsider(placed, live, refusal).await?,
        })
    }

    /// Tries the ways past a refusal that lies with the object in the cluster, and not with the manifest.
    async fn reconsider(&self, placed: &Placed, mut live: Value, mut refusal: Error) -> Result<Finding, Error> {
        let Placed { address, manifest, .. } = placed;
        // The server holds the object against the schema of each version that has a manager, new defaults and all.
        if refusal.wording() == Some(Wording::StoredObjectUnfit) {
            let moved = self.amend(address, live, |live| managers::in_one_version(live).map(set_managers)).await?;
            let Some(moved) = moved else { return Ok(Finding::Change(Change::Create)) };
            match self.cluster.try_apply(address, manifest).await {
                Ok(_) => return Ok(Finding::Change(Change::Update(moved))),
                Err(again) => (live, refusal) = (moved, again),
            }
        }
        // It may clash only with fields that would be removed, such as `value` beside `valueFrom`. A dry
        // run cannot take those over, so they are borrowed for it.
        if matches!(refusal, Error::Invalid { .. }) && managers::take_over(&live, manifest).is_some() {
            let original = live["metadata"]["managedFields"].clone();
            let Some(borrowed) = self.take_over(placed, live).await? else {
                return Ok(Finding::Change(Change::Create));
            };
            let tried = self.cluster.try_apply(address, manifest).await;
            let returned = self.amend(address, borrowed, |_| Some(set_managers(&original))).await?;
            let Some(returned) = returned else { return Ok(Finding::Change(Change::Create)) };
            match tried {
                Ok(_) => return Ok(Finding::Change(Change::Update(returned))),
                Err(again) => (live, refusal) = (returned, again),
            }
        }
        if may_replace(placed, &live, &refusal) {
            // A name is found to be taken only after every other check, so this object would do as a new one.
            return Ok(match self.cluster.try_create(&address.resource, manifest).await {
                Ok(_) | Err(Error::Conflict(_)) => Finding::Change(Change::Replace(live)),
                Err(error) => Finding::Blocked(
                    Cause::of_dry_run(&refusal),
                    format!("it cannot be changed, nor made anew: {error}"),
                ),
            });
        }
        Ok(Finding::of_failed_dry_run(&refusal))
    }
}

/// Whether two states of an object differ in more than what the cluster records about it.
pub fn differs(before: &Value, after: &Value, manifest: &Value) -> bool {
    let differs = |before: &Value, after: &Value, is_ignored: &dyn Fn(&str) -> bool| {
        let mut keys = [before, after].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
        keys.any(|key| !is_ignored(key) && before[key] != after[key])
    };
    differs(before, after, &|key| key == "metadata" || (key == "status" && manifest["status"].is_null()))
        || differs(&before["metadata"], &after["metadata"], &|key| matches!(key, "resourceVersion" | "managedFields"))
}

/// A field that already has the manifest's value must still become ours, or dropping it later would leave it.
fn is_unchanged(live: &Value, result: &Value, manifest: &Value) -> bool {
    !differs(live, result, manifest)
        && managers::own_fields(live) == managers::own_fields(result)
        && managers::take_over(live, manifest).is_none()
        && managers::adoptions(live, manifest).is_none()
}

fn may_replace(Placed { entry, manifest, .. }: &Placed, live: &Value, refusal: &Error) -> bool {
    // A marker that an earlier manifest left on the object is being withdrawn.
    let own = &managers::own_fields(live)["f:metadata"];
    let was_applied =
        ["f:labels", "f:annotations"].iter().any(|at| own[at].get(format!("f:{MARKERS}/force")).is_some());
    let is_forced = is_marked(manifest, "force", "enabled") || (is_marked(live, "force", "enabled") && !was_applied);
    let holds_others = entry.is_namespace() || is_crd(entry);
    // A webhook or a policy has only words for it.
    let may_be_immutable =
        matches!(refusal, Error::Invalid { names_field: true, .. }) || refusal.wording() == Some(Wording::Immutable);
    is_forced && !holds_others && may_be_immutable
}
