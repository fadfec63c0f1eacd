use reqwest::Method;
use serde_json::json;

use super::service::{Remote, SAFE_TO_REPEAT, send};
use super::terminal::fields;
use crate::domain::OrderId;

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
            let find =
                service.operate(Method::GET, &["orders"])?.query(&filters).query(&[("limit", 100)]);
            service.print(ask(find).await?, fields(ORDER))
        }
        SupportAction::History { id } => {
            let read = service
                .operate(Method::GET, &["orders", &id.to_string(), "history"])?
                .query(&[("limit", 100)]);
            service.print(
                ask(read).await?,
                fields(["at", "what", "key", "reference", "units", "amount"]),
            )
        }
        SupportAction::Refund { id, due } => {
            let refund = service.operate(Method::POST, &["orders", &id.to_string(), "refund"])?;
            service.print(ask(refund.json(&json!({"refund_due": due}))).await?, fields(ORDER))
        }
        SupportAction::Erase { user } => {
            let erase = service.operate(Method::POST, &["users", &user, "erase"])?;
            service.print(ask(erase).await?, fields(["alias", "orders", "entries"]))
        }
    }
}
