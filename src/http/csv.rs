//! Orders as rows for a spreadsheet.

use chrono::SecondsFormat;

use crate::domain::{Order, Time};

const HEADER: &str = "id,voucher_id,user_id,status,version,price,currency,created_at,updated_at,pay_by,\
    payment_id,paid_at,redemption_code,redeemed_at,shop_id,title,quantity,total,face_value\r\n";

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames, utoipa::ToSchema)]
#[strum(serialize_all = "snake_case")]
#[schema(rename_all = "snake_case")]
pub enum Audience {
    Excel,
}

pub fn header(audience: Option<Audience>) -> Vec<u8> {
    // Without a byte order mark, Excel reads the file in the machine's legacy encoding.
    format!("{}{HEADER}", if audience.is_some() { "\u{feff}" } else { "" }).into()
}

pub fn rows(orders: &[Order], audience: Option<Audience>) -> std::io::Result<Vec<u8>> {
    let time = |time: Time| time.to_rfc3339_opts(SecondsFormat::Millis, true);
    let text = |text: &str| as_text(text, audience);
    let mut writer =
        csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
    for order in orders {
        writer.write_record([
            text(&order.id.to_string()),
            order.voucher_id.to_string(),
            text(order.user_id.as_str()),
            order.status.to_string(),
            order.version.to_string(),
            order.price.minor_units().to_string(),
            order.currency.as_ref().map(ToString::to_string).unwrap_or_default(),
            time(order.created_at),
            time(order.updated_at),
            order.pay_by.map(time).unwrap_or_default(),
            order.payment_id.as_deref().map(text).unwrap_or_default(),
            order.paid_at.map(time).unwrap_or_default(),
            order.redemption_code.as_ref().map(|code| text(code.as_str())).unwrap_or_default(),
            order.redeemed_at.map(time).unwrap_or_default(),
            order.shop_id.as_ref().map(|shop| text(shop.as_str())).unwrap_or_default(),
            text(order.title.as_str()),
            order.quantity.to_string(),
            order.total.minor_units().to_string(),
            order.face_value.map(|value| value.minor_units().to_string()).unwrap_or_default(),
        ])?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

/// A leading apostrophe stops a formula. A trailing tab stops Excel from reading a number or a
/// date, which would round an id to 15 digits.
fn as_text(text: &str, audience: Option<Audience>) -> String {
    const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let starts_formula =
        |cell: &str| cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(FORMULA);
    let mut safe = String::with_capacity(text.len() + 2);
    // In many locales a spreadsheet starts a new cell at a semicolon, and then misses the quotes too.
    for part in text.split_inclusive([';', '\n', '\r', '\t']) {
        if starts_formula(part) {
            safe.push('\'');
        }
        safe.push_str(part);
    }
    if audience.is_some() && text.contains(|c: char| c.is_ascii_digit()) {
        safe.push('\t');
    }
    safe
}
