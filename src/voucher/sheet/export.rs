//! Vouchers as rows that an import reads back unchanged.

use std::collections::HashMap;

use chrono::SecondsFormat;
use chrono_tz::Tz;
use serde_json::{Value, json};

use super::cells::decimals_of;
use super::columns::{COLUMNS, Column, Kind};
use crate::domain::{CampaignId, Label, Paging, Time, VoucherId};
use crate::infra::postgres::Db;
use crate::infra::{Fault, sql};
use crate::voucher::Listing;

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Language {
    En,
    Zh,
}

pub struct ExportedRow {
    pub id: VoucherId,
    /// Each with whether it is somebody's text.
    pub cells: Vec<(String, bool)>,
}

fn columns() -> impl Iterator<Item = &'static Column> {
    COLUMNS.iter().filter(|column| column.field != "campaign_id")
}

/// With no language, the API's names.
pub fn header(language: Option<Language>) -> String {
    let name = |column: &Column| {
        language.map_or(column.field, |language| column.labels[language as usize])
    };
    columns().map(name).collect::<Vec<_>>().join(",")
}

/// The next rows, newest first.
pub async fn rows(
    db: &Db,
    shop: Option<Label>,
    zone: Tz,
    starting_after: Option<VoucherId>,
) -> Result<Vec<ExportedRow>, Fault> {
    let names = sqlx::query_as(sql!(
        "SELECT id, CASE count(*) OVER (PARTITION BY lower(name)) WHEN 1 THEN name ELSE '#' || id END
         FROM campaigns WHERE $1::text IS NULL OR shop_id = $1"
    ));
    let names: HashMap<CampaignId, String> =
        names.bind(&shop).fetch_all(db).await?.into_iter().collect();
    let vouchers =
        Listing::of_operator(shop, Paging { starting_after, limit: 500 }).rows(db).await?;
    let row = |voucher: crate::sync::rows::VoucherRow| {
        let mut values = json!(voucher.terms);
        values["id"] = json!(voucher.id);
        values["campaign"] = json!(
            voucher.terms.campaign_id.map(|id| names.get(&id).cloned().unwrap_or(format!("#{id}")))
        );
        let decimals = values["currency"].as_str().map_or(0, decimals_of);
        let cell = |column: &Column| {
            let value = column.field.split('.').fold(&values, |value, name| &value[name]);
            (
                write(value, column, decimals, zone),
                matches!(
                    column.kind,
                    Kind::Id | Kind::Text | Kind::Campaign | Kind::Requires | Kind::Json
                ),
            )
        };
        ExportedRow { id: voucher.id, cells: columns().map(cell).collect() }
    };
    Ok(vouchers.into_iter().map(row).collect())
}

fn write(value: &Value, column: &Column, decimals: usize, zone: Tz) -> String {
    match (column.kind, value) {
        (Kind::Period(_), Value::Null) => "none".into(),
        (Kind::YesOrNo, Value::Null) if column.field == "line" => "no".into(),
        (_, Value::Null) => String::new(),
        (Kind::YesOrNo, _) => if *value == false { "no" } else { "yes" }.into(),
        (Kind::Money, _) if decimals > 0 => {
            let mut digits = format!("{:0>width$}", value.to_string(), width = decimals + 1);
            digits.insert(digits.len() - decimals, '.');
            digits
        }
        (Kind::Start | Kind::End, Value::String(time)) => (time.parse::<Time>())
            .map_or(time.clone(), |time| {
                time.with_timezone(&zone).to_rfc3339_opts(SecondsFormat::AutoSi, false)
            }),
        (_, Value::String(text)) => text.clone(),
        _ => value.to_string(),
    }
}
