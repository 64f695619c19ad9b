//! The graph, as far as the caller may see it.

use std::collections::BTreeSet;

use axum::{Extension, extract::State, response::Response};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Shared, extract::Params, objects::is_hidden_from, problem::Problem};
use crate::{
    api::access::{Caller, Scope, Verb},
    model::{Ability, Id, Kind, Object, catalog::Catalog, gate, validate},
    support::{clock, work},
    tools::explain::overview::overview,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// Only this namespace's objects, the Flux objects that read its Bundles, and all that those name.
    namespace: Option<String>,
    /// Also say where to draw it.
    #[serde(default)]
    layout: bool,
}

pub async fn get(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Params(options): Params<Options>,
) -> Result<Response, Problem> {
    if let Some(namespace) = &options.namespace {
        validate::namespace(namespace).map_err(Problem::bad_request)?;
        caller.require_for_any(&Kind::with(Ability::Graph), Verb::List, Scope::Namespace(namespace)).await?;
    }
    let snapshot = app.snapshot().await?;
    let catalog = snapshot.catalog.clone();
    let allowed = caller.listable(work::blocking(move || places(&catalog)).await).await?;
    let shared = app.clone();
    let work = move || {
        let is_allowed = |id: &Id| allowed.contains(&(id.kind, id.key.namespace.clone()));
        // The graph is made from only what the caller may see, so it cannot reveal anything else.
        let mut visible = Catalog::default();
        for object in objects(&snapshot.catalog) {
            if is_allowed(&object.id()) && !is_hidden_from(&caller, object) {
                visible.put(with_activity(&snapshot.catalog, object));
            }
        }
        let would_see = |id: &Id| is_allowed(id) && caller.agent().is_none();
        let mut graph = overview(&visible, options.namespace.as_deref(), would_see);
        graph.cursor = snapshot.cursor.to_string();
        graph.layout = options.layout.then(|| shared.views.layouter.lay_out(&graph));
        Ok(graph)
    };
    app.views.graphs.answer(work).await
}

fn with_activity(catalog: &Catalog, object: &Object) -> Object {
    match object {
        Object::Consumer(consumer) if gate::activity(catalog, consumer).is_some() => {
            gate::with_runtime(catalog, consumer, clock::now()).into()
        }
        _ => object.clone(),
    }
}

fn objects(catalog: &Catalog) -> impl Iterator<Item = &Object> {
    Kind::with(Ability::Graph).into_iter().flat_map(|kind| catalog.list(kind, None))
}

/// The kind and namespace of each node that a graph could have.
fn places(catalog: &Catalog) -> BTreeSet<(Kind, String)> {
    let ids = objects(catalog).flat_map(|object| object.references().into_iter().chain([object.id()]));
    ids.filter(|id| id.kind.has(Ability::Graph)).map(|id| (id.kind, id.key.namespace)).collect()
}
