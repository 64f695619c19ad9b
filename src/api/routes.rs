//! Every route of the API, with who may use it.

use std::sync::Arc;

use axum::{Json, Router, middleware::from_fn, routing::MethodFilter as Method};

use super::{
    App, agents, contents, events,
    guard::{
        Routes,
        Rule::{self, EachObject, InPath, Metrics, Public},
    },
    holds, hooks, monitoring, objects, openapi, origin, overview, page,
};
use crate::api::access::Verb;

pub fn api(app: &App) -> Router<Arc<App>> {
    let object = |suffix: &str| format!("/v1/namespaces/{{namespace}}/{{plural}}/{{name}}{suffix}");
    let routes = Routes::new(app)
        .route(Method::POST, "/v1/apply", EachObject(Verb::Write), objects::apply)
        .route(Method::GET, "/v1/events", EachObject(Verb::Watch), events::stream)
        .route(Method::GET, "/v1/graph", EachObject(Verb::List), overview::get)
        .route(Method::GET, "/v1/{plural}", EachObject(Verb::List), objects::list_all)
        .route(Method::GET, "/v1/namespaces/{namespace}/{plural}", InPath(Verb::List), objects::list)
        .route(Method::GET, &object(""), InPath(Verb::Get), objects::get)
        .route(Method::PUT, &object(""), InPath(Verb::Write), objects::put)
        .route(Method::DELETE, &object(""), InPath(Verb::Delete), objects::delete)
        .route(Method::POST, &object("/reconcile"), InPath(Verb::Reconcile), objects::reconcile)
        .route(Method::GET, &object("/revisions"), InPath(Verb::Get), objects::revisions)
        .route(Method::GET, &object("/history"), InPath(Verb::Get), objects::history)
        .route(Method::POST, &object("/hold"), InPath(Verb::Hold), holds::set)
        .route(Method::GET, &object("/files"), InPath(Verb::Get), contents::list)
        .route(Method::GET, &object("/file"), InPath(Verb::Get), contents::file)
        .route(Method::GET, &object("/diff"), InPath(Verb::Get), contents::diff)
        .route(Method::GET, &object("/archive"), InPath(Verb::Get), contents::archive)
        .route(Method::POST, &object("/claim"), InPath(Verb::Run), agents::claim)
        .route(Method::PUT, &object("/status"), InPath(Verb::Run), agents::write_status)
        .route(Method::POST, &object("/prune"), InPath(Verb::Run), agents::judge_pruning)
        .route(Method::POST, &object("/leave"), InPath(Verb::Run), agents::leave)
        .route(Method::GET, "/", Public, page::index)
        .route(Method::GET, "/dashboard/{file}", Public, page::asset)
        .route(Method::GET, "/openapi.json", Public, async || Json(openapi::document()));
    let router = with_hook(with_probes(routes, Metrics)).finish();
    if app.access.is_open() { router.layer(from_fn(origin::refuse_foreign)) } else { router }
}

/// For `--webhook-listen`.
pub fn webhook(app: &App) -> Router<Arc<App>> {
    with_hook(Routes::new(app)).finish()
}

/// For `--metrics-listen`, where the network decides who may scrape.
pub fn probes(app: &App) -> Router<Arc<App>> {
    with_probes(Routes::new(app), Public).finish()
}

fn with_hook(routes: Routes) -> Routes {
    routes.route(Method::POST, "/v1/hooks/git", Public, hooks::receive)
}

fn with_probes(routes: Routes, metrics: Rule) -> Routes {
    routes.route(Method::GET, "/healthz", Public, "ok\n").route(Method::GET, "/readyz", Public, super::readiness).route(
        Method::GET,
        "/metrics",
        metrics,
        monitoring::metrics,
    )
}
