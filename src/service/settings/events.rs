use std::net::IpAddr;

use anyhow::{anyhow, ensure};
use clap::Args;
use secrecy::SecretString;

use super::items;
use crate::domain::fields;
use crate::event::{Endpoint, Networks};

#[derive(Args)]
#[command(next_help_heading = "Events")]
pub struct EventSettings {
    /// Where to send events, as name:whsec_BASE64:URL, separated by commas. To rotate a secret, give two: name:whsec_NEW:whsec_OLD:URL
    #[arg(long, env = "SECKILL_WEBHOOKS", hide_env_values = true, value_name = "ENDPOINTS")]
    webhooks: Option<SecretString>,

    /// The families of event that endpoints get, as name:order+line+entry, separated by commas [default: order+payment]
    #[arg(long, env = "SECKILL_WEBHOOK_FAMILIES", value_name = "FAMILIES")]
    webhook_families: Option<SecretString>,

    /// The endpoints that get redemption codes in full, by name, separated by commas [default: none]
    #[arg(long, env = "SECKILL_WEBHOOK_CODES", value_name = "NAMES")]
    webhook_codes: Option<SecretString>,

    /// Where shops' endpoints may be besides the public internet, such as 10.1.0.0/16, separated by commas
    #[arg(long, env = "SECKILL_WEBHOOK_NETWORKS", value_name = "NETWORKS")]
    webhook_networks: Option<SecretString>,

    /// How many requests each instance has in flight to one endpoint, at most
    #[arg(long, env = "SECKILL_WEBHOOKS_IN_FLIGHT", default_value_t = 320, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub webhooks_in_flight: u16,

    /// How long events and finished deliveries are kept
    #[arg(long, env = "SECKILL_EVENT_RETENTION_SECONDS", default_value_t = 7 * 86_400, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub event_retention_seconds: u32,
}

impl EventSettings {
    pub fn endpoints(&self) -> anyhow::Result<Vec<Endpoint>> {
        let mut endpoints = Vec::<Endpoint>::new();
        for item in items(&self.webhooks) {
            let new: Endpoint =
                item.parse().map_err(|why| anyhow!("each of SECKILL_WEBHOOKS {why}"))?;
            ensure!(
                endpoints.iter().all(|old| old.name != new.name),
                "SECKILL_WEBHOOKS has `{}` twice",
                new.name
            );
            endpoints.push(new);
        }
        for item in items(&self.webhook_families) {
            let (name, families) = item.split_once(':').unwrap_or((item, ""));
            let endpoint = endpoints.iter_mut().find(|endpoint| endpoint.name == name);
            let endpoint = endpoint.ok_or_else(|| {
                anyhow!("SECKILL_WEBHOOK_FAMILIES has `{name}`, which SECKILL_WEBHOOKS lacks")
            })?;
            endpoint.families =
                fields::several(fields::choice)(&families.into()).map_err(|invalid| {
                    anyhow!("in SECKILL_WEBHOOK_FAMILIES, the families of `{name}` {invalid}")
                })?;
        }
        for name in items(&self.webhook_codes) {
            let endpoint = endpoints.iter_mut().find(|endpoint| endpoint.name == name);
            endpoint
                .ok_or_else(|| {
                    anyhow!("SECKILL_WEBHOOK_CODES has `{name}`, which SECKILL_WEBHOOKS lacks")
                })?
                .sees_codes = true;
        }
        Ok(endpoints)
    }

    pub fn networks(&self) -> anyhow::Result<Networks> {
        let network = |text: &str| {
            let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(Into::into));
            network
                .map_err(|_| anyhow!("SECKILL_WEBHOOK_NETWORKS: `{text}` is not like 10.1.0.0/16"))
        };
        items(&self.webhook_networks).map(network).collect::<Result<_, _>>().map(Networks)
    }
}
