//! The script that decides buyers, driven directly: one voucher, full batches, and no HTTP.

use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use futures_util::future::try_join_all;
use seckill::domain::fields::Fields;
use seckill::domain::{Terms, TermsChange, Tick, Time, UserId, VoucherId};
use seckill::gate::{
    Answer, Demand, GateTerms, Gates, Intent, Keys, News, Position, Reservation, Reserved, Rules,
    Sale, SaleAnswers, Update,
};
use seckill::infra::unique_name;
use serde_json::json;

use crate::bench::{PLENTY, Server};
use crate::works::Session;

const BATCH: usize = 256;

async fn decide(gates: &Gates, voucher: VoucherId, is_sold_out: bool) -> anyhow::Result<()> {
    let users = (0..BATCH)
        .map(|_| format!("usr_{}", unique_name()).parse())
        .collect::<Result<Vec<UserId>, _>>()?;
    let sale = Sale {
        voucher,
        seen: Position::default(),
        rules: &Rules::default(),
        users: users.iter().collect(),
        buying: BATCH,
        requests: vec![Demand::default(); BATCH],
        actions: Vec::new(),
        wants_lease: None,
        waited_out: None,
    };
    let reservation = Reservation {
        void_after: 1 << 50,
        last_tick: Tick::default(),
        salt: 0,
        backlog_limit: 1 << 50,
        sales: vec![sale],
    };
    let Reserved::Decided(mut decided) = gates.reserve(voucher.shard(), &reservation).await? else {
        bail!("nothing was decided")
    };
    let Some(SaleAnswers::Open(sale)) = decided.sales.pop() else { bail!("the gate is not open") };
    let is_right = |answer: &Answer| {
        if is_sold_out { *answer == Answer::SoldOut } else { matches!(answer, Answer::Won(_)) }
    };
    ensure!(sale.answers.iter().all(is_right), "{:?}", sale.answers);
    Ok(())
}

impl Session<'_> {
    pub async fn script(&mut self) -> anyhow::Result<()> {
        self.bench.serve(Server::Ceiling).await?;
        let keys = Keys::new(&"script".parse().map_err(anyhow::Error::msg)?);
        let gates = Gates { keys, ..self.bench.stores.gates.clone() };
        for (name, voucher, stock) in
            [("refusals", VoucherId(1), 0), ("wins", VoucherId(2), PLENTY)]
        {
            let given = [
                ("title", json!("Benchmark")),
                ("stock", json!(stock)),
                ("price", json!(8000)),
                ("currency", json!("CNY")),
            ];
            let change = TermsChange::read(&mut Fields::new(
                given.map(|(name, value)| (name.to_owned(), value)).into_iter().collect(),
            ));
            let Ok(terms) = Terms::new(change, Time::UNIX_EPOCH) else {
                bail!("the terms are wrong")
            };
            let update = Update::of(voucher, None, News::Terms(GateTerms::new(&terms, 1, None)));
            gates
                .prepare(voucher.shard(), &[&Intent::to_open(voucher)], Default::default())
                .await?;
            gates.apply(voucher.shard(), &[&update]).await?;

            let (cpu, began) = (self.bench.cpu()[2].1, Instant::now());
            let caller = async |_| {
                let mut decided = 0;
                while began.elapsed() < Duration::from_secs(self.seconds) {
                    decide(&gates, voucher, stock == 0).await?;
                    decided += BATCH;
                }
                anyhow::Ok(decided as f64)
            };
            let decided: f64 = try_join_all((0..8).map(caller)).await?.iter().sum();
            self.note(&format!("script: {name}/s"), decided / began.elapsed().as_secs_f64());
            self.note(
                &format!("script: {name}, µs of Redis"),
                (self.bench.cpu()[2].1 - cpu) * 1e6 / decided,
            );
        }
        self.bench.stack.redis.nodes[0].ask::<()>(&["FLUSHALL"]).await
    }
}
