//! A checker that cannot fail shows nothing, so each kind of damage is fed to it.

use super::super::history::{
    Deed, DeedOutcome, Destruction, GateContents, KeyTold, Refunder, SeenBill, SeenBooks,
};
use super::*;
use crate::domain::{JobId, KeyId, Round};

const VOUCHER: VoucherId = VoucherId(1);

fn at(second: i64) -> Time {
    Time::from_timestamp(second, 0).unwrap()
}

fn attempt(second: i64, user: &str, action: Action, outcome: Response) -> Try {
    Try {
        voucher: VOUCHER,
        user: user.into(),
        quantity: 1,
        is_eligible: true,
        action,
        sent: at(second),
        answered: at(second + 1),
        outcome,
    }
}

fn win(second: i64, user: &str, order: i64, stored: bool) -> Try {
    attempt(second, user, Action::Buy, Response::Won { order: OrderId(order), stored })
}

fn refusal(second: i64, user: &str) -> Try {
    attempt(second, user, Action::Buy, Response::Refused("sold_out".into()))
}

fn row(id: i64, user: &str, status: &str, second: i64) -> StoredOrder {
    let (user_id, status) = (user.into(), status.into());
    StoredOrder {
        id: OrderId(id),
        voucher_id: VOUCHER,
        user_id,
        quantity: 1,
        status,
        statuses: Vec::new(),
        created_at: at(second),
        updated_at: at(second),
        stored_at: None,
        paid_at: None,
        spent: 0,
        returned: 0,
        refunds_due: 0,
        reissues: 0,
        was_asked_to_cancel: false,
        provider: None,
    }
}

/// Two units. Ann wins and cancels, Bob and Cy win, and Dee is too late.
fn kinds_after(damage: impl FnOnce(&mut History, &mut World)) -> Vec<Breach> {
    let cancel = attempt(
        30,
        "ann",
        Action::Cancel(OrderId(1)),
        Response::Won { order: OrderId(1), stored: true },
    );
    let attempts = vec![
        win(10, "ann", 1, true),
        win(20, "bob", 2, false),
        cancel,
        win(40, "cy", 3, true),
        refusal(50, "dee"),
    ];
    let mut history = History {
        vouchers: vec![(VOUCHER, 2)],
        attempts,
        faults: vec![Destruction { began: at(30), healed: at(60) }],
        ..History::default()
    };
    let orders = vec![
        StoredOrder { created_at: at(10), ..row(1, "ann", "cancelled", 30) },
        row(2, "bob", "unpaid", 20),
        row(3, "cy", "unpaid", 40),
    ];
    let mut world = World { orders, is_at_rest: true, ..World::default() };
    damage(&mut history, &mut world);

    let buyers: BTreeSet<_> =
        world.orders.iter().filter(|row| row.is_live()).map(|row| row.user_id.clone()).collect();
    world.gates.entry(VOUCHER).or_insert(GateContents {
        remaining: history.vouchers[0].1 as i64
            - world.orders.iter().filter(|row| row.is_live()).map(|row| row.quantity).sum::<i64>(),
        was_rebuilt: false,
        buyers,
    });
    check(&history, &world).into_iter().map(|violation| violation.kind).collect()
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(kinds_after(|_, _| {}), []);
}

#[test]
fn it_finds_a_lost_order_or_move() {
    assert_eq!(kinds_after(|_, world| drop(world.orders.remove(1))), [Breach::Lost]);
    assert_eq!(kinds_after(|_, world| world.orders[1].status = "rejected".into()), [Breach::Lost]);
    assert_eq!(kinds_after(|_, world| world.orders[0].status = "expired".into()), [Breach::Lost]);
}

#[test]
fn only_a_queued_order_that_redis_alone_had_is_excused() {
    let lose = |index, began| {
        kinds_after(|history, world| {
            history.destructions.push(Destruction { began: at(began), healed: at(began + 2) });
            world.orders.remove(index);
        })
    };
    assert_eq!(lose(1, 22), [Breach::LostWithRedis]);
    assert_eq!(lose(1, 5), [Breach::Lost], "accepted after the healing");
    assert_eq!(lose(1, 45), [Breach::Lost], "a later order was already stored");
    assert_eq!(lose(2, 41), [Breach::Lost], "it had been answered with 201");
}

