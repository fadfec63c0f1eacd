//! Stored orders, newest first.

use std::collections::HashMap;

use sqlx::PgPool;

use crate::domain::{Order, OrderId, OrderStatus, Page, Paging, Time, UserId, VoucherId};
use crate::infra::postgres::timely;
use crate::infra::{Fault, sql};
use crate::order::{ORDER, ORDERS};

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub voucher: Option<VoucherId>,
    pub user: Option<UserId>,
    pub status: Option<OrderStatus>,
    pub updated_since: Option<Time>,
}

pub async fn list(
    db: &PgPool,
    filter: &Filter,
    paging: &Paging<OrderId>,
) -> Result<Page<Order>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {ORDER} FROM {ORDERS}
         WHERE ($1::bigint IS NULL OR voucher_id = $1) AND ($2::text IS NULL OR user_id = $2)
             AND ($3::text IS NULL OR status = $3) AND ($4::timestamptz IS NULL OR updated_at >= $4)
             AND ($5::bigint IS NULL OR id < $5)
         ORDER BY id DESC LIMIT $6"
    ));
    let query = query
        .bind(filter.voucher)
        .bind(&filter.user)
        .bind(filter.status)
        .bind(filter.updated_since)
        .bind(paging.starting_after)
        .bind(paging.rows_to_fetch());
    Ok(paging.page(timely(query.fetch_all(db)).await?))
}

pub async fn live_order(
    db: &PgPool,
    voucher: VoucherId,
    user: &UserId,
) -> Result<Option<Order>, Fault> {
    let query = sql!(
        "SELECT {ORDER} FROM {ORDERS} WHERE voucher_id = $1 AND user_id = $2 AND is_live(status)"
    );
    timely(sqlx::query_as(query).bind(voucher).bind(user).fetch_optional(db)).await
}

pub async fn by_ids(db: &PgPool, ids: &[OrderId]) -> Result<HashMap<OrderId, Order>, Fault> {
    let query = sqlx::query_as(sql!("SELECT {ORDER} FROM {ORDERS} WHERE id = ANY($1)"));
    let orders: Vec<Order> = timely(query.bind(ids).fetch_all(db)).await?;
    Ok(orders.into_iter().map(|order| (order.id, order)).collect())
}
