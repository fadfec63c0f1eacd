//! Importing and exporting the catalogue.

use std::io::{Cursor, Write};

use crate::api::catalogue::titles;
use crate::api::commands::text;
use crate::support::*;

const ZONE: &str = "time_zone=Asia/Shanghai";
const CLEAN: &str = "external_id,title,stock,price,currency,starts_at
duck,\"烤鸭, half\",1200,1088.50,CNY,2027-02-05T09:30:00+08:00
";

pub async fn import(app: &TestApp, query: &str, file: impl Into<Vec<u8>>) -> Answer {
    app.as_operator(0, &format!("POST /admin/vouchers/import?{query}"))
        .body(file.into())
        .answer()
        .await
}

/// Each as its cell and its code.
pub fn errors(answer: Answer) -> Vec<String> {
    let place = |error: &Value| {
        format!("{}{} {}", error["column"], error["row"], error["code"])
            .replace("null", "")
            .replace('"', "")
    };
    answer.problem(422, "invalid_input").body["errors"]
        .as_array()
        .unwrap()
        .iter()
        .map(place)
        .collect()
}

/// Its style 1 is a date, and 2 has five digits.
pub fn workbook(rows: &str) -> Vec<u8> {
    workbook_with("", rows)
}

pub fn workbook_with(settings: &str, rows: &str) -> Vec<u8> {
    let schemas = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let relation = |kind: &str, target: &str| {
        format!(
            r#"<Relationships><Relationship Id="r" Type="{schemas}/{kind}" Target="{target}"/></Relationships>"#
        )
    };
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, xml) in [
        ("_rels/.rels", relation("officeDocument", "xl/workbook.xml")),
        ("xl/_rels/workbook.xml.rels", relation("worksheet", "worksheets/1.xml")),
        (
            "xl/workbook.xml",
            format!(
                r#"<workbook xmlns:r="{schemas}"><sheets><sheet name="A" sheetId="1" r:id="r"/></sheets>{settings}</workbook>"#
            ),
        ),
        (
            "xl/styles.xml",
            r#"<styleSheet><numFmts><numFmt numFmtId="164" formatCode="00000"/></numFmts>
                <cellXfs><xf numFmtId="0"/><xf numFmtId="22"/><xf numFmtId="164"/></cellXfs></styleSheet>"#
                .into(),
        ),
        ("xl/worksheets/1.xml", format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")),
    ] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(xml.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn words(texts: &[&str]) -> String {
    texts.iter().map(|text| format!(r#"<c t="inlineStr"><is><t>{text}</t></is></c>"#)).collect()
}

#[tokio::test]
async fn a_sheet_as_people_save_it_means_the_same_as_a_clean_one() {
    let app = TestApp::start().await;
    let created = import(&app, "", CLEAN).await.is(200).has(json!({"created": 1}));
    assert_has(
        &created.body["rows"][0]["terms"],
        &json!({"price": 108_850, "stock": 1200, "starts_at": "2027-02-05T01:30:00Z"}),
    );

    let chinese = "春节活动,,\r\n\r\n外部编号,标题,库存,价格,币种,开售时间\r\n,,\r\nduck,\"烤鸭, half\",\"1,200\",\"￥1,088.50\",CNY,2027/2/5 9:30\r\n";
    let header = words(&["External ID", "Title", "Currency", "Stock", "Price", "Start"]);
    let numbers = r#"<c><v>1200</v></c><c><v>1088.4999999999998</v></c><c s="1"><v>46423.395833333328</v></c>"#;
    let excel = workbook(&format!(
        "<row>{header}</row><row>{}{numbers}</row>",
        words(&["duck", "烤鸭, half", "CNY"])
    ));
    let gb18030 = encoding_rs::GB18030.encode(chinese).0.into_owned();
    for (encoding, file) in [
        ("utf-8", format!("\u{feff}{chinese}").into_bytes()),
        ("gb18030", gb18030.clone()),
        ("utf-8", "PRICE;Title;Stock;currency;Starts at;external-id\n1.088,5;烤鸭, half;1 200;cny;2027-02-05 09:30;duck".into()),
        ("utf-8", "external_id\ttitle\tprice\n duck \t烤鸭, half\t1088.5".into()),
        ("utf-8", excel),
    ] {
        import(&app, &format!("{ZONE}&encoding={encoding}"), file).await.is(200).has(json!({"unchanged": 1}));
    }
    assert!(
        import(&app, ZONE, gb18030)
            .await
            .invalid("file", "wrong_encoding")
            .text
            .contains("--encoding gb18030")
    );
    app.finish().await;
}

#[tokio::test]
async fn every_error_is_told_at_once_with_its_cell_and_nothing_is_imported() {
    let app = TestApp::start().await;
    let sheet = "title,stock,price,currency,starts_at,colour,campaign,external_id
Fine,1,1,EUR,2027-01-13 10:00,red,,a

Day,1,1,EUR,01/02/2027 10:00
Skipped,1,1.2345,EUR,2027-03-28 02:30
,many,1,EUR,,,Nobody's,a
#N/A,1,#DIV/0!,EUR
";
    let expected = [
        "F1 unknown_field",
        "E4 ambiguous",
        "C5 too_precise",
        "E5 ambiguous",
        "A6 required",
        "B6 invalid_format",
        "G6 out_of_range",
        "H6 duplicate",
        "A7 invalid_format",
        "C7 invalid_format",
    ];
    assert_eq!(errors(import(&app, "time_zone=Europe/Berlin", sheet).await), expected);
    assert!(errors(import(&app, "", sheet).await).contains(&"E2 missing_offset".into()));
    assert_eq!(
        errors(import(&app, "", "title,stock,price\n\"Tea,1,0\nCake,1,0").await),
        ["2 invalid_format"]
    );

    let file = app.home.path().join("sheet.csv");
    std::fs::write(&file, sheet).unwrap();
    let refused = app
        .run(&["voucher", "import", file.to_str().unwrap(), "--time-zone", "Europe/Berlin"])
        .await;
    assert!(text(&refused.stderr).contains("row 4, column E: starts_at could be"), "{refused:?}");
    assert_eq!(app.count("SELECT count(*) FROM vouchers").await, 0);
    app.finish().await;
}

#[tokio::test]
async fn a_second_import_updates_all_or_nothing_and_a_dry_run_shows_how() {
    let app = TestApp::start().await;
    let sheet = |tea: u32, cake: u32| {
        format!("external_id,title,stock,price,draft\nt,Tea,{tea},0,no\nc,Cake,{cake},0,no\n")
    };
    let (first, second) =
        tokio::join!(import(&app, "", sheet(5, 5)), import(&app, "", sheet(5, 5)));
    assert_eq!(first.is(200).body["rows"][1]["id"], second.body["rows"][1]["id"]);
    let cake = second.body["rows"][1]["id"].as_str().unwrap().parse().unwrap();
    app.rush(cake, &users(0..3)).await;

    let planned =
        import(&app, "dry_run=true", sheet(9, 5)).await.has(json!({"updated": 1, "unchanged": 1}));
    assert_eq!(planned.body["rows"][0]["before"], json!({"stock": 5}));
    assert_eq!(errors(import(&app, "", sheet(9, 2)).await), ["C3 out_of_range"]);
    assert_eq!(app.count("SELECT sum(stock)::bigint FROM vouchers").await, 10);
    import(&app, "", sheet(9, 3)).await.is(200).has(json!({"updated": 2}));
    app.buy(1, cake, "late").answer().await.problem(409, "sold_out");

    let east = app.key("east", "admin", Some("east")).await;
    let as_east = |file: String| {
        app.request(0, "POST /admin/vouchers/import").bearer_auth(&east).body(file).answer()
    };
    as_east(sheet(1, 1)).await.is(200).has(json!({"created": 2}));
    let others = format!("id,title,stock,price,shop\n{cake},Mine,1,0\n,Theirs,1,0,west");
    assert_eq!(errors(as_east(others).await), ["A2 out_of_range", "E3 out_of_range"]);
    app.voucher_with(json!({"shop_id": "west", "external_id": "secret"})).await;
    let own =
        app.with_key(&east, "GET /admin/vouchers", Value::Null).await.body["data"][0]["id"].take();
    let probe = format!("id,shop,external_id\n{},west,secret", own.as_str().unwrap());
    assert_eq!(errors(as_east(probe).await), ["B2 out_of_range"]);
    app.finish().await;
}

#[tokio::test]
async fn every_term_can_be_set_and_an_export_comes_back_unchanged() {
    let app = TestApp::start().await;
    let campaign =
        app.admin("POST /admin/campaigns", json!({"name": "New Year"})).await.is(201).id();
    let columns = [
        ("Title", "=1+1"),
        ("Stock", "5"),
        ("Price", "1.250"),
        ("Currency", "KWD"),
        ("Face value", "2"),
        ("Campaign", "new year"),
        ("Start", "2999-01-02 10:00"),
        ("End", "2999-01-03 10:00"),
        ("Description", "\"two\n-lines\""),
        ("Shop", "007"),
        ("Most in one order", "3"),
        ("Who may buy", "tier=gold|platinum; new_user=true"),
        ("Minutes to pay", "5"),
        ("Line opens", "2999-01-01"),
        ("Late entries", "no"),
        ("Valid for days", "30"),
        ("过期退款", "是"),
        ("Unlisted", "TRUE"),
        ("Metadata", r#""{""sku"": 1}""#),
        ("Image address", "https://shop.example/a.png"),
    ];
    let sheet = format!(
        "{}\n{}",
        columns.map(|(name, _)| name).join(","),
        columns.map(|(_, cell)| cell).join(",")
    );
    let terms = json!({
        "title": "=1+1", "price": 1250, "face_value": 2000, "campaign_id": campaign, "shop_id": "007", "max_quantity": 3,
        "requires": {"tier": ["gold", "platinum"], "new_user": [true]}, "pay_within_seconds": 300, "valid_for_days": 30,
        "refund_unused": true, "unlisted": true, "metadata": {"sku": 1}, "description": "two\n-lines",
    });
    let made = import(&app, ZONE, sheet).await.is(200).body["rows"][0]["terms"].take();
    assert_has(&made, &terms);
    assert_has(&made["line"], &json!({"opens_at": "2998-12-31T16:00:00Z", "late_entries": false}));
    app.voucher_with(json!({"pay_within_seconds": null, "title": "'quoted"})).await;

    for language in ["", "&language=en", "&language=zh"] {
        let export = app
            .admin(&format!("GET /admin/vouchers.csv?{ZONE}{language}"), Value::Null)
            .await
            .is(200)
            .text;
        assert!(export.contains("'=1+1"));
        import(&app, "", export).await.is(200).has(json!({"unchanged": 2}));
    }
    let template =
        app.admin("GET /admin/vouchers.csv?template=true&language=zh", Value::Null).await.text;
    import(&app, "", format!("{template}x,Tea,5,0")).await.is(200).has(json!({"created": 1}));
    app.finish().await;
}

#[tokio::test]
async fn five_thousand_rows_are_imported_through_nginx_and_more_than_the_limits_are_refused() {
    let mut app = TestApp::start().await;
    let rows = |count: u32| {
        (0..count).fold("external_id,title,stock,price,draft\n".to_owned(), |all, n| {
            all + &format!("e{n},Voucher {n},10,0,no\n")
        })
    };
    let (url, file) = (app.start_nginx("").await, app.home.path().join("sheet.csv"));
    std::fs::write(&file, rows(5000)).unwrap();
    let output = app.run(&["voucher", "--url", &url, "import", file.to_str().unwrap()]).await;
    assert!(text(&output.stdout).contains("New: 5000. Changed: 0."), "{}", text(&output.stderr));
    assert_eq!(titles(&app, "/vouchers?limit=1").await, ["Voucher 4999"]);
    app.order("5000".parse().unwrap(), "ann").await;

    import(&app, "", rows(10_001)).await.invalid("file", "too_long");
    import(&app, "", workbook(&" ".repeat(33 << 20))).await.invalid("file", "too_long");
    import(&app, "", workbook(r#"<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>"#))
        .await
        .invalid("file", "too_long");
    import(&app, "", &workbook("")[..200]).await.invalid("file", "invalid_format");
    // Auditing each would take longer than all the rest.
    app.sql("DELETE FROM vouchers WHERE id < 4980").await.unwrap();
    app.finish().await;
}

#[tokio::test]
async fn what_would_be_misread_is_read_rightly_or_refused() {
    let app = TestApp::start().await;
    let rows = [
        &["Shop", "Title", "Stock", "Price"][..],
        &["east", "Tea", "1", "0"],
        &["", "Cake", "1", "0"],
    ]
    .map(|row| format!("<row>{}</row>", words(row)));
    let merged = format!(
        r#"{}</sheetData><mergeCells><mergeCell ref="A2:A3"/></mergeCells><sheetData>"#,
        rows.concat()
    );
    assert_eq!(
        import(&app, "dry_run=true", workbook(&merged)).await.is(200).body["rows"][1]["terms"]["shop_id"],
        "east"
    );

    let terms = json!({"currency": "RMB", "price": 7990, "external_id": "a", "shop_id": "east", "campaign_id": app.campaign(5).await});
    let (voucher, east) =
        (app.voucher_with(terms).await, app.key("east", "admin", Some("east")).await);
    let export = app.with_key(&east, "GET /admin/vouchers.csv", Value::Null).await.text;
    let corrected = app
        .request(0, "POST /admin/vouchers/import")
        .bearer_auth(&east)
        .body(export.replace("RMB", "CNY"));
    assert_eq!(
        corrected.answer().await.is(200).body["rows"][0]["before"],
        json!({"currency": "RMB"})
    );
    assert_eq!(
        errors(import(&app, "", format!("id,currency\n{voucher},JPY")).await),
        ["2 required"]
    );
    assert_eq!(
        errors(import(&app, "", "external_id,title,stock,price\na,Twin,1,0").await),
        ["2 ambiguous"]
    );
    app.finish().await;
}

#[tokio::test]
async fn an_import_that_queued_orders_refuse_leaves_no_cut_behind() {
    let mut app = TestApp::builder().set("ROLE", "api").start().await;
    let (quiet, busy) = (app.voucher(5).await, app.voucher(5).await);
    app.buy(0, busy, "ann").answer().await.is(202);
    assert_eq!(
        errors(import(&app, "", format!("id,stock\n{quiet},0\n{busy},0")).await),
        ["B3 out_of_range"]
    );
    app.buy(0, quiet, "ann").answer().await.is(202);
    app.restart_with("ROLE", "all").await;
    app.finish().await;
}
