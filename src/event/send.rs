//! Sends one endpoint's webhooks, at least once each.
//!
//! A delivery is claimed by moving its next attempt into the future, so no transaction stays open
//! while a receiver dawdles, and one whose sender died simply falls due again. Each has a
//! task of its own, so a slow one holds up no other.

use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::networks::{NOT_PUBLIC, Networks};
use super::reply::Reply;
use super::webhooks::IS_ITS_CURSOR;
use super::{Endpoint, Feed, deliveries, webhooks};
use crate::domain::{DeliveryId, DeliveryStatus, EventId, RedemptionCode};
use crate::infra::worker::{Progress, Worker};
use crate::infra::{Fault, sql};

/// A receiver gets more at once only for as long as it takes them.
const FIRST_WINDOW: usize = 32;
/// Answers gather for this long, and are noted together.
const GATHER: Duration = Duration::from_millis(10);
const REST: Duration = Duration::from_millis(500);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const HOUR: f64 = 3600.0;
/// Seconds before each further attempt, each stretched by up to a fifth: more than 27 hours in all.
const BACKOFF: [f64; 9] =
    [2.0, 10.0, 60.0, 300.0, 0.5 * HOUR, 2.0 * HOUR, 5.0 * HOUR, 10.0 * HOUR, 10.0 * HOUR];

pub struct Sender {
    feed: Feed,
    endpoint: Endpoint,
    http: reqwest::Client,
    /// An address in its URL is never looked up, so it is checked once.
    is_allowed: bool,
    in_flight: JoinSet<(Claimed, Reply)>,
    /// Kept until Postgres has them.
    answered: (Vec<Claimed>, Vec<Reply>),
    window: usize,
    max_window: usize,
}

#[derive(sqlx::FromRow)]
struct Claimed {
    id: DeliveryId,
    event_id: EventId,
    body: String,
    attempts: i32,
}

impl Sender {
    pub fn new(
        feed: Feed,
        endpoint: Endpoint,
        max_in_flight: usize,
        networks: &Networks,
    ) -> reqwest::Result<Self> {
        let http = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let limit = endpoint.shop.as_ref().map(|_| networks);
        // A proxy would look the name up by itself.
        let http = limit
            .into_iter()
            .fold(http, |http, networks| http.no_proxy().dns_resolver(networks.clone()));
        Ok(Self {
            feed,
            is_allowed: limit.is_none_or(|networks| networks.may_name(&endpoint.url)),
            endpoint,
            http: http.user_agent("seckill").timeout(ANSWER_WITHIN).build()?,
            in_flight: JoinSet::new(),
            answered: Default::default(),
            window: FIRST_WINDOW.min(max_in_flight),
            max_window: max_in_flight,
        })
    }

