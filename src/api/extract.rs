//! Extractors for the path and the query, which fail with a [`Problem`].

use axum::{
    extract::{FromRequestParts, Path, Query},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use super::problem::Problem;
use crate::{
    model::{Id, Key, Kind, validate},
    support::net,
};

/// The parameters in the path.
pub struct Segments<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Segments<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path =
            Path::from_request_parts(parts, state).await.map_err(|error| Problem::bad_request(error.body_text()))?;
        Ok(Self(path.0))
    }
}

/// The query string. The comments on the fields of `T` describe the parameters in the OpenAPI document.
pub struct Params<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&parts.uri).map(|query| Self(query.0)).map_err(|error| {
            let cause = net::root_cause(&error);
            Problem::bad_request(format!("the query is not valid: {cause}; /openapi.json lists the parameters"))
        })
    }
}

/// The object that the path names, of the kind in the route's access rule.
pub struct Named(pub Id);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Segments((namespace, name)) = Segments::<(String, String)>::from_request_parts(parts, state).await?;
        let kind = *parts.extensions.get::<Kind>().ok_or_else(Problem::no_route)?;
        validate::namespace(&namespace).and(validate::name(&name)).map_err(Problem::bad_request)?;
        Ok(Self(Id::new(kind, Key::new(namespace, name))))
    }
}
