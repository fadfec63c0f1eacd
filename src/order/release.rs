//! Step 6: returns dead orders' units to Redis.
//!
//! A row in `releases` is deleted only after Redis has taken its unit back, so no outage loses one.
//! Repeating it is safe, since the script credits a unit only while its buyer holds that order.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use crate::domain::{Order, OrderId, Shard, UserId, VoucherId};
use crate::infra::postgres::timely;
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, Stores, sale_script};

sale_script!(RELEASE, "release.lua");

const BATCH: usize = 2000;

#[derive(sqlx::FromRow)]
struct Due {
    order_id: OrderId,
    voucher_id: VoucherId,
    user_id: UserId,
    archived: bool,
}

/// Returns a dead order's unit ahead of the worker. Tells whether the gate was open to take it.
pub async fn release_now(stores: &Stores, order: &Order) -> Result<bool, Fault> {
    let due = Due {
        order_id: order.id,
        voucher_id: order.voucher_id,
        user_id: order.user_id.clone(),
        archived: false,
    };
    release(stores, order.voucher_id, &[due]).await
}

async fn release(stores: &Stores, voucher: VoucherId, dues: &[Due]) -> Result<bool, Fault> {
    if dues.iter().all(|due| due.archived) {
        return Ok(true);
    }
    let mut call = stores.call(&RELEASE, voucher.shard());
    call.key(stores.keys.gate(voucher)).key(stores.keys.buyers(voucher));
    for due in dues {
        call.arg(due.user_id.as_str()).arg(due.order_id.tick().0);
    }
    stores.run_replicated(voucher.shard(), &call, |&released| released).await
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
        let query = sqlx::query_as(
            "SELECT order_id, voucher_id, user_id, (SELECT archived FROM vouchers WHERE id = voucher_id)
             FROM releases WHERE order_id > $1 ORDER BY order_id LIMIT $2",
        );
        let dues: Vec<Due> =
            timely(query.bind(self.after).bind(BATCH as i64).fetch_all(&self.stores.db)).await?;
        let next_page = dues.get(BATCH - 1).map(|last| last.order_id);
        self.after = next_page.unwrap_or_default();

        let mut by_voucher = BTreeMap::<_, Vec<_>>::new();
        self.shunned_until.retain(|_, until| Instant::now() < *until);
        for due in
            dues.into_iter().filter(|due| !self.shunned_until.contains_key(&due.voucher_id.shard()))
        {
            by_voucher.entry(due.voucher_id).or_default().push(due);
        }
        let stores = &self.stores;
        let mut calls = stream::iter(by_voucher)
            .map(|(voucher, dues)| async move { (release(stores, voucher, &dues).await, dues) })
            .buffer_unordered(16);

        let (mut done, mut outcome) = (Vec::new(), Ok(()));
        while let Some((released, dues)) = calls.next().await {
            match released {
                Ok(true) => done.extend(dues.iter().map(|due| due.order_id)),
                Ok(false) => {}
                Err(fault) => {
                    if let (Fault::Silent(_), Some(due)) = (&fault, dues.first()) {
                        self.shunned_until.insert(
                            due.voucher_id.shard(),
                            Instant::now() + Duration::from_secs(3),
                        );
                    }
                    outcome = Err(fault);
                }
            }
        }
        if !done.is_empty() {
            let delete = sqlx::query(
                "DELETE FROM releases WHERE order_id = ANY(ARRAY(
                     SELECT order_id FROM releases WHERE order_id = ANY($1) FOR UPDATE SKIP LOCKED
                 ))",
            );
            timely(delete.bind(done).execute(&stores.db)).await?;
        }
        outcome.map(|()| if next_page.is_some() { Progress::Busy } else { Progress::Idle })
    }

    async fn rest(&mut self) {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
