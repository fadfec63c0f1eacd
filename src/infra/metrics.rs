//! What an instance counts. Every label's value is a constant, so no request can add a series.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    pub registry: Registry,
    purchases: Family<Labels<1>, Counter>,
    entries: Family<Labels<1>, Counter>,
    payments: Family<Labels<1>, Counter>,
    pub served_entries: Counter,
    pub draw_seconds: Histogram,
    request_seconds: Family<Labels<2>, Histogram>,
    batch_size: Family<Labels<1>, Histogram>,
    step_failures: Family<Labels<1>, Counter>,
    pub lock_wait_seconds: Histogram,
    pub lock_losses: Counter,
    pub drifts: Counter,
    pub rebuilds: Counter,
    pub rejected_orders: Counter,
    pub early_messages: Counter,
}

/// Registers a metric, and hands it back.
pub fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    fn new() -> Self {
        let seconds: fn() -> _ = || Histogram::new(exponential_buckets(0.001, 2.0, 15));
        let sizes: fn() -> _ = || Histogram::new(exponential_buckets(1.0, 2.0, 13));
        let mut registry = Registry::with_prefix("seckill");
        let to = &mut registry;
        Self {
            purchases: add(to, "purchases", "Requests to buy", Family::default()),
            entries: add(to, "entries", "Requests to enter a line", Family::default()),
            payments: add(to, "payments", "Reports of a payment", Family::default()),
            served_entries: add(
                to,
                "served_entries",
                "Entries that were given an order",
                Counter::default(),
            ),
            draw_seconds: add(to, "draw_seconds", "Time to draw a line", seconds()),
            request_seconds: add(
                to,
                "request_seconds",
                "Time to answer",
                Family::new_with_constructor(seconds),
            ),
            batch_size: add(
                to,
                "batch_size",
                "What one call carried",
                Family::new_with_constructor(sizes),
            ),
            step_failures: add(to, "step_failures", "Failed background rounds", Family::default()),
            lock_wait_seconds: add(
                to,
                "lock_wait_seconds",
                "Time to get a shard's lock",
                seconds(),
            ),
            lock_losses: add(to, "lock_losses", "Locks lost while in use", Counter::default()),
            drifts: add(to, "drifts", "Gates found missing or wrong", Counter::default()),
            rebuilds: add(to, "rebuilds", "Gates filled from Postgres", Counter::default()),
            rejected_orders: add(
                to,
                "rejected_orders",
                "Wins that Postgres refused",
                Counter::default(),
            ),
            early_messages: add(
                to,
                "early_messages",
                "Messages that came ahead of a lost one",
                Counter::default(),
            ),
            registry,
        }
    }

    /// A rate does not see a series' first value, and a whole sale can fit between two scrapes.
    pub fn start_at_zero(&self, refusals: &[&'static str], routes: &[&'static str]) {
        let unanswered = ["no_such_voucher", "unavailable"];
        for (family, outcomes) in [
            (&self.purchases, [&["won", "already_held"], refusals, &unanswered].concat()),
            (&self.entries, [&["entered", "already_entered"], refusals, &unanswered].concat()),
            (&self.payments, vec!["applied", "refund_due", "refused", "unavailable"]),
        ] {
            for outcome in outcomes {
                drop(family.get_or_create(&[("outcome", outcome)]));
            }
        }
        for route in routes {
            for status in ["2xx", "3xx", "4xx", "429", "5xx"] {
                drop(self.request_seconds.get_or_create(&[("route", route), ("status", status)]));
            }
        }
    }

    pub fn purchase(&self, outcome: &'static str) {
        self.purchases.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn entry(&self, outcome: &'static str) {
        self.entries.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn payment(&self, outcome: &'static str) {
        self.payments.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn request(&self, route: &'static str, status: &'static str, took: Duration) {
        let labels = [("route", route), ("status", status)];
        self.request_seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }

    pub fn batch(&self, step: &'static str, size: usize) {
        self.batch_size.get_or_create(&[("step", step)]).observe(size as f64);
    }

    pub fn step_failed(&self, step: &'static str) {
        self.step_failures.get_or_create(&[("step", step)]).inc();
    }
}
