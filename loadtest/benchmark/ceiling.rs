//! The most that this HTTP stack can do: the token check, then a fixed reply.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::post;
use seckill::token::Verifier;

use crate::{BUY, SOLD_OUT, buyer, verifier};

pub fn routes() -> anyhow::Result<Router> {
    Ok(Router::new().route(BUY, post(buy)).with_state(Arc::new(verifier()?)))
}

async fn buy(tokens: State<Arc<Verifier>>, request: Request) -> impl IntoResponse {
    let (request, _) = request.into_parts();
    buyer(&tokens, &request.headers).await.map(|_| SOLD_OUT).ok_or(StatusCode::UNAUTHORIZED)
}
