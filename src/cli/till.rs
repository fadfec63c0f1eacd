use reqwest::Method;
use serde_json::json;

use super::service::{Remote, SAFE_TO_REPEAT, send};
use super::support::ORDER;
use super::terminal::fields;

#[derive(clap::Subcommand)]
pub enum TillAction {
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

pub async fn run(Remote { action, service }: Remote<TillAction>) -> anyhow::Result<()> {
    let (path, mut body): (&[_], _) = match &action {
        TillAction::Check { code } => (&["redemptions", "check"], json!({"code": code})),
        TillAction::Redeem { code, redemption_id, .. } => {
            (&["redemptions"], json!({"code": code, "redemption_id": redemption_id}))
        }
        TillAction::Undo { code, redemption_id } => {
            (&["redemptions", "undo"], json!({"code": code, "redemption_id": redemption_id}))
        }
    };
    if let TillAction::Redeem { quantity: Some(units), .. } = action {
        body["quantity"] = units.into();
    }
    let answer = send(service.operate(Method::POST, path)?.json(&body), SAFE_TO_REPEAT).await?;
    match action {
        TillAction::Check { .. } => {
            service.print(answer, fields(["title", "face_value", "remaining", "valid_until"]))
        }
        _ => service.print(answer, fields(ORDER)),
    }
}
