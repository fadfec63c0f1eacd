//! Buyers who arrive at a steady rate whatever happens, and note down every answer.

mod checkout;
mod operator;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use chrono::{SubsecRound, TimeDelta, Utc};
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::Rig;
use super::chain::Chain;
use super::history::{
    Action, CAMPAIGN_LIMIT, Deed, History, PRICE, Refunder, Response, Try, person_of,
};
use super::providers::{NamedStandIns, SHOP_ORIGIN};
use crate::domain::{Claims, OrderId, Round, VoucherId};
use crate::tools::stack::{Credentials, http_client};

const ARRIVAL: Duration = Duration::from_millis(10);
const MAX_AT_ONCE: usize = 600;
const PLENTY: usize = 1_000_000;
/// Its orders expire quickly, so it sells out and comes back all through the drill.
const SCARCE: usize = 25;
/// Everyone tries for it, and it stays sold out for long enough that instances refuse by a lease.
const RARE: usize = 1;
/// It does not sell out either, but is called off.
const AMPLE: usize = PLENTY / 2;
const EACH_ROUND: usize = 3;

/// Three seconds each, with one between. The last outlasts any drill.
fn rounds_from_now() -> Vec<Round> {
    let (now, last) = (Utc::now().trunc_subsecs(3), Round::MOST as i64 - 1);
    let round = |number| {
        let starts_at = now + TimeDelta::seconds(4 * number);
        let length = if number == last { TimeDelta::days(1) } else { TimeDelta::seconds(3) };
        Round { starts_at, ends_at: starts_at + length, stock: EACH_ROUND as i64 }
    };
    (0..=last).map(round).collect()
}

struct Storefront {
    http: reqwest::Client,
    url: String,
    credentials: Credentials,
    vouchers: Vec<(VoucherId, usize)>,
    campaign: Vec<VoucherId>,
    /// They are paid at a provider, and spent a unit at a time. Only the first has a deadline.
    bundles: [VoucherId; 2],
    in_rounds: VoucherId,
    one_per_person: VoucherId,
    to_call_off: VoucherId,
    chain: Chain,
    payment_periods: HashMap<VoucherId, i64>,
    providers: NamedStandIns,
    /// The checkouts that buyers have been given, and have yet to visit.
    pages: Mutex<HashMap<OrderId, String>>,
    attempts: Mutex<Vec<Try>>,
    codes: Mutex<HashMap<OrderId, Value>>,
    customers: AtomicU64,
    closing: CancellationToken,
}

pub struct Crowd {
    shop: Arc<Storefront>,
    arrivals: AbortOnDropHandle<()>,
    operator: AbortOnDropHandle<Vec<Deed>>,
    rounds: Vec<Round>,
}

impl Crowd {
    pub async fn gather(
        rig: &mut Rig,
        seed: u64,
        call_off_after: Duration,
    ) -> anyhow::Result<Self> {
        let (mut vouchers, mut payment_periods) = (Vec::new(), HashMap::new());
        let (chain, rounds) = (rig.found_chain().await?, rounds_from_now());
        let campaign = rig.stack.create_campaign(CAMPAIGN_LIMIT).await?.id;
        let in_campaign =
            || vec![("campaign_id", json!(campaign)), ("requires", json!({"tier": ["gold"]}))];
        for (stock, pay_within, max_quantity, rules) in [
            (PLENTY, None, 1, vec![]),
            (PLENTY, None, 3, in_campaign()),
            (SCARCE, Some(2), 3, in_campaign()),
            (RARE, Some(3), 1, vec![]),
            (PLENTY, Some(3), 3, vec![]),
            (PLENTY, None, 3, vec![]),
            (EACH_ROUND * rounds.len(), Some(2), 1, vec![("rounds", json!(rounds))]),
            (PLENTY, None, 3, vec![("unique_claim", json!("person"))]),
            (AMPLE, None, 3, vec![]),
        ] {
            let mut terms = json!({"title": "Drill", "price": PRICE, "currency": "CNY", "pay_within_seconds": pay_within, "shop_id": chain.id});
            (terms["max_quantity"], terms["refundable"]) = (json!(max_quantity), json!(true));
            // A buyer who gets no answer can win and lapse any number of times.
            terms["max_lapses"] = Value::Null;
            for (name, rule) in rules {
                terms[name] = rule;
            }
            if terms.get("rounds").is_none() {
                terms["stock"] = json!(stock);
            }
            let id = rig.stack.create_voucher(&crate::infra::unique_name(), &terms).await?.id;
            vouchers.push((id, stock));
            payment_periods.extend(pay_within.map(|seconds| (id, seconds)));
        }
        rig.voucher_on_sale = vouchers[0].0;
        let shop = Arc::new(Storefront {
            http: http_client()?,
            url: rig.stack.url.clone(),
            credentials: rig.stack.credentials.clone(),
            campaign: vouchers[1..3].iter().map(|(id, _)| *id).collect(),
            bundles: [vouchers[4].0, vouchers[5].0],
            in_rounds: vouchers[6].0,
            one_per_person: vouchers[7].0,
            to_call_off: vouchers[8].0,
            chain,
            vouchers,
            payment_periods,
            providers: rig.providers.clone(),
            pages: Mutex::default(),
            attempts: Mutex::default(),
            codes: Mutex::default(),
            customers: 0.into(),
            closing: CancellationToken::new(),
        });
        Ok(Self {
            arrivals: AbortOnDropHandle::new(tokio::spawn(shop.clone().admit(seed))),
            operator: AbortOnDropHandle::new(tokio::spawn(shop.clone().operate(call_off_after))),
            shop,
            rounds,
        })
    }

