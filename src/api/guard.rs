//! Collects routes, each with its access rule and its description, and enforces the rules.

use std::{mem, sync::Arc};

use aide::{
    axum::{ApiRouter, routing::ApiMethodDocs},
    openapi::Operation,
};
use axum::{
    Router,
    extract::{RawPathParams, Request, State},
    handler::Handler,
    http::{HeaderMap, header},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::{MethodFilter, MethodRouter, on},
};

use super::{
    App,
    access::{Access, Action, Scope, Verb},
    openapi::{Description, Extractors},
    problem::Problem,
};
use crate::model::Kind;

/// Who may use a route. Under all but `Public`, a handler can take `Extension<Caller>`.
/// Under those that name a kind, it can take `Extension<Kind>`.
#[derive(Clone, Copy)]
pub enum Rule {
    /// No token: the answer names no object, or the handler has a check of its own.
    Public,
    /// The verb on the kind in the `{namespace}` of the path, and on its `{name}` if it has one.
    InPath(Verb, Kind),
    /// The verb on the kind in some namespace. The handler must ask the caller about each object.
    AnyNamespace(Verb, Kind),
    /// The verb on some kind in some namespace. The handler must ask the caller about each object.
    AnyKind(Verb),
    Metrics,
}

#[derive(Clone, Copy)]
pub enum Method {
    Get,
    Put,
    Post,
    Delete,
}

impl Method {
    fn for_router_and_document(self) -> (MethodFilter, &'static str) {
        match self {
            Self::Get => (MethodFilter::GET, "get"),
            Self::Put => (MethodFilter::PUT, "put"),
            Self::Post => (MethodFilter::POST, "post"),
            Self::Delete => (MethodFilter::DELETE, "delete"),
        }
    }
}

/// A set of routes to which none can be added without a rule and a description.
pub struct Routes(Purpose);

/// A server that is never asked for its document spends no memory on the descriptions.
enum Purpose {
    Serve(Router<Arc<App>>, Arc<Access>),
    Describe(ApiRouter),
}

impl Routes {
    /// The router for the routes that `declare` adds.
    pub fn serve(app: &App, declare: impl FnOnce(&mut Self)) -> Router<Arc<App>> {
        let mut routes = Self(Purpose::Serve(Router::new(), app.access.clone()));
        declare(&mut routes);
        let router = if let Purpose::Serve(router, _) = routes.0 { router } else { Router::new() };
        router.fallback(async || Problem::no_route()).method_not_allowed_fallback(async || Problem::wrong_method())
    }

    /// The descriptions of the routes that `declare` adds. It serves nothing.
    pub fn describe(declare: impl FnOnce(&mut Self)) -> ApiRouter {
        let mut routes = Self(Purpose::Describe(ApiRouter::new()));
        declare(&mut routes);
        if let Purpose::Describe(described) = routes.0 { described } else { ApiRouter::new() }
    }

    pub fn add<T: Extractors + 'static>(
        &mut self,
        method: Method,
        path: &str,
        rule: Rule,
        handler: impl Handler<T, Arc<App>>,
        describe: impl FnOnce(Description) -> Description,
    ) {
        let (filter, name) = method.for_router_and_document();
        match &mut self.0 {
            Purpose::Serve(router, access) => {
                *router = mem::take(router).route(path, guarded(on(filter, handler), access.clone(), rule));
            }
            Purpose::Describe(described) => {
                let operation: Operation = describe(Description::new::<T>(matches!(rule, Rule::Public))).into();
                *described = mem::take(described).api_route_docs(path, ApiMethodDocs::new(name, operation));
            }
        }
    }
}

fn guarded(route: MethodRouter<Arc<App>>, access: Arc<Access>, rule: Rule) -> MethodRouter<Arc<App>> {
    route.route_layer(from_fn_with_state((access, rule), enforce))
}

/// Runs before the body is read and before anything is looked up, so a refusal tells nothing of what exists.
async fn enforce(
    State((access, rule)): State<(Arc<Access>, Rule)>,
    path: Result<RawPathParams, axum::extract::rejection::RawPathParamsRejection>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if matches!(rule, Rule::Public) {
        return Ok(next.run(request).await);
    }
    let caller = access.caller(bearer_token(request.headers())).await?;
    let path = path.map_err(|error| Problem::bad_request(error.body_text()))?;
    let segment = |wanted: &str| path.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value);
    match (rule, segment("namespace").filter(|namespace| !namespace.is_empty())) {
        (Rule::InPath(verb, kind), Some(namespace)) => {
            let scope = segment("name").map_or(Scope::Namespace(namespace), |name| Scope::Object { namespace, name });
            caller.require(Action::Objects(verb, kind, scope)).await?;
        }
        (Rule::AnyNamespace(verb, kind), _) => caller.require(Action::Objects(verb, kind, Scope::Somewhere)).await?,
        (Rule::AnyKind(verb), _) => caller.require_for_any(&Kind::ALL, verb, Scope::Somewhere).await?,
        (Rule::Metrics, _) => caller.require(Action::Scrape).await?,
        (Rule::InPath(..) | Rule::Public, _) => return Err(Problem::no_route()),
    }
    if let Rule::InPath(_, kind) | Rule::AnyNamespace(_, kind) = rule {
        request.extensions_mut().insert(kind);
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}
