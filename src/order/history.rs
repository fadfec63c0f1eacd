//! What has happened to orders. Steps are only ever added.

use std::collections::HashMap;

use sqlx::{PgConnection, PgExecutor, PgPool};

use crate::domain::{Order, OrderId, OrderStatus, OrderStep, Page, Paging, StepId, What};
use crate::infra::postgres::{column, timely};
use crate::infra::{Fault, sql};

pub const STEP: &str = OrderStep::COLUMNS;

pub async fn add(db: &mut PgConnection, steps: &[&OrderStep]) -> Result<(), Fault> {
    if steps.is_empty() {
        return Ok(());
    }
    let insert = sqlx::query(sql!(
        "INSERT INTO order_history (order_id, what, actor, reference, units, amount, currency, shop_id, status, version, spent, undoes)
         SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[], $5::bigint[], $6::bigint[], $7::text[],
             $8::text[], $9::text[], $10::integer[], $11::bigint[], $12::bigint[])"
    ));
    let insert = insert
        .bind(column(steps, |step| step.order_id))
        .bind(column(steps, |step| step.what.to_string()))
        .bind(column(steps, |step| step.actor.as_deref()))
        .bind(column(steps, |step| step.reference.as_deref()))
        .bind(column(steps, |step| step.units))
        .bind(column(steps, |step| step.amount))
        .bind(column(steps, |step| step.currency.as_ref()))
        .bind(column(steps, |step| step.shop_id.as_ref().map(|shop| shop.as_str())))
        .bind(column(steps, |step| <&str>::from(step.status)))
        .bind(column(steps, |step| step.version))
        .bind(column(steps, |step| step.spent))
        .bind(column(steps, |step| step.undoes));
    Ok(insert.execute(db).await.map(drop)?)
}

/// An order's own row tells of its win, but not of a key that bought it.
fn win(order: &Order, actor: Option<String>) -> OrderStep {
    OrderStep {
        id: StepId::default(),
        order_id: order.id,
        at: order.created_at,
        what: What::Won,
        actor,
        reference: None,
        units: order.quantity,
        amount: order.total,
        currency: order.currency.clone(),
        shop_id: order.shop_id.clone(),
        status: OrderStatus::Queued,
        version: 0,
        spent: 0,
        undoes: None,
    }
}

pub async fn note_buyer(db: &PgPool, order: &Order, actor: &str) -> Result<(), Fault> {
    timely(async { add(&mut *db.acquire().await?, &[&win(order, Some(actor.into()))]).await }).await
}

/// Each order's steps, oldest first.
pub async fn of_orders(
    db: impl PgExecutor<'_>,
    ids: &[OrderId],
) -> Result<HashMap<OrderId, Vec<OrderStep>>, Fault> {
    let mut all = HashMap::<_, Vec<_>>::new();
    if !ids.is_empty() {
        let query = sqlx::query_as(sql!(
            "SELECT {STEP} FROM order_history WHERE order_id = ANY($1) ORDER BY version, id"
        ));
        let steps: Vec<OrderStep> = timely(query.bind(ids).fetch_all(db)).await?;
        steps.into_iter().for_each(|step| all.entry(step.order_id).or_default().push(step));
    }
    Ok(all)
}

/// Oldest first, from its win on.
pub async fn of_order(
    db: &PgPool,
    order: &Order,
    paging: &Paging<StepId>,
) -> Result<Page<OrderStep>, Fault> {
    let mut steps = of_orders(db, &[order.id]).await?.remove(&order.id).unwrap_or_default();
    let buyer =
        steps.extract_if(.., |step| step.what == What::Won).next().and_then(|step| step.actor);
    steps.insert(0, win(order, buyer));
    let seen = steps.iter().position(|step| Some(step.id) == paging.starting_after);
    Ok(paging.page(steps.split_off(seen.map_or(0, |last| last + 1))))
}

pub async fn at_tills(db: &PgPool, ids: &[i64]) -> Result<HashMap<StepId, OrderStep>, Fault> {
    let query = sqlx::query_as(sql!(
        "SELECT {STEP} FROM order_history WHERE id = ANY($1) AND what IN ('redeemed', 'undone')"
    ));
    let steps: Vec<OrderStep> = timely(query.bind(ids).fetch_all(db)).await?;
    Ok(steps.into_iter().map(|step| (step.id, step)).collect())
}
