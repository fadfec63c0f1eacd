use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};
use sqlx::postgres::{PgHasArrayType, PgTypeInfo};

use super::{Invalid, Reason};

/// Text of 1 to `MAX` bytes that Postgres can store. It is kept exactly as given, and shared
/// by its copies, of which each win makes several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, sqlx::Type)]
#[sqlx(transparent, no_pg_array)]
pub struct Text<const MAX: usize>(Arc<str>);

/// A title, or a name that another system chose.
pub type Label = Text<255>;
pub type Description = Text<10_000>;

impl<const MAX: usize> Text<MAX> {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<const MAX: usize> PgHasArrayType for Text<MAX> {
    fn array_type_info() -> PgTypeInfo {
        String::array_type_info()
    }
}

impl<const MAX: usize> TryFrom<String> for Text<MAX> {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl<const MAX: usize> FromStr for Text<MAX> {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.is_empty() {
            return Err(Reason::Required.because("must not be empty"));
        }
        if text.len() > MAX {
            return Err(Reason::TooLong.because(format!("must be at most {MAX} bytes of UTF-8")));
        }
        if text.contains('\0') {
            return Err(Reason::InvalidFormat.because("must not contain the NUL character"));
        }
        Ok(Self(text.into()))
    }
}

impl<'de, const MAX: usize> Deserialize<'de> for Text<MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.try_into().map_err(serde::de::Error::custom)
    }
}

impl<const MAX: usize> fmt::Display for Text<MAX> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A buyer, as the platform's login names them.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, sqlx::Type,
)]
#[sqlx(transparent)]
pub struct UserId(pub Label);

impl UserId {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl FromStr for UserId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse().map(Self)
    }
}
