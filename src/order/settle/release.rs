//! Step 6: returns dead orders' units to Redis.
//!
//! A row in `releases` is deleted only after Redis has taken its unit back, so no outage loses one.
//! Repeating it is safe, since the script credits a unit only while its buyer holds that order.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use crate::domain::{Order, OrderId, OrderStatus, Shard, UserId};
use crate::gate::{DeadOrder, Leased, Release, Returning, Stores};
use crate::infra::postgres::timely;
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};
use crate::voucher::heal;

const BATCH: usize = 2000;

#[derive(sqlx::FromRow)]
struct Due {
    order_id: OrderId,
    user_id: UserId,
    status: OrderStatus,
    keeps: i64,
    #[sqlx(flatten)]
    to: Returning,
}

fn to_and_from(order: &Order) -> (Returning, DeadOrder<'_>) {
    let to =
        Returning { voucher_id: order.voucher_id, campaign_id: order.campaign_id, archived: false };
    (
        to,
        DeadOrder { id: order.id, user: &order.user_id, status: order.status, keeps: order.held() },
    )
}

/// An order does not say whether its sale is archived, which matters only to a campaign.
async fn release_ahead(
    stores: &Stores,
    to: Returning,
    dead: &[DeadOrder<'_>],
) -> Result<Release, Fault> {
    let release = stores.gates.release(to, dead).await?;
    if release == Release::NoGate && to.campaign_id.is_some() {
        let is_archived = sqlx::query_scalar(sql!("SELECT archived FROM vouchers WHERE id = $1"));
        if timely(is_archived.bind(to.voucher_id).fetch_one(&stores.db)).await? {
            return stores.gates.release(Returning { archived: true, ..to }, dead).await;
        }
    }
    Ok(release)
}

/// Returns a dead order's units ahead of the worker.
pub async fn release_now(stores: &Stores, order: &Order) -> Result<Release, Fault> {
    let (to, dead) = to_and_from(order);
    release_ahead(stores, to, &[dead]).await
}

/// The same for many. What fails is left to the worker.
pub async fn release_all(stores: &Stores, orders: &[&Order]) -> Leased {
    let mut by_voucher = BTreeMap::<_, Vec<_>>::new();
    for (to, dead) in orders.iter().map(|order| to_and_from(order)) {
        by_voucher.entry(to).or_default().push(dead);
    }
    let replies =
        join_all(by_voucher.iter().map(|(to, dead)| release_ahead(stores, *to, dead))).await;
    Leased(replies.iter().any(|reply| matches!(reply, Ok(Release::Leased))))
}

async fn release(stores: &Stores, to: Returning, dues: &[Due]) -> Result<Release, Fault> {
    if to.archived && to.campaign_id.is_none() {
        return Ok(Release::Released);
    }
    let orders: Vec<_> = dues
        .iter()
        .map(|due| DeadOrder {
            id: due.order_id,
            user: &due.user_id,
            status: due.status,
            keeps: due.keeps,
        })
        .collect();
    let release = stores.gates.release(to, &orders).await?;
    // The background check passes over a campaign whose sales are all archived, so it could stay closed.
    if release == Release::NoGate
        && to.archived
        && let Some(campaign) = to.campaign_id
    {
        heal::close_missing(stores, campaign.into()).await?;
    }
    Ok(release)
}

pub struct Releaser {
    stores: Stores,
    /// Releases that have to wait must not hide those behind them.
    after: OrderId,
    /// Nor must a shard whose primary hangs make every round wait for it.
    shunned_until: HashMap<Shard, Instant>,
}

impl Releaser {
    pub fn new(stores: Stores) -> Self {
        Self { stores, after: OrderId::default(), shunned_until: HashMap::new() }
    }
}

impl Worker for Releaser {
    const STEP: &str = "release";

    async fn run_once(&mut self) -> Result<Progress, Fault> {
        let query = sqlx::query_as(sql!(
            "SELECT order_id, voucher_id, user_id, status, quantity - units AS keeps, archived, campaign_id
             FROM (SELECT * FROM releases WHERE order_id > $1 ORDER BY order_id LIMIT $2) AS due
             JOIN vouchers ON id = voucher_id, LATERAL (SELECT status, quantity FROM orders WHERE id = order_id LIMIT 1) AS own
             ORDER BY order_id"
        ));
        let dues: Vec<Due> =
            timely(query.bind(self.after).bind(BATCH as i64).fetch_all(&self.stores.db)).await?;
        let next_page = dues.get(BATCH - 1).map(|last| last.order_id);
        self.after = next_page.unwrap_or_default();

        let mut by_voucher = BTreeMap::<_, Vec<_>>::new();
        self.shunned_until.retain(|_, until| Instant::now() < *until);
        for due in
            dues.into_iter().filter(|due| !self.shunned_until.contains_key(&due.order_id.shard()))
        {
            by_voucher.entry(due.to).or_default().push(due);
        }
        let stores = &self.stores;
        let mut calls = stream::iter(by_voucher)
            .map(|(to, dues)| async move { (release(stores, to, &dues).await, dues) })
            .buffer_unordered(16);

        let (mut done, mut outcome) = (Vec::new(), Ok(()));
        while let Some((released, dues)) = calls.next().await {
            match released {
                Ok(Release::Released | Release::Leased) => {
                    done.extend(dues.iter().map(|due| due.order_id))
                }
                Ok(Release::NoGate) => {}
                Err(fault) => {
                    if let (Fault::Silent(_), Some(due)) = (&fault, dues.first()) {
                        self.shunned_until
                            .insert(due.order_id.shard(), Instant::now() + Duration::from_secs(3));
                    }
                    outcome = Err(fault);
                }
            }
        }
        if !done.is_empty() {
            let delete = sqlx::query(sql!(
                "DELETE FROM releases WHERE order_id = ANY(ARRAY(
                     SELECT order_id FROM releases WHERE order_id = ANY($1) FOR UPDATE SKIP LOCKED
                 ))"
            ));
            timely(delete.bind(done).execute(&stores.db)).await?;
        }
        outcome.map(|()| if next_page.is_some() { Progress::Busy } else { Progress::Idle })
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
