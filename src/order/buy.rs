//! What a buyer asks for, answered from Redis and Postgres together. When the truth is unknown
//! the answer is a [`Fault`], never a guess.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::blocks::Blocks;
use super::pipeline::RelayWakers;
use super::pipeline::leases::Leases;
use super::pipeline::reserve::{Ask, Decision, Held, Papers, Purpose, Reserver};
use super::read::list::{self, Filter};
use super::read::lookup::Lookup;
use super::read::traffic::Meter;
use super::store::{Command, Stepper, Target};
use crate::domain::step::Outcome;
use crate::domain::{
    Order, OrderId, OrderStatus, Page, Paging, Refusal, Shard, Tick, UserId, VoucherId, Wish,
};
use crate::gate::{Applied, Counts, Flush, LineAction, Stores};
use crate::infra::batcher::Batcher;
use crate::infra::postgres::Share;
use crate::infra::{Fault, METRICS, Pace, Server, traces};
use crate::sync;
use crate::voucher::{Catalog, Standing};

pub enum Purchase {
    Won(Box<Order>),
    AlreadyHeld(Box<Order>),
    Refused(Refusal),
    NoSuchVoucher,
}

pub enum Search {
    Found(Box<Order>),
    NoSuchOrder,
    NoSuchVoucher,
}

/// Where a buyer's request begins.
pub struct Orders {
    pub(super) stores: Stores,
    catalog: Catalog,
    pub blocks: Blocks,
    reservers: Vec<Batcher<Reserver>>,
    leases: Vec<Leases>,
    meter: Meter,
    pub(crate) reads: Share,
    lookup: Lookup,
    stepper: Stepper,
    pub(crate) relays: RelayWakers,
}

impl Orders {
    pub fn new(
        stores: Stores,
        catalog: Catalog,
        blocks: Blocks,
        relays: RelayWakers,
        meter: &Meter,
        backlog_limit: u64,
    ) -> Self {
        let reserver = |shard| {
            Reserver::new(stores.clone(), shard, relays.clone(), meter.clone(), backlog_limit)
        };
        // With a shorter gap, calls for a buyer or two fill the cores at half the peak rate.
        let pace = Pace::new(Duration::from_millis(3));
        let spawn =
            |reserver: Reserver| (reserver.leases.clone(), Batcher::spawn(reserver, pace.clone()));
        let (leases, reservers) = Shard::all().map(reserver).map(spawn).unzip();
        Self {
            leases,
            meter: meter.clone(),
            reads: Share::of(&stores.db),
            lookup: Lookup::new(&stores),
            stepper: Stepper::new(stores.clone()),
            stores,
            catalog,
            blocks,
            reservers,
            relays,
        }
    }

    pub async fn buy(
        &self,
        voucher: VoucherId,
        user: &UserId,
        wish: Wish,
        papers: Papers,
    ) -> Result<Purchase, Fault> {
        let blocked = self.blocks.contains(user).then_some(Refusal::Blocked);
        let purchase =
            match blocked.or_else(|| self.leases[voucher.shard().index()].refusal(voucher, user)) {
                Some(refusal) => {
                    self.meter.add(voucher, Counts { won: 0, refused: 1 });
                    Ok(Purchase::Refused(refusal))
                }
                // Boxed, or the many who lose would carry room for it.
                None => {
                    Box::pin(self.try_to_buy(Ask {
                        voucher,
                        user: user.clone(),
                        purpose: Purpose::Buy,
                        wish,
                        papers,
                        trace: traces::current(),
                    }))
                    .await
                }
            };
        METRICS.purchase(match &purchase {
            Ok(Purchase::Won(_)) => "won",
            Ok(Purchase::AlreadyHeld(_)) => "already_held",
            Ok(Purchase::Refused(refusal)) => refusal.into(),
            Ok(Purchase::NoSuchVoucher) => "no_such_voucher",
            Err(_) => "unavailable",
        });
        purchase
    }

