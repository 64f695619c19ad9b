//! The routes for agents.

use axum::{Json, body::Body, extract::State, http::StatusCode};
use serde::de::DeserializeOwned;

use super::{
    App, Shared,
    problem::{Named, Problem, read_body},
};
use crate::{
    gate::{self, Refusal},
    hash::random_id,
    model::{self, Claim, Id, Kind},
};

/// A status holds an inventory, which can be larger than a spec.
const STATUS_SIZE_FACTOR: u64 = 4;

fn refused(id: &Id, refusal: Refusal) -> Problem {
    match refusal {
        Refusal::NotFound => Problem::not_found(id),
        Refusal::Held(_) => Problem::new(StatusCode::LOCKED, refusal),
        Refusal::Outdated { .. } => Problem::new(StatusCode::PRECONDITION_FAILED, refusal),
        Refusal::OtherAgent(_) | Refusal::LeaseLost | Refusal::NotDeleting => {
            Problem::new(StatusCode::CONFLICT, refusal)
        }
    }
}

async fn read_json<T: DeserializeOwned>(app: &App, body: Body) -> Result<T, Problem> {
    let bytes = read_body(body, app.settings.limits.max_object_size.saturating_mul(STATUS_SIZE_FACTOR)).await?;
    serde_json::from_slice(&bytes).map_err(|error| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, error))
}

pub async fn claim(State(app): Shared, named: Named, body: Body) -> Result<Json<Claim>, Problem> {
    let (id, request) = (named.of(&[Kind::Consumer])?, read_json(&app, body).await?);
    let claimed = app.store.write(move |catalog| {
        gate::claim(catalog, &id.key, request, random_id(), model::now()).map_err(|refusal| refused(&id, refusal))
    });
    claimed.await.map(Json)
}

pub async fn write_status(State(app): Shared, named: Named, body: Body) -> Result<StatusCode, Problem> {
    let (id, write) = (named.of(&[Kind::Consumer])?, read_json(&app, body).await?);
    let written = app.store.write(move |catalog| {
        gate::write_status(catalog, &id.key, write, model::now()).map_err(|refusal| refused(&id, refusal))
    });
    written.await.map(|()| StatusCode::NO_CONTENT)
}
