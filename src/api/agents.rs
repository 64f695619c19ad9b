//! The routes for agents.

use std::collections::BTreeMap;

use axum::{Extension, Json, extract::State, http::StatusCode};

use super::{Shared, body::JsonBody, extract::Named, problem::Problem};
use crate::{
    api::access::{Action, Caller},
    model::{
        Claim, ClaimRequest, Id, Kind, Leave, LeaveRequest, Look, LookRequest, ProblemCode, StatusWrite,
        catalog::Catalog,
        footprint::{PruneRequest, Verdict},
        gate::{self, Refusal},
    },
    support::{clock, hash::random_token, metrics::METRICS, work},
};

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

pub async fn claim(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Named(id): Named,
    body: JsonBody<ClaimRequest>,
) -> Result<Json<Claim>, Problem> {
    let (request, _room) = body.read(&app).await?;
    if request.root.as_ref().is_some_and(|root| root.id.len() + root.host.len() + root.path.len() > MAX_ROOT_SIZE) {
        return Err(Problem::new(ProblemCode::Invalid, "the path of --target-root is too long"));
    }
    // The gate refuses a Consumer of any other agent.
    caller.require(Action::RunAs { agent: &request.agent, namespace: &id.key.namespace }).await?;
    let token = random_token().map_err(|error| Problem::new(ProblemCode::Unavailable, error))?;
    METRICS.claims.inc();
    let claimed = app.store.write(move |catalog| {
        gate::claim(catalog, &id.key, request, token, clock::now()).map_err(|refusal| refused(&id, refusal))
    });
    claimed.await.map(Json)
}

/// One that the caller may not run counts as moved, so the answer tells nothing of it.
pub async fn look(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    body: JsonBody<LookRequest>,
) -> Result<Json<Vec<bool>>, Problem> {
    let (LookRequest { agent, consumers }, _room) = body.read(&app).await?;
    if consumers.len() > LookRequest::MAX_CONSUMERS {
        return Err(Problem::new(ProblemCode::Invalid, "it names more than 1,024 Consumers; split the request"));
    }
    METRICS.looks.inc_by(consumers.len() as u64);
    let (snapshot, mut allowed) = (app.snapshot().await?, BTreeMap::new());
    for look in &consumers {
        // Made-up namespaces must not each cost a question to the cluster.
        if !allowed.contains_key(&look.namespace)
            && snapshot.catalog.list(Kind::Consumer, Some(&look.namespace)).next().is_some()
        {
            let may_run = caller.may(Action::RunAs { agent: &agent, namespace: &look.namespace }).await?;
            allowed.insert(look.namespace.clone(), may_run);
        }
    }
    let has_moved = move |look: &Look| {
        allowed.get(&look.namespace) != Some(&true) || gate::has_moved(&snapshot.catalog, &agent, look)
    };
    Ok(Json(work::blocking(move || consumers.iter().map(has_moved).collect()).await))
}

pub async fn write_status(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Named(id): Named,
    body: JsonBody<StatusWrite>,
) -> Result<StatusCode, Problem> {
    let (write, _room) = body.read(&app).await?;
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
    Named(id): Named,
    body: JsonBody<PruneRequest>,
) -> Result<Json<Vec<Verdict>>, Problem> {
    let before = app.snapshot().await?;
    let consumer = before.catalog.consumer(&id.key).ok_or_else(|| Problem::not_found(&id))?;
    caller.require(Action::RunAs { agent: &consumer.spec.agent, namespace: &id.key.namespace }).await?;
    let lagging = app.bundler.lagging(gate::Wave::of(&before.catalog, consumer)).await;
    // Only now, since the bundler may have needed room in the budget to answer.
    let (request, room) = body.read(&app).await?;
    let snapshot = app.snapshot().await?;
    let judge = move || {
        let _room = room;
        gate::judge_pruning(&snapshot.catalog, &id.key, &request, &lagging).map_err(|why| refused(&id, why))
    };
    work::blocking(judge).await.map(Json)
}

pub async fn leave(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Named(id): Named,
    body: JsonBody<LeaveRequest>,
) -> Result<Json<Leave>, Problem> {
    let (request, _room) = body.read(&app).await?;
    caller.require(Action::RunAs { agent: &request.agent, namespace: &id.key.namespace }).await?;
    let left = app.store.write(move |catalog| gate::leave(catalog, &id.key, request).map_err(|why| refused(&id, why)));
    left.await.map(Json)
}

fn agent_of(catalog: &Catalog, id: &Id) -> Option<String> {
    catalog.consumer(&id.key).map(|consumer| consumer.spec.agent.clone())
}