#[test]
fn it_finds_a_broken_rule_and_a_refusal_by_a_rule_that_did_not_apply() {
    let bob_has = |units, stock| {
        kinds_after(move |history, world| {
            (history.attempts[1].quantity, world.orders[1].quantity) = (units, units);
            (history.vouchers[0].1, history.campaign) = (stock, vec![VOUCHER]);
            history.attempts.pop();
        })
    };
    assert_eq!(
        (bob_has(4, 5), bob_has(4, 4), bob_has(5, 9)),
        (vec![], vec![Breach::Oversold], vec![Breach::Oversold])
    );
    assert_eq!(
        kinds_after(|history, _| history.attempts[1].is_eligible = false),
        [Breach::Phantom]
    );
    assert_eq!(kinds_after(|history, _| history.attempts[1].quantity = 2), [Breach::Phantom]);
    for code in ["not_enough_stock", "campaign_limit", "not_eligible", "price_changed"] {
        let refused = Response::Refused(code.into());
        assert_eq!(
            kinds_after(|history, _| history.attempts[4].outcome = refused),
            [Breach::Denied]
        );
    }
}

#[test]
fn it_finds_a_redemption_or_an_undo_that_counted_never_or_twice() {
    let after = |actions: &'static [Action], spent| {
        kinds_after(move |history, world| {
            let made = Response::Won { order: OrderId(3), stored: true };
            history
                .attempts
                .extend(actions.iter().map(|action| attempt(60, "cy", *action, made.clone())));
            world.orders[2].spent = spent;
        })
    };
    let (once, undone) = (
        &[Action::Redeem(OrderId(3), 1); 2],
        &[Action::Redeem(OrderId(3), 1), Action::Undo(OrderId(3), 1)],
    );
    assert_eq!((after(once, 1), after(undone, 0)), (vec![], vec![]));
    assert_eq!(
        (after(once, 0), after(once, 2), after(undone, 1)),
        (vec![Breach::Lost], vec![Breach::Duplicated], vec![Breach::Duplicated])
    );
}

#[test]
fn it_finds_sold_out_while_a_unit_was_back_unless_a_fault_may_have_held_that_up() {
    let refused_at = |second, has_fault: bool| {
        kinds_after(move |history, _| {
            history.faults.retain(|_| has_fault);
            history.attempts[4] = refusal(second, "dee");
        })
    };
    assert_eq!(
        (refused_at(31, false), refused_at(35, true), refused_at(35, false)),
        (vec![], vec![], vec![Breach::Denied])
    );
}

#[test]
fn it_finds_a_duplicate() {
    let second_order = kinds_after(|history, world| {
        history.vouchers[0].1 = 3;
        history.attempts.push(attempt(44, "bob", Action::Buy, Response::Unknown));
        world.orders.push(row(4, "bob", "unpaid", 45));
    });
    assert_eq!(second_order, [Breach::Duplicated]);
    assert_eq!(
        kinds_after(|history, _| history.attempts.push(win(60, "eve", 3, true))),
        [Breach::Duplicated]
    );
}

#[test]
fn it_finds_an_oversell_even_one_that_has_passed() {
    let third_order = |status: &'static str| {
        kinds_after(move |history, world| {
            history.attempts.extend([win(42, "eve", 4, true), win(44, "bob", 2, true)]);
            world.orders.push(row(4, "eve", status, 48));
        })
    };
    assert_eq!(third_order("unpaid"), [Breach::Oversold]);
    assert_eq!(third_order("expired"), [Breach::Oversold]);
}

#[test]
fn it_finds_a_denied_retry_a_phantom_and_a_stranded_unit() {
    assert_eq!(
        kinds_after(|history, _| history.attempts.push(refusal(60, "bob"))),
        [Breach::Denied]
    );
    assert_eq!(
        kinds_after(|_, world| world.orders.push(row(4, "dee", "expired", 60))),
        [Breach::Phantom]
    );
    let stranded = kinds_after(|history, world| {
        history.vouchers[0].1 = 3;
        world.gates.insert(
            VOUCHER,
            GateContents {
                remaining: 0,
                was_rebuilt: false,
                buyers: ["bob".into(), "cy".into()].into(),
            },
        );
    });
    assert_eq!(stranded, [Breach::Stranded]);
}

