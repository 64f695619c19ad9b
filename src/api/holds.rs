//! Placing and lifting an operator's holds.

use axum::{Extension, Json, extract::State};

use super::{
    Shared,
    body::{BodyLimits, JsonBody},
    extract::Named,
    objects::show,
    problem::Problem,
};
use crate::{
    api::access::{Caller, Denial},
    bridge,
    model::{
        Ability, Hold, Id, Object, ProblemCode,
        catalog::{Catalog, revisions},
    },
};

pub async fn set(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Named(id): Named,
    body: JsonBody<Hold>,
) -> Result<Json<Object>, Problem> {
    // The server patches with its own rights, so only the cluster can say that the caller has them too.
    if app.cluster.is_some() && !caller.is_cluster_user() {
        let why = "this server takes its objects from Kubernetes; use a token of an account that may patch the object";
        return Err(Denial::Forbidden(why.into()).into());
    }
    let advice = r#"; send one of {"pin": "REVISION"} and {"suspend": true}"#;
    let (wanted, _) = body.read_with_advice(BodyLimits::for_objects(&app, 1), advice).await?;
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
        Hold::Pin(_) if !id.kind.has(Ability::Pin) => {
            return Err(Problem::new(ProblemCode::Invalid, "only a Bundle or a Consumer can be pinned"));
        }
        Hold::Pin(start)
            if !start.is_empty()
                && let Object::Consumer(consumer) = stored =>
        {
            let revision = revisions::applied_by(catalog, consumer, &start);
            Hold::Pin(revision.map_err(|why| Problem::new(ProblemCode::ContentNotFound, format!("{id} {why}")))?)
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
