//! The OpenAPI document. A handler declares its successes and the problems that are its own. Those
//! that follow from its credentials, parameters and body are added here.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use utoipa::OpenApi;

use super::csv::Audience;
use super::problem::{Code, PROBLEM_JSON, Problem};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "seckill",
        description = "A flash-sale backend. Ids are opaque strings, and money is an integer in minor units. \
            Answers may gain fields, statuses, problem codes and event types, so tolerate them. \
            A timeout, `429` or `503` never means \"you lost\": ask again.",
    ),
    tags(
        (name = "vouchers", description = "What is on sale. Anyone may ask"),
        (name = "buyers", description = "Buying, with the buyer's token"),
        (name = "lines", description = "Buying by a draw and a waiting list"),
        (name = "operators", description = "Running a sale"),
        (name = "payments", description = "What becomes of an order"),
        (name = "till", description = "Spending a code"),
        (name = "shops", description = "Keys, settlements and support"),
        (name = "events", description = "The feed, and webhooks"),
        (name = "health", description = "For balancers"),
    ),
    components(schemas(Problem, Audience)),
)]
pub struct Preamble;

pub fn complete(declared: &utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(declared);
    document["components"]["securitySchemes"] = json!({
        "buyer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT", "description": "From the shop's login, or `seckill token USER`."},
        "key": {"type": "http", "scheme": "bearer", "description": "An operator's key with one of the route's scopes, or with `admin`."},
    });
    let paths = document["paths"].as_object_mut().into_iter().flatten();
    for (method, operation) in
        paths.flat_map(|(_, path)| path.as_object_mut().into_iter().flatten())
    {
        let mut by_status = BTreeMap::<_, BTreeSet<&str>>::new();
        for code in problems(method, operation) {
            by_status.entry(code.status().as_u16()).or_default().insert(code.into());
        }
        for (status, codes) in by_status {
            operation["responses"][status.to_string()] = response(&codes);
        }
    }
    document
}

fn problems(method: &str, operation: &mut Value) -> Vec<Code> {
    use Code::*;
    let own = operation
        .as_object_mut()
        .and_then(|operation| operation.remove("x-problems"))
        .unwrap_or_default();
    let own =
        own.as_array().into_iter().flatten().filter_map(|code| code.as_str()?.parse::<Code>().ok());
    // nginx can give these for any route.
    let mut codes = vec![BadRequest, TooLarge, RateLimited, Unavailable];
    codes.extend(own);

    let security = &operation["security"][0];
    if security.get("buyer").is_some() {
        codes.extend([Unauthorized, TokenExpired]);
    } else if security.get("key").is_some() {
        codes.extend([Unauthorized, Forbidden]);
    }
    if method != "get" {
        codes.extend([InvalidJson, InvalidInput, RequestTimeout]);
    }
    for parameter in operation["parameters"].as_array().into_iter().flatten() {
        codes.extend(match (parameter["in"].as_str(), parameter["name"].as_str()) {
            (Some("query"), _) => &[InvalidInput][..],
            (Some("path"), Some("id")) => &[NotFound, VoucherNotFound],
            (Some("path"), Some("campaign")) => &[NotFound, CampaignNotFound],
            (Some("path"), Some("key")) => &[NotFound, KeyNotFound],
            (Some("path"), Some("user")) => &[NotFound],
            (Some("path"), Some("order")) => &[NotFound, OrderNotFound],
            (Some("path"), Some("payment")) => &[NotFound, PaymentNotFound],
            (Some("path"), Some("delivery")) => &[NotFound, DeliveryNotFound],
            (Some("path"), Some("message")) => &[NotFound, MessageNotFound],
            (Some("path"), Some("repair")) => &[NotFound, RepairNotFound],
            (Some("path"), Some("webhook")) => &[NotFound, WebhookNotFound],
            _ => &[],
        });
    }
    codes
}

fn response(codes: &BTreeSet<&str>) -> Value {
    let named: Vec<_> = codes.iter().map(|code| format!("`{code}`")).collect();
    let schema =
        json!({"$ref": "#/components/schemas/Problem", "properties": {"code": {"enum": codes}}});
    let mut response =
        json!({"description": named.join(", "), "content": {PROBLEM_JSON: {"schema": schema}}});
    if ["not_started", "rate_limited", "unavailable"].iter().any(|code| codes.contains(code)) {
        response["headers"] =
            json!({"Retry-After": {"description": "In seconds", "schema": {"type": "integer"}}});
    }
    response
}
