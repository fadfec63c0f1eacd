//! Each line is a step, and after `=>` its outcome. A gate's state is `generation.seq taken/stock`.
//! `new` takes terms with their version. `open` takes first the generation and the buyers loaded (and after
//! `/` their units). `cut` takes first the stock, and `freeze` how far the gate is stored.

use super::Server;

macro_rules! scenarios {
    ($($name:ident: $table:literal)*) => {$(
        #[tokio::test]
        async fn $name() {
            play($table).await;
        }
    )*};
}

async fn play(table: &str) {
    let server = Server::start().await;
    let mut caller = server.caller();
    for line in table.trim().lines() {
        let (step, expected) = line.split_once("=>").unwrap_or((line, ""));
        let (outcome, expected) = (caller.step(step).await, expected.trim());
        let is_expected_error = expected.starts_with("error") && outcome.contains(&expected[6..]);
        assert!(outcome == expected || is_expected_error, "{}, but got {outcome}", line.trim());
    }
}

scenarios! {
    a_person_is_one_user_at_a_time_in_a_batch_a_voucher_and_a_campaign_that_asks_for_it: r#"
        campaign 1 none
        new 1 stock=9 unique_claim=phone campaign_id="7"
        buy ann=1 bob=1 cy dee=2 ann=1  => won@100 already_claimed won@100 won@100 holds#1
        buy bob=1                       => already_claimed
        give-back ann 1                 => done
        buy bob=1 ann=1                 => won@100 already_claimed
        on 23
        new 1 stock=9 campaign_id="7"
        buy eve=1                       => won@100
        campaign 2 none unique
        buy fay=3                       => won@100
        on 7
        buy gus=3 fay=3                 => already_claimed won@100
        redis DEL notes:7
        buy gus=4                       => no_gate"#

    a_lapse_counts_once_for_its_user_and_its_person: "
        new 1 max_lapses=2
        buy ann=1               => won@100
        lapse ann=1 1           => done
        lapse ann=1 1           => done
        buy bob=1               => won@100
        give-back bob 1         => done
        buy bob=1               => won@100
        lapse bob=1 2           => done
        buy cy=1 ann            => too_many_lapses won@100
        lapse ann 2             => done
        buy ann bob             => too_many_lapses won@100"

    a_round_offers_what_the_earlier_ones_have_left_until_the_codes_end: r#"
        new 1 stock=8 rounds=[{"starts_at":"2020-01-01T00:00:00Z","ends_at":"2021-01-01T00:00:00Z","stock":1},{"starts_at":"2022-01-01T00:00:00Z","ends_at":"2990-01-01T00:00:00Z","stock":2},{"starts_at":"2991-01-01T00:00:00Z","ends_at":"2992-01-01T00:00:00Z","stock":5}]
        buy ann bob cy dee      => won@100 won@100 won@100 sold_out
        terms 2 stock=8 rounds=[{"starts_at":"2020-01-01T00:00:00Z","ends_at":"2021-01-01T00:00:00Z","stock":4},{"starts_at":"2991-01-01T00:00:00Z","ends_at":"2992-01-01T00:00:00Z","stock":4}]
        buy dee ann             => not_started holds#1
        terms 3 stock=8 valid_until=2990-01-01T00:00:00Z rounds=[{"starts_at":"2020-01-01T00:00:00Z","ends_at":"2021-01-01T00:00:00Z","stock":4},{"starts_at":"2991-01-01T00:00:00Z","ends_at":"2992-01-01T00:00:00Z","stock":4}]
        buy dee                 => ended"#

    a_gate_that_has_granted_a_lease_sells_only_for_a_caller_who_has_waited_since: "
        new 1
        want-leases
        buy ann bob             => won@100 sold_out
        buy bob                 => sold_out read(1)
        buy bob ann             => sold_out holds#1 lease
        terms 2 stock=2         => leased
        buy bob ann             => wait holds#1
        wait
        terms 3 stock=2 paused=true => leased
        buy bob                 => paused lease
        terms 4 stock=2         => leased
        buy bob                 => wait
        buy bob                 => wait
        wait
        buy bob                 => won@100
        give-back bob 1         => done
        buy cy                  => won@100
        buy dee                 => sold_out read(2)
        buy dee                 => sold_out lease
        give-back cy 1          => leased
        buy dee                 => wait"

    a_start_waits_for_no_lease_unless_it_is_moved_and_a_rebuild_waits_for_any: "
        new 1 starts_at=2999-01-01T00:00:00Z
        want-leases
        buy ann                 => not_started lease
        terms 2                 => leased
        buy ann                 => wait
        redis HSET gate:7 lease 1000
        buy ann                 => won@100
        close 1                 => closed
        load 2                  => loaded
        close-anyway            => closed
        open 2 0 2              => superseded
        load 2                  => loaded
        open 2 0 2              => opened
        buy bob                 => wait
        terms 3 line={}         => leased
        buy bob                 => line_only"

    no_lease_lasts_into_the_next_round: r#"
        new 1 stock=2 rounds=[{"starts_at":"2020-01-01T00:00:00Z","ends_at":"2990-01-01T00:00:00Z","stock":1},{"starts_at":"2990-01-01T00:00:00Z","ends_at":"2991-01-01T00:00:00Z","stock":1}]
        want-leases
        buy ann bob             => won@100 sold_out
        buy bob                 => sold_out read(1)
        buy bob                 => sold_out lease
        leases-end-by           => 32188147200000
        next-round-is-near
        buy bob                 => sold_out"#

    a_batch_is_decided_in_order_and_a_repeat_takes_nothing: "
        new 1 stock=2
        look ann                => nothing
        buy ann ann bob cy bob  => won@100 holds#1 won@100 sold_out holds#1
        look ann cy             => holds#1 nothing
        state                   => 1.2 2/2"

    a_holder_is_answered_before_any_refusal_and_refusals_have_an_order: "
        new 1
        buy ann bob             => won@100 sold_out
        terms 2 starts_at=9999-01-01T00:00:00Z
        buy ann bob             => holds#1 not_started
        terms 3 starts_at=2999-01-01T00:00:00Z paused=true
        buy ann bob             => holds#1 paused
        terms 4 ends_at=2020-01-01T00:00:00Z paused=true
        buy ann bob             => holds#1 ended"

    an_order_keeps_its_price_and_the_largest_price_keeps_its_digits: "
        new 1 stock=3
        buy ann                 => won@100
        terms 2 stock=3 price=9999999999999
        terms 2 stock=3 price=1
        buy ann bob bob         => holds#1 won@9999999999999 holds#1"

    an_order_is_all_or_nothing_and_a_smaller_one_behind_it_can_win: "
        new 1 stock=5 max_quantity=3
        buy ann*3 bob*3 cy*4 dee*2 ann*9 eve => won@100 not_enough_stock2 too_many3 won@100 holds#1 sold_out
        state                   => 1.2 5/5
        give-back ann 1         => done
        give-back ann 1         => done
        state                   => 1.2 2/5
        close 1                 => closed
        load 2 dee              => loaded
        open 2 1/2 1            => opened
        buy dee bob*3 cy        => holds#1 won@100 sold_out"

    a_holder_is_answered_before_eligibility_and_price_and_neither_takes_stock: "
        new 1 stock=5
        buy ann@100 bob@99 cy!  => won@100 price_changed not_eligible
        buy ann@99!             => holds#1
        state                   => 1.1 1/5"

    a_campaign_counts_a_users_units_over_its_vouchers_and_frees_them_once: "
        new 1 stock=9 max_quantity=3 campaign_id=\"7\"
        buy ann                 => no_gate
        campaign 1 4
        buy ann*3               => won@100
        on 23
        new 1 stock=9 max_quantity=3 campaign_id=\"7\"
        buy ann*2 ann bob*3     => campaign_limit1 won@100 won@100
        campaign 2 2
        buy ann bob             => holds#1 holds#1
        on 7
        give-back ann 1         => done
        give-back ann 1         => done
        buy ann*2 bob ann       => campaign_limit1 campaign_limit0 won@100
        campaign 3 - paused
        buy ann bob             => holds#2 paused
        close-campaign          => closed
        give-back ann 2         => waits
        buy bob                 => no_gate"

    a_queued_order_keeps_its_edition: "
        new 1 stock=5
        buy ann                 => won@100
        terms 2 stock=5 title=Cake
        buy bob                 => won@100
        terms 3 stock=5 title=Pie
        title ann               => Tea
        title bob               => Cake
        buy cy                  => won@100
        title cy                => Pie"

    a_line_takes_each_user_once_until_it_is_full_and_numbers_the_late: r#"
        new 1 starts_at=2999-01-01T00:00:00Z line={"max_entries":2}
        buy ann                 => line_only
        enter ann ann bob! bob*2 bob@1 bob cy => +waiting waiting not_eligible too_many1 price_changed +waiting line_full
        leave bob bob cy        => withdrawn withdrawn nothing
        enter bob               => +waiting
        serve 0 ann bob         => at served 0 room 0 orders 0
        terms 2 line={}
        enter cy dee            => +waiting#1 +waiting#2
        leave bob cy            => left left#1
        terms 3 starts_at=2999-01-01T00:00:00Z line={}
        enter cy bob            => +waiting#3 +waiting#4
        terms 4 line={"late_entries":false}
        enter ann eve           => waiting line_closed
        redis HDEL entrants:7 0ann
        entry bob               => no_gate"#

    a_line_is_served_in_order_once_and_only_while_units_last: r#"
        new 1 stock=3 max_quantity=2 starts_at=2999-01-01T00:00:00Z line={}
        enter ann*2 bob@100 cy dee*2 eve => +waiting +waiting +waiting +waiting +waiting
        leave cy                => withdrawn
        terms 2 stock=3 max_quantity=2 price=7 paused=true line={}
        serve 0 ann bob         => at served 0 room 0 orders 0
        terms 3 stock=3 max_quantity=2 price=107 line={}
        serve 1 bob cy          => at served 0 room 3 orders 0
        serve 0 ann lost bob    => behind_position generation 1 seq 3
        serve 0 ann bob cy dee eve => at served 4 room 0 orders 2
        serve 0 ann bob cy dee eve => at served 4 room 0 orders 0
        entry ann bob cy dee eve => served price_changed withdrawn served waiting
        enter ann bob           => served +waiting#1
        state                   => 1.7 3/3"#

    only_an_unused_gate_is_frozen_and_only_until_newer_terms: "
        new 1
        enter ann               => no_line
        freeze 1 2              => moved_on
        freeze 0 2              => ready
        terms 2
        buy ann                 => no_gate
        terms 3
        buy ann                 => won@100
        give-back ann 1         => done
        freeze 1 3              => in_use"

    spent_units_stay_taken_from_the_stock_and_the_campaign: r#"
        campaign 1 3
        new 1 stock=9 max_quantity=3 campaign_id="7"
        buy ann*3               => won@100
        give-back ann 1 1       => done
        give-back ann 1 1       => done
        state                   => 1.1 1/9
        on 23
        new 1 stock=9 max_quantity=3 campaign_id="7"
        buy ann*3 ann*2         => campaign_limit2 won@100"#

    a_late_call_and_a_gate_that_is_behind_sell_nothing: "
        new 1 stock=5
        buy-late ann            => void
        seen 1 1
        buy ann                 => behind
        seen 2 0
        buy ann                 => behind
        state                   => 1.0 0/5"

    a_backlog_stops_new_buyers_until_it_is_stored: "
        new 1 stock=5
        limit 2
        buy ann bob cy ann      => won@100 won@100 backlog holds#1
        arrive
        stored
        buy cy                  => won@100"

    keys_that_are_missing_or_at_odds_are_no_gate: "
        buy ann                 => no_gate
        new 1 stock=5
        buy ann                 => won@100
        redis DEL buyers:7
        buy ann bob             => no_gate
        give-back ann 1         => done
        cut 1 1                 => no_gate
        new 1
        state                   => missing"

    an_entry_that_cannot_be_read_fails_only_its_own_buyer: "
        new 1 stock=5
        buy ann                 => won@100
        redis HSET buyers:7 ann rubbish
        buy ann bob             => holds? won@100"

    a_unit_returns_once_and_only_for_its_own_order: "
        new 1
        buy ann                 => won@100
        give-back ann 1         => done
        buy ann                 => won@100
        give-back ann 1         => done
        buy ann bob             => holds#2 sold_out"

    a_cut_spares_what_is_taken_and_never_raises: "
        new 1 stock=5
        buy ann bob             => won@100 won@100
        cut 1 1 stock=5         => too_deep taken 2
        cut 2 1 stock=5         => ready
        cut 4 1 stock=5         => ready
        state                   => 1.2 2/2
        terms 2 stock=9
        cut 3 1 stock=5         => moved_on
        state                   => 1.2 2/9"

    only_the_latest_complete_rebuild_opens_a_gate: "
        new 1 stock=2
        buy ann bob             => won@100 won@100
        load 2 ann              => superseded
        close 9                 => rebuilt_since
        close 1                 => closed
        close 1                 => already_closed
        buy ann                 => no_gate
        load 2 ann bob          => loaded
        load 3 ann              => loaded
        load 2 bob              => superseded
        open 2 1 1 stock=2      => superseded
        open 3 2 1 stock=2      => incomplete
        open 3 1 1 stock=2      => opened
        buy ann bob cy          => holds#1 won@100 sold_out"

    a_resent_record_goes_ahead_of_a_new_marker_and_ends_a_running_rebuild: "
        resend a                => done
        new 1
        close 1                 => closed
        load 2                  => loaded
        resend b                => done
        resend b                => done
        open 2 0 1              => superseded
        relay a                 => bytes marker bytes marker"

    a_gate_is_dropped_only_once_all_its_orders_are_stored: "
        new 1
        buy ann                 => won@100
        drop 1 0
        drop 0 9
        state                   => 1.1 1/1
        drop 1 1
        state                   => missing"

    one_relay_is_on_duty_and_an_item_is_handed_out_until_it_is_confirmed: "
        new 1 stock=5
        relay a                 => empty
        buy ann bob             => won@100 won@100
        relay a                 => [ann,bob]
        buy cy                  => won@100
        relay b                 => off_duty
        relay a                 => [ann,bob] [cy]
        relay a+                => empty
        buy dee                 => won@100
        relay b                 => [dee]"

    a_message_that_overtakes_a_lost_one_has_both_sent_again_once: "
        new 1 stock=5
        buy ann                 => won@100
        relay a                 => [ann]
        buy bob                 => won@100
        relay a+                => [bob]
        buy cy                  => won@100
        relay a+                => [cy]
        buy dee                 => won@100
        relay a+                => [dee]
        arrive 1 3              => early 3
        stored
        relay a+                => [bob] [cy] [dee]
        arrive 4                => early 4
        relay a+                => empty
        arrive 1 5 3 4
        stored
        relay a!                => empty"

    a_loss_with_nothing_behind_it_is_found_by_sending_the_newest_again: "
        new 1 stock=5
        buy ann                 => won@100
        buy bob                 => won@100
        relay a                 => [ann] [bob]
        relay a+                => empty
        relay a!                => [bob]
        arrive 2                => early 2
        relay a+                => [ann] [bob]"

    a_message_that_redis_has_lost_is_never_early_and_stands_for_no_other: "
        new 1 stock=5
        buy ann                 => won@100
        relay a                 => [ann]
        redis XTRIM outbox MAXLEN 0
        buy bob                 => won@100
        arrive 1
        stored
        relay a                 => [bob]"

    a_flush_goes_behind_the_orders_once: "
        new 1
        buy ann                 => won@100
        flush                   => not_yet
        relay a                 => [ann]
        relay a+                => empty
        redis DEL outbox
        flush                   => not_yet
        flush                   => not_yet
        relay a                 => flush
        arrive 2
        stored
        flush                   => through"

    a_gate_opens_empty_only_once: "
        new 1
        buy ann                 => won@100
        terms 1
        buy ann bob             => holds#1 sold_out
        redis DEL gate:7
        redis DEL buyers:7
        terms 1
        state                   => missing"

    an_erasure_waits_for_a_rebuild_and_leaves_a_later_win_alone: "
        new 1 stock=5
        buy ann bob             => won@100 won@100
        close 1                 => closed
        erase ann 1             => waits
        load 2 ann bob          => loaded
        open 2 2 1              => opened
        erase ann 1             => leased
        buy ann nobody          => won@100 holds?
        erase ann 1             => done
        buy ann                 => holds#2
        state                   => 2.1 3/5"

    any_other_format_is_refused_and_an_older_one_is_converted: "
        new 1 stock=5 max_quantity=2
        buy ann*2               => won@100
        redis HSET ledger format 4
        upgrade
        buy cy                  => error written by a newer release
        give-back ann 1         => error written by a newer release
        redis HSET ledger format 2
        redis HDEL gate:7 holders units_sold
        redis HSET gate:7 extra_held 1 extra_sold 1 edition_of 1
        buy cy                  => error has yet to be upgraded
        upgrade
        upgrade
        buy ann cy              => holds#1 won@100
        state                   => 1.2 3/5"
}
