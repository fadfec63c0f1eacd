//! The settings for traces, under the names that OpenTelemetry gives them.

use anyhow::{Context, ensure};
use clap::Args;
use url::Url;

#[derive(Args)]
pub struct TraceSettings {
    /// A collector that takes OTLP over HTTP, such as http://collector:4318 [default: no traces]
    #[arg(long, env = "OTEL_EXPORTER_OTLP_ENDPOINT", value_name = "URL")]
    otlp_endpoint: Option<String>,

    /// The share of requests without a `traceparent` that is traced, from 0 to 1
    #[arg(long, env = "OTEL_TRACES_SAMPLER_ARG", default_value_t = 0.01, value_name = "SHARE")]
    #[arg(value_parser = share)]
    pub trace_share: f64,

    /// What traces call this service
    #[arg(long, env = "OTEL_SERVICE_NAME", default_value = "seckill", value_name = "NAME")]
    pub trace_service: String,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.trim().parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("must be a number from 0 to 1")
}

impl TraceSettings {
    /// OpenTelemetry takes an empty value for none.
    pub fn collector(&self) -> anyhow::Result<Option<Url>> {
        let given = self.otlp_endpoint.as_deref().filter(|text| !text.trim().is_empty());
        let Some(text) = given else { return Ok(None) };
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.context("OTEL_EXPORTER_OTLP_ENDPOINT must look like http://collector:4318")?;
        // The exporter names its URL in the errors that it logs.
        ensure!(
            url.username().is_empty() && url.password().is_none() && url.query().is_none(),
            "OTEL_EXPORTER_OTLP_ENDPOINT must have no user, password or query; \
             give credentials in OTEL_EXPORTER_OTLP_HEADERS"
        );
        Ok(Some(url))
    }
}