#[test]
fn it_finds_a_dead_order_that_comes_back_to_life() {
    let given_again = kinds_after(|history, _| history.attempts.push(win(60, "ann", 1, true)));
    assert_eq!(given_again, [Breach::Revived]);

    let with_events = |index: usize, statuses: &[&str]| {
        kinds_after(|_, world| {
            world.orders[index].statuses = statuses.iter().map(ToString::to_string).collect();
        })
    };
    assert_eq!(with_events(0, &["unpaid", "cancelled"]), []);
    assert_eq!(with_events(1, &["unpaid", "expired"]), [Breach::Revived], "it is live now");
    assert_eq!(with_events(0, &["unpaid", "expired", "unpaid", "cancelled"]), [Breach::Revived]);

    let under_a_new_id = kinds_after(|_, world| world.orders.push(row(4, "ann", "expired", 60)));
    assert_eq!(under_a_new_id, [Breach::Phantom]);
}

#[test]
fn a_dead_order_may_be_shown_as_queued_only_if_redis_and_then_postgres_failed() {
    let retry = |stored, redis_failed_at, postgres_failed_at| {
        let fault = |second| vec![Destruction { began: at(second), healed: at(second + 5) }];
        kinds_after(|history, _| {
            history.redis_outages = fault(redis_failed_at);
            history.postgres_outages = fault(postgres_failed_at);
            history.attempts.push(win(60, "ann", 1, stored));
        })
    };
    assert_eq!(retry(false, 29, 58), []);
    assert_eq!(retry(true, 29, 58), [Breach::Revived]);
    assert_eq!(retry(false, 40, 58), [Breach::Revived]);
    assert_eq!(retry(false, 29, 40), [Breach::Revived]);
}

#[test]
fn it_finds_an_oversell_that_no_buyer_saw_stored() {
    let kinds = kinds_after(|history, world| {
        history.attempts.push(win(42, "eve", 4, false));
        world.orders[1].stored_at = Some(at(21));
        world.orders.push(StoredOrder { stored_at: Some(at(43)), ..row(4, "eve", "expired", 48) });
    });
    assert_eq!(kinds, [Breach::Oversold]);
}

#[test]
fn it_finds_a_false_refusal_a_needless_rebuild_and_a_stuck_timer() {
    // It could never have sold out, and so a unit was free just then too.
    assert_eq!(kinds_after(|history, _| history.vouchers[0].1 = 100), [Breach::Denied; 2]);
    let unknown =
        attempt(60, "bob", Action::Pay(OrderId(2)), Response::Refused("order_not_found".into()));
    assert_eq!(kinds_after(|history, _| history.attempts.push(unknown)), [Breach::Denied]);
    let buyers = ["bob".into(), "cy".into()].into();
    let rebuilt = GateContents { remaining: 0, was_rebuilt: true, buyers };
    assert_eq!(
        kinds_after(|_, world| drop(world.gates.insert(VOUCHER, rebuilt))),
        [Breach::Rebuilt]
    );
    assert_eq!(kinds_after(|_, world| world.is_at_rest = false), [Breach::Stranded]);
}

#[test]
fn a_units_way_back_begins_when_the_request_that_freed_it_is_answered() {
    // Ann's order ends at 30, and Eve is refused at 35.
    for (sent, answered, kinds) in
        [(30, 34, &[][..]), (30, 32, &[Breach::Denied]), (33, 34, &[Breach::Denied])]
    {
        let found = kinds_after(|history, _| {
            let cancel =
                Try { sent: at(sent), answered: at(answered), ..history.attempts[2].clone() };
            history.attempts.extend([cancel, refusal(35, "eve")]);
            history.faults.clear();
        });
        assert_eq!(found, kinds, "asked from {sent} to {answered}");
    }
}

#[test]
fn it_finds_a_payment_refund_due_settlement_or_revocation_that_is_not_as_confirmed() {
    let after = |damage: fn(&mut World)| {
        kinds_after(|history, world| {
            let made = Response::Won { order: OrderId(2), stored: true };
            history.attempts.push(attempt(60, "bob", Action::Pay(OrderId(2)), made.clone()));
            history.attempts.push(attempt(70, "bob", Action::Refund(OrderId(2)), made));
            history.keys.push(KeyTold { id: KeyId(1), is_revoked: true, answered: at(60) });
            world.orders[1] = StoredOrder {
                created_at: at(20),
                paid_at: Some(at(60)),
                returned: 1,
                refunds_due: 100,
                ..row(2, "bob", "refunded", 70)
            };
            (world.settled, world.keys) = ([100, 0, 100], [(KeyId(1), true)].into());
            damage(world);
        })
    };
    assert_eq!(after(|_| {}), []);
    for damage in [
        |world: &mut World| world.orders[1].paid_at = Some(at(65)),
        |world: &mut World| world.orders[1].refunds_due = 0,
        |world: &mut World| world.settled[2] = 200,
        |world: &mut World| world.keys.clear(),
        |world: &mut World| _ = world.keys.insert(KeyId(1), false),
    ] {
        assert_eq!(after(damage), [Breach::Lost]);
    }
}

