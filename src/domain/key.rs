use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{KeyId, Label, Time, with_columns};

super::words! {
    /// What an operator's key may do. `admin` has all of them, or for one shop all but `payments`, `buy` and `codes`.
    pub enum Scope {
        Admin,
        Payments,
        Redeem,
        Read,
        Buy,
        Support,
        Codes,
        Catalogue,
        Figures,
    }
}

impl Scope {
    /// With these a shop could pay itself, so its keys have them only if the whole service's admin names them.
    pub fn makes_money(self) -> bool {
        matches!(self, Self::Payments | Self::Buy | Self::Codes)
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
