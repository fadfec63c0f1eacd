//! The state machine as a table, with no server. An order is for 3 units at 100, and its deadline is in
//! 10 minutes. Each row is the requests that came before, a request, and what that gives. `take` is a provider's
//! payment, and `!` a refund that waits for a person. seckill is patient with a provider for 10 minutes.

use std::collections::HashSet;
use std::time::Duration;

use chrono::TimeDelta;
use seckill::domain::step::{
    Case, Change, Late, Outcome, Report, Request, SomeUnits, WantedPage, decide,
};
use seckill::domain::*;
use serde_json::json;

const TABLE: &str = "
    | pay a                    => paid v2, paid*3, a applied
    | pay a 299                => refund_due*0, a refund_due wrong_amount
    pay a | pay a              => Made
    pay a | pay b              => refund_due*0, b refund_due order_paid
    pay a 1 | pay a 1          => RefundDue
    pay a 1 | pay a            => IdReused
    pay a 1, made a | pay a 1  => PaymentRefunded
    pay a, as east | pay a     => PaidByAnother
    wait 11 | pay a            => paid v2, paid*3, a applied
    wait 101 | pay a           => refund_due*0, a refund_due code_expired
    cancel | pay a             => refund_due*0, a refund_due order_cancelled
    cancel | rebuy a           => refund_due*0, a refund_due order_cancelled
    wait 10, expire | pay a    => refund_due*0, a refund_due order_expired
    wait 10, expire | rebuy a  => Undecided
    pay a, refund | pay a      => Made
    | pay another's            => IdReused

    | cancel                   => cancelled v2, cancelled*0
    cancel | cancel            => Made
    pay a | cancel             => Impossible(Paid)
    | expire                   => Impossible(Unpaid)
    wait 10 | expire           => expired v2, expired*0
    wait 10, pay a | expire    => Impossible(Paid)
    wait 10, expire | cancel   => Impossible(Expired)

    | refund                              => Impossible(Unpaid)
    pay a | refund                        => refunded v3, refunded*3, a refunded refund
    pay a | refund due                    => refunded v3, refunded*3, a refund_due refund
    pay a, refund | refund due            => PaymentRefunded
    pay a, refund due | refund due        => Made
    pay a, refund due | refund            => refund_made*0, a refunded refund
    pay a, pay b, refund | refund         => Made
    pay a, redeem r 1 | refund due        => redeemed v4, refunded*2, part refund_due refund
    pay a, redeem r 1, refund | refund    => Made
    pay a, redeem r | refund              => Impossible(Redeemed)
    pay a | lapse                         => Made
    pay a, wait 100 | lapse               => refunded v3, refunded*3, a refund_due unused
    pay a 1 | made a                      => refund_made*0, a refunded wrong_amount
    pay a 1, made a | made a              => Made
    pay a | made a                        => Made
    pay a, refund | owed a                => refund_due*0, a refund_due refund
    pay a, refund, owed a | owed a        => Made
    pay a | owed a                        => Made

    | some k 1                                => Impossible(Unpaid)
    pay a | some k 1                          => paid v3, refunded*1, part refund_due refund
    pay a | some k 3                          => refunded v3, refunded*3, a refund_due refund
    pay a | some k 4                          => TooFewLeft(3)
    pay a, some k 1 | some k 1                => Made
    pay a, some k 1 | some k 2                => OtherQuantity
    pay a, some k 1 | some l 2                => refunded v4, refunded*2, part refund_due refund
    pay a, some k 1 | refund                  => refunded v4, refunded*2, part refunded refund
    pay a, some k 1, refund | refund          => Made
    pay a, some k 1, some l 2 | refund due    => Impossible(Refunded)
    pay a, some k 1 | returned k 1            => refund_made*0, part refunded refund
    pay a, some k 1, some l 1, returned k 1 | returned k 1 => Made
    pay a, some k 1, redeem r | refund        => Impossible(Redeemed)
    pay a, some k 1, redeem r | redeem r      => Made
    pay a, redeem r 1, refund due, goodwill k | refund => refund_made*0, part refunded refund
    take a, redeem r, dispute a | goodwill k  => Impossible(Redeemed)
    pay a, some k 1 | redeem r                => redeemed v4, redeemed*2
    pay a, some k 1, wait 100 | lapse         => refunded v4, refunded*2, part refund_due unused
    pay a, redeem r | some k 1                => Impossible(Redeemed)
    pay a, redeem r | goodwill k              => redeemed v4, goodwill*3, a refund_due goodwill
    pay a, redeem r 2 | goodwill k 2          => redeemed v4, refunded*1 goodwill*1, part refund_due goodwill
    pay a, redeem r 2 | goodwill k 1          => redeemed v4, refunded*1, part refund_due refund
    pay a, redeem r, goodwill k | goodwill k  => Made
    pay a, redeem r, goodwill k | goodwill l  => Impossible(Redeemed)
    pay a, redeem r, goodwill k 2 | goodwill l 2 => TooFewLeft(1)
    pay a, redeem r, goodwill k 1 | undo r    => Impossible(Refunded)

    | reissue                                 => Impossible(Unpaid)
    pay a, reissue | reissue                  => paid v4, reissued*0
    pay a, reissue k | reissue k              => Made
    pay a, refund | reissue                   => Impossible(Refunded)
    pay a | prolong 100                       => Made
    pay a, wait 150 | prolong 200             => paid v3, extended*0
    pay a, prolong 200, wait 150 | redeem r   => redeemed v4, redeemed*3
    pay a, prolong 200, wait 150 | lapse      => Made
    prolong 200, wait 150 | pay a             => paid v3, paid*3, a applied
    pay a, redeem r | prolong 200             => Impossible(Redeemed)

    | check                                   => Impossible(Unpaid)
    pay a | check                             => Made
    pay a, wait -1 | check                    => NotYetValid
    pay a, wait 100 | redeem r                => NoLongerValid
    pay a | redeem r                          => redeemed v3, redeemed*3
    pay a | redeem r 2                        => paid v3, redeemed*2
    pay a | redeem r 4                        => TooFewLeft(3)
    pay a, redeem r 1 | redeem r 1            => Made
    pay a, redeem r 1 | redeem r 2            => OtherQuantity
    pay a, redeem r 1 | redeem r              => OtherQuantity
    pay a, redeem r 3 | redeem r              => Made
    pay a, redeem r 1, as east | redeem r 1   => paid v4, redeemed*1
    pay a, redeem r | redeem s                => Impossible(Redeemed)
    pay a, refund | redeem r                  => Impossible(Refunded)

    pay a, redeem r | undo r                  => paid v4, undone*3
    pay a, redeem r, undo r | undo r          => Made
    pay a, redeem r, undo r | redeem r        => Undone
    pay a, redeem r | undo s                  => NoSuchRedemption
    pay a, redeem r, as east | undo r         => NoSuchRedemption
    pay a, redeem r, as east | undo r any     => paid v4, undone*3
    pay a, redeem r, wait 61 | undo r         => TooLateToUndo
    pay a, redeem r 1, refund | undo r        => Impossible(Refunded)

    wait 4, stop, wait 30 | extend              => unpaid v2
    wait 4, stop, wait 30, extend, wait 5 | expire => Impossible(Unpaid)
    wait 4, stop, wait 30, extend, wait 6 | expire => expired v3, expired*0
    wait 4, stop, wait 30, extend, wait 1, extend, wait 6 | expire => expired v4, expired*0
    wait 9, stop, wait 30, extend, wait 1 | expire => Impossible(Unpaid)
    wait 9, stop, wait 30, extend, wait 2 | expire => expired v3, expired*0
    wait 10, stop, wait 30 | extend             => Impossible(Unpaid)
    stop, pay a | extend                        => Impossible(Paid)

    | keep 0                          => cancelled v2, cancelled*0
    | keep 3                          => Impossible(Unpaid)
    pay a | keep 0                    => refunded v3, refunded*3
    pay a | keep 1                    => redeemed v3, redeemed*1 refunded*2
    pay a, redeem r | keep 1          => redeemed v4, undone*3 redeemed*1 refunded*2
    pay a, redeem r 1, redeem s 1 | keep 1 => redeemed v5, undone*1 refunded*2
    pay a, keep 0 | refund due        => a refund_due refund
    keep 1 | pay a                    => redeemed v3, paid*3 redeemed*1 refunded*2, a applied
    cancel | keep 0                   => Impossible(Cancelled)
    | within                          => unpaid v2
    within, wait 99 | expire          => Impossible(Unpaid)
    within | within 60                => unpaid v3
    | within 60                       => Impossible(Unpaid)
    pay a | within                    => Impossible(Paid)

    | open                                      => opening
    open | open                                 => Made
    open, wait 2 | page                         => unpaid v2, open
    open, wait 2, page, wait 9 | expire         => Impossible(Unpaid)
    open, wait 2, stop, wait 30, extend, wait 1, page, wait 9 | expire  => Impossible(Unpaid)
    open, wait 2, stop, wait 30, extend, wait 1, page, wait 10 | expire => closing
    open, wait 2, stop, wait 30, page, extend, wait 9 | expire  => Impossible(Unpaid)
    open, wait 2, stop, wait 30, page, extend, wait 10 | expire => closing
    open, page | page                           => Made
    open, page, wait 1 | open                   => Made
    open, page 5, wait 5 | open                 => opening
    open, refuse, wait 1 | open                 => Made
    wait 10 | open                              => CheckoutClosing
    pay a | open                                => Impossible(Paid)
    open | cancel                               => cancelled v2, cancelled*0, closed
    open, cancel | page                         => closing
    open, page | cancel                         => closing
    open, page, cancel | cancel                 => Made
    open, page, cancel, wait 1 | open           => CheckoutClosing
    open, page, cancel, closed | cancel         => cancelled v3, cancelled*0
    open, page, cancel, closed, wait 1 | open   => CheckoutClosing
    open, page, cancel | take a                 => paid v3, paid*3, a applied
    open, page, wait 10 | expire                => closing
    open, page, wait 10, expire, wait 9 | expire   => Made
    open, page, wait 10, expire, wait 10 | expire  => expired v3, expired*0
    open, page 15, wait 10, expire, wait 14 | expire => Made
    open, page, wait 10, expire, closed | expire   => expired v3, expired*0
    open, page, closed | closed                 => Made

    take a 299 | sent a 0                       => refund_made*0, a refunded wrong_amount
    take a, refund due | sent a 0               => refund_made*0, a refunded refund
    take a, refund due | sent a 1               => Made
    take a, refund due, sent a 0 | refund due   => Made
    take a, refund due | failed a 0             => refund_failed*0, a refund_due refund !
    take a, refund due, failed a 0 | sent a 0   => Made
    take a, refund due, failed a 0 | owed a     => refund_due*0, a refund_due refund
    take a, refund due | owed a                 => Made
    take a, refund due, sent a 0 | bounce a     => refund_failed*0, a refund_due refund !
    take a, refund due, bounce a | sent a 0     => Made
    take a, refund due, bounce a, owed a | bounce a => Made
    take a, refund due, failed a 0, owed a, sent a 1 | bounce a 0 => Made
    take a, refund due, sent a 0, owed a, sent a 0 | bounce a 0 => refund_failed*0, a refund_due refund !
    take a, dispute a, owed a | back a 300      => a refund_due dispute
    take a, redeem r, back a 300 | undo r       => Impossible(Refunded)
    within, wait 100 | open                     => CheckoutClosing
    take a | bounce a                           => Made
    | back a 1                                  => Undecided
    take a | back a 1                           => refunded v3, refunded*3, a refund_due refunded_at_provider
    take a, back a 100 | back a 1               => Made
    take a, redeem r 1 | back a 300             => redeemed v4, refunded*2 taken_back*0, part refund_due refunded_at_provider, a applied
    take a, redeem r 1, refund due | back a 200 => a applied
    take a, refund due, failed a 0 | back a 300 => a refund_due refund !
    take a | dispute a                          => refunded v3, refunded*3 disputed*0, a refund_due dispute !
    take a, dispute a | dispute a               => Made
    take a, dispute a | back a 1                => a refund_due dispute !
    take a, refund due | dispute a              => disputed*0, a refund_due refund !
    take a, redeem r | dispute a                => disputed*0, a applied";