#[test]
fn it_finds_an_order_that_expired_because_postgres_stood_still() {
    let expired_at = |second, stopped| {
        kinds_after(|history, world| {
            history.payment_periods.insert(VOUCHER, 10);
            history.standstills.push(Destruction { began: at(stopped), healed: at(70) });
            (world.orders[2].status, world.orders[2].updated_at) = ("expired".into(), at(second));
        })
    };
    assert_eq!(
        [expired_at(71, 45), expired_at(75, 45), expired_at(71, 51)],
        [vec![Breach::Lost], vec![], vec![]]
    );
}

fn paid_bill(order: i64, holds: i64, refunds: usize) -> SeenBill {
    let order = OrderId(order);
    SeenBill { provider: "stripe", order, is_paid: true, holds, refunds, ..SeenBill::default() }
}

/// Ann's payment came long after she had cancelled, and went back. Bob has paid, and Cy still may.
fn kinds_after_checkouts(damage: impl FnOnce(&mut History, &mut World)) -> Vec<Breach> {
    kinds_after(|history, world| {
        let bob = &mut world.orders[1];
        (bob.status, bob.paid_at, bob.provider) =
            ("paid".into(), Some(at(25)), Some("stripe".into()));
        let open = SeenBill { is_payable: true, is_paid: false, ..paid_bill(3, 0, 0) };
        world.bills = vec![paid_bill(1, 0, 1), paid_bill(2, 100, 0), open];
        world.settled = [100, 0, 0];
        damage(history, world);
    })
}

#[test]
fn it_finds_a_cent_that_a_provider_holds_or_lacks() {
    assert_eq!(kinds_after_checkouts(|_, _| {}), []);
    let finds = |count, damage: fn(&mut World)| {
        assert_eq!(
            kinds_after_checkouts(|_, world| damage(world)),
            vec![Breach::Unbalanced; count]
        );
    };
    finds(1, |world| world.bills[1].holds = 99);
    finds(1, |world| world.bills[0].holds = 100);
    finds(1, |world| _ = world.bills.remove(1));
    finds(1, |world| world.bills.push(paid_bill(2, 100, 0)));
    finds(1, |world| world.bills.push(paid_bill(9, 100, 0)));
    // In these two, the sums still agree.
    finds(2, |world| (world.bills[0].holds, world.bills[1].holds) = (100, 0));
    finds(2, |world| world.bills[1].provider = "alipay");
}

#[test]
fn a_refund_may_stay_due_only_if_it_was_refused_after_one_by_hand() {
    let still_due = |was_refused: bool, was_refunded_by_hand| {
        kinds_after_checkouts(|_, world| {
            world.refunds_unmade.push((OrderId(1), was_refused.then(String::new)));
            world.bills[0].was_refunded_by_hand = was_refunded_by_hand;
        })
    };
    assert_eq!(still_due(true, true), []);
    assert_eq!([still_due(true, false), still_due(false, true)], [[Breach::Unbalanced]; 2]);
}

#[test]
fn it_finds_a_second_refund_and_a_page_that_outlives_its_order() {
    assert_eq!(kinds_after_checkouts(|_, world| world.bills[0].refunds = 2), [Breach::Duplicated]);
    for cancelled_paid_or_unknown in [1, 2, 9].map(OrderId) {
        let kinds =
            kinds_after_checkouts(|_, world| world.bills[2].order = cancelled_paid_or_unknown);
        assert_eq!(kinds, [Breach::Stranded]);
    }
}

#[test]
fn it_finds_an_order_that_ended_under_its_payer_before_the_patience_ran_out() {
    let ended_at = |status: &'static str, second| {
        kinds_after_checkouts(move |history, world| {
            history.payment_periods.insert(VOUCHER, 10);
            (world.orders[2].status, world.orders[2].updated_at) = (status.into(), at(second));
            world.orders[2].was_asked_to_cancel = second < 50;
            world.bills[2] = paid_bill(3, 0, 1);
        })
    };
    assert_eq!([ended_at("expired", 52), ended_at("cancelled", 42)], [[Breach::Lost]; 2]);
    assert_eq!([ended_at("expired", 53), ended_at("cancelled", 43)], [[]; 2]);
    assert_eq!([ended_at("expired", 42), ended_at("expired", 43)], [vec![Breach::Lost], vec![]]);
}

