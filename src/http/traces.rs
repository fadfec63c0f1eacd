//! A span for each sampled request. It names the route and not the path, which may hold a user's id.

use std::num::NonZero;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::HeaderMap;
use axum::middleware::Next;
use axum::response::Response;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use opentelemetry::KeyValue;
use opentelemetry::context::{Context, FutureExt};
use opentelemetry::trace::{SpanBuilder, SpanKind, Status, TraceContextExt};

use super::server::given_request_id;
use crate::infra::traces;

/// Any buyer can send a `traceparent`, and must not be able to have a whole rush traced.
const TRACES_PER_SECOND: NonZero<u32> = NonZero::new(100).unwrap();

pub struct TraceSampler {
    share: f64,
    limit: DefaultDirectRateLimiter,
}

impl TraceSampler {
    pub fn new(share: f64) -> Arc<Self> {
        Arc::new(Self { share, limit: RateLimiter::direct(Quota::per_second(TRACES_PER_SECOND)) })
    }

    /// What the request's span goes under, if it gets one.
    fn pick(&self, headers: &HeaderMap) -> Option<Context> {
        let given = headers.get(traces::HEADER).and_then(|text| text.to_str().ok());
        let parent = given.map(traces::read).unwrap_or_default();
        let is_wanted = match parent.has_active_span() {
            true => parent.span().span_context().is_sampled(),
            false => rand::random_bool(self.share),
        };
        (is_wanted && self.limit.check().is_ok()).then_some(parent)
    }
}

pub async fn trace(
    sampler: State<Arc<TraceSampler>>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    let Some(parent) = sampler.pick(request.headers()) else { return next.run(request).await };
    let (method, route) = (request.method().to_string(), route.as_str().to_owned());
    let id = given_request_id(request.headers()).and_then(|id| id.to_str().ok());
    let id = id.map(|id| KeyValue::new("seckill.request_id", id.to_owned()));
    let span = SpanBuilder::from_name(format!("{method} {route}")).with_kind(SpanKind::Server);
    let facts = [KeyValue::new("http.request.method", method), KeyValue::new("http.route", route)];
    let traced = traces::begin(&parent, span.with_attributes(facts.into_iter().chain(id)));

    let response = next.run(request).with_context(traced.clone()).await;
    let (span, status) = (traced.span(), response.status());
    span.set_attribute(KeyValue::new("http.response.status_code", i64::from(status.as_u16())));
    if status.is_server_error() {
        span.set_status(Status::error(""));
    }
    span.end();
    response
}
