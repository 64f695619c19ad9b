//! Every route of the API: its path, who may use it, its handler and its description.
//!
//! The router and `api/openapi.json` both come from here. A handler's extractors describe its query and its
//! JSON body, and the table of kinds says which kinds have a route.

use std::sync::Arc;

use axum::{Json, Router, middleware::from_fn};

use super::{
    App,
    access::Verb,
    agents, approvals, contents, events,
    guard::{
        Method::{Delete, Get, Post, Put},
        Routes,
        Rule::{self, AnyKind, AnyNamespace, InPath, Metrics, Public},
    },
    holds,
    hooks::{self, HookReceipt},
    monitoring, objects, openapi, origin, overview, page,
};
use crate::model::{
    Ability, Applied, Claim, Event, HistoryEntry, Kind, Leave, List, Revision,
    contents::{Diff, FileContent, FileList},
    footprint::Verdict,
    overview::Graph,
};

pub fn api(app: &App) -> Router<Arc<App>> {
    let router = Routes::serve(app, declare_all);
    if app.access.is_open() { router.layer(from_fn(origin::refuse_foreign)) } else { router }
}

/// For `--webhook-listen`.
pub fn webhook(app: &App) -> Router<Arc<App>> {
    Routes::serve(app, hook)
}

/// For `--metrics-listen`, where the network decides who may scrape.
pub fn probes(app: &App) -> Router<Arc<App>> {
    Routes::serve(app, |routes| health(routes, Public))
}

pub(super) fn declare_all(routes: &mut Routes) {
    Kind::ALL.into_iter().for_each(|kind| reads(routes, kind));
    Kind::with(Ability::Manifest).into_iter().for_each(|kind| writes(routes, kind));
    Kind::with(Ability::Reconcile).into_iter().for_each(|kind| reconcile(routes, kind));
    Kind::with(Ability::Suspend).into_iter().for_each(|kind| hold(routes, kind));
    Kind::with(Ability::Approve).into_iter().for_each(|kind| approve(routes, kind));
    Kind::with(Ability::Revisions).into_iter().for_each(|kind| revisions(routes, kind));
    Kind::with(Ability::Claim).into_iter().for_each(|kind| for_agents(routes, kind));
    across_kinds(routes);
    hook(routes);
    health(routes, Metrics);
    pages(routes);
}

fn object(kind: Kind, suffix: &str) -> String {
    format!("/v1/namespaces/{{namespace}}/{}/{{name}}{suffix}", kind.plural())
}

fn reads(routes: &mut Routes, kind: Kind) {
    let (plural, path) = (kind.plural(), object(kind, ""));
    routes.add(Get, &format!("/v1/{plural}"), AnyNamespace(Verb::List, kind), objects::list_all, |it| {
        it.named(&format!("listAll{kind}s"), &format!("List {kind}s in all namespaces")).list(kind)
    });
    routes.add(Get, &format!("/v1/namespaces/{{namespace}}/{plural}"), InPath(Verb::List, kind), objects::list, |it| {
        it.named(&format!("list{kind}s"), &format!("List {kind}s")).list(kind)
    });
    routes.add(Get, &path, InPath(Verb::Get, kind), objects::get, |it| {
        it.named(&format!("get{kind}"), &format!("Read a {kind}")).object(200, kind, "The object.")
    });
}

fn writes(routes: &mut Routes, kind: Kind) {
    let path = object(kind, "");
    routes.add(Put, &path, InPath(Verb::Write, kind), objects::put, |it| {
        it.named(&format!("put{kind}"), &format!("Create or replace a {kind}"))
            .takes_manifest(kind)
            .object(200, kind, "Replaced or unchanged; the Sheaf-Result header says which.")
            .object(201, kind, "Created.")
    });
    routes.add(Delete, &path, InPath(Verb::Delete, kind), objects::delete, |it| {
        let it = it.named(&format!("delete{kind}"), &format!("Delete a {kind}")).object(200, kind, "Deleted.");
        match kind.has(Ability::CleanUp) {
            true => it.object(202, kind, "Marked; it goes once it has been cleaned up."),
            false => it.without_parameter("force"),
        }
    });
}

fn reconcile(routes: &mut Routes, kind: Kind) {
    routes.add(Post, &object(kind, "/reconcile"), InPath(Verb::Reconcile, kind), objects::reconcile, |it| {
        let (it, id) = (it.object(202, kind, "Accepted."), format!("reconcile{kind}"));
        if kind.has(Ability::Revisions) {
            it.named(&id, &format!("Poll every remote under a {kind}")).object(200, kind, "The outcome, with `wait`.")
        } else if kind.has(Ability::Claim) {
            it.named(&id, &format!("Run a {kind}'s target")).without_parameter("wait")
        } else {
            it.named(&id, &format!("Reconcile a {kind} now")).without_parameter("wait")
        }
    });
}

fn hold(routes: &mut Routes, kind: Kind) {
    routes.add(Post, &object(kind, "/hold"), InPath(Verb::Hold, kind), holds::set, |it| {
        it.named(&format!("hold{kind}"), "Place or lift a hold")
            .body_note("It stays through each write that does not set the field.")
            .object(200, kind, "The object.")
    });
}

fn approve(routes: &mut Routes, kind: Kind) {
    routes.add(Post, &object(kind, "/approve"), InPath(Verb::Approve, kind), approvals::approve, |it| {
        it.named(&format!("approve{kind}"), &format!("Approve what a {kind} waits for"))
            .body_note("Refused with 409 if it waits for no such approval.")
            .object(200, kind, "The object.")
    });
}