struct Story {
    order: Order,
    history: Vec<OrderStep>,
    payments: Vec<StoredPayment>,
    checkouts: Vec<Checkout>,
    actor: String,
    now: Time,
    /// When the payment clock did. An extension is for 2 minutes at least.
    stopped: Time,
}

fn amount(minor_units: i64) -> Amount {
    minor_units.try_into().unwrap()
}

impl Story {
    /// Its code works from now, for 100 minutes.
    fn new() -> Self {
        let (id, now) = (OrderId(1), OrderId(1).tick().time());
        let until = now + TimeDelta::minutes(100);
        let edition =
            json!({"title": "Tea", "valid_from": now, "valid_until": until, "refund_unused": true});
        let (voucher_id, user_id) = (VoucherId(1), "ann".parse().unwrap());
        let queued = QueuedOrder {
            id,
            voucher_id,
            user_id,
            price: amount(100),
            quantity: 3,
            currency: None,
        };
        let order = Order {
            status: OrderStatus::Unpaid,
            version: 1,
            pay_by: Some(now + TimeDelta::minutes(10)),
            ..queued.with(serde_json::from_value(edition).unwrap())
        };
        let mut story = Self {
            order,
            history: Vec::new(),
            payments: Vec::new(),
            checkouts: Vec::new(),
            actor: "west".into(),
            now,
            stopped: now,
        };
        story.order.id = OrderId(2);
        story.tell("pay another's 1");
        (story.order.id, story.history) = (id, Vec::new());
        story
    }

