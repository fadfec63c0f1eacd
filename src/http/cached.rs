use aws_lc_rs::digest::{SHA256, digest};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

/// JSON that a CDN may share for a second, and that a browser need not fetch again unchanged.
pub fn json(request: &HeaderMap, value: &impl serde::Serialize) -> Response {
    let body = serde_json::to_vec(value).unwrap_or_default();
    tagged(request, "application/json", "public, max-age=1", body)
}

pub fn tagged<B>(request: &HeaderMap, media_type: &str, caching: &'static str, body: B) -> Response
where
    B: AsRef<[u8]> + IntoResponse,
{
    let tag = format!(
        "\"{}\"",
        BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, body.as_ref()).as_ref()[..12])
    );
    let is_known = (request.get_all(IF_NONE_MATCH).iter().filter_map(|known| known.to_str().ok()))
        .any(|known| known == "*" || known.contains(&tag));
    let headers = [(ETAG, tag.as_str()), (CACHE_CONTROL, caching)];
    if is_known {
        return (StatusCode::NOT_MODIFIED, headers).into_response();
    }
    (headers, [(CONTENT_TYPE, media_type)], body).into_response()
}
