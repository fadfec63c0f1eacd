//! Step 5: makes the moves that have queued up, in one transaction. They are durable once it commits.
//!
//! A batch waits for no order. A move whose order is locked, or is moved by another in the batch, or
//! whose batch Postgres refuses, is made by itself afterwards, so it holds up and fails no other.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use sqlx::{PgConnection, PgPool};
use tokio::time::timeout;

use super::pay::KnownPayment;
use super::write::write;
use super::{Action, Case, Command, Outcome, Target, end, pay, release_all, till};
use crate::domain::{Order, Payment, Time};
use crate::gate::{Leased, Stores};
use crate::infra::batcher::{Batcher, Handler};
use crate::infra::postgres::{is_deadlock, is_lock_timeout, is_refused_by, refused_data, timely};
use crate::infra::{Fault, METRICS, Pace, sql};
use crate::order::{ORDER, ORDERS, history};

const PAYMENT: &str = Payment::COLUMNS;
/// For telling Redis. The move is made either way, and a worker sees to the rest.
const COURTESY: Duration = Duration::from_millis(250);

pub struct Settler {
    stores: Stores,
    batcher: Batcher<Batches>,
}

struct Batches(Stores);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Company {
    Batch,
    Alone,
}

impl Settler {
    pub fn new(stores: Stores) -> Self {
        Self {
            batcher: Batcher::spawn(Batches(stores.clone()), Pace::new(Duration::from_millis(2))),
            stores,
        }
    }

    pub async fn settle(&self, command: Command) -> Result<Outcome, Fault> {
        let (outcome, leased) = match self.batcher.ask(command.clone()).await? {
            (Some(outcome), leased) => (outcome, leased),
            (None, _) => self.alone(&command).await?,
        };
        if command.action.returns_units() {
            leased.wait_out().await;
        }
        Ok(outcome)
    }

    async fn alone(&self, command: &Command) -> Result<(Outcome, Leased), Fault> {
        let attempt = || settle(&self.stores, std::slice::from_ref(command), Company::Alone);
        let (mut outcomes, leased) = match attempt().await {
            // Another order has just taken the payment's id, which a second look will find.
            Err(fault) if is_refused_by("payments_pkey", &fault) => attempt().await?,
            outcomes => outcomes?,
        };
        Ok((outcomes.pop().flatten().unwrap_or(Outcome::NoSuchOrder), leased))
    }
}

impl Handler for Batches {
    type Question = Command;
    type Answer = (Option<Outcome>, Leased);

    const MAX_BATCH: usize = 256;
    const MAX_QUEUED: usize = 4096;

    async fn answer(&mut self, commands: &[Command]) -> Result<Vec<Self::Answer>, Fault> {
        METRICS.batch("settle", commands.len());
        match settle(&self.0, commands, Company::Batch).await {
            Err(fault)
                if refused_data(&fault) || is_deadlock(&fault) || is_lock_timeout(&fault) =>
            {
                Ok(commands.iter().map(|_| (None, Leased(false))).collect())
            }
            settled => settled.map(|(outcomes, leased)| {
                outcomes.into_iter().map(|outcome| (outcome, leased)).collect()
            }),
        }
    }
}

/// `None` for a command that was left out.
pub(super) async fn settle(
    stores: &Stores,
    commands: &[Command],
    company: Company,
) -> Result<(Vec<Option<Outcome>>, Leased), Fault> {
    let outcomes = timely(transact(&stores.db, commands, company)).await?;
    let made = || {
        commands.iter().zip(&outcomes).filter_map(|(command, outcome)| match outcome {
            Some(Outcome::Made(order)) => Some((&command.action, &**order)),
            _ => None,
        })
    };
    // This way units are on sale by the time of the answer, and a payment that a failover loses is missed.
    let ended: Vec<_> =
        made().filter(|(action, _)| action.returns_units()).map(|(_, order)| order).collect();
    let paid = made()
        .filter(|(action, _)| matches!(action, Action::Pay(..)))
        .map(|(_, order)| order)
        .max_by_key(|order| order.paid_at);
    let remember = futures_util::future::OptionFuture::from(
        paid.map(|order| stores.gates.remember_payment(order.id)),
    );
    let told =
        timeout(COURTESY, async { tokio::join!(release_all(stores, &ended), remember) }).await;
    Ok((outcomes, told.map(|(leased, _)| leased).unwrap_or_default()))
}

#[derive(sqlx::FromRow)]
struct Locked {
    #[sqlx(flatten)]
    order: Order,
    now: Time,
}

