//! Opens and closes an order's checkouts.
//!
//! ```text
//! opening ─→ open ─→ closing ─→ closed
//! ```
//!
//! An order that may yet be paid on a page does not end. Its checkouts *hold* it until they are closed, or
//! the provider has been silent for too long.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;

use super::{Case, Change, Outcome, Ruling};
use crate::domain::CheckoutState::{Closed, Closing, Open, Opening};
use crate::domain::{Checkout, Order, OrderStatus, PayPage, ProviderName, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WantedPage {
    pub provider: ProviderName,
    pub return_url: String,
    pub is_mobile: bool,
    pub patience_seconds: i64,
}

pub(super) fn open(case: &Case<'_>, wanted: &WantedPage) -> Ruling {
    let Case { order, checkouts, now, .. } = *case;
    if order.status != OrderStatus::Unpaid {
        return Err(Outcome::Impossible(order.status));
    }
    if checkouts.iter().any(|other| other.state == Closing || other.is_cancelled) {
        return Err(Outcome::CheckoutClosing);
    }
    // A refusal stands, or a buyer could keep the provider busy by asking again.
    let is_repeat = |known: &Checkout| {
        known.provider == wanted.provider
            && (known.is_usable(now) || known.refusal.is_some() || known.opened_at >= now)
    };
    if checkouts.iter().any(is_repeat) {
        return Err(case.unchanged());
    }
    if order.pay_by.into_iter().chain(order.edition.valid_until).any(|end| end <= now) {
        return Err(Outcome::CheckoutClosing);
    }
    let WantedPage { provider, return_url, is_mobile, patience_seconds } = wanted.clone();
    let new = Checkout {
        order_id: order.id,
        provider,
        opened_at: now,
        state: Opening,
        return_url,
        is_mobile,
        patience_seconds,
        holds_until: Some(now + TimeDelta::seconds(patience_seconds)),
        page: None,
        is_cancelled: false,
        cancelled_by: None,
        cancelled_for: None,
        refusal: None,
    };
    Ok(Change { checkouts: vec![new], ..Change::default() })
}

/// How long a buyer had waited for a page by then, but for what a change of their deadline has already given back.
pub(super) fn unreturned_wait(case: &Case<'_>, checkout: &Checkout, by: Time) -> TimeDelta {
    let since = checkout.opened_at.max(case.order.updated_at);
    if checkout.state == Opening { by.max(since) - since } else { TimeDelta::zero() }
}

/// The buyer gets back the time that they have waited for it.
pub(super) fn give_page(case: &Case<'_>, which: (ProviderName, Time), page: &PayPage) -> Ruling {
    let known = find(case, which).filter(|known| known.page.is_none());
    let known = known.ok_or_else(|| case.unchanged())?;
    let is_wanted = known.state == Opening && case.order.status == OrderStatus::Unpaid;
    let state = if is_wanted { Open } else { Closing };
    let given =
        Checkout { state, holds_until: None, page: Some(Json(page.clone())), ..known.clone() };
    let pay_by = case.order.pay_by.filter(|_| is_wanted);
    let order = pay_by.map(|deadline| {
        let pay_by = Some(deadline + unreturned_wait(case, known, case.now));
        case.next_version(Order { pay_by, ..case.order.clone() })
    });
    Ok(Change { order, checkouts: vec![given], ..Change::default() })
}

pub(super) fn closed(
    case: &Case<'_>,
    which: (ProviderName, Time),
    refusal: Option<&str>,
) -> Ruling {
    let known = find(case, which).filter(|known| known.state != Closed);
    let known = known.ok_or_else(|| case.unchanged())?;
    let refusal = refusal.map(Into::into);
    let mut checkouts =
        vec![Checkout { state: Closed, holds_until: None, refusal, ..known.clone() }];
    if case.order.status != OrderStatus::Unpaid {
        let others = case.checkouts.iter().filter(|other| *other != known);
        checkouts.extend(others.filter_map(|other| begin_to_close(other, case.now)));
    }
    Ok(Change { checkouts, ..Change::default() })
}

fn find<'a>(case: &Case<'a>, which: (ProviderName, Time)) -> Option<&'a Checkout> {
    case.checkouts.iter().find(|known| (known.provider, known.opened_at) == which)
}

fn begin_to_close(checkout: &Checkout, now: Time) -> Option<Checkout> {
    let patience = TimeDelta::seconds(checkout.patience_seconds);
    let (state, holds_until) = match checkout.state {
        // Nobody has been told where to pay.
        Opening => (Closed, None),
        Open => (Closing, Some(checkout.payable_until().unwrap_or(now).max(now) + patience)),
        Closing | Closed => return None,
    };
    Some(Checkout { state, holds_until, ..checkout.clone() })
}

/// Begins to close the checkouts of an order that is to end, and makes that `end` only if none holds it.
pub(super) fn before(case: &Case<'_>, end: Change, is_cancelled: bool) -> Ruling {
    let (mut checkouts, mut is_held) = (Vec::new(), false);
    for known in case.checkouts {
        let mut next = begin_to_close(known, case.now).unwrap_or_else(|| known.clone());
        if is_cancelled && next.state == Closing && !next.is_cancelled {
            (next.is_cancelled, next.cancelled_by) = (true, case.actor.map(Into::into));
            next.cancelled_for = case.reason.map(Into::into);
        }
        is_held |= next.holds(case.now);
        checkouts.extend((next != *known).then_some(next));
    }
    match is_held {
        false => Ok(Change { checkouts, ..end }),
        true if checkouts.is_empty() => Err(case.unchanged()),
        true => Ok(Change { checkouts, ..Change::default() }),
    }
}
