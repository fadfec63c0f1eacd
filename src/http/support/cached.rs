use aws_lc_rs::digest::{SHA256, digest};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_MATCH, IF_NONE_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::domain::Voucher;

/// A CDN may share it for a second.
pub const PUBLIC: &str = "public, max-age=1";

/// JSON that a browser need not fetch again unchanged.
pub fn json(request: &HeaderMap, value: &impl serde::Serialize) -> Response {
    let body = serde_json::to_vec(value).unwrap_or_default();
    tagged(request, "application/json", PUBLIC, body)
}

/// Its tag changes with anything that it shows, and begins with the version of its terms.
pub fn voucher(request: &HeaderMap, voucher: &Voucher, caching: &'static str) -> Response {
    let body = serde_json::to_vec(voucher).unwrap_or_default();
    respond(
        request,
        "application/json",
        caching,
        &format!("\"{}.{}\"", voucher.version, hash(&body)),
        body,
    )
}

/// The versions of a voucher's terms that `If-Match` names, unless it is absent or takes any.
pub fn versions_to_match(request: &HeaderMap) -> Option<Vec<i64>> {
    let lines: Vec<_> =
        request.get_all(IF_MATCH).iter().map(|line| line.to_str().unwrap_or_default()).collect();
    // A proxy that compresses makes a tag weak, and changes nothing of what it names.
    let version = |tag: &str| {
        tag.trim().trim_start_matches("W/").trim_matches('"').split('.').next()?.parse().ok()
    };
    let takes_any = lines.is_empty() || lines.iter().any(|line| line.trim() == "*");
    (!takes_any)
        .then(|| lines.iter().flat_map(|line| line.split(',')).filter_map(version).collect())
}

fn hash(body: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, body).as_ref()[..12])
}

pub fn tagged<B>(request: &HeaderMap, media_type: &str, caching: &'static str, body: B) -> Response
where
    B: AsRef<[u8]> + IntoResponse,
{
    respond(request, media_type, caching, &format!("\"{}\"", hash(body.as_ref())), body)
}

fn respond(
    request: &HeaderMap,
    media_type: &str,
    caching: &str,
    tag: &str,
    body: impl IntoResponse,
) -> Response {
    let is_known = (request.get_all(IF_NONE_MATCH).iter().filter_map(|known| known.to_str().ok()))
        .any(|known| known == "*" || known.contains(tag));
    let headers = [(ETAG, tag), (CACHE_CONTROL, caching)];
    if is_known {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, [(CONTENT_TYPE, media_type)], body).into_response()
}
