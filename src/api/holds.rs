//! Placing and lifting an operator's holds.

use axum::{Extension, Json, body::Body, extract::State};

use super::{
    Shared,
    objects::show,
    problem::{Named, Problem, read_body},
};
use crate::{
    api::access::{Caller, Denial},
    bridge,
    model::{
        Ability, Hold, Id, Kind, Object, ProblemCode,
        catalog::{Catalog, revisions},
    },
};

pub async fn set(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    named: Named,
    body: Body,
) -> Result<Json<Object>, Problem> {
    let id = named.of(&Kind::with(Ability::Suspend))?;
    // The server patches with its own rights, so only the cluster can say that the caller has them too.
    if app.cluster.is_some() && !caller.is_cluster_user() {
        let why = "this server takes its objects from Kubernetes; use a token of an account that may patch the object";
        return Err(Denial::Forbidden(why.into()).into());
    }
    let bytes = read_body(&app, body, Some(app.settings.limits.max_object_size)).await?;
    let wanted: Hold = serde_json::from_slice(&bytes).map_err(|error| {
        unprocessable(format!(r#"{error}; send one of {{"pin": "REVISION"}} and {{"suspend": true}}"#))
    })?;
    let hold = if let Some(cluster) = &app.cluster {
        let (stored, hold) = check(&app.snapshot().await?.catalog, &id, wanted)?;
        let patched = bridge::set_hold(cluster, &app.store, &stored, &hold).await;
        patched.map_err(|error| Problem::new(ProblemCode::Unavailable, format!("{error:#}")))?;
        hold
    } else {
        let id = id.clone();
        let written = app.store.write(move |catalog| {
            let (_, hold) = check(catalog, &id, wanted)?;
            catalog.set_hold(&id, hold.clone());
            Ok::<_, Problem>(hold)
        });
        written.await?
    };
    tracing::info!(object = %id, hold = %serde_json::json!(hold), by = caller.name(), "set a hold");
    show(&app, &app.store.snapshot().catalog, &id).await
}

/// The object, and the hold with its revision in full.
fn check(catalog: &Catalog, id: &Id, wanted: Hold) -> Result<(Object, Hold), Problem> {
    let stored = catalog.get(id).ok_or_else(|| Problem::not_found(id))?;
    catalog.refuse_if_deleting(id).map_err(|why| Problem::new(ProblemCode::BeingDeleted, why))?;
    let hold = match wanted {
        Hold::Pin(_) if !id.kind.has(Ability::Revisions) => {
            return Err(unprocessable("only a Bundle can be pinned".into()));
        }
        Hold::Pin(start) if !start.is_empty() => {
            let record = revisions::find(catalog.history(&id.key), &start);
            let record = record.map_err(|why| Problem::new(ProblemCode::ContentNotFound, format!("{id} {why}")))?;
            Hold::Pin(record.revision.clone())
        }
        hold => hold,
    };
    Ok((stored.clone(), hold))
}

fn unprocessable(detail: String) -> Problem {
    Problem::new(ProblemCode::Invalid, detail)
}
