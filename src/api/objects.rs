//! Reading and writing objects.

use std::{borrow::Cow, sync::Arc};

use axum::{
    Extension, Json,
    body::Body,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    App, Shared,
    body::{BodyLimits, receive},
    extract::{Named, Params, Segments},
    problem::Problem,
};
use crate::{
    api::access::{Action, Caller, Denial, Scope, Verb},
    model::{
        Applied, HistoryEntry, Id, Key, Kind, List, Object, ProblemCode, RESULT_HEADER, Revision,
        catalog::{Catalog, Declared, Log},
        gate, manifest,
    },
    support::{budget::Reservation, clock, hash::random_id, work, yaml},
};

fn refuse_if_in_cluster(app: &App) -> Result<(), Problem> {
    let why = "this server takes its objects from Kubernetes; change them with kubectl";
    app.cluster.as_ref().map_or(Ok(()), |_| Err(Problem::new(ProblemCode::ManagedByKubernetes, why)))
}

/// Objects as reads show them: with what is not stored, and without a Secret's values.
async fn shown(app: &App, catalog: &Catalog, objects: Vec<Object>) -> Vec<Object> {
    let bundles = objects.iter().filter_map(|object| match object {
        Object::Bundle(bundle) => Some(bundle.metadata.key()),
        _ => None,
    });
    let bundles: Vec<Key> = bundles.collect();
    let mut remotes = if bundles.is_empty() { Vec::new() } else { app.bundler.remotes(bundles).await }.into_iter();
    let show = |object: Object| match object {
        Object::Bundle(mut bundle) => {
            Arc::make_mut(&mut bundle).status.remotes = remotes.next().unwrap_or_default();
            Object::Bundle(bundle)
        }
        other => shown_from_store(catalog, other),
    };
    objects.into_iter().map(show).collect()
}

/// The part of `shown` that the store alone can answer, without asking the leader.
fn shown_from_store(catalog: &Catalog, object: Object) -> Object {
    match object {
        Object::Consumer(consumer) => gate::with_runtime(catalog, &consumer, clock::now()).into(),
        Object::Secret(secret) => secret.redacted().into(),
        other if let Some(Cow::Owned(read)) = other.as_flux().map(|object| object.as_read(catalog)) => read.into(),
        other => other,
    }
}

pub async fn show(app: &App, catalog: &Catalog, id: &Id) -> Result<Json<Object>, Problem> {
    let object = Vec::from_iter(catalog.get(id).cloned());
    shown(app, catalog, object).await.pop().map(Json).ok_or_else(|| Problem::not_found(id))
}

/// An agent is shown no other agent's Consumer, whose spec holds values.
pub fn is_hidden_from(caller: &Caller, object: &Object) -> bool {
    caller.agent().is_some_and(|own| !matches!(object, Object::Consumer(consumer) if consumer.spec.agent == own))
}

pub async fn get(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Named(id): Named,
) -> Result<Json<Object>, Problem> {
    let snapshot = app.snapshot().await?;
    if snapshot.catalog.get(&id).is_some_and(|object| is_hidden_from(&caller, object)) {
        return Err(Denial::Forbidden(format!("{id} belongs to another agent; read it with a reader's token")).into());
    }
    show(&app, &snapshot.catalog, &id).await
}

pub async fn list_all(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Extension(kind): Extension<Kind>,
) -> Result<Response, Problem> {
    list_in(&app, &caller, kind, None).await
}

pub async fn list(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Extension(kind): Extension<Kind>,
    Segments(namespace): Segments<String>,
) -> Result<Response, Problem> {
    list_in(&app, &caller, kind, Some(&namespace)).await
}

async fn list_in(app: &App, caller: &Caller, kind: Kind, namespace: Option<&str>) -> Result<Response, Problem> {
    let snapshot = app.snapshot().await?;
    let mut objects: Vec<Object> = snapshot.catalog.list(kind, namespace).cloned().collect();
    let place = |object: &Object| (kind, object.metadata().namespace.clone());
    let allowed = caller.listable(objects.iter().map(place).collect()).await?;
    objects.retain(|object| allowed.contains(&place(object)) && !is_hidden_from(caller, object));
    let list = List { items: shown(app, &snapshot.catalog, objects).await, cursor: snapshot.cursor.to_string() };
    Ok(work::blocking(move || Json(list).into_response()).await)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PutOptions {
    /// Check the object and store nothing.
    #[serde(default)]
    dry_run: bool,
    /// Fail with 412 unless the object is at this generation; 0 if it must not exist.
    if_generation: Option<i64>,
}

pub async fn put(
    State(app): Shared,
    Named(id): Named,
    Params(options): Params<PutOptions>,
    body: Body,
) -> Result<Response, Problem> {
    refuse_if_in_cluster(&app)?;
    let (settings, named) = (app.settings.clone(), id.clone());
    let parsed = receive(body, BodyLimits::for_objects(&app, 1)).await?.parse(yaml::Cost::of, move |bytes| {
        let document = manifest::single(bytes, named.kind, &named.key)?;
        document.admit_without_cluster(settings.allow_local, &settings.limits)?;
        Ok(Declared::of_put(&document))
    });
    let (declared, room) = parsed.await?;
    let (applied, catalog) = write(&app, options.dry_run, room, move |catalog| {
        let id = declared.object.id();
        let generation = catalog.get(&id).map_or(0, |old| old.metadata().generation);
        if options.if_generation.is_some_and(|expected| expected != generation) {
            let detail = format!("{id} is at generation {generation}; read it again");
            return Err(Problem::new(ProblemCode::GenerationChanged, detail));
        }
        Ok((apply_one(catalog, declared)?, catalog.clone()))
    })
    .await?;
    let status = if applied == Applied::Created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, [(RESULT_HEADER, applied.to_string())], show(&app, &catalog, &id).await?).into_response())
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ApplyOptions {
    /// Check the objects and store nothing.
    #[serde(default)]
    dry_run: bool,
}