#[test]
fn it_finds_a_refund_that_was_only_confirmed_and_a_checkout_that_was_refused_without_cause() {
    let after = |action, outcome| {
        kinds_after_checkouts(|history, _| {
            history.attempts.push(attempt(60, "bob", action, outcome))
        })
    };
    let (order, refused) = (OrderId(2), |code: &str| Response::Refused(code.into()));
    let (refund, checkout) = (Action::Return(order, Refunder::Buyer), Action::Checkout(order, 0));
    assert_eq!(after(refund, Response::Won { order, stored: true }), [Breach::Lost]);
    assert_eq!(after(refund, refused("not_refundable")), [Breach::Denied]);
    assert_eq!(after(checkout, refused("provider_refused")), [Breach::Denied]);
    assert_eq!(after(checkout, refused("order_paid")), []);
}

fn refused(second: i64, user: &str, action: Action, code: &str) -> Try {
    attempt(second, user, action, Response::Refused(code.into()))
}

#[test]
fn it_finds_a_win_between_rounds_or_ahead_of_its_round_and_a_refusal_within_one() {
    let in_rounds = |rounds: &[(i64, i64, i64)], code| {
        kinds_after(|history, _| {
            let round =
                |&(from, to, stock): &_| Round { starts_at: at(from), ends_at: at(to), stock };
            history.rounds.insert(VOUCHER, rounds.iter().map(round).collect());
            history.attempts[1] = win(20, "bob", 2, true);
            history.attempts[4] = refused(50, "dee", Action::Buy, code);
        })
    };
    assert_eq!(in_rounds(&[(5, 15, 1), (18, 45, 1)], "not_started"), []);
    assert_eq!(in_rounds(&[(5, 15, 1), (18, 55, 1), (60, 70, 9)], "sold_out"), []);
    assert_eq!(in_rounds(&[(5, 15, 2), (25, 55, 0)], "sold_out"), [Breach::Oversold], "between");
    assert_eq!(in_rounds(&[(5, 25, 1), (35, 55, 1)], "sold_out"), [Breach::Oversold], "ahead");
    assert_eq!(in_rounds(&[(5, 15, 1), (18, 55, 1)], "not_started"), [Breach::Denied]);
    assert_eq!(in_rounds(&[(5, 15, 1), (18, 55, 9)], "sold_out"), [Breach::Denied]);
}

#[test]
fn it_finds_two_accounts_of_a_person_that_hold_at_once_and_a_claim_that_nobody_has() {
    let third_is = |user: &str| {
        kinds_after(|history, world| {
            (history.attempts[3].user, world.orders[2].user_id) = (user.into(), user.into());
        })
    };
    assert_eq!([third_is("ann/2"), third_is("bob/2")], [vec![], vec![Breach::Duplicated]]);
    let claimed = |user| {
        kinds_after(|history, _| {
            history.attempts.push(refused(70, user, Action::Buy, "already_claimed"))
        })
    };
    assert_eq!([claimed("bob/2"), claimed("ann/2")], [vec![], vec![Breach::Denied]]);
}

fn deed(second: i64, task: Task, outcome: DeedOutcome) -> Deed {
    Deed { task, sent: at(second), answered: at(second + 1), outcome }
}

fn only(user: &str) -> BTreeSet<String> {
    [user.into()].into()
}

/// Bob has paid. A job then refunds him and cancels Cy's order, whatever its task.
fn kinds_after_job(task: Task, damage: impl FnOnce(&mut History, &mut World)) -> Vec<Breach> {
    kinds_after(|history, world| {
        history.deeds.push(deed(70, task, DeedOutcome::Begun(JobId(1))));
        let bob = &mut world.orders[1];
        (bob.status, bob.paid_at, bob.updated_at) = ("refunded".into(), Some(at(25)), at(72));
        (bob.returned, bob.refunds_due) = (1, 100);
        (world.orders[2].status, world.orders[2].updated_at) = ("cancelled".into(), at(72));
        (world.settled, world.jobs) = ([100, 0, 100], [(JobId(1), true)].into());
        damage(history, world);
    })
}

