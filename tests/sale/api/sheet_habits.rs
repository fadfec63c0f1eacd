//! What people and their programs do to a sheet.

use std::io::Cursor;

use super::commands::text;
use super::sheets::{errors, import, words, workbook, workbook_with};
use crate::support::*;

const DRY: &str = "dry_run=true&time_zone=Asia/Shanghai";

#[tokio::test]
async fn a_workbook_is_read_as_it_is_shown_or_refused_where_it_shows_nothing() {
    let app = TestApp::builder().instances(1).start().await;
    let header =
        format!("<row>{}</row>", words(&["Title", "Currency", "Stock", "Price", "External ID"]));
    let row = |attributes: &str, rest: &str| {
        format!("<row {attributes}>{}<c><v>1</v></c>{rest}</row>", words(&["Tea", "CNY"]))
    };
    let by_a_script = r#"<calcPr fullCalcOnLoad="1"/>"#;
    for (settings, result, price) in [
        ("", "<v/>", None),
        ("", "", None),
        (by_a_script, "<v>0</v>", None),
        (by_a_script, "<v>5</v>", Some(500)),
        ("", "<v>0</v>", Some(0)),
    ] {
        let formula = row("", &format!("<c><f>A9*2</f>{result}</c>"));
        let answer =
            import(&app, DRY, workbook_with(settings, &format!("{header}{formula}"))).await;
        assert_eq!(answer.body["rows"][0]["terms"]["price"].as_i64(), price);
        if price.is_none() {
            assert!(answer.text.contains("never computed"));
            assert_eq!(errors(answer), ["D2 invalid_format"]);
        }
    }

    let free = "<c><v>0</v></c>";
    let rows = ["", r#"hidden="1""#, r#"hidden="false""#, r#"r="7" hidden="true""#]
        .map(|how| row(how, free));
    assert_eq!(
        errors(import(&app, DRY, workbook(&format!("{header}{}", rows.concat()))).await),
        ["3 hidden", "7 hidden"]
    );

    let with_id = |id: &str| workbook(&format!("{header}{}", row("", &format!("{free}{id}"))));
    let padded = import(&app, DRY, with_id(r#"<c s="2"><v>123</v></c>"#)).await.is(200);
    assert_eq!(padded.body["rows"][0]["terms"]["external_id"], "00123");
    assert_eq!(
        errors(import(&app, DRY, with_id("<c><v>1.23E+17</v></c>")).await),
        ["E2 ambiguous"]
    );
    app.finish().await;
}

#[tokio::test]
async fn a_shops_own_words_and_numbers_are_understood_and_its_notes_skipped() {
    let app = TestApp::builder().instances(1).start().await;
    let sheet = "序号,商品名称,库存（份）,秒杀价,原价,限购,币种,购买资格,Remarks,备注
1,火锅,1E3,1200円,\"1,23,456\",2,ＪＰＹ,\"tier=gold, platinum; new_user=TRUE\",#N/A,主推
2,,,,,,,,,待定";
    let read = import(&app, DRY, sheet).await.is(200).body;
    let terms = json!({
        "title": "火锅", "stock": 1000, "price": 1200, "face_value": 123_456, "max_quantity": 2, "currency": "JPY",
        "requires": {"tier": ["gold", "platinum"], "new_user": [true]},
    });
    assert_has(&read["rows"][0]["terms"], &terms);
    let skipped = [("A", "序号"), ("I", "Remarks"), ("J", "备注")]
        .map(|(column, header)| json!({"column": column, "header": header}));
    assert_eq!(read["skipped_columns"], json!(skipped));
    app.finish().await;
}

#[tokio::test]
async fn an_unknown_column_can_be_mapped_or_skipped() {
    let app = TestApp::builder().instances(1).start().await;
    let sheet = "Titel;Menge;Preis;Farbe=rot\nTee;5;0;ja;x";
    let unknown = ["A1", "B1", "C1", "D1", "E2"].map(|cell| format!("{cell} unknown_field"));
    assert_eq!(errors(import(&app, DRY, sheet).await), unknown);
    import(&app, "column=Preis=cost", sheet).await.invalid("column", "unknown_field");
    import(&app, "column=Preis=price", "title,stock,price\nTea,1,0")
        .await
        .invalid("column", "out_of_range");

    let file = app.home.write("sheet.csv", sheet).unwrap();
    let choices = ["Titel=title", "menge=Stock", "Preis=price", "Farbe=rot=skip", "$E=external_id"];
    let mut args = vec!["voucher", "import", file.to_str().unwrap()];
    args.extend(choices.iter().flat_map(|choice| ["--column", choice]));
    let output = app.run(&args).await;
    assert!(text(&output.stdout).contains(r#"Skipped columns: D "Farbe=rot"."#), "{output:?}");
    assert_has(
        &app.read("/admin/vouchers").await["data"][0],
        &json!({"title": "Tee", "stock": 5, "external_id": "x"}),
    );
    app.finish().await;
}

#[tokio::test]
async fn a_refusal_names_its_cause() {
    let app = TestApp::builder().instances(1).start().await;
    let with_row = |row: &str| {
        format!("external_id,title,stock,price,currency,starts_at\na,Tea,5,1,CNY\nb,Total,7,2,CNY\n{row}").into_bytes()
    };
    let with_part = |name: &str| {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.finish().unwrap().into_inner()
    };
    for (file, cause) in [
        (with_row(",Total,12,3,CNY"), "row of totals"),
        (with_row("合计：,,12"), "row of totals"),
        (with_row(",,12,3"), "row of totals"),
        (with_row("c,Cake,1,0,,46388.41667"), "a date that has become a number"),
        (with_row("1.23E+17,Cake,1,0"), "has been rounded"),
        (with_part("content.xml"), "ods format"),
        (with_part("xl/workbook.bin"), "xlsb format"),
    ] {
        let answer = import(&app, DRY, file).await;
        assert!(answer.text.contains(cause), "{}", answer.text);
        assert_eq!(errors(answer).len(), 1, "{cause}");
    }
    app.finish().await;
}
