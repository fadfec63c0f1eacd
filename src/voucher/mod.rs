//! A voucher lives in Postgres, and has a gate in Redis that can be rebuilt from there.

mod archive;
mod card;
mod catalog;
mod change;
pub mod compare;
mod create;
mod directory;
pub mod gate;
mod keeper;
pub mod rebuild;

pub use self::catalog::{Catalog, Standing};
pub use self::change::{Rejection, change};
pub use self::create::{Creation, create};
pub use self::keeper::Keeper;
use crate::domain::{Terms, VoucherId};

/// A voucher's row in Postgres.
#[derive(Clone, Debug, sqlx::FromRow)]
struct Row {
    id: VoucherId,
    #[sqlx(flatten)]
    terms: Terms,
    version: i64,
    taken: i64,
    generation: i64,
    archived: bool,
    /// Its creator may still be opening its gate.
    is_new: bool,
}

/// Puts [`Row`]'s columns into a query. With `*`, a migration that adds a column would break the
/// statements that running instances have prepared.
macro_rules! with_columns {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " id, title, description, shop_id, price, face_value, currency, stock, starts_at,
              ends_at, pay_within_seconds, paused, version, taken, generation, archived,
              abs(extract(epoch FROM now() - created_at)) < 1 AS is_new ",
            $after
        )
    };
}
use with_columns;

type Query<'q> = sqlx::query::QueryAs<'q, sqlx::Postgres, Row, sqlx::postgres::PgArguments>;

/// Binds `$1` to `$11`.
fn bind_terms<'q>(query: Query<'q>, terms: &'q Terms) -> Query<'q> {
    query
        .bind(&terms.title)
        .bind(&terms.description)
        .bind(&terms.shop_id)
        .bind(terms.price)
        .bind(terms.face_value)
        .bind(&terms.currency)
        .bind(terms.stock)
        .bind(terms.starts_at)
        .bind(terms.ends_at)
        .bind(terms.pay_within_seconds)
        .bind(terms.paused)
}
