//! The OpenAPI document. A handler declares its successes and the problems that are its own. Those
//! that follow from its credentials, parameters and body are added here.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use strum::VariantNames;
use utoipa::OpenApi;

use super::csv::Audience;
use super::problem::{Code, PROBLEM_JSON, Problem};
use crate::domain::Family;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "seckill",
        description = "A flash-sale backend. Ids are opaque strings, and money is an integer in minor units. \
            Answers may gain fields, statuses, problem codes and event types, so tolerate them. \
            A timeout, `429`, `502`, `503` or `504` never means \"you lost\": ask again.",
    ),
    tags(
        (name = "vouchers", description = "What is on sale. Anyone may ask"),
        (name = "buyers", description = "Buying, with the buyer's token"),
        (name = "checkout", description = "Paying through Stripe or Alipay"),
        (name = "lines", description = "Buying by a draw and a waiting list"),
        (name = "operators", description = "Running a sale"),
        (name = "payments", description = "What becomes of an order"),
        (name = "jobs", description = "Putting many orders right at once"),
        (name = "till", description = "Spending a code"),
        (name = "shops", description = "Shops, keys, settlements, payouts and support"),
        (name = "events", description = "The feed, and webhooks"),
        (name = "health", description = "For balancers"),
    ),
    components(schemas(Problem, Audience)),
)]
pub struct Preamble;

pub fn complete(declared: &utoipa::openapi::OpenApi) -> Value {
    let mut document = json!(declared);
    document["components"]["securitySchemes"] = json!({
        "buyer": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT", "description": "From the platform's login, or `seckill token USER`."},
        "key": {"type": "http", "scheme": "bearer", "description": "An operator's key with one of the route's scopes, or with `admin`."},
    });
    name_page_items(&mut document);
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
        bound_parameters(operation);
        if let Some(body) = operation.get_mut("requestBody") {
            bound_body(method, body);
        }
    }
    bound_requests(&mut document);
    open_enums(&mut document);
    document
}

/// utoipa repeats the item's whole schema in each page, which a generator makes a second type of.
fn name_page_items(document: &mut Value) {
    let Some(schemas) = document["components"]["schemas"].as_object_mut() else { return };
    let pages: Vec<_> = schemas
        .keys()
        .filter_map(|name| Some((name.clone(), name.strip_prefix("Page_")?.to_owned())))
        .collect();
    for (page, item) in pages {
        let reference = json!({"$ref": format!("#/components/schemas/{item}")});
        let inline =
            std::mem::replace(&mut schemas[&page]["properties"]["data"]["items"], reference);
        schemas.entry(item).or_insert(inline);
    }
}

/// Text that has more than space in it, and no NUL.
const NOT_BLANK: &str = r"^[^\x00]*[^\s\x00\x85][^\x00]*$";
const CODE: &str = "^[0-9A-TV-Za-tv-z]{4}([ -]?[0-9A-TV-Za-tv-z]{4}){3}$";
const NO_NUL: &str = r"^[^\x00]*$";

fn bound_text(schema: &mut Value) {
    let is_free_text =
        ["pattern", "format", "enum"].iter().all(|bound| schema.get(bound).is_none());
    let pattern = match &schema["type"] {
        kind if *kind == "string" => NOT_BLANK,
        kind if *kind == json!(["string", "null"]) => NO_NUL,
        _ => return,
    };
    if is_free_text {
        schema["pattern"] = pattern.into();
        schema["maxLength"] = schema.get("maxLength").cloned().unwrap_or(255.into());
    }
}

