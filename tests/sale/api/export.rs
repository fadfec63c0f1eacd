use crate::support::*;

fn cells(csv: &str, column: usize) -> Vec<String> {
    csv::Reader::from_reader(csv.as_bytes())
        .records()
        .map(|row| row.unwrap()[column].to_owned())
        .collect()
}

#[tokio::test]
async fn no_cell_is_a_formula_and_excel_keeps_chinese_and_long_ids() {
    let app = TestApp::start().await;
    let voucher = app.voucher(9).await;
    let names = [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("\t-2", "'\t'-2"),
        ("a\n=1;=b", "a\n'=1;'=b"),
        ("张三, \"jr\"\nx", "张三, \"jr\"\nx"),
    ];
    let mut ids = Vec::new();
    for (user, _) in names.iter().rev() {
        ids.insert(0, app.order(voucher, user).await.id());
    }
    let plain = app.as_operator(0, "GET /admin/orders.csv").answer().await.is(200).text;
    assert_eq!(
        (cells(&plain, 0), cells(&plain, 2)),
        (ids.clone(), names.map(|(_, cell)| cell.to_owned()).to_vec())
    );

    let excel = app
        .as_operator(1, "GET /admin/orders.csv?for=excel")
        .send()
        .await
        .unwrap()
        .bytes()
        .await
        .unwrap();
    let excel = str::from_utf8(&excel).unwrap().strip_prefix('\u{feff}').unwrap();
    assert_eq!(cells(excel, 0), ids.iter().map(|id| format!("{id}\t")).collect::<Vec<_>>());
    assert_eq!(cells(excel, 2)[4], names[4].1);

    app.sql("UPDATE orders SET created_at = '2027-01-01 20:00:00.5Z'").await.unwrap();
    for (query, total, time) in [
        ("time_zone=Asia/Shanghai", "8000", "2027-01-01T20:00:00.500Z"),
        ("for=excel", "80.00", "2027-01-01 20:00:00"),
        ("for=excel&time_zone=Asia/Shanghai", "80.00", "2027-01-02 04:00:00"),
    ] {
        let file = app.admin(&format!("GET /admin/orders.csv?{query}"), Value::Null).await.text;
        assert_eq!([17, 7].map(|column| cells(&file, column).remove(0)), [total, time]);
    }
    app.finish().await;
}

#[tokio::test]
async fn lists_and_exports_filter_alike_and_an_export_spans_pages() {
    let app = TestApp::start().await;
    let (tea, hotpot) = (app.voucher(5).await, app.voucher(5).await);
    let mut ids = Vec::new();
    for (voucher, user) in [(tea, "ann"), (hotpot, "ann"), (tea, "bob")] {
        ids.push(app.order(voucher, user).await.id());
    }
    let paid_at = crate::api::buying::time(&app.pay(&ids[0], "p").await.body["paid_at"]);
    let in_beijing =
        paid_at.with_timezone(&chrono::FixedOffset::east_opt(8 * 3600).unwrap()).to_rfc3339();
    for (query, expected) in [
        (format!("voucher_id={tea}"), &[2, 0][..]),
        ("user_id=ann&status=unpaid".into(), &[1]),
        (format!("updated_since={in_beijing}"), &[0]),
    ] {
        let expected: Vec<_> = expected.iter().map(|&index| ids[index].clone()).collect();
        let page =
            app.as_operator(0, &format!("GET /admin/orders?{query}")).answer().await.is(200).body;
        assert_eq!(
            page["data"]
                .as_array()
                .unwrap()
                .iter()
                .map(|order| order["id"].as_str().unwrap())
                .collect::<Vec<_>>(),
            expected
        );
        assert_eq!(
            cells(
                &app.as_operator(1, &format!("GET /admin/orders.csv?{query}")).answer().await.text,
                0
            ),
            expected
        );
    }

    let history = "INSERT INTO orders (id, voucher_id, user_id, status, generation, seq, price, created_at, updated_at)
        SELECT n, 1, n, 'expired', 0, n, 1, now(), now() FROM generate_series(1, 4001) AS n";
    app.sql(history).await.unwrap();
    let export = app.as_operator(0, "GET /admin/orders.csv?status=expired").answer().await.text;
    assert_eq!(
        cells(&export, 0),
        (1..=4001).rev().map(|id: u32| id.to_string()).collect::<Vec<_>>()
    );
    app.finish().await;
}