    async fn claim(&self, most: usize) -> Result<Vec<Claimed>, Fault> {
        let claim = sqlx::query_as(
            sql!("UPDATE deliveries SET attempts = attempts + 1, next_attempt_at = now() + interval '20 seconds'
             WHERE id = ANY(ARRAY(
                 SELECT id FROM deliveries WHERE endpoint = $1 AND status = 'pending' AND next_attempt_at <= now()
                     AND EXISTS (SELECT FROM webhook_cursors WHERE {IS_ITS_CURSOR})
                 ORDER BY next_attempt_at LIMIT $3 FOR UPDATE SKIP LOCKED
             ))
             RETURNING id, event_id, body, attempts"),
        );
        Ok(claim
            .bind(&self.endpoint.name)
            .bind(&self.endpoint.nonce)
            .bind(most as i64)
            .fetch_all(&self.feed.db)
            .await?)
    }

    fn post(&mut self, mut claim: Claimed) {
        if !self.endpoint.sees_codes {
            claim.body = with_code_masked(&claim.body);
        }
        let (id, now) = (claim.event_id.to_string(), chrono::Utc::now().timestamp());
        let request = (self.http.post(self.endpoint.url.clone()))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-signature", self.endpoint.sign(&id, now, &claim.body))
            .header("webhook-timestamp", now)
            .header("webhook-id", id);
        let is_allowed = self.is_allowed;
        self.in_flight.spawn(async move {
            let reply = match is_allowed {
                true => Reply::of(request.body(claim.body.clone()).send().await),
                false => Reply::Failed { error: NOT_PUBLIC.into(), retry_after: None },
            };
            (claim, reply)
        });
    }

    /// Tells whether there were answers, and all of them were refusals.
    async fn note_answers(&mut self) -> Result<bool, Fault> {
        self.answered.extend(std::iter::from_fn(|| self.in_flight.try_join_next()).flatten());
        let (claims, replies) = &self.answered;
        if claims.is_empty() {
            return Ok(false);
        }
        webhooks::heed(&self.feed.db, &self.endpoint, replies).await?;
        self.note(claims, replies).await?;
        let taken = replies.iter().filter(|reply| **reply == Reply::Taken).count();
        let window = (self.window + taken).saturating_sub(4 * (replies.len() - taken));
        self.window = window.max(FIRST_WINDOW).min(self.max_window);
        self.answered = Default::default();
        Ok(taken == 0)
    }

    async fn fill_window(&mut self) -> Result<(), Fault> {
        let room = self.window.saturating_sub(self.in_flight.len());
        if room == 0 || !webhooks::is_open(&self.feed.db, &self.endpoint).await? {
            return Ok(());
        }
        let mut claims = self.claim(room).await?;
        if claims.len() < room && deliveries::make_out(&self.feed, &self.endpoint).await? {
            claims.extend(self.claim(room - claims.len()).await?);
        }
        claims.into_iter().for_each(|claim| self.post(claim));
        Ok(())
    }

    async fn note(&self, claims: &[Claimed], replies: &[Reply]) -> Result<(), Fault> {
        let outcome = |(claim, reply): (&Claimed, &Reply)| {
            let wait = BACKOFF.get(claim.attempts.unsigned_abs().saturating_sub(1) as usize);
            match (reply, wait) {
                (Reply::Taken, _) => (claim.id, DeliveryStatus::Delivered, None),
                // It is due as soon as its endpoint is resumed.
                (Reply::Gone, _) => (claim.id, DeliveryStatus::Pending, Some(0.0)),
                (Reply::Failed { .. }, None) => (claim.id, DeliveryStatus::Failed, None),
                (Reply::Failed { .. }, Some(wait)) => {
                    (claim.id, DeliveryStatus::Pending, Some(wait * rand::random_range(1.0..1.2)))
                }
            }
        };
        let (ids, statuses, waits): (Vec<_>, Vec<_>, Vec<_>) =
            claims.iter().zip(replies).map(outcome).collect();
        let update = sqlx::query(sql!(
            "UPDATE deliveries SET status = outcome.status, last_error = error, updated_at = now(),
                 body = CASE WHEN outcome.status <> 'delivered' THEN body END,
                 next_attempt_at = now() + wait * interval '1 second'
             FROM unnest($1::bigint[], $2::text[], $3::float8[], $4::text[], $5::integer[])
                 AS outcome (id, status, wait, error, attempts)
             WHERE deliveries.id = ANY($1) AND deliveries.id = outcome.id
                 AND deliveries.attempts = outcome.attempts AND deliveries.status = 'pending'"
        ));
        let statuses: Vec<&str> = statuses.into_iter().map(Into::into).collect();
        // If the count has moved on, so has the delivery, and this outcome is stale.
        let attempts: Vec<_> = claims.iter().map(|claim| claim.attempts).collect();
        Ok(update
            .bind(ids)
            .bind(statuses)
            .bind(waits)
            .bind(replies.iter().map(Reply::error).collect::<Vec<_>>())
            .bind(attempts)
            .execute(&self.feed.db)
            .await
            .map(drop)?)
    }
}

fn with_code_masked(body: &str) -> String {
    let mut event: Value = serde_json::from_str(body).unwrap_or_default();
    if let Some(code) = event.pointer_mut("/data/redemption_code") {
        *code = json!(
            code.as_str().and_then(|code| code.parse().ok()).as_ref().map(RedemptionCode::masked)
        );
    }
    event.to_string()
}

impl Worker for Sender {
    const STEP: &str = "webhook";

    fn part(&self) -> Option<String> {
        Some(self.endpoint.name.to_string())
    }

    /// New deliveries are made out only as fast as the receiver gets through them. So a dead one
    /// costs a few requests a second, however large the sale.
    async fn run_once(&mut self) -> Result<Progress, Fault> {
        if self.note_answers().await? && self.window <= FIRST_WINDOW {
            return Ok(Progress::Idle);
        }
        self.fill_window().await?;
        match tokio::time::timeout(REST, self.in_flight.join_next()).await {
            Ok(None) => return Ok(Progress::Idle),
            Ok(Some(first)) => self.answered.extend(first),
            Err(_) => {}
        }
        tokio::time::sleep(GATHER).await;
        Ok(Progress::Busy)
    }

    /// Or the receiver would get again what it has just taken.
    async fn finish(&mut self) {
        while let Some(answer) = self.in_flight.join_next().await {
            self.answered.extend(answer);
            let _ = self.note_answers().await;
        }
        let _ = self.note_answers().await;
    }

    async fn rest(&mut self) {
        tokio::time::sleep(REST).await;
    }
}