fn bound_parameters(operation: &mut Value) {
    let has_named_items = ["list_payments", "list_shops", "list_webhooks"]
        .iter()
        .any(|id| operation["operationId"] == *id);
    let parameters =
        operation.get_mut("parameters").and_then(Value::as_array_mut).into_iter().flatten();
    for parameter in parameters.filter(|parameter| parameter["in"] == "query") {
        let pattern = match parameter["name"].as_str().unwrap_or_default() {
            "starting_after" if has_named_items => NOT_BLANK.into(),
            "families" => format!("^({0})(,({0})){{0,5}}$", Family::VARIANTS.join("|")),
            "code" => CODE.into(),
            "from" | "to" => "^(19[7-9]|[2-9][0-9]{2})".into(),
            _ => String::new(),
        };
        if !pattern.is_empty() {
            parameter["schema"]["pattern"] = pattern.into();
        }
        bound_text(&mut parameter["schema"]);
    }
}

/// A body may be absent, but is never `null`.
fn bound_body(method: &str, body: &mut Value) {
    if method == "patch" {
        body["required"] = false.into();
    }
    if let Some(schema) = body.pointer_mut("/content/application~1json/schema")
        && let Some(object) =
            schema["oneOf"].as_array().and_then(|all| all.iter().find(|one| one["type"] != "null"))
    {
        *schema = object.clone();
    }
}

/// Only a request's schema refuses fields that it does not know.
fn bound_requests(document: &mut Value) {
    let schemas = document["components"]["schemas"].as_object_mut().into_iter().flatten();
    for (_, schema) in schemas.filter(|(_, schema)| schema["additionalProperties"] == false) {
        schema["properties"]
            .as_object_mut()
            .into_iter()
            .flatten()
            .for_each(|(_, field)| bound_text(field));
    }
}

fn or_any_other(known: &Value) -> Value {
    json!({"anyOf": [{"type": "string", "enum": known}, {"type": "string"}]})
}

/// An answer may gain statuses and codes, which a closed enum would make a client fail on. What a request
/// may say stays closed.
fn open_enums(document: &mut Value) {
    fn inline(value: &mut Value, schemas: &Value) {
        let target =
            value["$ref"].as_str().and_then(|reference| schemas.get(reference.rsplit('/').next()?));
        match (target.filter(|target| target.get("enum").is_some()), value) {
            (Some(closed), value) => *value = closed.clone(),
            (None, Value::Object(members)) => {
                members.values_mut().for_each(|member| inline(member, schemas))
            }
            (None, Value::Array(items)) => items.iter_mut().for_each(|item| inline(item, schemas)),
            _ => {}
        }
    }
    let closed = document["components"]["schemas"].clone();
    let paths = document["paths"].as_object_mut().into_iter().flatten();
    let operations = paths.flat_map(|(_, path)| path.as_object_mut().into_iter().flatten());
    operations
        .filter_map(|(_, operation)| operation.get_mut("parameters"))
        .for_each(|parameters| inline(parameters, &closed));
    for (_, schema) in document["components"]["schemas"].as_object_mut().into_iter().flatten() {
        if schema["additionalProperties"] == false {
            inline(schema, &closed);
        } else if let Some(known) = schema.get("enum") {
            let description = schema.get("description").cloned();
            *schema = or_any_other(known);
            description.into_iter().for_each(|text| schema["description"] = text);
        }
    }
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
            (Some("path"), Some("job")) => &[NotFound, JobNotFound],
            (Some("path"), Some("shop")) => &[NotFound, ShopNotFound],
            (Some("path"), Some("payout")) => &[NotFound, PayoutNotFound],
            (Some("path"), Some("key")) => &[NotFound, KeyNotFound],
            (Some("path"), Some("user" | "provider")) => &[NotFound],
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
    let schema = json!({"$ref": "#/components/schemas/Problem", "properties": {"code": or_any_other(&json!(codes))}});
    let mut response =
        json!({"description": named.join(", "), "content": {PROBLEM_JSON: {"schema": schema}}});
    if ["not_started", "rate_limited", "unavailable"].iter().any(|code| codes.contains(code)) {
        response["headers"] =
            json!({"Retry-After": {"description": "In seconds", "schema": {"type": "integer"}}});
    }
    response
}