    fn tell(&mut self, words: &str) -> String {
        let words: Vec<_> = words.split_whitespace().collect();
        let (label, number) = (
            || words[1].parse().unwrap(),
            |at: usize| words.get(at).map(|word| word.parse().unwrap()),
        );
        let provider = ProviderName::Stripe;
        let latest = || (provider, self.checkouts.last().unwrap().opened_at);
        let request = match words[0] {
            "wait" => {
                self.now += TimeDelta::minutes(number(1).unwrap());
                return String::new();
            }
            "stop" => return std::mem::replace(&mut self.stopped, self.now).to_string(),
            "as" => return std::mem::replace(&mut self.actor, words[1].into()),
            verb @ ("pay" | "rebuy" | "take") => Request::Pay(
                Report {
                    order: self.order.id,
                    payment_id: label(),
                    amount: amount(number(2).unwrap_or(300)),
                    currency: None,
                    is_by_shop: false,
                    provider: (verb == "take").then_some(provider),
                },
                if verb == "rebuy" { Late::Ask } else { Late::Refund },
            ),
            "cancel" => Request::Cancel,
            "expire" => Request::Expire,
            "refund" => Request::Refund { is_due: words.len() > 1 },
            verb @ ("some" | "returned" | "goodwill") => Request::RefundSome(SomeUnits {
                key: label(),
                is_due: verb != "returned",
                quantity: number(2),
                goodwill: verb == "goodwill",
            }),
            "reissue" => Request::Reissue(words.get(1).map(|_| label())),
            "prolong" => {
                Request::ExtendCode(self.order.created_at + TimeDelta::minutes(number(1).unwrap()))
            }
            "lapse" => Request::Lapse,
            "made" => Request::RefundMade(label()),
            "owed" => Request::RefundStillDue(label()),
            "check" => Request::Check,
            "redeem" => Request::Redeem { id: label(), quantity: number(2) },
            "undo" => Request::Undo {
                id: label(),
                within: Duration::from_secs(3600),
                of_any_till: words.len() > 2,
            },
            "keep" => Request::KeepOnly(number(1).unwrap()),
            "extend" => Request::Extend { stopped: self.stopped, at_least_seconds: 120 },
            "within" => Request::PayWithin(number(1)),
            "open" => Request::OpenCheckout(WantedPage {
                provider,
                return_url: String::new(),
                is_mobile: false,
                patience_seconds: 600,
            }),
            "page" => {
                let payable_until = number(1).map(|minutes| self.now + TimeDelta::minutes(minutes));
                Request::PageGiven(
                    latest(),
                    PayPage { id: String::new(), url: String::new(), payable_until },
                )
            }
            verb @ ("closed" | "refuse") => {
                Request::CheckoutClosed(latest(), (verb == "refuse").then(String::new))
            }
            verb @ ("sent" | "failed") => Request::RefundTried {
                id: label(),
                attempt: number(2).unwrap(),
                error: (verb == "failed").then(String::new),
            },
            "bounce" => Request::RefundBounced {
                of: label(),
                sent: number(2).map(|attempt| (label(), attempt)),
                refund: "re".into(),
                error: String::new(),
            },
            verb @ ("back" | "dispute") => Request::TakenBack {
                id: label(),
                returned: amount(number(2).unwrap_or(0)),
                is_disputed: verb == "dispute",
            },
            other => panic!("no such request: {other}"),
        };
        let Self { order, history, payments, checkouts, actor, now, .. } = &*self;
        match decide(
            &Case {
                order,
                history,
                payments,
                checkouts,
                actor: Some(actor),
                reason: None,
                shop: None,
                now: *now,
            },
            &request,
        ) {
            Ok(change) => self.store(change),
            Err(outcome @ (Outcome::Impossible(_) | Outcome::TooFewLeft(_))) => {
                format!("{outcome:?}")
            }
            Err(outcome) => format!("{outcome:?}").split('(').next().unwrap().to_owned(),
        }
    }

