//! Connections, and what is done for every request.

use std::convert::Infallible;
use std::num::NonZero;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::header::CONNECTION;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;
use tracing::Instrument;
use tracing::field::Empty;

use super::connections::{QuietConnections, Usage};
use super::support::limits::{ADMIN_API, is_operators};
use super::support::problem::{Code, Problem};
use super::{App, metrics, router};
use crate::infra::{Fault, METRICS, unique_name};
use crate::service::Phase;
use crate::service::settings::Role;

/// From an answer to the end of the next request's headers. A balancer must be the one to close an
/// idle connection, or a request can meet the closing and get 502. Google's waits for 600 s.
const IDLE_DEADLINE: Duration = Duration::from_secs(620);
const MAX_HEADER_BYTES: usize = 32 * 1024;
const FINISH_DEADLINE: Duration = Duration::from_secs(8);

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const INSTANCE: HeaderName = HeaderName::from_static("seckill-instance");

/// In an outage, a line for each refused buyer would be an outage of its own.
static FAULT_LOG: LazyLock<DefaultDirectRateLimiter> =
    LazyLock::new(|| RateLimiter::direct(Quota::per_second(const { NonZero::new(5).unwrap() })));

/// Serves until told to stop, then finishes the requests in hand.
pub async fn serve(listener: TcpListener, app: Arc<App>, role: Role, stop: CancellationToken) {
    let routes = router(app.clone(), role);
    let (connections, quiet) = (GracefulShutdown::new(), QuietConnections::default());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(IDLE_DEADLINE)
        .max_header_size(MAX_HEADER_BYTES)
        .max_buf_size(MAX_HEADER_BYTES);

    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let stream =
            match accepted.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                Ok(stream) => stream,
                Err(error) => {
                    // Most likely no file descriptor is left, which takes a moment to change.
                    tracing::warn!(%error, "could not accept a connection");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
        if connections.count() >= app.limits.max_connections {
            quiet.close_quietest();
        }
        let usage = Arc::new(Usage::default());
        let service = service_fn({
            let (routes, app, usage) = (routes.clone(), app.clone(), usage.clone());
            move |request| {
                let usage = usage.clone();
                usage.begin_request();
                answer(routes.clone(), app.clone(), request).inspect(move |_| usage.end_request())
            }
        });
        let connection = connections.watch(http.serve_connection(TokioIo::new(stream), service));
        tokio::spawn(quiet.watch(usage, connection));
    }
    drop(listener);
    let _ = tokio::time::timeout(FINISH_DEADLINE, connections.shutdown()).await;
}

async fn answer(
    routes: Router,
    app: Arc<App>,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    let id = request_id(&request);
    // A span is dear in a rush, so a buyer's request gets one only when there is a line to write.
    let span = || {
        tracing::error_span!("request", request_id = id.to_str().unwrap_or_default(), key = Empty)
    };
    let (path, began) = (request.uri().path(), Instant::now());
    let route = metrics::route_label(request.method(), path);
    let mut response = match app.limits.room_for(path) {
        // Shedding comes before the token check, which is most of what a request costs.
        None if !matches!(path, "/livez" | "/readyz") => {
            Problem::from(Fault::Overloaded).into_response()
        }
        _room if !is_operators(path) => routes.oneshot(request).await?,
        _room if request.method().is_safe() || !path.starts_with(ADMIN_API) => {
            Box::pin(routes.oneshot(request).instrument(span())).await?
        }
        _room => {
            let action = tokio::spawn(operate(routes, request).instrument(span()));
            action.await.unwrap_or_else(|_| {
                Code::Unavailable.because("the request was cut short").into_response()
            })
        }
    };
    if let Some(fault) = response.extensions().get::<Fault>()
        && FAULT_LOG.check().is_ok()
    {
        tracing::warn!(parent: span(), %fault, "answered 503");
    }
    METRICS.request(route, metrics::status_label(response.status()), began.elapsed());
    response.headers_mut().extend([(REQUEST_ID, id), (INSTANCE, app.name.clone())]);
    // Or a balancer would keep its connection until the very end, and a request could meet the closing.
    if matches!(*app.phase.borrow(), Phase::Draining | Phase::Closing) {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

/// An operator's action is finished and logged, even if the operator hangs up.
async fn operate(routes: Router, request: Request<Incoming>) -> Response {
    let (method, uri) = (request.method().clone(), request.uri().clone());
    let Ok(response) = routes.oneshot(request).await;
    if response.status() != StatusCode::UNAUTHORIZED {
        // The log must not keep the id that has just been erased everywhere else.
        let path = if uri.path().contains("/admin/users/") {
            "/api/v1/admin/users/…"
        } else {
            uri.path()
        };
        tracing::info!(%method, path, status = response.status().as_u16(), "operator's action");
    }
    response
}

/// The caller's own, if it is fit for a log line.
pub fn given_request_id(headers: &HeaderMap) -> Option<&HeaderValue> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
    let id = headers.get(REQUEST_ID)?;
    ((1..=64).contains(&id.len()) && id.as_bytes().iter().all(is_plain)).then_some(id)
}

fn request_id(request: &Request<Incoming>) -> HeaderValue {
    let given = given_request_id(request.headers()).cloned();
    given.or_else(|| unique_name().try_into().ok()).unwrap_or(HeaderValue::from_static("-"))
}