    /// Returns once a new buyer's order has been stored through each instance, for each voucher
    /// that cannot sell out.
    pub async fn until_selling(&self, instances: &[String]) {
        let try_buying = async |url: &str, voucher| {
            let mut buyer = Customer { url, ..self.shop.customer(voucher) };
            loop {
                match buyer.ask(Action::Buy, true).await {
                    Response::Won { stored: true, .. } => break,
                    // On a full machine, storing takes longer than one request waits.
                    Response::Won { .. } => {}
                    _ => buyer = Customer { url, ..self.shop.customer(voucher) },
                }
                sleep(Duration::from_millis(100)).await;
            }
        };
        let plentiful = || self.shop.vouchers.iter().filter(|(_, stock)| *stock == PLENTY);
        join_all(
            instances
                .iter()
                .flat_map(|url| plentiful().map(|(voucher, _)| try_buying(url, *voucher))),
        )
        .await;
    }

    /// Returns once a new buyer's order has been paid at each provider.
    pub async fn until_paying(&self) {
        let try_paying = async |provider| {
            while !self.shop.customer(self.shop.bundles[provider]).buy_and_pay(provider).await {
                sleep(Duration::from_millis(100)).await;
            }
        };
        join_all((0..self.shop.providers.len()).map(try_paying)).await;
    }

    pub async fn disperse(self) -> anyhow::Result<History> {
        self.shop.closing.cancel();
        self.arrivals.await?;
        let deeds = self.operator.await?;
        let attempts =
            std::mem::take(&mut *self.shop.attempts.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(History {
            vouchers: self.shop.vouchers.clone(),
            campaign: self.shop.campaign.clone(),
            attempts,
            payment_periods: self.shop.payment_periods.clone(),
            shop: self.shop.chain.id.clone(),
            rounds: [(self.shop.in_rounds, self.rounds)].into(),
            deeds,
            ..History::default()
        })
    }
}

impl Storefront {
    async fn admit(self: Arc<Self>, seed: u64) {
        let (mut random, mut visits) = (StdRng::seed_from_u64(seed), JoinSet::new());
        while self.closing.run_until_cancelled(sleep(ARRIVAL)).await.is_some() {
            while visits.try_join_next().is_some() {}
            let (shop, [whims, more]) =
                (self.clone(), random.random::<[u64; 2]>().map(StdRng::seed_from_u64));
            if visits.len() < MAX_AT_ONCE {
                visits.spawn(async move {
                    tokio::join!(
                        shop.visit(whims),
                        shop.shop(shop.customer(shop.vouchers[3].0), more)
                    )
                });
            }
        }
        visits.join_all().await;
    }

    fn customer(&self, voucher: VoucherId) -> Customer<'_> {
        // A block outlasts its run, so each run has names of its own.
        let number = self.customers.fetch_add(1, Ordering::Relaxed);
        let user = format!("buyer-{}-{number}", self.in_rounds);
        Customer { shop: self, url: &self.url, voucher, user, quantity: 1, is_eligible: true }
    }

    /// Its units must all come back, so that it goes on selling.
    fn is_scarce(&self, voucher: VoucherId) -> bool {
        self.vouchers.iter().any(|&(id, stock)| id == voucher && stock <= SCARCE)
    }

    /// An Alipay page whose buyer never learns of it would hold up an expiry or a job for minutes.
    fn takes_only_stripe(&self, voucher: VoucherId) -> bool {
        self.payment_periods.contains_key(&voucher)
            || [self.one_per_person, self.to_call_off].contains(&voucher)
    }

