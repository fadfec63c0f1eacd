//! The console's files, which are part of the binary.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Request};
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_SECURITY_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};

use super::support::cached;
use super::support::problem::no_such_route;

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../web/console/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files![
    "index.html",
    "style.css",
    "icon.svg",
    "zh.json",
    "demo/contest.js",
    "demo/shop.js",
    "lib/access.js",
    "lib/api.js",
    "lib/chart.js",
    "lib/dom.js",
    "lib/format.js",
    "lib/health.js",
    "lib/language.js",
    "lib/live.js",
    "lib/scan.js",
    "lib/table.js",
    "lib/terms.js",
    "main.js",
    "pages/campaigns.js",
    "pages/edit.js",
    "pages/import.js",
    "pages/keys.js",
    "pages/order.js",
    "pages/orders.js",
    "pages/repairs.js",
    "pages/sale.js",
    "pages/sales.js",
    "pages/settlements.js",
    "pages/till.js"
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
        return Html(include_str!("../web/console/docs.html")).into_response();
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