#[test]
fn it_finds_a_job_that_is_lost_or_stuck_or_that_refunds_twice() {
    let after =
        |damage: fn(&mut History, &mut World)| kinds_after_job(Task::CallOff(VOUCHER), damage);
    assert_eq!(after(|_, _| {}), []);
    assert_eq!(after(|_, world| world.jobs.clear()), [Breach::Lost]);
    assert_eq!(after(|_, world| _ = world.jobs.insert(JobId(1), false)), [Breach::Stranded]);
    assert_eq!(after(|_, world| world.orders[1].refunds_due = 200), [Breach::Unbalanced]);
    assert_eq!(after(|history, _| history.deeds[0].answered = at(35)), [Breach::Oversold]);
    assert_eq!(
        after(|history, _| history.deeds[0].outcome = DeedOutcome::Refused("no".into())),
        [Breach::Denied]
    );
}

#[test]
fn it_finds_an_order_that_its_job_left() {
    let unpaid: fn(&mut History, &mut World) = |_, world| world.orders[2].status = "unpaid".into();
    let paid: fn(&mut History, &mut World) = |_, world| {
        let bob = &mut world.orders[1];
        (bob.status, bob.returned, bob.refunds_due, world.settled[2]) = ("paid".into(), 0, 0, 0);
    };
    for (task, left, is_its) in [
        (Task::CallOff(VOUCHER), unpaid, true),
        (Task::CallOff(VOUCHER), paid, true),
        (Task::Cancel(only("cy")), unpaid, true),
        (Task::Refund(only("bob")), paid, true),
        (Task::Cancel(only("bob")), unpaid, false),
        (Task::Cancel(only("bob")), paid, false),
        (Task::Refund(only("cy")), paid, false),
    ] {
        let expected = Vec::from_iter(is_its.then_some(Breach::Lost));
        assert_eq!(kinds_after_job(task.clone(), left), expected, "{task:?}");
    }
}

#[test]
fn only_a_job_or_block_that_came_first_explains_a_refusal() {
    for (task, user, action, code) in [
        (Task::CallOff(VOUCHER), "dee", Action::Buy, "ended"),
        (Task::Block(only("dee")), "dee", Action::Buy, "blocked"),
        (Task::Refund(only("bob")), "bob", Action::Redeem(OrderId(2), 1), "order_refunded"),
        (Task::Refund(only("bob")), "bob", Action::Redeem(OrderId(2), 1), "already_redeemed"),
    ] {
        let refused_at = |second| {
            kinds_after_job(task.clone(), |history, _| {
                history.attempts.push(refused(second, user, action, code))
            })
        };
        assert_eq!([refused_at(80), refused_at(65)], [vec![], vec![Breach::Denied]], "{code}");
    }
}

#[test]
fn it_finds_a_block_that_is_lost_or_ignored() {
    let bob_buys_at = |second, is_stored: bool| {
        kinds_after(|history, world| {
            history.deeds.push(deed(22, Task::Block(only("bob")), DeedOutcome::Done));
            history.attempts.push(win(second, "bob", 2, true));
            world.blocked.extend(is_stored.then(|| "bob".into()));
        })
    };
    assert_eq!([bob_buys_at(24, true), bob_buys_at(45, true)], [[]; 2], "at once, or in a fault");
    assert_eq!([bob_buys_at(70, true), bob_buys_at(24, false)], [[Breach::Lost]; 2]);
}

#[test]
fn it_finds_a_reissue_or_a_refund_of_one_unit_that_counted_never_or_twice() {
    let after = |reissues, returned| {
        kinds_after(|history, world| {
            let (order, made) = (OrderId(1), Response::Won { order: OrderId(1), stored: true });
            for action in [Action::Reissue(order), Action::RefundOne(order)] {
                history.attempts.push(attempt(15, "ann", action, made.clone()));
            }
            (world.orders[0].reissues, world.orders[0].returned) = (reissues, returned);
        })
    };
    assert_eq!(after(1, 1), []);
    assert_eq!([after(0, 1), after(2, 1), after(1, 0), after(1, 2)], [[Breach::Lost]; 4]);
}

#[test]
fn it_finds_books_that_do_not_balance_after_a_fault_or_at_the_end() {
    let sound = SeenBooks { came_in: 100, accounted_for: 100, ..SeenBooks::default() };
    assert_eq!(kinds_after(|history, _| history.books.push(sound.clone())), []);
    for books in [
        SeenBooks { accounted_for: 99, ..sound },
        SeenBooks { is_called_unbalanced: true, ..sound },
    ] {
        assert_eq!(
            kinds_after(|history, _| history.books.push(books.clone())),
            [Breach::Unbalanced]
        );
        assert_eq!(kinds_after(|_, world| world.books = books), [Breach::Unbalanced]);
    }
}