    /// Keeps a change, as Postgres would, and describes it.
    fn store(
        &mut self,
        Change { order, steps, new_payment, changed_payments, checkouts }: Change,
    ) -> String {
        let mut parts = Vec::from_iter(
            order.iter().map(|order| format!("{} v{}", order.status, order.version)),
        );
        parts.push(
            Vec::from_iter(steps.iter().map(|step| format!("{}*{}", step.what, step.units)))
                .join(" "),
        );
        for stored in new_payment.into_iter().chain(changed_payments) {
            let Payment { id, status, reason, refund_of, refund_error, .. } = &stored.payment;
            let name = if refund_of.is_some() { "part" } else { id.as_str() };
            parts.push(format!(
                "{name} {} {}{}",
                <&str>::from(status),
                reason.as_deref().unwrap_or(""),
                refund_error.as_ref().map_or("", |_| " !")
            ));
            self.payments.retain(|old| old.payment.id != *id);
            self.payments.push(stored);
        }
        for checkout in checkouts {
            parts.push(checkout.state.to_string());
            self.checkouts.retain(|old| old.id() != checkout.id());
            self.checkouts.push(checkout);
        }
        for step in steps {
            self.history.push(OrderStep { id: StepId(self.history.len() as i64), ..step });
        }
        self.order = order.unwrap_or_else(|| self.order.clone());
        self.order.edition.valid_until =
            self.order.edition.valid_until.max(self.order.extended_until);
        self.order.expires_at = self.order.paid_at.and(self.order.edition.valid_until);
        Vec::from_iter(parts.iter().map(|part| part.trim()).filter(|part| !part.is_empty()))
            .join(", ")
    }
}

