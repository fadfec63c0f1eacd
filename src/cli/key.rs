//! Operators' keys, through a running service's API.

use reqwest::Method;
use serde_json::{Value, json};

use super::service::{Remote, SAFE_TO_REPEAT, send, time, with_more};
use crate::domain::{ApiKey, KeyId, Page, Scope};

#[derive(clap::Subcommand)]
pub enum KeyAction {
    /// Make a key, and print its secret this once
    Create {
        name: String,
        /// Of admin, payments, redeem, read, buy, support, codes, catalogue and figures, separated by commas
        #[arg(long, required = true, value_delimiter = ',')]
        scopes: Vec<Scope>,
        /// Lets it see and change only this shop's data
        #[arg(long)]
        shop_id: Option<String>,
        /// The key that has this name now. It is revoked
        #[arg(long, value_name = "ID")]
        replaces: Option<KeyId>,
    },
    /// List keys, newest first
    List {
        /// The last id of the page before
        #[arg(long, value_name = "ID")]
        starting_after: Option<KeyId>,
    },
    /// Revoke a key, and its console sign-ins
    Revoke { id: KeyId },
}

pub async fn run(Remote { action, service }: Remote<KeyAction>) -> anyhow::Result<()> {
    match action {
        KeyAction::Create { name, scopes, shop_id, replaces } => {
            let mut new = json!({"name": name, "scopes": scopes});
            shop_id.into_iter().for_each(|shop| new["shop_id"] = shop.into());
            replaces.into_iter().for_each(|id| new["replaces"] = json!(id));
            let create = service.operate(Method::POST, &["keys"])?.json(&new);
            let made = send(create, "it may have been made, so look at `seckill key list`").await?;
            service.print(made, |key: Value| key["secret"].as_str().unwrap_or_default().to_owned())
        }
        KeyAction::List { starting_after } => service.list("keys", starting_after, describe).await,
        KeyAction::Revoke { id } => {
            service
                .consent
                .ask(async {
                    Ok(format!("Key {id} stops working for good, and its sign-ins end."))
                })
                .await?;
            let revoke = service.operate(Method::DELETE, &["keys", &id.to_string()])?;
            service.print(send(revoke, SAFE_TO_REPEAT).await?, |key: ApiKey| {
                format!("Key {} is revoked.", key.id)
            })
        }
    }
}

fn describe(page: &Page<ApiKey>) -> String {
    let Some(last) = page.data.last() else {
        return "There are no keys but those in the settings.".into();
    };
    let row = |key: &ApiKey| {
        [
            key.id.to_string(),
            key.name.to_string(),
            key.scopes.iter().map(ToString::to_string).collect::<Vec<_>>().join(","),
            key.shop_id.as_ref().map_or("-".into(), ToString::to_string),
            key.last_used_at.map_or("never".into(), time),
        ]
    };
    let header = ["ID", "NAME", "SCOPES", "SHOP", "LAST USED"];
    with_more(super::table(header, page.data.iter().map(row)), page.has_more.then_some(last.id))
}
