//! Ids in a route's path. To clients they are opaque, so one that cannot exist is simply not found.

use std::str::FromStr;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::request::Parts;

use super::problem::{Problem, no_such_order, no_such_voucher};
use crate::domain::{OrderId, VoucherId};

pub async fn parameter<T: FromStr>(parts: &mut Parts, name: &str) -> Option<T> {
    let parameters = RawPathParams::from_request_parts(parts, &()).await.ok()?;
    parameters.iter().find(|(key, _)| *key == name)?.1.parse().ok()
}

impl<S: Sync> FromRequestParts<S> for VoucherId {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parameter(parts, "id").await.ok_or_else(no_such_voucher)
    }
}

impl<S: Sync> FromRequestParts<S> for OrderId {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        parameter(parts, "order").await.ok_or_else(no_such_order)
    }
}