async fn transact(
    db: &PgPool,
    commands: &[Command],
    company: Company,
) -> Result<Vec<Option<Outcome>>, Fault> {
    let mut transaction = match company {
        // An order's voucher may be locked too, by someone who changes its terms.
        Company::Batch => db.begin_with("BEGIN; SET LOCAL lock_timeout = '250ms'").await?,
        Company::Alone => db.begin().await?,
    };
    let orders = lock(&mut transaction, commands, company).await?;
    let payments = known_payments(&mut transaction, commands).await?;
    let at_tills = commands
        .iter()
        .any(|command| matches!(command.action, Action::Redeem { .. } | Action::Undo { .. }));
    let used: Vec<_> = orders
        .iter()
        .filter(|locked| at_tills && locked.order.version > 1)
        .map(|locked| locked.order.id)
        .collect();
    let histories = history::of_orders(&mut *transaction, &used).await?;

    let (mut moved, mut reported, mut writes) = (HashMap::new(), HashSet::new(), Vec::new());
    let mut outcomes: Vec<_> = commands.iter().map(|_| None).collect();
    for (place, Command { target, action, actor, shop }) in commands.iter().enumerate() {
        let Some(Locked { order, now }) = orders.iter().find(|Locked { order, .. }| match target {
            Target::Order(id) => order.id == *id,
            Target::Code(code) => order.redemption_code.as_ref() == Some(code),
        }) else {
            continue;
        };
        let is_second_report =
            matches!(action, Action::Pay(report, _) if !reported.insert(&report.payment_id));
        if is_second_report
            || moved.contains_key(&order.id)
            || (shop.is_some() && *shop != order.shop_id)
        {
            continue;
        }
        let history = histories.get(&order.id).map_or(&[][..], Vec::as_slice);
        let case = Case { order, history, actor: actor.as_deref(), now: *now };
        let decision = match action {
            Action::Pay(report, late) => {
                pay::pay(&case, report, *late, payments.get(report.payment_id.as_str()))
            }
            Action::Cancel => end::cancel(&case),
            Action::Refund(money) => end::refund(&case, *money, "refund"),
            Action::Lapse => end::lapse(&case),
            Action::Check => till::check(&case).and_then(|()| Err(case.unchanged())),
            Action::Redeem { id, quantity } => till::redeem(&case, id, *quantity),
            Action::Undo { id, within, of_any_till } => {
                till::undo(&case, id, *within, *of_any_till)
            }
        };
        match decision {
            Err(outcome) => outcomes[place] = Some(outcome),
            Ok(write) => {
                let due = write.new_payment.as_ref().filter(|_| write.order.is_none());
                outcomes[place] = due.map(|new| Outcome::RefundDue(new.payment.clone().into()));
                moved.insert(order.id, place);
                writes.push(write);
            }
        }
    }

    for order in write(&mut transaction, &writes).await? {
        if let Some(&place) = moved.get(&order.id) {
            outcomes[place] = Some(Outcome::Made(order.into()));
        }
    }
    transaction.commit().await?;
    Ok(outcomes)
}

async fn lock(
    db: &mut PgConnection,
    commands: &[Command],
    company: Company,
) -> Result<Vec<Locked>, Fault> {
    let (mut ids, mut codes) = (Vec::new(), Vec::new());
    for command in commands {
        match &command.target {
            Target::Order(id) => ids.push(*id),
            Target::Code(code) => codes.push(code.as_str()),
        }
    }
    const WANTED: &str =
        "id = ANY($1::bigint[] || ARRAY(SELECT id FROM orders WHERE redemption_code = ANY($2)))";
    let query = match company {
        Company::Batch => sql!(
            "SELECT {ORDER}, now()::timestamptz(3) FROM {ORDERS} WHERE {WANTED} FOR NO KEY UPDATE OF orders SKIP LOCKED"
        ),
        Company::Alone => sql!(
            "SELECT {ORDER}, now()::timestamptz(3) FROM {ORDERS} WHERE {WANTED} FOR NO KEY UPDATE OF orders"
        ),
    };
    Ok(sqlx::query_as(query).bind(ids).bind(codes).fetch_all(db).await?)
}

async fn known_payments(
    db: &mut PgConnection,
    commands: &[Command],
) -> Result<HashMap<String, KnownPayment>, Fault> {
    let id = |command: &Command| match &command.action {
        Action::Pay(report, _) => Some(report.payment_id.to_string()),
        _ => None,
    };
    let ids: Vec<_> = commands.iter().filter_map(id).collect();
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let query = sqlx::query_as(sql!(
        "SELECT {PAYMENT}, was_applied, reported_for FROM payments WHERE id = ANY($1)"
    ));
    let known: Vec<KnownPayment> = query.bind(ids).fetch_all(db).await?;
    Ok(known.into_iter().map(|known| (known.payment.id.to_string(), known)).collect())
}
