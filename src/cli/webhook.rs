//! Webhook endpoints, through a running service's API.

use reqwest::Method;

use super::service::{Remote, SAFE_TO_REPEAT, send, time};
use crate::domain::{Page, Webhook};

#[derive(clap::Subcommand)]
pub enum WebhookAction {
    /// List the endpoints, and whether each is being sent to
    List,
    /// Send to one again that answered 410, starting with what it has missed
    Resume { name: String },
}

pub async fn run(Remote { action, service }: Remote<WebhookAction>) -> anyhow::Result<()> {
    match action {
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
        return "No endpoint is set up; see SECKILL_WEBHOOKS.".into();
    }
    let row = |Webhook { id, stopped_at, waits_until }| match (stopped_at, waits_until) {
        (Some(since), _) => [id, format!("stopped: it answered 410 at {}", time(since))],
        (None, Some(until)) => [id, format!("waiting until {}, as it asked", time(until))],
        (None, None) => [id, "sending".into()],
    };
    super::table(["ENDPOINT", "STATE"], webhooks.into_iter().map(row))
}
