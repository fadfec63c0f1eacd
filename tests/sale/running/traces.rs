//! OpenTelemetry traces, as a collector gets them.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Bytes;
use axum::routing::post;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::api::commands::text;
use crate::support::*;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const CALLER: &str = "00f067aa0ba902b7";

fn traceparent(trace: u128, flags: &str) -> String {
    format!("00-{trace:032x}-{CALLER}-{flags}")
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

impl Collector {
    async fn start() -> (Self, String) {
        let collector = Self::default();
        let spans = collector.0.clone();
        let take = async move |body: Bytes| {
            let resources = ExportTraceServiceRequest::decode(body).unwrap().resource_spans;
            let scopes = resources.into_iter().flat_map(|resource| resource.scope_spans);
            spans.lock().unwrap().extend(scopes.flat_map(|scope| scope.spans));
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().route("/v1/traces", post(take));
        tokio::spawn(axum::serve(listener, routes).into_future());
        (collector, url)
    }

    fn spans(&self) -> Vec<Span> {
        self.0.lock().unwrap().clone()
    }

    async fn until_it_has(&self, name: &str, trace: u128) -> Span {
        until(async || {
            let is_it = |span: &Span| span.name == name && span.trace_id == trace.to_be_bytes();
            self.spans().into_iter().find(is_it).ok_or(anyhow::anyhow!("no span {name}"))
        })
        .await
    }
}

async fn lay_out_tracing(builder: Builder, collector: &str, share: &str) -> TestApp {
    let mut app = builder.lay_out().await;
    for instance in &mut app.instances {
        instance.process.command.envs([
            (ENDPOINT, collector),
            ("OTEL_TRACES_SAMPLER_ARG", share),
            ("OTEL_BSP_SCHEDULE_DELAY", "50"),
        ]);
    }
    app
}

#[tokio::test]
async fn a_win_is_followed_from_nginx_through_the_queue_to_postgres() {
    let (collector, url) = Collector::start().await;
    let mut app = lay_out_tracing(TestApp::builder(), &url, "0").await;
    // The trace can then reach the one that stores it only with the win.
    app.instances[0].set("ROLE", "worker");
    app.instances[1].set("ROLE", "api");
    app.start_instances().await;
    app.instances.swap(0, 1);
    let voucher = app.voucher(5).await;
    let front = app.start_nginx_for(&[app.instances[0].port], "").await;
    let buy = |user: &str, traceparent: String| {
        let buy = app.http.post(format!("{front}/api/v1/vouchers/{voucher}/orders"));
        let buy = buy.bearer_auth(app.credentials.token(user).unwrap());
        buy.header("traceparent", traceparent).header("Prefer", "wait=10")
    };

    buy("not-sampled", traceparent(1, "00")).answer().await.is(201);
    buy("malformed", "00-nonsense".into()).answer().await.is(201);
    let traced = buy("annabel", traceparent(2, "01")).header("X-Request-Id", "click-7");
    let order = traced.answer().await.is(201).id().to_owned();

    let request = collector.until_it_has("POST /api/v1/vouchers/{id}/orders", 2).await;
    assert_eq!(hex::encode(&request.parent_span_id), CALLER);
    let facts = format!("{:?}", request.attributes);
    assert!(facts.contains("click-7") && facts.contains("IntValue(201)"), "{facts}");
    for (name, fact) in [("reserve", "redis"), ("queue", order.as_str()), ("store", "postgresql")] {
        let span = collector.until_it_has(name, 2).await;
        assert_eq!(span.parent_span_id, request.span_id, "{name}");
        assert!(span.start_time_unix_nano <= span.end_time_unix_nano, "{name}");
        assert!(format!("{:?}", span.attributes).contains(fact), "{span:?}");
    }
    let all = collector.spans();
    assert!(all.iter().all(|span| span.trace_id == request.trace_id), "{all:#?}");
    assert!(!format!("{all:?}").contains("annabel"), "{all:#?}");
    app.finish().await;
}

#[tokio::test]
async fn buyers_cannot_have_a_whole_rush_traced() {
    let (collector, url) = Collector::start().await;
    let mut app = lay_out_tracing(TestApp::builder().instances(1), &url, "1").await;
    app.start_instances().await;
    let time = |traceparent| app.request(0, "GET /time").header("traceparent", traceparent).send();

    let began = Instant::now();
    for first in (2..1002).step_by(50) {
        let some = (first..first + 50).map(|trace| time(traceparent(trace, "01")));
        futures_util::future::try_join_all(some).await.unwrap();
    }
    let allowed = 100 * (began.elapsed().as_secs() as usize + 2);
    // Spans go out in order, so a later one shows that all of those have come.
    until(async || {
        time(traceparent(1, "01")).await?;
        ensure!(collector.spans().iter().any(|span| span.trace_id == 1_u128.to_be_bytes()));
        Ok(())
    })
    .await;
    let is_of_the_rush = |span: &&Span| span.trace_id != 1_u128.to_be_bytes();
    let traced = collector.spans().iter().filter(is_of_the_rush).count();
    assert!((100..=allowed).contains(&traced), "{traced} of 1000");
    app.finish().await;
}

#[tokio::test]
async fn a_collector_that_cannot_be_used_stops_no_sale_and_leaks_no_password() {
    let (_, url) = Collector::start().await;
    let mut app = lay_out_tracing(TestApp::builder(), &format!("{url}/wrong"), "1").await;
    app.start_instances().await;
    app.order(app.voucher(1).await, "ann").await;
    app.until_logged("ExportError").await;

    let mut serve = app.command(&["serve", "--listen=127.0.0.1:0"]);
    let refusal = serve.env(ENDPOINT, url.replace("//", "//me:hunter2@")).output().await.unwrap();
    let said = text(&refusal.stderr);
    assert!(said.contains("OTEL_EXPORTER_OTLP_HEADERS") && !said.contains("hunter2"), "{said}");
    app.finish().await;
}