    async fn try_to_buy(&self, ask: Ask) -> Result<Purchase, Fault> {
        // A further round follows a wait, or the return of a dead order that Redis still had.
        // The rare steps are boxed, or every request's future would carry room for them.
        for _ in 0..6 {
            let order = match self.ask(ask.clone()).await? {
                Decision::Won(held) => return Ok(Purchase::Won(held.order.into())),
                Decision::Refused(refusal) => return Ok(Purchase::Refused(refusal)),
                Decision::Held(held) => Box::pin(self.current(*held)).await?,
                Decision::Draft => return Ok(Purchase::NoSuchVoucher),
                Decision::Wait(time) => {
                    Box::pin(sleep(time)).await;
                    continue;
                }
                Decision::Backlog => return Err(Fault::Backlog),
                Decision::NoGate | Decision::Nothing | Decision::InLine(_) => {
                    return Ok(match Box::pin(self.without_gate(ask.voucher, &ask.user)).await? {
                        Search::Found(order) => Purchase::AlreadyHeld(order),
                        Search::NoSuchOrder => Purchase::Refused(Refusal::Ended),
                        Search::NoSuchVoucher => Purchase::NoSuchVoucher,
                    });
                }
            };
            if order.status.is_live() {
                return Ok(Purchase::AlreadyHeld(order.into()));
            }
            // A rejected order never had a unit to return.
            if order.status == OrderStatus::Rejected
                || Box::pin(self.give_back(&order)).await? == [Applied::Waits]
            {
                break;
            }
        }
        Err(Fault::Rebuilding)
    }

    /// The user's live order for a voucher, queued or stored.
    pub async fn mine(&self, voucher: VoucherId, user: &UserId) -> Result<Search, Fault> {
        match self.look(voucher, user).await? {
            Decision::Held(held) => Ok(match self.current(*held).await? {
                order if order.status.is_live() => Search::Found(order.into()),
                order if order.status == OrderStatus::Rejected => return Err(Fault::Rebuilding),
                _ => Search::NoSuchOrder,
            }),
            Decision::Draft => Ok(Search::NoSuchVoucher),
            Decision::Nothing => Ok(Search::NoSuchOrder),
            Decision::NoGate => self.without_gate(voucher, user).await,
            _ => Err(Fault::Rebuilding),
        }
    }

    /// The user's stored orders.
    pub async fn all_of(
        &self,
        user: UserId,
        paging: &Paging<OrderId>,
    ) -> Result<Page<Order>, Fault> {
        self.reads
            .run(list::list(
                &self.stores.db,
                &Filter { user: Some(user), ..Filter::default() },
                paging,
            ))
            .await
    }

    /// One of the user's own orders, whatever has become of it.
    pub async fn find(
        &self,
        voucher: VoucherId,
        id: OrderId,
        user: &UserId,
    ) -> Result<Option<Order>, Fault> {
        let own =
            |order: Order| (order.voucher_id == voucher && order.user_id == *user).then_some(order);
        let stored = self.lookup.stored(id).await;
        if let Ok(Some(order)) = stored {
            return Ok(own(order));
        }
        match self.look(voucher, user).await? {
            Decision::Held(held) if held.order.id == id && !held.has_left_queue => {
                return Ok(Some(held.order));
            }
            Decision::Held(held) if held.order.id == id => {
                return self.current(*held).await.map(Some);
            }
            Decision::NoGate => drop(self.without_gate(voucher, user).await?),
            _ => {}
        }
        // It may have been stored and have died since the first look.
        stored?;
        Ok(self.lookup.stored(id).await?.and_then(own))
    }

    /// Tells whether it is dead.
    pub(crate) async fn give_back_if_dead(&self, id: OrderId) -> Result<bool, Fault> {
        match self.lookup.stored(id).await {
            Ok(Some(order)) if !order.status.is_live() => {
                self.give_back(&order).await.map(|_| true)
            }
            _ => Ok(false),
        }
    }

    /// Any stored order. One that may still be in the queue is waited for, briefly.
    pub async fn await_stored(&self, id: OrderId) -> Result<Option<Order>, Fault> {
        if let Some(order) = self.lookup.stored(id).await? {
            return Ok(Some(order));
        }
        let once_through = async {
            while self.stores.gates.flush(id.shard(), id.tick()).await? == Flush::NotYet {
                self.relays.wake(id.shard());
                sleep(Duration::from_millis(50)).await;
            }
            self.lookup.stored(id).await
        };
        tokio::select! {
            order = self.lookup.once_stored(id) => Ok(Some(order)),
            found = timeout(Duration::from_secs(2), once_through) => found.unwrap_or(Err(Fault::NotStored)),
        }
    }

