//! A token's claims, as they are typed on a command line.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::Context;
use serde_json::{Value, json};

use crate::domain::Claims;

/// `NAME=VALUE`. The value is JSON if it can be, so `true` is a boolean and `"true"` is text.
#[derive(Clone)]
pub struct Claim(String, Value);

impl FromStr for Claim {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
        let (name, value) =
            parts.filter(|(name, _)| !name.is_empty()).ok_or("must look like tier=gold")?;
        Ok(Self(name.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
    }
}

/// Each name with its values, which is also the form of a voucher's `requires`.
pub fn grouped(claims: &[Claim]) -> BTreeMap<&str, Vec<&Value>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    claims
        .iter()
        .for_each(|Claim(name, value)| groups.entry(name.as_str()).or_default().push(value));
    groups
}

/// A dot leads into an object, unless the name is a URL.
pub fn of_token(claims: &[Claim]) -> anyhow::Result<Claims> {
    let mut all = Claims::new();
    for (name, values) in grouped(claims) {
        let (outer, last) = name.rsplit_once('.').filter(|_| !name.contains("://")).unzip();
        let mut object = &mut all;
        for step in outer.into_iter().flat_map(|outer| outer.split('.')) {
            let inner = object.entry(step).or_insert(json!({})).as_object_mut();
            object = inner
                .with_context(|| format!("`{step}` has a value, so it cannot hold `{name}`"))?;
        }
        let value = if let [one] = values[..] { one.clone() } else { json!(values) };
        object.insert(last.unwrap_or(name).to_owned(), value);
    }
    Ok(all)
}
