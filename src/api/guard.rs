//! Puts a rule in front of each route.

use std::sync::Arc;

use axum::{
    Router,
    extract::{RawPathParams, Request, State},
    handler::Handler,
    http::{HeaderMap, header},
    middleware::{Next, from_fn_with_state},
    response::Response,
    routing::{MethodFilter, on},
};

use super::{
    App,
    problem::{self, Problem},
};
use crate::{
    api::access::{Access, Action, Scope, Verb},
    model::Kind,
};

/// Who may use a route. Under all but `Public`, a handler can take `Extension<Caller>`.
#[derive(Clone, Copy)]
pub enum Rule {
    /// No token: the answer names no object, or the handler has a check of its own.
    Public,
    /// The verb on the `{plural}` in the `{namespace}` of the path, and on its `{name}` if it has one.
    InPath(Verb),
    /// The verb in some namespace. The handler must ask the caller about each object.
    EachObject(Verb),
    Metrics,
}

/// A router to which nothing can be added without a rule.
pub struct Routes {
    access: Arc<Access>,
    router: Router<Arc<App>>,
}

impl Routes {
    pub fn new(app: &App) -> Self {
        Self { access: app.access.clone(), router: Router::new() }
    }

    pub fn route<T: 'static>(
        self,
        method: MethodFilter,
        path: &str,
        rule: Rule,
        handler: impl Handler<T, Arc<App>>,
    ) -> Self {
        let guarded = on(method, handler).route_layer(from_fn_with_state((self.access.clone(), rule), enforce));
        Self { router: self.router.route(path, guarded), ..self }
    }

    pub fn finish(self) -> Router<Arc<App>> {
        self.router.fallback(async || Problem::no_route()).method_not_allowed_fallback(async || Problem::wrong_method())
    }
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
    let kind = segment("plural").map(problem::kind).transpose()?;
    match (rule, kind, segment("namespace").filter(|namespace| !namespace.is_empty())) {
        (Rule::InPath(verb), Some(kind), Some(namespace)) => {
            let scope = segment("name").map_or(Scope::Namespace(namespace), |name| Scope::Object { namespace, name });
            caller.require(Action::Objects(verb, kind, scope)).await?;
        }
        (Rule::EachObject(verb), Some(kind), _) => {
            caller.require(Action::Objects(verb, kind, Scope::Somewhere)).await?
        }
        (Rule::EachObject(verb), None, _) => {
            caller.require_for_any(&Kind::ALL, verb, Scope::Somewhere).await?;
        }
        (Rule::Metrics, ..) => caller.require(Action::Scrape).await?,
        (Rule::InPath(_) | Rule::Public, ..) => return Err(Problem::no_route()),
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}
