//! Approvals. They are kept in statuses, which no editor of a spec can write.

use axum::{Extension, Json, extract::State};

use super::{Shared, body::JsonBody, extract::Named, problem::Problem};
use crate::{
    api::access::Caller,
    model::{ApprovalRequest, Object, ProblemCode, set},
};

pub async fn approve(
    State(app): Shared,
    Extension(caller): Extension<Caller>,
    Named(id): Named,
    body: JsonBody<ApprovalRequest>,
) -> Result<Json<Object>, Problem> {
    let ((request, _room), by) = (body.read(&app).await?, caller.name().unwrap_or("anonymous").to_owned());
    let approved = app.store.write(move |catalog| {
        let stored = catalog.set(&id.key).ok_or_else(|| Problem::not_found(&id))?;
        let approved = set::approve(stored, request.revision.as_deref(), &by)
            .map_err(|why| Problem::new(ProblemCode::NothingToApprove, format!("{id} {why}")))?;
        catalog.put(approved.clone());
        Ok::<_, Problem>(Object::from(approved))
    });
    let approved = approved.await?;
    tracing::info!(object = %approved.id(), by = caller.name(), "approved");
    Ok(Json(approved))
}