    /// Two accounts come at once, and a third when their order may have ended.
    async fn visit_as_three(&self, mut whims: StdRng) {
        let person = self.customer(self.one_per_person);
        let visits = [0, 0, 2000].into_iter().enumerate().map(|(account, delay)| {
            let (user, quantity) =
                (format!("{}/{account}", person.user), whims.random_range(1..=3));
            let (buyer, whims) =
                (Customer { user, quantity, ..person }, StdRng::seed_from_u64(whims.random()));
            async move {
                sleep(Duration::from_millis(delay)).await;
                self.shop(buyer, whims).await;
            }
        });
        join_all(visits).await;
    }

    async fn visit(&self, mut whims: StdRng) {
        // With the others who check out, that is about as many as the providers' rate allows.
        if whims.random_ratio(1, 16) {
            let (bundle, quantity) =
                (self.bundles[whims.random_range(0..2)], whims.random_range(1..=3));
            return self.shop(Customer { quantity, ..self.customer(bundle) }, whims).await;
        }
        match whims.random_range(0..16) {
            0 | 1 => return self.shop(self.customer(self.in_rounds), whims).await,
            2 => return self.visit_as_three(whims).await,
            3 => {
                let quantity = whims.random_range(1..=3);
                return self
                    .shop(Customer { quantity, ..self.customer(self.to_call_off) }, whims)
                    .await;
            }
            _ => {}
        }
        let first = self.customer(self.vouchers[whims.random_range(0..3)].0);
        if !self.campaign.contains(&first.voucher) {
            return self.shop(first, whims).await;
        }
        // Some want both of the campaign's vouchers at once, which may be more than it allows.
        let (is_eligible, wants_both) = (whims.random_ratio(9, 10), whims.random_ratio(1, 3));
        let wanted =
            self.campaign.iter().filter(|&&voucher| wants_both || voucher == first.voucher);
        let visits = wanted.map(|&voucher| {
            let quantity = whims.random_range(1..=3);
            let buyer =
                Customer { voucher, quantity, is_eligible, user: first.user.clone(), ..first };
            self.shop(buyer, StdRng::seed_from_u64(whims.random()))
        });
        join_all(visits).await;
    }

    async fn shop(&self, buyer: Customer<'_>, mut whims: StdRng) {
        let is_plentiful = self.vouchers.contains(&(buyer.voucher, PLENTY));
        let wait = whims.random();
        let outcome = match whims.random_range(0..10) {
            0 => buyer.ask(Action::Buy, wait).await,
            1 => tokio::join!(buyer.insist(Action::Buy, wait), buyer.ask(Action::Buy, false)).0,
            _ => buyer.insist(Action::Buy, wait).await,
        };
        let Response::Won { order, .. } = outcome else { return };
        let one_in = if is_plentiful { 50 } else { 5 };
        if self.bundles.contains(&buyer.voucher) || whims.random_ratio(1, one_in) {
            return buyer.check_out(order, whims).await;
        }

        sleep(Duration::from_millis(whims.random_range(0..2200))).await;
        let actions: &[Action] = match whims.random_range(0..5) {
            0 => &[],
            1 => &[Action::Buy],
            2 => &[Action::Cancel(order), Action::Buy],
            3 if !self.is_scarce(buyer.voucher) => &[
                Action::Pay(order),
                Action::Redeem(order, 1),
                Action::Undo(order, 1),
                Action::Redeem(order, 2),
                Action::Redeem(order, 2),
                Action::Buy,
            ],
            4 if buyer.quantity == 3 && !self.campaign.contains(&buyer.voucher) => &[
                Action::Pay(order),
                Action::Reissue(order),
                Action::Reissue(order),
                Action::RefundOne(order),
                Action::RefundOne(order),
                Action::Redeem(order, 2),
            ],
            _ => &[Action::Pay(order), Action::Buy, Action::Refund(order)],
        };
        for &action in actions {
            // A till goes no further after a refusal, or without knowing where it stands.
            let outcome = buyer.insist(action, wait).await;
            if actions.contains(&Action::Redeem(order, 2))
                && !matches!(outcome, Response::Won { .. })
            {
                break;
            }
        }
    }
}

struct Customer<'a> {
    shop: &'a Storefront,
    url: &'a str,
    voucher: VoucherId,
    user: String,
    quantity: i64,
    is_eligible: bool,
}

