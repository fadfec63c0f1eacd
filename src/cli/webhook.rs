//! Webhook endpoints, through a running service's API.

use reqwest::Method;
use serde_json::{Value, json};

use super::service::{Remote, SAFE_TO_REPEAT, send, time};
use crate::domain::{Family, Page, Webhook};

#[derive(clap::Subcommand)]
pub enum WebhookAction {
    /// Make one, and print its signing secret this once
    Create {
        name: String,
        #[arg(value_name = "URL")]
        address: String,
        /// Of order, payment, line, entry, redemption and voucher, separated by commas
        #[arg(long, value_delimiter = ',', default_value = "order,payment")]
        families: Vec<Family>,
        /// It gets only this shop's events, and must be at a public address
        #[arg(long)]
        shop_id: Option<String>,
        /// It gets redemption codes in full
        #[arg(long)]
        codes: bool,
    },
    /// Delete one that was made so
    Delete { name: String },
    /// List the endpoints, and whether each is being sent to
    List,
    /// Send to one again that answered 410, starting with what it has missed
    Resume { name: String },
}

pub async fn run(Remote { action, service }: Remote<WebhookAction>) -> anyhow::Result<()> {
    match action {
        WebhookAction::Create { name, address, families, shop_id, codes } => {
            let new = json!({"name": name, "url": address, "families": families, "shop_id": shop_id, "codes": codes});
            let create = service.operate(Method::POST, &["webhooks"])?.json(&new);
            let made =
                send(create, "it may have been made, so look at `seckill webhook list`").await?;
            service
                .print(made, |made: Value| made["secret"].as_str().unwrap_or_default().to_owned())
        }
        WebhookAction::Delete { name } => {
            let shown = super::printable(&name);
            service
                .consent
                .ask(async {
                    Ok(format!("`{shown}` is deleted, with all that it has yet to get."))
                })
                .await?;
            let delete = service.operate(Method::DELETE, &["webhooks", &name])?;
            service
                .print(send(delete, SAFE_TO_REPEAT).await?, |()| format!("`{shown}` is deleted."))
        }
        WebhookAction::List => {
            let list = service.operate(Method::GET, &["webhooks"])?.query(&[("limit", 100)]);
            service.print(send(list, SAFE_TO_REPEAT).await?, |page: Page<_>| describe(page.data))
        }
        WebhookAction::Resume { name } => {
            let resume = service.operate(Method::POST, &["webhooks", &name, "resume"])?;
            service.print(send(resume, SAFE_TO_REPEAT).await?, |one| describe(vec![one]))
        }
    }
}

fn describe(webhooks: Vec<Webhook>) -> String {
    if webhooks.is_empty() {
        return "No endpoint is set up; see `seckill webhook create`.".into();
    }
    let row = |Webhook { id, host, shop_id, stopped_at, waits_until }| {
        let state = match (stopped_at, waits_until) {
            (Some(since), _) => format!("stopped: it answered 410 at {}", time(since)),
            (None, Some(until)) => format!("waiting until {}, as it asked", time(until)),
            (None, None) => "sending".into(),
        };
        [id, state, host.unwrap_or("-".into()), shop_id.unwrap_or("-".into())]
    };
    super::table(["ENDPOINT", "STATE", "HOST", "SHOP"], webhooks.into_iter().map(row))
}
