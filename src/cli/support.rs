use reqwest::Method;
use serde_json::{Map, json};

use super::service::{Remote, SAFE_TO_REPEAT, send};
use super::terminal::{fields, printable};
use crate::domain::{OrderId, Time, parse_time};

#[derive(clap::Subcommand)]
pub enum SupportAction {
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
        /// You have returned the money. An order whose payment you reported needs one of the two
        #[arg(long, conflicts_with = "due")]
        returned: bool,
        /// Only so many units. The same quantity and reason again count as a repeat
        #[arg(long, value_name = "UNITS")]
        quantity: Option<u32>,
        /// Spent units too, which the shop is still paid for
        #[arg(long)]
        goodwill: bool,
        /// For its history
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Void an order's code, and give it a new one
    Reissue {
        id: OrderId,
        /// For its history
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Make an order's code work for longer
    Extend {
        id: OrderId,
        #[arg(long, value_parser = parse_time, value_name = "TIME")]
        valid_until: Time,
        /// For its history
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Note that a refund due has been made
    MarkRefund {
        /// The id that the payment was reported with, which is not its order's
        payment_id: String,
        /// It was marked so by mistake and is due again, or has failed and is to be tried again
        #[arg(long)]
        due: bool,
        /// The payment's order, in case several shops have its id
        #[arg(long, value_name = "ID")]
        order_id: Option<OrderId>,
    },
    /// Replace a user's id in all their orders and entries, for good
    Erase { user: String },
}

pub const ORDER: [&str; 7] =
    ["id", "user_id", "title", "status", "quantity", "redeemed_quantity", "refunded_quantity"];

pub async fn run(Remote { action, service }: Remote<SupportAction>) -> anyhow::Result<()> {
    let ask = async |request| send(request, SAFE_TO_REPEAT).await;
    match action {
        SupportAction::Find { user_id, code, payment_id, shop_id } => {
            let filters = [
                ("user_id", user_id),
                ("code", code),
                ("payment_id", payment_id),
                ("shop_id", shop_id),
            ];
            let given =
                filters.into_iter().filter_map(|(name, value)| Some((name.into(), json!(value?))));
            let find =
                service.operate(Method::POST, &["orders", "search"])?.json(&Map::from_iter(given));
            service.print(ask(find).await?, fields(ORDER))
        }
        SupportAction::History { id } => {
            let read = service
                .operate(Method::GET, &["orders", &id.to_string(), "history"])?
                .query(&[("limit", 100)]);
            service.print(
                ask(read).await?,
                fields(["at", "what", "key", "reference", "units", "amount", "reason"]),
            )
        }
        SupportAction::Refund { id, mut due, returned, quantity, goodwill, reason } => {
            let id = id.to_string();
            if !due && !returned {
                let order = ask(service.operate(Method::GET, &["orders", &id])?).await?;
                due = order["provider"].is_string();
                anyhow::ensure!(
                    due || order["total"] == 0,
                    "add --due if the money has yet to go back, or --returned if it has"
                );
            }
            let describe = async {
                let order =
                    fields(ORDER)(ask(service.operate(Method::GET, &["orders", &id])?).await?);
                let money = if due { "is due to the buyer" } else { "counts as returned" };
                let what = match (quantity, goodwill) {
                    (None, false) => "What is unspent of this order goes back on sale".into(),
                    (None, true) => "All of this order is refunded, also what is spent".into(),
                    (Some(units), _) => format!("A quantity of {units} is refunded"),
                };
                Ok(format!("{order}\n{what}, and its money {money}."))
            };
            service.consent.ask(describe).await?;
            let refund = service.operate(Method::POST, &["orders", &id, "refund"])?;
            let mut body = json!({"refund_due": due, "goodwill": goodwill, "reason": reason});
            quantity.into_iter().for_each(|units| body["quantity"] = units.into());
            service.print(ask(refund.json(&body)).await?, fields(ORDER))
        }
        SupportAction::Reissue { id, reason } => {
            let reissue = service.operate(Method::POST, &["orders", &id.to_string(), "reissue"])?;
            let reissue = reissue
                .header("Idempotency-Key", crate::infra::unique_name())
                .json(&json!({"reason": reason}));
            service.print(ask(reissue).await?, fields(["id", "user_id", "redemption_code"]))
        }
        SupportAction::Extend { id, valid_until, reason } => {
            let extend = service.operate(Method::POST, &["orders", &id.to_string(), "extend"])?;
            let extend = extend.json(&json!({"valid_until": valid_until, "reason": reason}));
            service.print(ask(extend).await?, fields(["id", "status", "expires_at"]))
        }
        SupportAction::MarkRefund { payment_id, due, order_id } => {
            let state = if due { "due again" } else { "given back" };
            service
                .consent
                .ask(async {
                    Ok(format!("The money of `{}` counts as {state}.", printable(&payment_id)))
                })
                .await?;
            let mut note = json!({"refund_due": due});
            order_id.into_iter().for_each(|id| note["order_id"] = json!(id));
            let mark = service.operate(Method::POST, &["payments", &payment_id, "refund"])?;
            service
                .print(ask(mark.json(&note)).await?, fields(["id", "order_id", "amount", "status"]))
        }
        SupportAction::Erase { user } => {
            let describe = async {
                let find = service
                    .operate(Method::POST, &["orders", "search"])?
                    .json(&json!({"user_id": user}));
                let orders = fields(ORDER)(ask(find).await?);
                Ok(format!(
                    "{orders}\nThe id `{}` is replaced for good, in these orders and in its entries.",
                    printable(&user)
                ))
            };
            service.consent.ask(describe).await?;
            let erase = service.operate(Method::POST, &["users", &user, "erase"])?;
            service.print(ask(erase).await?, fields(["alias", "orders", "entries"]))
        }
    }
}