impl Customer<'_> {
    /// Asks again until the outcome is known, or the drill ends.
    async fn insist(&self, action: Action, wait: bool) -> Response {
        loop {
            let outcome = self.ask(action, wait).await;
            if outcome != Response::Unknown || self.shop.closing.is_cancelled() {
                return outcome;
            }
            sleep(Duration::from_millis(700)).await;
        }
    }

    async fn ask(&self, action: Action, wait: bool) -> Response {
        let sent = Utc::now();
        let outcome = self.send(action, wait).await.unwrap_or(Some(Response::Unknown));
        let Some(outcome) = outcome else { return Response::Unknown };
        let (&Self { voucher, quantity, is_eligible, .. }, user) = (self, self.user.clone());
        let attempt = Try {
            voucher,
            user,
            quantity,
            is_eligible,
            action,
            sent,
            answered: Utc::now(),
            outcome: outcome.clone(),
        };
        self.shop.attempts.lock().unwrap_or_else(PoisonError::into_inner).push(attempt);
        outcome
    }

    /// Gives none while the answer waits for a provider.
    async fn send(&self, action: Action, wait: bool) -> anyhow::Result<Option<Response>> {
        let Storefront { http, credentials, .. } = self.shop;
        let post = |path: String| {
            http.post(format!("{}/api/v1/{path}", self.url)).timeout(Duration::from_secs(6))
        };
        let tier = json!(if self.is_eligible { "gold" } else { "tin" });
        let claims = [("tier".into(), tier), ("person".into(), json!(person_of(&self.user)))];
        let token = credentials.token_with(&self.user, Claims::from_iter(claims))?;
        let orders = format!("vouchers/{}/orders", self.voucher);
        let as_shop = |order: OrderId, verb| {
            post(format!("admin/orders/{order}/{verb}")).bearer_auth(&credentials.admin_key)
        };
        let codes = || self.shop.codes.lock().unwrap_or_else(PoisonError::into_inner);
        let request = match action {
            Action::Buy => {
                let wish = json!({"quantity": self.quantity, "expected_price": PRICE});
                post(orders)
                    .bearer_auth(token)
                    .header("Prefer", format!("wait={}", u8::from(wait)))
                    .json(&wish)
            }
            Action::Cancel(order) => post(format!("{orders}/{order}/cancel")).bearer_auth(token),
            Action::Pay(order) => as_shop(order, "pay")
                .json(&json!({"payment_id": order, "amount": PRICE * self.quantity})),
            Action::Refund(order) => as_shop(order, "refund").json(&json!({"refund_due": true})),
            Action::RefundOne(order) => as_shop(order, "refund").json(&json!({"refund_due": true, "quantity": 1})),
            Action::Reissue(order) => as_shop(order, "reissue").header("Idempotency-Key", "leak").json(&json!({})),
            Action::Checkout(order, provider) => post(format!("{orders}/{order}/checkout"))
                .bearer_auth(token)
                .json(&json!({"provider": self.shop.providers[provider].0, "return_url": SHOP_ORIGIN})),
            Action::Return(order, Refunder::Operator) => as_shop(order, "refund").json(&json!({})),
            Action::Return(order, Refunder::Buyer) => post(format!("{orders}/{order}/refund")).bearer_auth(token),
            Action::Redeem(order, visit) | Action::Undo(order, visit) => {
                let mut body =
                    json!({"code": codes().get(&order), "redemption_id": visit.to_string()});
                let is_undo = matches!(action, Action::Undo(..));
                if !is_undo {
                    body["quantity"] = json!(1);
                }
                let tills = &self.shop.chain.tills;
                post(format!("admin/redemptions{}", if is_undo { "/undo" } else { "" }))
                    .bearer_auth(&tills[usize::from(visit) % tills.len()])
                    .json(&body)
            }
        };
        let response = request.send().await?;
        let (status, body) = (response.status().as_u16(), response.json::<Value>().await?);
        match (action, status) {
            (Action::Pay(order) | Action::Reissue(order), 200) => {
                drop(codes().insert(order, body["redemption_code"].clone()))
            }
            (Action::Checkout(order, _), 200) => {
                let url = serde_json::from_value(body["url"].clone())?;
                self.shop.pages.lock().unwrap_or_else(PoisonError::into_inner).insert(order, url);
                return Ok(Some(Response::Won { order, stored: true }));
            }
            (Action::Checkout(..), 429) | (Action::Cancel(_), 202) => return Ok(None),
            _ => {}
        }
        Ok(Some(match status {
            200..=202 => Response::Won {
                order: serde_json::from_value(body["id"].clone())?,
                stored: body["status"] != "queued",
            },
            429 | 500.. => Response::Unknown,
            _ => Response::Refused(body["code"].as_str().unwrap_or_default().to_owned()),
        }))
    }
}
