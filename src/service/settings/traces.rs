//! The settings for traces, under the names that OpenTelemetry gives them. A whole cluster may have
//! those set for other programs, so the rest are looked at only if there is a collector.

use anyhow::{Context, ensure};
use clap::Args;
use url::Url;

#[derive(Args)]
pub struct TraceSettings {
    /// A collector that takes OTLP over HTTP, such as http://collector:4318. Its variable is OTEL_EXPORTER_OTLP_ENDPOINT [default: no traces]
    #[arg(long, env = "OTEL_EXPORTER_OTLP_ENDPOINT", hide_env = true, value_name = "URL")]
    otlp_endpoint: Option<String>,

    /// The share of requests without a `traceparent` that is traced, from 0 to 1 [default: 0.01]
    #[arg(long, env = "OTEL_TRACES_SAMPLER_ARG", value_name = "SHARE")]
    trace_share: Option<String>,

    /// What traces call this service [default: seckill]
    #[arg(long, env = "OTEL_SERVICE_NAME", value_name = "NAME")]
    trace_service: Option<String>,
}

pub struct Tracing<'a> {
    pub collector: Url,
    pub share: f64,
    pub service: &'a str,
}

/// OpenTelemetry takes an empty value for none.
fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

impl TraceSettings {
    pub fn read(&self) -> anyhow::Result<Option<Tracing<'_>>> {
        let Some(collector) = given(&self.otlp_endpoint) else { return Ok(None) };
        let url = Url::parse(collector).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.context("OTEL_EXPORTER_OTLP_ENDPOINT must look like http://collector:4318")?;
        // The exporter names its URL in the errors that it logs.
        ensure!(
            url.username().is_empty() && url.password().is_none() && url.query().is_none(),
            "OTEL_EXPORTER_OTLP_ENDPOINT must have no user, password or query; \
             give credentials in OTEL_EXPORTER_OTLP_HEADERS"
        );
        let share = given(&self.trace_share).unwrap_or("0.01").parse().ok();
        let share = share.filter(|share| (0.0..=1.0).contains(share));
        Ok(Some(Tracing {
            collector: url,
            share: share.context("OTEL_TRACES_SAMPLER_ARG must be a number from 0 to 1")?,
            service: given(&self.trace_service).unwrap_or("seckill"),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blank_is_the_default_and_a_share_matters_only_with_a_collector() {
        for (endpoint, share, expected) in [
            ("", "endpoint=for another sampler", Some(None)),
            ("http://collector:4318", " ", Some(Some(0.01))),
            (" https://collector/otlp ", "1", Some(Some(1.0))),
            ("http://collector:4318", "NaN", None),
            ("http://collector:4318", "10", None),
            ("collector:4318", "", None),
            ("http://collector/?key=secret", "", None),
        ] {
            let (otlp_endpoint, trace_share) = (Some(endpoint.into()), Some(share.into()));
            let settings = TraceSettings { otlp_endpoint, trace_share, trace_service: None };
            let read = settings.read().ok().map(|tracing| tracing.map(|tracing| tracing.share));
            assert_eq!(read, expected, "{endpoint} {share}");
        }
    }
}
