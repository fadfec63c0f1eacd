//! Reads a JSON body or a query string field by field, and reports all that is wrong at once.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use axum::body::{HttpBody, to_bytes};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::Value;

use super::problem::{Code, Problem};
use crate::domain::{Amount, FieldError, Invalid, Paging, Reason, Time, parse_time};

const MAX_BODY_BYTES: usize = 64 * 1024;
const BODY_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Fields {
    unread: Vec<(String, Value)>,
    errors: Vec<FieldError>,
}

/// A JSON object, whatever the `Content-Type` says. No body is an empty object.
pub struct Body(pub Fields);

pub struct Query(pub Fields);

impl Fields {
    /// Absent, `null`, or a value.
    pub fn nullable<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&Value) -> Result<T, Invalid>,
    ) -> Option<Option<T>> {
        self.optional(name, |value| if value.is_null() { Ok(None) } else { read(value).map(Some) })
    }

    pub fn optional<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&Value) -> Result<T, Invalid>,
    ) -> Option<T> {
        let given: Vec<_> = self.unread.extract_if(.., |(key, _)| key == name).collect();
        let read = match given.as_slice() {
            [] => return None,
            [(_, value)] => read(value),
            _ => Err(Reason::Duplicate.because("is given more than once")),
        };
        read.map_err(|invalid| self.errors.push(invalid.at(name))).ok()
    }

    pub fn required<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&Value) -> Result<T, Invalid>,
    ) -> Option<T> {
        if self.unread.iter().all(|(key, _)| key != name) {
            self.errors.push(Reason::Required.because("is required").at(name));
        }
        self.optional(name, read)
    }

    pub fn paging<Id: FromStr<Err = Invalid>>(&mut self) -> Paging<Id> {
        let limit = self.optional("limit", |value| {
            let limit =
                string(value)?.trim().parse().ok().filter(|limit| (1..=100).contains(limit));
            limit.ok_or_else(|| Reason::OutOfRange.because("must be a whole number from 1 to 100"))
        });
        Paging { starting_after: self.optional("starting_after", text), limit: limit.unwrap_or(20) }
    }

    /// A field that nobody read is an error, since ignoring a misspelt one would be worse.
    pub fn finish(self) -> Result<(), Problem> {
        self.finish_with(Some(()))
    }

    /// Also unwraps what was made of the required fields.
    pub fn finish_with<T>(mut self, read: Option<T>) -> Result<T, Problem> {
        let unknown =
            |(name, _): &(String, _)| Reason::UnknownField.because("is not a known field").at(name);
        self.errors.extend(self.unread.iter().map(unknown));
        read.filter(|_| self.errors.is_empty()).ok_or_else(|| self.errors.into())
    }
}

pub fn string(value: &Value) -> Result<&str, Invalid> {
    value.as_str().ok_or_else(|| Reason::WrongType.because("must be a string"))
}

/// Surrounding space is never meant.
pub fn text<T: FromStr<Err = Invalid>>(value: &Value) -> Result<T, Invalid> {
    string(value)?.trim().parse()
}

/// For a field that may be cleared, which a form does by leaving it blank.
pub fn text_or_blank<T: FromStr<Err = Invalid>>(value: &Value) -> Result<Option<T>, Invalid> {
    if string(value)?.trim().is_empty() { Ok(None) } else { text(value).map(Some) }
}

pub fn time(value: &Value) -> Result<Time, Invalid> {
    parse_time(string(value)?)
}

/// In a query string, the `+` of an offset that nobody encoded arrives as a space.
pub fn time_in_query(value: &Value) -> Result<Time, Invalid> {
    let text = string(value)?.trim();
    let with_plus = text
        .rsplit_once(' ')
        .and_then(|(time, offset)| parse_time(&format!("{time}+{offset}")).ok());
    with_plus.map_or_else(|| parse_time(text), Ok)
}

pub fn choice<T: FromStr + strum::VariantNames>(value: &Value) -> Result<T, Invalid> {
    let unknown =
        |_| Reason::InvalidFormat.because(format!("must be one of {}", T::VARIANTS.join(", ")));
    string(value)?.trim().to_lowercase().parse().map_err(unknown)
}

pub fn boolean(value: &Value) -> Result<bool, Invalid> {
    value.as_bool().ok_or_else(|| Reason::WrongType.because("must be true or false"))
}

pub fn integer(range: RangeInclusive<i64>) -> impl FnOnce(&Value) -> Result<i64, Invalid> {
    move |value| {
        let detail = format!("must be a whole number from {} to {}", range.start(), range.end());
        match value.as_f64() {
            Some(number) if number.fract() != 0.0 => Err(Reason::WrongType.because(detail)),
            Some(number) if range.contains(&(number as i64)) => Ok(number as i64),
            Some(_) => Err(Reason::OutOfRange.because(detail)),
            None => Err(Reason::WrongType.because(detail + ", without quotes")),
        }
    }
}

/// Even `80.00` is refused: whoever wrote it did not mean 80 cents.
pub fn amount(value: &Value) -> Result<Amount, Invalid> {
    let detail = "must be a whole number of minor units, without quotes: 8000 for 80.00";
    value.as_i64().ok_or_else(|| Reason::WrongType.because(detail))?.try_into()
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let too_large = || Code::TooLarge.because("the body must be at most 64 KiB");
        let body = request.into_body();
        if body.is_end_stream() {
            return Ok(Self(Fields::default()));
        }
        if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        let bytes = Box::pin(tokio::time::timeout(BODY_DEADLINE, to_bytes(body, MAX_BODY_BYTES)))
            .await
            .map_err(|_| Code::RequestTimeout.because("the body must arrive within 10 seconds"))?
            .map_err(|_| too_large())?;

        // Windows editors save JSON with a byte order mark.
        let json = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
        if json.trim_ascii().is_empty() {
            return Ok(Self(Fields::default()));
        }
        let mut parser = serde_json::Deserializer::from_slice(json);
        let members = parser.deserialize_map(Members).and_then(|read| parser.end().map(|()| read));
        let invalid = |error| {
            Code::InvalidJson.because(format!("the body must be a JSON object in UTF-8: {error}"))
        };
        Ok(Self(Fields { unread: members.map_err(invalid)?, errors: Vec::new() }))
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let pairs = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let unread = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Self(Fields { unread, errors: Vec::new() }))
    }
}

/// Keeps a name that is given twice, which a map would silently drop.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// Describes what [`Fields::paging`] reads.
#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code)]
pub struct PageParameters {
    #[param(minimum = 1, maximum = 100, default = 20)]
    limit: Option<u16>,
    /// The last id of the page before.
    starting_after: Option<String>,
}
