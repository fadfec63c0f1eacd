//! Requests, as buyers and operators make them. `via` picks an instance, modulo their number.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use seckill::domain::VoucherId;
use seckill::domain::step::{Outcome, Request};
use seckill::infra::postgres::Tx;
use seckill::order::store::{Command, IfLocked, take_steps};

use super::{TestApp, Value, ensure, json, until};

#[derive(Clone, Debug)]
pub struct Answer {
    /// 0 if the connection failed.
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub body: Value,
}

impl Answer {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> Self {
        assert_eq!(
            (self.status, self.body["code"].as_str()),
            (status, Some(code)),
            "{}",
            self.text
        );
        assert_eq!(self.header("content-type"), "application/problem+json");
        assert_eq!(self.body["status"], status);
        let invites_retry = matches!(status, 429 | 503) || code == "not_started";
        assert_eq!(self.headers.contains_key("retry-after"), invites_retry);
        self
    }

    /// Has these fields, whatever else it has.
    #[track_caller]
    pub fn has(self, fields: Value) -> Self {
        assert_has(&self.body, &fields);
        self
    }

    #[track_caller]
    pub fn invalid(self, field: &str, reason: &str) -> Self {
        assert_has(&self.body["errors"][0], &json!({"field": field, "code": reason}));
        self.problem(422, "invalid_input")
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn id(&self) -> String {
        self.body["id"].as_str().unwrap_or_else(|| panic!("no id in {}", self.text)).to_owned()
    }

    pub fn has_order(&self) -> bool {
        (200..=202).contains(&self.status)
    }

    pub fn is_final(&self) -> bool {
        !matches!(self.status, 0 | 429 | 503)
    }
}

#[track_caller]
pub fn assert_has(whole: &Value, fields: &Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(whole.get(name), Some(value), "`{name}` in {whole}");
    }
}

pub trait Send {
    /// Asks once.
    async fn answer(self) -> Answer;

    /// Asks again while the outcome is unknown. Only for after a fault: it would hide a needless 503.
    async fn retrying(self) -> Answer;
}

impl Send for RequestBuilder {
    async fn answer(self) -> Answer {
        let exchange = async {
            let response = self.send().await?;
            let (status, headers) = (response.status().as_u16(), response.headers().clone());
            reqwest::Result::Ok((status, headers, response.text().await?))
        };
        let (status, headers, text) =
            exchange.await.unwrap_or_else(|error| (0, HeaderMap::new(), format!("{error:?}")));
        Answer { status, headers, body: serde_json::from_str(&text).unwrap_or_default(), text }
    }

    async fn retrying(self) -> Answer {
        until(async || {
            let answer = self.try_clone().unwrap().answer().await;
            ensure!(answer.is_final(), "{}", answer.text);
            Ok(answer)
        })
        .await
    }
}

pub fn users(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| format!("user-{number}")).collect()
}

impl TestApp {
    /// From now on the helpers below ask again, as [`Send::retrying`] does.
    pub fn allow_retries(&self) {
        self.may_retry.store(true, Ordering::Relaxed);
    }

    async fn send(&self, request: RequestBuilder) -> Answer {
        if self.may_retry.load(Ordering::Relaxed) {
            return request.retrying().await;
        }
        let answer = request.answer().await;
        assert!(answer.is_final(), "{}", answer.text);
        answer
    }

    /// `route` is a method and a path under /api/v1, such as `GET /vouchers`.
    pub fn request(&self, via: usize, route: &str) -> RequestBuilder {
        let (method, path) = route.split_once(' ').unwrap();
        let instance = &self.instances[via % self.instances.len()];
        self.http
            .request(method.parse::<Method>().unwrap(), format!("{}/api/v1{path}", instance.url))
    }

    pub fn as_user(&self, via: usize, user: &str, route: &str) -> RequestBuilder {
        self.request(via, route).bearer_auth(self.credentials.token(user).unwrap())
    }

    pub fn as_operator(&self, via: usize, route: &str) -> RequestBuilder {
        self.request(via, route).bearer_auth(&self.credentials.admin_key)
    }

    pub async fn voucher(&self, stock: usize) -> VoucherId {
        self.voucher_with(json!({ "stock": stock })).await
    }

    pub async fn voucher_with(&self, more: Value) -> VoucherId {
        let mut terms = json!({"title": "Hotpot", "stock": 10, "price": 8000, "currency": "CNY"});
        terms.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let create = self.as_operator(0, "POST /admin/vouchers");
        let create = create.header("Idempotency-Key", seckill::infra::unique_name()).json(&terms);
        self.send(create).await.is(201).id().parse().unwrap()
    }

    pub fn buy(&self, via: usize, voucher: VoucherId, user: &str) -> RequestBuilder {
        self.as_user(via, user, &format!("POST /vouchers/{voucher}/orders"))
    }

    /// Buys with a body, and waits until the order is stored.
    pub async fn wish(&self, voucher: VoucherId, user: &str, wish: Value) -> Answer {
        self.send(self.buy(1, voucher, user).header("Prefer", "wait=10").json(&wish)).await
    }

