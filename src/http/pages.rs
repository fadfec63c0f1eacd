//! The console's files, which are part of the binary.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};

use super::cached;
use super::problem::no_such_route;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "style.css",
    "icon.svg",
    "zh.json",
    "access.js",
    "api.js",
    "campaigns.js",
    "chart.js",
    "contest.js",
    "dom.js",
    "edit.js",
    "format.js",
    "health.js",
    "import.js",
    "keys.js",
    "language.js",
    "live.js",
    "main.js",
    "order.js",
    "orders.js",
    "repairs.js",
    "sale.js",
    "sales.js",
    "scan.js",
    "settlements.js",
    "shop.js",
    "table.js",
    "terms.js",
    "till.js"
];

/// Even if some text were taken for markup, it could run nothing and load nothing.
const POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

pub async fn console(request: HeaderMap) -> Response {
    file(request, Ok(Path("index.html".into()))).await
}

/// Swagger UI's own page has no viewport, so a phone would show it tiny.
pub async fn docs(request: Request, next: Next) -> Response {
    if request.uri().path() == "/docs/" {
        return Html(include_str!("../console/docs.html")).into_response();
    }
    next.run(request).await
}

pub async fn file(request: HeaderMap, name: Result<Path<String>, PathRejection>) -> Response {
    let found =
        name.ok().and_then(|Path(name)| FILES.iter().copied().find(|(known, _)| *known == name));
    let Some((name, text)) = found else { return no_such_route().into_response() };
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("json") => "application/json",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let guards = [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    (guards, cached::tagged(&request, media_type, "no-cache", text)).into_response()
}
