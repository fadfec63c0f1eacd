use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{KeyId, Label, Time, with_columns};

super::words! {
    /// What an operator's key may do. `admin` may do everything.
    pub enum Scope {
        Admin,
        Payments,
        Redeem,
        Read,
        Buy,
        Support,
    }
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