    /// Any route, with the admin key. A body of `null` is none.
    pub async fn admin(&self, route: &str, body: Value) -> Answer {
        self.with_key(&self.credentials.admin_key, route, body).await
    }

    pub async fn with_key(&self, key: &str, route: &str, body: Value) -> Answer {
        let request = self.request(1, route).bearer_auth(key);
        self.send(if body.is_null() { request } else { request.json(&body) }).await
    }

    pub async fn read(&self, path: &str) -> Value {
        self.admin(&format!("GET {path}"), Value::Null).await.is(200).body
    }

    /// `method` is `PUT`, `GET` or `DELETE`.
    pub async fn in_line(
        &self,
        method: &str,
        voucher: VoucherId,
        user: &str,
        wish: Value,
    ) -> Answer {
        let via = user.bytes().map(usize::from).sum();
        let request =
            self.as_user(via, user, &format!("{method} /vouchers/{voucher}/entries/mine"));
        self.send(if wish.is_null() { request } else { request.json(&wish) }).await
    }

    /// Waits until a user's entry has these fields.
    pub async fn until_entry(&self, voucher: VoucherId, user: &str, fields: Value) -> Value {
        until(async || {
            let entry = self.in_line("GET", voucher, user, Value::Null).await.is(200).body;
            ensure!(
                fields.as_object().unwrap().iter().all(|(name, value)| entry[name] == *value),
                "{entry}"
            );
            Ok(entry)
        })
        .await
    }

