//! Recomputes a line's draw from what is public, and looks for anyone who was overtaken.

use std::collections::HashMap;

use aws_lc_rs::digest::{SHA256, digest};

use super::super::history::{History, LineHistory, LineWorld, Told};
use super::{Breach, Violation};
use crate::domain::Time;

fn h(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

fn ranks(world: &LineWorld) -> HashMap<&str, i64> {
    let seed = h(&(h(&world.list) + &world.randomness));
    let mut drawn: Vec<_> = world.list.lines().collect();
    drawn.sort_by_key(|receipt| h(&format!("{seed}{receipt}")));
    let late = world.entries.iter().filter(|entry| entry.late > 0);
    let late = late.map(|entry| (entry.receipt.as_str(), drawn.len() as i64 + entry.late));
    drawn.iter().copied().zip(1..).chain(late).collect()
}

pub fn check(history: &History, line: &LineHistory, world: &LineWorld) -> Vec<Violation> {
    let mut found = Vec::new();
    let mut find = |kind, at, what: &str| {
        found.push(Violation {
            kind,
            at,
            what: format!("{what}, in the line of voucher {}", line.voucher),
        });
    };
    if h(&world.randomness) != world.commitment {
        find(Breach::Redrawn, Time::MAX_UTC, "no randomness, or not the one that was committed to");
        return found;
    }
    let ranks = ranks(world);
    let stored: HashMap<_, _> =
        world.entries.iter().map(|entry| (entry.receipt.as_str(), entry)).collect();

    for told in &line.told {
        // It may have been only in Redis, for as long as it takes to reach Postgres.
        let was_at_risk =
            history.redis_was_wrong(told.sent, told.answered + chrono::TimeDelta::seconds(2));
        let (receipt, at) = (told.receipt.as_str(), told.answered);
        let left = |other: &Told| other.has_left && other.receipt == receipt;
        let is_lost = stored
            .get(receipt)
            .is_none_or(|entry| told.order.is_some_and(|order| entry.order_id != Some(order)))
            || (told.is_in_draw && !line.told.iter().any(left) && !world.list.contains(receipt));
        if is_lost {
            find(
                if was_at_risk { Breach::LostWithRedis } else { Breach::Lost },
                at,
                &format!("the entry of {}", told.user),
            );
        } else if told.rank.is_some_and(|rank| ranks.get(receipt) != Some(&rank))
            && (told.is_in_draw || !was_at_risk)
        {
            find(Breach::Redrawn, at, &format!("{} was told another rank", told.user));
        }
    }

    let mut queue: Vec<_> = world
        .entries
        .iter()
        .filter(|entry| ["waiting", "served"].contains(&entry.status.as_str()))
        .collect();
    queue.sort_by_key(|entry| ranks.get(entry.receipt.as_str()));
    let served: Vec<_> = queue.iter().map_while(|entry| entry.order_id).collect();
    if !served.is_sorted() || world.orders.iter().any(|order| !served.contains(order)) {
        find(Breach::Overtaken, Time::MAX_UTC, "an order out of turn");
    }
    let units: i64 = queue.iter().map(|entry| entry.live_units).sum();
    if units > line.stock {
        find(Breach::Oversold, Time::MAX_UTC, &format!("{units} live units"));
    } else if units < line.stock && queue.iter().any(|entry| entry.status == "waiting") {
        find(Breach::Stranded, Time::MAX_UTC, "a free unit, while somebody waits");
    }
    found
}

#[cfg(test)]
mod tests {
    use super::super::super::history::SeenEntry;
    use super::*;
    use crate::domain::{OrderId, VoucherId};

    /// Two units, which the first two of three have.
    fn kinds_after(damage: impl FnOnce(&mut LineHistory, &mut LineWorld)) -> Vec<Breach> {
        let (list, orders) = ("a\nb\nc\n".to_owned(), vec![OrderId(1), OrderId(2)]);
        let mut world = LineWorld {
            commitment: h("luck"),
            randomness: "luck".into(),
            list,
            orders,
            entries: Vec::new(),
        };
        let mut line = LineHistory { voucher: VoucherId(1), stock: 2, told: Vec::new() };
        let mut drawn: Vec<_> =
            ranks(&world).into_iter().map(|(receipt, rank)| (rank, receipt.to_owned())).collect();
        drawn.sort();
        for (rank, receipt) in drawn {
            let (order_id, status) =
                if rank < 3 { (Some(OrderId(rank)), "served") } else { (None, "waiting") };
            line.told.push(Told {
                receipt: receipt.clone(),
                is_in_draw: true,
                rank: Some(rank),
                ..Told::default()
            });
            world.entries.push(SeenEntry {
                receipt,
                late: 0,
                status: status.into(),
                order_id,
                live_units: (rank < 3).into(),
            });
        }
        damage(&mut line, &mut world);
        check(&History::default(), &line, &world)
            .into_iter()
            .map(|violation| violation.kind)
            .collect()
    }

    #[test]
    fn it_passes_a_fair_line_and_finds_each_kind_of_damage() {
        assert_eq!(kinds_after(|_, _| {}), []);
        assert_eq!(kinds_after(|_, world| world.randomness = "other".into()), [Breach::Redrawn]);
        assert_eq!(kinds_after(|line, _| line.told[0].rank = Some(2)), [Breach::Redrawn]);
        assert_eq!(kinds_after(|_, world| drop(world.entries.pop())), [Breach::Lost]);
        assert_eq!(kinds_after(|_, world| world.orders.push(OrderId(3))), [Breach::Overtaken]);
        let swap = |_: &mut _, world: &mut LineWorld| {
            (world.entries[0].order_id, world.entries[1].order_id) =
                (Some(OrderId(2)), Some(OrderId(1)));
        };
        assert_eq!(kinds_after(swap), [Breach::Overtaken]);
        assert_eq!(kinds_after(|line, _| line.stock = 1), [Breach::Oversold]);
        assert_eq!(kinds_after(|line, _| line.stock = 3), [Breach::Stranded]);
    }
}
