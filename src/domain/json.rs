//! JSON that a user gave, kept as its text. Parsed, a few kilobytes of it can take forty times that.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use sqlx::Postgres;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgTypeInfo, PgValueRef};
use sqlx::types::Json;

/// Equal values of one type have equal texts.
#[derive(Clone, Debug, Serialize)]
pub struct JsonText(Arc<RawValue>);

impl JsonText {
    /// Whether an object's member can have this name. serde_json takes one of its own for an instruction.
    pub fn allows_name(name: &str) -> bool {
        !name.contains('\0') && !name.starts_with("$serde_json::")
    }

    /// For the product's own types, which cannot fail to be written.
    pub fn of(value: &impl Serialize) -> Self {
        Self(to_raw_value(value).unwrap_or_default().into())
    }

    pub fn as_str(&self) -> &str {
        self.0.get()
    }
}

impl PartialEq for JsonText {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for JsonText {}

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::of(&Value::deserialize(deserializer)?))
    }
}

impl sqlx::Type<Postgres> for JsonText {
    fn type_info() -> PgTypeInfo {
        <Value as sqlx::Type<Postgres>>::type_info()
    }
}

impl<'row> sqlx::Decode<'row, Postgres> for JsonText {
    fn decode(column: PgValueRef<'row>) -> Result<Self, BoxDynError> {
        Ok(Self::of(&<Value as sqlx::Decode<Postgres>>::decode(column)?))
    }
}

impl sqlx::Encode<'_, Postgres> for JsonText {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        <Json<_> as sqlx::Encode<Postgres>>::encode(Json(self), buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_value_has_one_text() {
        let read = |text| serde_json::from_str::<JsonText>(text).unwrap();
        assert_eq!(
            read(r#"{ "bb": [1, {"y": "\u00e9", "x": 0}], "c": null }"#),
            read(r#"{"c":null,"bb":[1,{"x":0,"y":"é"}]}"#)
        );
        assert_ne!(read("[1]"), read(r#"["1"]"#));
    }
}
