//! Approving a Consumer's revision, or a BundleSet's removal.

use axum::{Extension, Json, extract::State};

use super::{Shared, body::JsonBody, extract::Named, problem::Problem};
use crate::{
    api::access::Caller,
    model::{
        ApprovalRequest, Id, Kind, Object, ProblemCode,
        catalog::Catalog,
        gate::{self, NotApproved},
        set,
    },
    support::clock,
};

pub async fn approve(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Named(id): Named,
    body: JsonBody<ApprovalRequest>,
) -> Result<Json<Object>, Problem> {
    let ((request, _room), by) = (body.read(&app).await?, caller.name().unwrap_or("anonymous").to_owned());
    let approved = app.store.write(move |catalog| {
        record(catalog, &id, &request, &by).map_err(|why| match why {
            NotApproved::NotFound => Problem::not_found(&id),
            NotApproved::Invalid(why) => Problem::new(ProblemCode::Invalid, why),
            NotApproved::UnknownRevision(why) => Problem::new(ProblemCode::ContentNotFound, format!("{id} {why}")),
            NotApproved::Needless(why) => Problem::new(ProblemCode::NothingToApprove, format!("{id} {why}")),
        })?;
        catalog.get(&id).cloned().ok_or_else(|| Problem::not_found(&id))
    });
    let approved = approved.await?;
    tracing::info!(object = %approved.id(), by = caller.name(), "approved");
    Ok(Json(approved))
}

fn record(catalog: &mut Catalog, id: &Id, request: &ApprovalRequest, by: &str) -> Result<(), NotApproved> {
    if id.kind == Kind::Consumer {
        return gate::approve(catalog, &id.key, request, by, clock::now());
    }
    if request.now {
        return Err(NotApproved::Invalid("only a Consumer has waits to override; leave out --now"));
    }
    let stored = catalog.set(&id.key).ok_or(NotApproved::NotFound)?;
    let approved = set::approve(stored, request.revision.as_deref(), by).map_err(NotApproved::Needless)?;
    catalog.put(approved);
    Ok(())
}
