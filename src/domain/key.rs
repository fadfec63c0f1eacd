use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{KeyId, Label, Time, with_columns};

/// What an operator's key may do. `admin` may do everything.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    ToSchema,
    sqlx::Type,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Scope {
    Admin,
    Payments,
    Redeem,
    Read,
    Buy,
    Support,
}

with_columns! {
    /// A key that was made through the API. Only a hash of its secret is kept.
    #[derive(Clone, Debug, Serialize, Deserialize, sqlx::FromRow, ToSchema)]
    pub struct ApiKey {
        pub id: KeyId,
        #[schema(value_type = String)]
        pub name: Label,
        pub scopes: Vec<Scope>,
        /// It sees and changes only this shop's data. `null` is every shop's.
        #[schema(value_type = Option<String>)]
        pub shop_id: Option<Label>,
        #[schema(value_type = String, format = DateTime)]
        pub created_at: Time,
        /// To within some seconds.
        #[schema(value_type = Option<String>, format = DateTime)]
        pub last_used_at: Option<Time>,
        #[schema(value_type = Option<String>, format = DateTime)]
        pub revoked_at: Option<Time>,
    }
}
