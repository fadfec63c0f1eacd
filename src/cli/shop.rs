//! The till, support and finance, through a running service's API.

use reqwest::Method;
use serde_json::{Value, json};

use super::service::{SAFE_TO_REPEAT, Service, send};
use crate::domain::OrderId;

#[derive(clap::Args)]
pub struct With<Action: clap::Subcommand> {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    service: Service,
}

#[derive(clap::Subcommand)]
pub enum Till {
    /// Show what a code is good for, and change nothing
    Check { code: String },
    /// Spend a code
    Redeem {
        code: String,
        /// Your own id for this visit, which makes the command safe to repeat
        redemption_id: String,
        /// [default: all that is left]
        #[arg(long, value_name = "UNITS")]
        quantity: Option<u32>,
    },
    /// Make a redemption's units spendable again
    Undo { code: String, redemption_id: String },
}

#[derive(clap::Subcommand)]
pub enum Support {
    /// Find orders by one of these
    #[group(required = true)]
    Find {
        #[arg(long)]
        user_id: Option<String>,
        #[arg(long)]
        code: Option<String>,
        #[arg(long)]
        payment_id: Option<String>,
        #[arg(long)]
        shop_id: Option<String>,
    },
    /// Show what has happened to an order
    History { id: OrderId },
    /// Refund what is unspent of a paid order
    Refund {
        id: OrderId,
        /// The money has yet to go back
        #[arg(long)]
        due: bool,
    },
    /// Replace a user's id in all their orders and entries, for good
    Erase { user: String },
}

#[derive(clap::Args)]
pub struct Settlement {
    /// The first day, such as 2027-01-01
    #[arg(long, value_name = "DATE")]
    from: String,
    /// The last day, which is included
    #[arg(long, value_name = "DATE")]
    to: String,
    #[arg(long, default_value = "UTC", value_name = "NAME")]
    time_zone: String,
    #[arg(long)]
    shop_id: Option<String>,

    #[command(flatten)]
    service: Service,
}

/// A table of these fields, of an answer or of each item in its list.
fn fields<const N: usize>(names: [&'static str; N]) -> impl FnOnce(Value) -> String {
    move |answer| {
        let cell = |value: &Value| match value {
            Value::String(text) => text.clone(),
            Value::Null => "-".into(),
            other => other.to_string(),
        };
        let items = answer["data"].as_array().map_or(std::slice::from_ref(&answer), Vec::as_slice);
        let header = names.map(|name| name.replace('_', " ").to_uppercase());
        let table = super::table(
            header.each_ref().map(String::as_str),
            items.iter().map(|item| names.map(|name| cell(&item[name]))),
        );
        if answer["has_more"] == true { table + "\nThere are more than these." } else { table }
    }
}

const ORDER: [&str; 7] =
    ["id", "user_id", "title", "status", "quantity", "redeemed_quantity", "refunded_quantity"];

pub async fn till(With { action, service }: With<Till>) -> anyhow::Result<()> {
    let (path, mut body): (&[_], _) = match &action {
        Till::Check { code } => (&["redemptions", "check"], json!({"code": code})),
        Till::Redeem { code, redemption_id, .. } => {
            (&["redemptions"], json!({"code": code, "redemption_id": redemption_id}))
        }
        Till::Undo { code, redemption_id } => {
            (&["redemptions", "undo"], json!({"code": code, "redemption_id": redemption_id}))
        }
    };
    if let Till::Redeem { quantity: Some(units), .. } = action {
        body["quantity"] = units.into();
    }
    let answer = send(service.operate(Method::POST, path)?.json(&body), SAFE_TO_REPEAT).await?;
    match action {
        Till::Check { .. } => {
            service.print(answer, fields(["title", "face_value", "remaining", "valid_until"]))
        }
        _ => service.print(answer, fields(ORDER)),
    }
}

pub async fn support(With { action, service }: With<Support>) -> anyhow::Result<()> {
    let ask = async |request| send(request, SAFE_TO_REPEAT).await;
    match action {
        Support::Find { user_id, code, payment_id, shop_id } => {
            let filters = [
                ("user_id", user_id),
                ("code", code),
                ("payment_id", payment_id),
                ("shop_id", shop_id),
            ];
            let find =
                service.operate(Method::GET, &["orders"])?.query(&filters).query(&[("limit", 100)]);
            service.print(ask(find).await?, fields(ORDER))
        }
        Support::History { id } => {
            let read = service
                .operate(Method::GET, &["orders", &id.to_string(), "history"])?
                .query(&[("limit", 100)]);
            service.print(
                ask(read).await?,
                fields(["at", "what", "key", "reference", "units", "amount"]),
            )
        }
        Support::Refund { id, due } => {
            let refund = service.operate(Method::POST, &["orders", &id.to_string(), "refund"])?;
            service.print(ask(refund.json(&json!({"refund_due": due}))).await?, fields(ORDER))
        }
        Support::Erase { user } => {
            let erase = service.operate(Method::POST, &["users", &user, "erase"])?;
            service.print(ask(erase).await?, fields(["alias", "orders", "entries"]))
        }
    }
}

pub async fn settlement(
    Settlement { from, to, time_zone, shop_id, service }: Settlement,
) -> anyhow::Result<()> {
    let period = [
        ("from", Some(from)),
        ("to", Some(to)),
        ("time_zone", Some(time_zone)),
        ("shop_id", shop_id),
    ];
    let answer =
        send(service.operate(Method::GET, &["settlements"])?.query(&period), SAFE_TO_REPEAT)
            .await?;
    service.print(
        answer,
        fields(["day", "shop_id", "currency", "paid", "redeemed", "refunded", "closed"]),
    )
}