fn revisions(routes: &mut Routes, kind: Kind) {
    let (path, read) = (|suffix| object(kind, suffix), InPath(Verb::Get, kind));
    routes.add(Get, &path("/revisions"), read, objects::revisions, |it| {
        it.named("listRevisions", "List the retained revisions").json::<List<Revision>>(200, "Newest first.")
    });
    routes.add(Get, &path("/history"), read, objects::history, |it| {
        it.named("listHistory", "List what was served, and what was only built")
            .json::<List<HistoryEntry>>(200, "Newest first.")
    });
    routes.add(Get, &path("/files"), read, contents::list, |it| {
        it.named("listFiles", "List the files of a revision").json::<FileList>(200, "Up to 1,000 files.")
    });
    routes.add(Get, &path("/file"), read, contents::file, |it| {
        it.named("getFile", "Read a file of a revision").json::<FileContent>(200, "The file.")
    });
    routes.add(Get, &path("/diff"), read, contents::diff, |it| {
        it.named("diffRevisions", "Compare two revisions").json::<Diff>(200, "Up to 200 files.")
    });
    routes.add(Get, &path("/archive"), read, contents::archive, |it| {
        it.named("getArchive", "Download a revision through the API").raw(200, &["application/gzip"], "The artifact.")
    });
}

fn for_agents(routes: &mut Routes, kind: Kind) {
    let (path, run) = (|suffix| object(kind, suffix), InPath(Verb::Run, kind));
    routes.add(Post, &path("/claim"), run, agents::claim, |it| {
        it.named("claimConsumer", "Take a Consumer's lease (for agents)")
            .body_note("Refused with 423 while another holder has the lease.")
            .json::<Claim>(200, "The lease, and what to run on.")
    });
    routes.add(Post, "/v1/looks", AnyNamespace(Verb::Run, kind), agents::look, |it| {
        it.named("lookAtConsumers", "Ask which waiting Consumers have changed (for agents)")
            .body_note("Each with the mark of its last claim.")
            .json::<Vec<bool>>(200, "Whether each is worth another claim, in order.")
    });
    routes.add(Put, &path("/status"), run, agents::write_status, |it| {
        it.named("writeConsumerStatus", "Write a Consumer's status (for agents)")
            .body_note("Refused with 409 without the lease, and with 412 for an old generation.")
            .raw(204, &[], "Stored.")
    });
    routes.add(Post, &path("/prune"), run, agents::judge_pruning, |it| {
        it.named("judgePruning", "Ask which objects may be deleted (for agents)")
            .body_note("The objects that the Consumer no longer renders.")
            .json::<Vec<Verdict>>(200, "A verdict on each, in order.")
    });
    routes.add(Post, &path("/leave"), run, agents::leave, |it| {
        it.named("leaveConsumer", "Let go of a Consumer that has moved (for agents)")
            .body_note("Refused with 409 if the Consumer names that agent.")
            .json::<Leave>(200, "What becomes of its directory.")
    });
}

fn across_kinds(routes: &mut Routes) {
    routes.add(Post, "/v1/apply", AnyKind(Verb::Write), objects::apply, |it| {
        it.named("apply", "Create or replace objects in one transaction")
            .takes_manifests("YAML documents, or a `kind: List`, of up to `--max-body-size`.")
            .json::<Vec<Applied>>(200, "What became of each object, in order.")
    });
    routes.add(Get, "/v1/events", AnyKind(Verb::Watch), events::stream, |it| {
        it.named("followEvents", "Follow changes")
            .header("Last-Event-ID", "Wins over `after`.")
            .event_stream::<Event>("Server-Sent Events. The data of each is one Event.")
    });
    routes.add(Get, "/v1/graph", AnyKind(Verb::List), overview::get, |it| {
        it.named("getGraph", "Read the graph of sources, Bundles, Consumers and Flux objects")
            .json::<Graph>(200, "What the caller may list, and the names in those specs.")
    });
}

fn hook(routes: &mut Routes) {
    routes.add(Post, "/v1/hooks/git", Public, hooks::receive, |it| {
        it.named("receivePush", "Poll a repository that was pushed to")
            .note("Signed with the secret in `--webhook-secret-file`, as GitHub, Gitea or Bitbucket do, or with `X-Signature: sha256=<hex HMAC of the body>`. A sender that cannot sign gives the secret itself: in `X-Gitlab-Token` or `X-Sheaf-Token`, as a bearer token, or as the password of Basic authentication.")
            .takes_any_object()
            .body_note("A push event, or the repository's address as `url`.")
            .json::<HookReceipt>(202, "Accepted.")
    });
}

fn health(routes: &mut Routes, metrics: Rule) {
    routes.add(Get, "/healthz", Public, async || "ok\n", |it| it.plain("health", "text/plain", "The process is alive"));
    routes.add(Get, "/readyz", Public, super::readiness, |it| it.plain("readiness", "text/plain", "The store answers"));
    routes.add(Get, "/metrics", metrics, monitoring::metrics, |it| {
        it.plain("metrics", "application/openmetrics-text", "Metrics for Prometheus")
    });
}

fn pages(routes: &mut Routes) {
    routes.add(Get, "/", Public, page::index, |it| {
        it.named("dashboard", "The dashboard").raw(200, &["text/html"], "A page that holds no data.")
    });
    routes.add(Get, "/dashboard/{file}", Public, page::asset, |it| {
        let media_types = ["text/javascript", "text/css", "image/svg+xml"];
        it.named("dashboardFile", "A file that the dashboard loads").raw(200, &media_types, "The file.")
    });
    let document = async || Json(openapi::document());
    routes.add(Get, "/openapi.json", Public, document, |it| it.plain("openapi", "application/json", "This document"));
}