    /// Makes a key, and returns its secret.
    pub async fn key(&self, name: &str, scope: &str, shop: Option<&str>) -> String {
        let new = json!({"name": name, "scopes": [scope], "shop_id": shop});
        self.admin("POST /admin/keys", new).await.is(201).body["secret"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Wins and pays an order, with its id as the payment's. Returns that id, and its code.
    pub async fn paid(&self, voucher: VoucherId, user: &str, quantity: i64) -> (String, String) {
        let order = self.wish(voucher, user, json!({"quantity": quantity})).await.is(201);
        let payment = json!({"payment_id": order.id(), "amount": order.body["total"]});
        let paid =
            self.admin(&format!("POST /admin/orders/{}/pay", order.id()), payment).await.is(200);
        (order.id(), paid.body["redemption_code"].as_str().unwrap().to_owned())
    }

    /// `step` is `/check`, `/undo` or nothing.
    pub async fn at_till(&self, key: &str, step: &str, body: Value) -> Answer {
        self.with_key(key, &format!("POST /admin/redemptions{step}"), body).await
    }

    pub async fn campaign(&self, limit: u32) -> String {
        let new = json!({"name": "New year", "max_units_per_user": limit});
        self.admin("POST /admin/campaigns", new).await.is(201).id()
    }

    /// Wins an order, and returns it once it is stored.
    pub async fn order(&self, voucher: VoucherId, user: &str) -> Answer {
        until(async || {
            let answer = self.send(self.buy(0, voucher, user).header("Prefer", "wait=10")).await;
            assert!(answer.has_order(), "{}", answer.text);
            ensure!(answer.body["status"] != "queued");
            Ok(answer)
        })
        .await
    }

    pub async fn change(&self, voucher: VoucherId, terms: Value) -> Answer {
        self.send(self.as_operator(0, &format!("PATCH /admin/vouchers/{voucher}")).json(&terms))
            .await
    }

    pub async fn pay(&self, order: &str, payment: &str) -> Answer {
        let body = json!({"payment_id": payment, "amount": 8000});
        self.send(self.as_operator(1, &format!("POST /admin/orders/{order}/pay")).json(&body)).await
    }

    /// `verb` is `cancel`, or `refund` for money that has gone back.
    pub async fn operate(&self, order: &str, verb: &str) -> Answer {
        let body = if verb == "refund" { json!({"refund_due": false}) } else { json!({}) };
        self.send(self.as_operator(0, &format!("POST /admin/orders/{order}/{verb}")).json(&body))
            .await
    }

    pub async fn redeem(&self, code: &str, redemption: &str) -> Answer {
        let body = json!({"code": code, "redemption_id": redemption});
        self.send(self.as_operator(1, "POST /admin/redemptions").json(&body)).await
    }

    /// Takes a step as an instance would, in a transaction that is left open. Only the worker tells Redis.
    pub async fn begin_step(&self, order: &str, request: Request) -> Tx {
        let begin = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0";
        let mut tx = self.stores.db.begin_with(begin, Duration::from_secs(600)).await.unwrap();
        let command = Command::new(order.parse().unwrap(), request);
        let taken = take_steps(&mut tx, &[command], IfLocked::Wait).await.unwrap();
        assert!(matches!(taken.outcomes[..], [Some(Outcome::Made(_))]), "{:?}", taken.outcomes);
        tx
    }

    /// As if the instance had died right after its commit.
    pub async fn step_unknown_to_redis(&self, order: &str, request: Request) {
        self.begin_step(order, request).await.commit().await.unwrap();
    }

    /// Returns once the order has expired, and Redis has its units back.
    pub async fn expire(&self, order: &str) {
        self.miss_deadline(order).await;
        let is_returning = "SELECT EXISTS (SELECT FROM gate_updates WHERE kind = 'give_back'
            AND voucher_id = (SELECT voucher_id FROM orders WHERE id = $1::bigint))";
        until(async || {
            let query = sqlx::query_scalar::<_, bool>(is_returning).bind(order);
            ensure!(!query.fetch_one(&self.stores.db).await?, "its units are not back");
            Ok(())
        })
        .await;
    }

    /// Brings an order's deadline forward, and waits for the timer. Its units return a moment later.
    pub async fn miss_deadline(&self, order: &str) {
        self.sql(&format!("UPDATE orders SET pay_by = now() WHERE id = {order}")).await.unwrap();
        until(async || {
            let order = self.send(self.as_operator(0, &format!("GET /admin/orders/{order}"))).await;
            ensure!(order.body["status"] == "expired");
            Ok(())
        })
        .await;
    }

    /// Everyone buys at once, spread over the instances. The answers are in the users' order.
    pub async fn rush(&self, voucher: VoucherId, users: &[String]) -> Vec<Answer> {
        let buy = |(via, user): (usize, &String)| self.send(self.buy(via, voucher, user));
        stream::iter(users.iter().enumerate()).map(buy).buffered(200).collect().await
    }

    pub async fn stored_ids(&self, voucher: VoucherId) -> BTreeSet<String> {
        let query = sqlx::query_scalar(
            "SELECT id::text FROM orders WHERE voucher_id = $1 AND is_live(status)",
        );
        query.bind(voucher).fetch_all(&self.stores.db).await.unwrap().into_iter().collect()
    }

    /// The orders in Postgres are exactly those in these answers. Returns how many.
    pub async fn assert_stored(&self, voucher: VoucherId, answers: &[Answer]) -> usize {
        self.until_sound().await;
        let given: BTreeSet<_> =
            answers.iter().filter(|answer| answer.has_order()).map(Answer::id).collect();
        let stored = self.stored_ids(voucher).await;
        let differing: Vec<_> = given.symmetric_difference(&stored).take(5).collect();
        assert!(
            differing.is_empty(),
            "{} given, {} stored: {differing:?}",
            given.len(),
            stored.len()
        );
        given.len()
    }

    pub async fn until_remaining(&self, voucher: VoucherId, units: usize) {
        for via in 0..self.instances.len() {
            until(async || {
                let shown = self.request(via, &format!("GET /vouchers/{voucher}")).answer().await;
                ensure!(shown.body["remaining"] == units, "{}", shown.text);
                Ok(())
            })
            .await;
        }
    }

    pub async fn until_relayed(&self, voucher: VoucherId) {
        until(async || {
            ensure!(!self.stores.gates.inspect(voucher.shard(), &[]).await?.has_unsent);
            Ok(())
        })
        .await;
    }

    pub async fn until_outbox_has(&self, voucher: VoucherId, entries: u32) {
        until(async || {
            ensure!(
                self.ask_redis::<u32>(&["XLEN", &self.stores.gates.keys.outbox(voucher.shard())])
                    .await
                    == entries
            );
            Ok(())
        })
        .await;
    }

    /// Returns once Redis has accepted this many orders for the voucher.
    pub async fn until_accepted(stores: &seckill::gate::Stores, voucher: VoucherId, orders: u64) {
        let key = stores.gates.keys.buyers(voucher);
        until(async || {
            ensure!(
                stores.gates.redis.send::<u64>(&key, redis::cmd("HLEN").arg(&key)).await? >= orders
            );
            Ok(())
        })
        .await;
    }

    /// A rush that runs by itself, so that the test can break things meanwhile. Buyers who get no
    /// clear answer ask the next instance.
    pub fn retrying_crowd(
        &self,
        voucher: VoucherId,
        users: Vec<String>,
    ) -> tokio::task::JoinHandle<Vec<Answer>> {
        let urls: Vec<_> = (self.instances.iter())
            .map(|instance| format!("{}/api/v1/vouchers/{voucher}/orders", instance.url))
            .collect();
        let (http, credentials) = (self.http.clone(), self.credentials.clone());
        let buy = move |(first, user): (usize, String)| {
            let (http, urls, token) =
                (http.clone(), urls.clone(), credentials.token(&user).unwrap());
            async move {
                for via in (first..).take(2000) {
                    let answer =
                        http.post(&urls[via % urls.len()]).bearer_auth(&token).answer().await;
                    if answer.is_final() {
                        return answer;
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                panic!("{user} never got an answer");
            }
        };
        tokio::spawn(stream::iter(users.into_iter().enumerate()).map(buy).buffered(64).collect())
    }
}
