//! A platform's week of flash sales. Its operator has only the console.

use chrono::{Days, Utc};
use chrono_tz::Asia::Shanghai;
use seckill::domain::VoucherId;

use super::journey::Visitor;
use crate::support::*;

const DISHES: [&str; 8] =
    ["Roast duck", "Hotpot", "Dumplings", "Noodles", "Dim sum", "Skewers", "Milk tea", "Crayfish"];
const SHOPS: [&str; 5] = ["east", "west", "north", "south", "airport"];

#[tokio::test]
#[ignore = "needs Chromium: scripts/test --all"]
async fn forty_offers_run_in_rounds_and_what_goes_wrong_is_put_right() {
    let mut app = TestApp::builder().instances(1).start().await;
    let visitor = Visitor::of(&mut app, "en-US").await;
    let browser = &visitor.browser;
    let today = Utc::now().with_timezone(&Shanghai).date_naive();
    let day = |n| (today + Days::new(n)).to_string();
    let upload = async |name: &str, text: String| {
        let path = app.home.path().join(name);
        std::fs::write(&path, text).unwrap();
        visitor.fill("File", path.to_str().unwrap()).await;
    };
    let pick = async |title: &str| {
        let tick = format!("document.querySelector('[aria-label=\"Select {title}\"]')");
        browser.until_true(&format!("!!{tick}")).await;
        browser.run(&format!("{tick}.click()")).await;
    };
    visitor.sign_in(&app.credentials.admin_key).await;

    // The three rounds fill each day, so one is running whenever this test is. One price lacks a digit.
    visitor.press("Import a sheet").await;
    let mut sheet =
        "Title,Shop,Price,Currency,Start,End,Rounds,Stock each round,Most in one order,Valid for days\n".to_owned();
    for (shop, dish) in SHOPS.iter().flat_map(|shop| DISHES.map(|dish| (shop, dish))) {
        let price = if (*shop, dish) == ("east", "Hotpot") { 8 } else { 80 };
        let (first, last) = (day(0), day(2));
        sheet += &format!(
            "{dish} ({shop}),{shop},{price},CNY,{first},{last},\"0:00, 14:00, 20:00\",20,3,30\n"
        );
    }
    upload("week.csv", sheet).await;
    visitor.press("Preview").await;
    visitor.sees("New: 40.").await;
    visitor.press("Import").await;
    visitor.sees("The sheet is imported.").await;
    let in_rounds = "SELECT count(*) FROM vouchers WHERE jsonb_array_length(rounds) = 9";
    assert_eq!(app.count(in_rounds).await, 40);

    let id_of = async |words: &str| -> VoucherId {
        let found = app.read(&format!("/admin/vouchers?shop_id=east&q={words}")).await;
        found["data"][0]["id"].as_str().unwrap().parse().unwrap()
    };
    let (duck, hotpot) = (id_of("duck").await, id_of("hotpot").await);
    let (order, leaked) = app.paid(duck, "ann", 3).await;
    let visit = json!({"code": leaked, "redemption_id": "lunch", "quantity": 1});
    app.admin("POST /admin/redemptions", visit).await.is(200);
    app.paid(hotpot, "bob", 2).await;
    app.order(hotpot, "cai").await;
    app.order(duck, "bot-7").await;
    visitor.press("Today").await;
    let duck_row = "//tr[contains(., 'Roast duck (east)')][contains(., ' of 9')]";
    let figures =
        "[td[@data-label='Sold']='4'][td[@data-label='Paid']='3'][td[@data-label='Redeemed']='1']";
    browser.sees_at(&format!("{duck_row}{figures}[contains(., '240.00')]")).await;
    browser.sees_at("//*[@id='revenue'][contains(., '256.00')]").await;
    browser.sees_at("//tbody[count(tr) = 40]").await;
    visitor.looks_on_both_screens_at("today").await;

    pick("Hotpot (east)").await;
    visitor.press("Call off").await;
    browser.sees_at("//dialog//dl[div[dt='Orders']/dd='2'][contains(., '16.00')]").await;
    visitor.fill("Reason", "The price was wrong").await;
    visitor.looks_on_both_screens_at("call-off").await;
    assert_eq!(app.count("SELECT count(*) FROM jobs").await, 0);
    visitor.press("Start the job").await;
    browser
        .sees_at("//tr[contains(., 'The price was wrong')][contains(., 'Done')]//progress")
        .await;
    visitor.looks_on_both_screens_at("jobs").await;
    app.buy(0, hotpot, "late").answer().await.problem(409, "ended");
    let ended =
        "SELECT count(*) FROM orders WHERE price = 800 AND status IN ('cancelled', 'refunded')";
    assert_eq!(app.count(ended).await, 2);

    visitor.press("Users").await;
    upload("bots.csv", String::from_iter((0..50).map(|n| format!("bot-{n}\n")))).await;
    visitor.press("Block them").await;
    visitor.sees("Blocked: 50.").await;
    app.buy(0, duck, "bot-49").answer().await.problem(403, "blocked");
    visitor.looks_on_both_screens_at("users").await;
    visitor.press("Mend their orders").await;
    browser.sees_at("//dialog//div[dt='Orders'][dd='1']").await;
    visitor.fill("Reason", "Bots").await;
    visitor.press("Start the job").await;
    browser.sees_at("//tr[contains(., 'Bots')][contains(., 'Done')]").await;
    visitor.press("Users").await;
    visitor.fill("User", "bot-49\u{e007}").await;
    visitor.press("Unblock").await;
    visitor.sees("Not blocked").await;
    app.order(duck, "bot-49").await;

    visitor.press("Orders").await;
    visitor.fill("Order, code, payment or user", &format!("{order}\u{e007}")).await;
    visitor.press(&format!("Order {order}")).await;
    visitor.press("Reissue the code").await;
    visitor.fill("Reason", "Posted online\u{e007}").await;
    browser.sees_at("//tr[td='Reissued'][td='Posted online']").await;
    app.redeem(&leaked, "thief").await.is(404);
    visitor.press("Extend").await;
    visitor.fill("Valid until", &format!("{}T12:00", day(90))).await;
    visitor.fill("Reason", "Away\u{e007}").await;
    browser.sees_at("//tr[td='Extended'][td='Away']").await;
    visitor.press("Refund").await;
    visitor.fill("Goodwill", " ").await;
    visitor.fill("Units", "3").await;
    visitor.fill("Reason", "It was cold").await;
    browser.sees_at("//dialog//strong[contains(., '240.00')]").await;
    visitor.looks_on_both_screens_at("refund").await;
    visitor.press("Make the refund").await;
    browser.sees_at("//tr[td='Goodwill'][td='It was cold']").await;
    visitor.press("Finance").await;
    browser.sees_at("//td[@data-label='Goodwill'][contains(., '80.00')]").await;

    // One shop closes for a while.
    visitor.press("Sales").await;
    visitor.sees("Title or external ID").await;
    visitor.fill("Shop", "west\u{e007}").await;
    browser.sees_at("//tbody[count(tr) = 8]").await;
    visitor.fill("Select all", " ").await;
    visitor.press("Pause").await;
    browser.sees_at("//tbody[count(tr[contains(., 'Paused')]) = 8]").await;
    visitor.looks_on_both_screens_at("sales-paused").await;
    assert_eq!(app.count("SELECT count(*) FROM vouchers WHERE paused").await, 8);

    visitor.press("New voucher").await;
    for (label, text) in [
        ("Title", "Mooncakes"),
        ("Price", "0"),
        ("One per person by", "phone_number"),
        ("First day", &day(7)),
        ("Last day", &day(8)),
        ("Every day at", "10:00-12:00, 20:00"),
        ("Stock each round", "5"),
    ] {
        visitor.fill(label, text).await;
    }
    visitor.sees("Rounds: 4. Units in all: 20.").await;
    browser.run("document.querySelector('.round [inputmode]').value = '7'").await;
    visitor.looks_on_both_screens_at("rounds").await;
    visitor.press("Create voucher").await;
    visitor.sees("Round 1 of 4").await;
    visitor.looks_on_both_screens_at("sale-rounds").await;
    let made = app.read("/admin/vouchers?q=Mooncakes").await["data"][0].take();
    assert_has(&made, &json!({"stock": 22, "unique_claim": "phone_number", "max_lapses": 3}));
    assert_eq!(made["ends_at"], format!("{}T16:00:00Z", day(8)));
    visitor.press("Edit").await;
    visitor.press("Remove").await;
    visitor.press("Save").await;
    visitor.sees("Round 1 of 3").await;
    visitor.browser.page.close().await.unwrap();
    app.finish().await;
}