/// Stores many objects in one transaction, so that no agent acts on half of a change.
pub async fn apply(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Params(options): Params<ApplyOptions>,
    body: Body,
) -> Result<Json<Vec<Applied>>, Problem> {
    refuse_if_in_cluster(&app)?;
    let settings = app.settings.clone();
    let parsed = receive(body, BodyLimits::for_any(&app)).await?.parse(yaml::Cost::of, move |bytes| {
        Ok(manifest::parse_map(bytes, "default", |document| {
            document.admit_without_cluster(settings.allow_local, &settings.limits).map(|()| Declared::from(&document))
        })?)
    });
    let (objects, room) = parsed.await?;
    for Declared { object, .. } in &objects {
        let scope = Scope::Object { namespace: &object.metadata().namespace, name: &object.metadata().name };
        caller.require(Action::Objects(Verb::Write, object.kind(), scope)).await?;
    }
    write(&app, options.dry_run, room, |catalog| objects.into_iter().map(|object| apply_one(catalog, object)).collect())
        .await
        .map(Json)
}

fn apply_one(catalog: &mut Catalog, declared: Declared) -> Result<Applied, Problem> {
    catalog.apply(declared, random_id(), clock::now()).map_err(|why| Problem::new(ProblemCode::BeingDeleted, why))
}

/// `room` goes with the edit and its result, so it is held until the commit even if the caller hangs up.
async fn write<T: Send + 'static>(
    app: &App,
    dry_run: bool,
    room: Reservation,
    edit: impl FnOnce(&mut Catalog) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let edit = move |catalog: &mut Catalog| edit(catalog).map(|result| (result, room));
    let (result, _) = if dry_run {
        let mut copy = app.snapshot().await?.catalog.clone();
        work::blocking(move || edit(&mut copy)).await?
    } else {
        app.store.write(edit).await?
    };
    Ok(result)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteOptions {
    /// Delete at once, and leave what it applied.
    #[serde(default)]
    force: bool,
}

pub async fn delete(
    State(app): Shared,
    Named(id): Named,
    Params(options): Params<DeleteOptions>,
) -> Result<Response, Problem> {
    refuse_if_in_cluster(&app)?;
    let deleted = app.store.write(move |catalog| {
        let object = catalog.delete(&id, options.force, clock::now()).ok_or_else(|| Problem::not_found(&id))?;
        Ok::<_, Problem>((if catalog.get(&id).is_some() { StatusCode::ACCEPTED } else { StatusCode::OK }, object))
    });
    let (status, object) = deleted.await?;
    Ok((status, Json(shown_from_store(&Catalog::default(), object))).into_response())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReconcileOptions {
    /// Answer only when the outcome is published.
    #[serde(default)]
    wait: bool,
}

pub async fn reconcile(
    State(app): Shared,
    Named(id): Named,
    Params(options): Params<ReconcileOptions>,
) -> Result<Response, Problem> {
    app.snapshot().await?.catalog.get(&id).ok_or_else(|| Problem::not_found(&id))?;
    let mut status = StatusCode::ACCEPTED;
    if id.kind == Kind::Bundle {
        let asked = app.stopping.run_until_cancelled(app.bundler.reconcile(id.key.clone(), options.wait)).await;
        asked.ok_or_else(|| Problem::new(ProblemCode::Unavailable, "the server is stopping; ask again"))??;
        if options.wait {
            status = StatusCode::OK;
        }
    } else if let Some(cluster) = &app.cluster {
        let requested = crate::bridge::request_run(cluster, &app.store, &id).await;
        requested.map_err(|error| Problem::new(ProblemCode::Unavailable, error))?;
    } else {
        let (id, token) = (id.clone(), jiff::Timestamp::now().to_string());
        app.store.write(move |catalog| catalog.request_run(&id, token).ok_or_else(|| Problem::not_found(&id))).await?;
    }
    Ok((status, show(&app, &app.store.snapshot().catalog, &id).await?).into_response())
}

pub async fn revisions(State(app): Shared, Named(id): Named) -> Result<Json<List<Revision>>, Problem> {
    let snapshot = app.snapshot().await?;
    snapshot.catalog.get(&id).ok_or_else(|| Problem::not_found(&id))?;
    let with_url = |record: &Arc<Revision>| Revision {
        url: record.url(&id.key, &app.settings.base_url),
        log: Vec::new(),
        ..Revision::clone(record)
    };
    let items = snapshot.catalog.history(&id.key).iter().map(with_url).collect();
    Ok(Json(List { items, cursor: snapshot.cursor.to_string() }))
}

pub async fn history(State(app): Shared, Named(id): Named) -> Result<Json<List<HistoryEntry>>, Problem> {
    let snapshot = app.snapshot().await?;
    snapshot.catalog.get(&id).ok_or_else(|| Problem::not_found(&id))?;
    let mut items = Log::of(snapshot.catalog.history(&id.key)).lines();
    for entry in &mut items {
        entry.record.url = entry.record.url(&id.key, &app.settings.base_url);
    }
    Ok(Json(List { items, cursor: snapshot.cursor.to_string() }))
}
