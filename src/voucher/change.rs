//! Brings a gate's terms in line with Postgres.

use super::{Row, gate, with_columns};
use crate::domain::VoucherId;
use crate::infra::postgres::timely;
use crate::infra::{Fault, Stores, sale_script};

sale_script!(TERMS, "terms.lua");

/// Sends Postgres's terms to Redis under a version that overrules whatever is there.
pub(super) async fn reassert(stores: &Stores, id: VoucherId, in_redis: i64) -> Result<(), Fault> {
    let overrule = with_columns!(
        "UPDATE vouchers SET version = greatest(version, $2) + 1 WHERE id = $1 RETURNING",
        ""
    );
    let row =
        timely(sqlx::query_as(overrule).bind(id).bind(in_redis).fetch_one(&stores.db)).await?;
    publish(stores, &row).await
}

async fn publish(stores: &Stores, row: &Row) -> Result<(), Fault> {
    let mut call = stores.call(&TERMS, row.id.shard());
    call.key(stores.keys.gate(row.id)).key(stores.keys.buyers(row.id));
    gate::push_terms(&mut call, row);
    stores.run_replicated(row.id.shard(), &call, |()| true).await
}
