//! The routes for agents.

use axum::{Extension, Json, body::Body, extract::State, http::StatusCode};
use serde::de::DeserializeOwned;

use super::{
    App, Shared,
    problem::{Named, Problem, read_body},
};
use crate::{
    api::access::{Action, Caller},
    model::{
        Claim, ClaimRequest, Id, Kind, Leave, LeaveRequest, ProblemCode,
        catalog::Catalog,
        footprint::{PruneRequest, Verdict},
        gate::{self, Refusal},
    },
    support::{clock, hash::random_token, work},
};

/// A status holds an inventory, which can be larger than a spec.
const STATUS_SIZE_FACTOR: u64 = 4;

/// Each root is listed in the status.
const MAX_ROOT_SIZE: usize = 4608;

fn refused(id: &Id, refusal: Refusal) -> Problem {
    let code = match refusal {
        Refusal::NotFound => return Problem::not_found(id),
        Refusal::Held(_) => ProblemCode::LeaseHeld,
        Refusal::Outdated { .. } => ProblemCode::GenerationChanged,
        Refusal::TooManySites => ProblemCode::TooManyAgents,
        Refusal::OtherAgent(_) => ProblemCode::OtherAgent,
        Refusal::SameAgent => ProblemCode::SameAgent,
        Refusal::LeaseLost => ProblemCode::LeaseLost,
        Refusal::NotDeleting => ProblemCode::NotDeleting,
    };
    Problem::new(code, refusal)
}

async fn read_json<T: DeserializeOwned>(app: &App, body: Body) -> Result<T, Problem> {
    let bytes =
        read_body(app, body, Some(app.settings.limits.max_object_size.saturating_mul(STATUS_SIZE_FACTOR))).await?;
    serde_json::from_slice(&bytes).map_err(|error| Problem::new(ProblemCode::Invalid, error))
}

pub async fn claim(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    named: Named,
    body: Body,
) -> Result<Json<Claim>, Problem> {
    let (id, request) = (named.of(&[Kind::Consumer])?, read_json::<ClaimRequest>(&app, body).await?);
    if request.root.as_ref().is_some_and(|root| root.id.len() + root.host.len() + root.path.len() > MAX_ROOT_SIZE) {
        return Err(Problem::new(ProblemCode::Invalid, "the path of --target-root is too long"));
    }
    // The gate refuses a Consumer of any other agent.
    caller.require(Action::RunAs { agent: &request.agent, namespace: &id.key.namespace }).await?;
    let token = random_token().map_err(|error| Problem::new(ProblemCode::Unavailable, error))?;
    let claimed = app.store.write(move |catalog| {
        gate::claim(catalog, &id.key, request, token, clock::now()).map_err(|refusal| refused(&id, refusal))
    });
    claimed.await.map(Json)
}

pub async fn write_status(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    named: Named,
    body: Body,
) -> Result<StatusCode, Problem> {
    let (id, write) = (named.of(&[Kind::Consumer])?, read_json(&app, body).await?);
    let agent = agent_of(&app.store.snapshot().catalog, &id).ok_or_else(|| Problem::not_found(&id))?;
    caller.require(Action::RunAs { agent: &agent, namespace: &id.key.namespace }).await?;
    let written = app.store.write(move |catalog| {
        // It may have changed hands since that check.
        if let Some(other) = agent_of(catalog, &id).filter(|current| *current != agent) {
            return Err(refused(&id, Refusal::OtherAgent(other)));
        }
        gate::write_status(catalog, &id.key, write, clock::now()).map_err(|refusal| refused(&id, refusal))
    });
    written.await.map(|()| StatusCode::NO_CONTENT)
}

pub async fn judge_pruning(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    named: Named,
    body: Body,
) -> Result<Json<Vec<Verdict>>, Problem> {
    let (id, request) = (named.of(&[Kind::Consumer])?, read_json::<PruneRequest>(&app, body).await?);
    let before = app.snapshot().await?;
    let consumer = before.catalog.consumer(&id.key).ok_or_else(|| Problem::not_found(&id))?;
    caller.require(Action::RunAs { agent: &consumer.spec.agent, namespace: &id.key.namespace }).await?;
    let lagging = app.bundler.lagging(gate::Wave::of(&before.catalog, consumer)).await;
    let snapshot = app.snapshot().await?;
    let judge =
        move || gate::judge_pruning(&snapshot.catalog, &id.key, &request, &lagging).map_err(|why| refused(&id, why));
    work::blocking(judge).await.map(Json)
}

pub async fn leave(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    named: Named,
    body: Body,
) -> Result<Json<Leave>, Problem> {
    let (id, request) = (named.of(&[Kind::Consumer])?, read_json::<LeaveRequest>(&app, body).await?);
    caller.require(Action::RunAs { agent: &request.agent, namespace: &id.key.namespace }).await?;
    let left = app.store.write(move |catalog| gate::leave(catalog, &id.key, request).map_err(|why| refused(&id, why)));
    left.await.map(Json)
}

fn agent_of(catalog: &Catalog, id: &Id) -> Option<String> {
    catalog.consumer(&id.key).map(|consumer| consumer.spec.agent.clone())
}