/// Each row's story up to its request, that request, and what it must give.
fn rows() -> impl Iterator<Item = (Story, &'static str, &'static str)> {
    TABLE.lines().filter_map(|row| row.split_once('|')).map(|(before, rest)| {
        let ((request, expected), mut story) = (rest.split_once("=>").unwrap(), Story::new());
        before
            .split(',')
            .filter(|words| !words.trim().is_empty())
            .for_each(|words| _ = story.tell(words));
        (story, request, expected.trim())
    })
}

#[test]
fn every_request_gives_what_the_table_says() {
    for (number, (mut story, request, expected)) in (1..).zip(rows()) {
        assert_eq!(story.tell(request), expected, "row {number}: {request}");
        let Order { quantity, redeemed_quantity, refunded_quantity, .. } = story.order;
        assert!(redeemed_quantity >= 0 && redeemed_quantity + refunded_quantity <= quantity);
    }
}

/// Each change of status in the table, but for those of a repair.
pub fn all_moves() -> HashSet<(OrderStatus, OrderStatus)> {
    let make = |(mut story, request, _): (Story, _, _)| {
        let before = story.order.status;
        story.tell(request);
        (before, story.order.status)
    };
    rows()
        .filter(|(_, request, _)| !request.contains("keep"))
        .map(make)
        .filter(|(from, to)| from != to)
        .collect()
}

#[test]
fn an_order_that_expires_while_an_operators_cancellation_waits_is_no_lapse() {
    for (steps, has_lapsed) in [("open,page,wait 10,expire", true), ("open,page,cancel", false)] {
        let mut story = Story::new();
        steps.split(',').chain(["wait 30", "expire"]).for_each(|words| _ = story.tell(words));
        assert_eq!(
            (story.order.status, story.order.has_lapsed),
            (OrderStatus::Expired, has_lapsed)
        );
    }
}