    /// An order that may still be in the queue is waited for, briefly.
    pub async fn step(&self, command: Command) -> Result<Outcome, Fault> {
        match (self.stepper.take(command.clone()).await?, &command.target) {
            (Outcome::NoSuchOrder, Target::Order(id))
                if self.await_stored(*id).await?.is_some() =>
            {
                self.stepper.take(command).await
            }
            (outcome, _) => Ok(outcome),
        }
    }

    /// Waits for a queued order to be stored, and gives it back as it was if that takes too long.
    pub async fn wait_until_stored(&self, order: Order, patience: Duration) -> Order {
        if order.status != OrderStatus::Queued || patience.is_zero() {
            return order;
        }
        let stored = timeout(patience, self.lookup.once_stored(order.id)).await;
        stored.ok().filter(|stored| stored.user_id == order.user_id).unwrap_or(order)
    }

    pub(crate) async fn ask(&self, ask: Ask) -> Result<Decision, Fault> {
        if self.catalog.deleted.contains(ask.voucher) {
            return Ok(Decision::Draft);
        }
        let (voucher, reserver) = (ask.voucher, &self.reservers[ask.voucher.shard().index()]);
        let (user, purpose) = (ask.user.clone(), ask.purpose);
        let decision = reserver.ask(ask).await?;
        if let Some((tick, false)) = decision.fact() {
            let purpose = match purpose {
                Purpose::InLine(_) => Purpose::InLine(LineAction::Look),
                _ => Purpose::Look,
            };
            Box::pin(self.until_kept(Ask::plain(voucher, user, purpose), tick)).await?;
        }
        Ok(decision)
    }

    /// Where Redis may lose what it has accepted, nobody is told of that before RabbitMQ has it. That
    /// Redis still knows it then shows that it was not lost on the way.
    async fn until_kept(&self, look: Ask, tick: Tick) -> Result<(), Fault> {
        let shard = look.voucher.shard();
        for pause_ms in [8, 8, 16, 32, 64, 128, 256, 512, 512, 512, 1024] {
            sleep(Duration::from_millis(pause_ms)).await;
            let seen = self.reservers[shard.index()].ask(look.clone()).await?;
            match (seen.fact().filter(|(same, _)| *same == tick), seen) {
                (None, _) => return Err(Fault::Late),
                (Some((_, false)), _) => self.relays.wake(shard),
                (_, Decision::Held(held)) if held.has_left_queue => {
                    let is_rejected = self.current(*held).await?.status == OrderStatus::Rejected;
                    return if is_rejected { Err(Fault::Rebuilding) } else { Ok(()) };
                }
                _ => return Ok(()),
            }
        }
        Err(Fault::Silent(Server::RabbitMQ))
    }

    async fn look(&self, voucher: VoucherId, user: &UserId) -> Result<Decision, Fault> {
        self.ask(Ask::plain(voucher, user.clone(), Purpose::Look)).await
    }

    /// Hurries the update that a dead order's last step has left for Redis.
    async fn give_back(&self, order: &Order) -> Result<Vec<Applied>, Fault> {
        let updates = sync::giving_back([order]);
        self.stores.gates.apply(order.id.shard(), &Vec::from_iter(&updates)).await
    }

    /// An order that has not left the queue is `queued`, even while Postgres is down.
    async fn current(&self, held: Held) -> Result<Order, Fault> {
        match self.lookup.stored(held.order.id).await {
            Ok(Some(order)) if order.user_id == held.order.user_id => Ok(order),
            Ok(None) | Err(_) if !held.has_left_queue => Ok(held.order),
            Ok(_) => Err(Fault::Rebuilding),
            Err(fault) => Err(fault),
        }
    }

    /// A missing gate means nothing by itself: Postgres says why it is missing.
    async fn without_gate(&self, voucher: VoucherId, user: &UserId) -> Result<Search, Fault> {
        match self.catalog.standing(voucher).await? {
            Standing::Unknown => Ok(Search::NoSuchVoucher),
            Standing::Active => Err(Fault::Rebuilding),
            Standing::Archived => {
                Ok(match self.reads.run(list::live_order(&self.stores.db, voucher, user)).await? {
                    Some(order) => Search::Found(order.into()),
                    None => Search::NoSuchOrder,
                })
            }
        }
    }
}
