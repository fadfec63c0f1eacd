//! OpenTelemetry traces. Until [`export`] is called, nothing here does any work.
//!
//! A trace travels through Redis and the queue as the text of a W3C `traceparent`.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::SystemTime;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Span, SpanBuilder, TraceContextExt, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider};
use url::Url;

pub const HEADER: &str = "traceparent";

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

/// Spans go out from a thread of their own, and are dropped while the collector does not keep up.
pub fn export(collector: &Url, service: &str) -> anyhow::Result<SdkTracerProvider> {
    let endpoint = format!("{}/v1/traces", collector.as_str().trim_end_matches('/'));
    let exporter = SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary);
    let resource = Resource::builder()
        .with_service_name(service.to_owned())
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(exporter.with_endpoint(endpoint).build()?)
        .with_resource(resource.build())
        // A request that is not sampled never gets this far.
        .with_sampler(Sampler::AlwaysOn)
        .build();
    TRACER.get_or_init(|| provider.tracer("seckill"));
    Ok(provider)
}

/// It has no span if the text is malformed.
pub fn read(traceparent: &str) -> Context {
    let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}

/// The `traceparent` of the request in hand, if that is being traced.
pub fn current() -> Option<String> {
    TRACER.get()?;
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject(&mut headers);
    headers.remove(HEADER)
}

pub fn begin(parent: &Context, span: SpanBuilder) -> Context {
    match TRACER.get() {
        Some(tracer) => parent.with_span(span.start_with_context(tracer, parent)),
        None => Context::new(),
    }
}

/// Adds a span that is over.
pub fn add(traceparent: &str, span: SpanBuilder, ended: SystemTime) {
    let Some(tracer) = TRACER.get() else { return };
    let parent = read(traceparent);
    if parent.has_active_span() {
        span.start_with_context(tracer, &parent).end_with_timestamp(ended);
    }
}
