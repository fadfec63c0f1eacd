//! A stack whose instances reach their servers through links that can be broken.

use std::path::Path;
use std::time::Duration;

use sqlx::{Connection, PgConnection};

use super::history::{GateContents, History, World};
use crate::domain::VoucherId;
use crate::gate::Keys;
use crate::infra::redis::Redis;
use crate::tools::stack::proxy::Links;
use crate::tools::stack::{Plan, Postgres, Stack, eventually, http_client};

pub struct Rig {
    pub stack: Stack,
    /// For each instance.
    pub(super) links: Vec<Links>,
    /// The server that the stack's Postgres fails over to. They then change places.
    pub(super) spare: Postgres,
    pub(super) redis: Redis,
    pub(super) keys: Keys,
    /// Where faults aim that hit one shard.
    pub(super) voucher_on_sale: VoucherId,
}

impl Rig {
    pub async fn lay_out(dir: &Path, plan: &Plan) -> anyhow::Result<Self> {
        let mut stack = Stack::lay_out(dir, plan)?;
        let spare = stack.postgres.lay_out_spare(&mut stack.home)?;
        stack.env.insert("DATABASE_URL", stack.postgres.url_of_both(&spare));
        let mut links = Vec::new();
        for instance in &mut stack.instances {
            links.push(Links::insert(instance, &stack.env, &stack.redis).await?);
        }
        Ok(Self {
            links,
            voucher_on_sale: VoucherId::default(),
            spare,
            redis: Redis::new(&stack.redis.url.parse()?)?,
            keys: Keys::new(&stack.env["NAMESPACE"].parse().map_err(anyhow::Error::msg)?),
            stack,
        })
    }

    pub(super) async fn db(&self) -> sqlx::Result<PgConnection> {
        PgConnection::connect(&self.stack.postgres.url("postgres")).await
    }

    /// Does what an operator would after a rollback, so that unpaid orders expire again.
    pub(super) async fn resolve_repairs(&self) -> anyhow::Result<()> {
        let (http, url) =
            (http_client()?, format!("{}/api/v1/admin/repairs/resolve", self.stack.url));
        let resolve = async || {
            let request = http.post(&url).bearer_auth(&self.stack.credentials.admin_key);
            Ok(request.send().await?.error_for_status().map(drop)?)
        };
        eventually(Duration::from_secs(30), resolve).await
    }

    /// Reads the stores directly, with no help from the product.
    pub(super) async fn observe(&self, history: &History) -> anyhow::Result<World> {
        let ids: Vec<_> = history.vouchers.iter().map(|(id, _)| *id).collect();
        let at_rest = sqlx::query_scalar(
            "SELECT NOT EXISTS (SELECT FROM gate_updates)
                 AND NOT EXISTS (SELECT FROM orders WHERE status = 'unpaid' AND pay_by IS NOT NULL)",
        );
        let orders = sqlx::query_as(
            "SELECT id, voucher_id, user_id, quantity, spent, status, created_at, updated_at, paid_at IS NOT NULL AS is_paid,
                 coalesce(statuses, '{}') AS statuses,
                 id IN (SELECT order_id FROM repairs WHERE kind = 'ended_order') AS was_ended_by_repair,
                 pay_by - (SELECT pay_within_seconds FROM vouchers WHERE id = voucher_id) * interval '1 second'
                     AS stored_at
             FROM orders LEFT JOIN (
                 SELECT subject, array_agg(substr(type, 7) ORDER BY id) AS statuses
                 FROM event_batches, unnest(subjects) AS subject WHERE type LIKE 'order.%' GROUP BY subject
             ) AS events ON subject = id
             WHERE voucher_id = ANY($1)",
        );
        let mut db = self.db().await?;
        let mut world = World {
            is_at_rest: at_rest.fetch_one(&mut db).await?,
            orders: orders.bind(&ids).fetch_all(&mut db).await?,
            ..World::default()
        };
        // Such an order died at some time in the history that was lost.
        for order in world.orders.iter_mut().filter(|order| order.was_ended_by_repair) {
            let lost = history.rollbacks.iter().rfind(|lost| lost.began <= order.updated_at);
            order.updated_at = lost.map_or(order.updated_at, |lost| lost.began);
        }
        for id in ids {
            let (gate, mut read) = (self.keys.gate(id), redis::pipe());
            read.cmd("HMGET").arg(&gate).arg(&["stock", "taken", "generation"]);
            read.cmd("HKEYS").arg(self.keys.buyers(id));
            if let Ok(((stock, taken, generation), buyers)) =
                self.redis.send::<((i64, i64, i64), _)>(&gate, &read).await
            {
                let (remaining, was_rebuilt) = (stock - taken, generation > 1);
                world.gates.insert(id, GateContents { remaining, was_rebuilt, buyers });
            }
        }
        Ok(world)
    }
}
