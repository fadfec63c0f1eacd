//! The Grafana dashboard's queries, against a real Prometheus that has scraped a sale.

use std::process::Command;

use seckill::tools::stack::{Process, Readiness, free_port};

use crate::support::*;

#[tokio::test]
#[ignore = "needs Prometheus: scripts/test --all"]
async fn every_panel_has_something_to_show() {
    let (metrics, port) = (format!("127.0.0.1:{}", free_port().unwrap()), free_port().unwrap());
    let app = TestApp::builder().instances(1).set("METRICS_LISTEN", &metrics).start().await;
    let scraping = format!(
        "scrape_configs: [{{job_name: seckill, scrape_interval: 1s, static_configs: [{{targets: ['{metrics}']}}]}}]"
    );
    let mut command = Command::new("prometheus");
    command
        .arg(format!(
            "--config.file={}",
            app.home.write("prometheus.yml", &scraping).unwrap().display()
        ))
        .arg(format!("--storage.tsdb.path={}", app.home.folder("prometheus").unwrap().display()))
        .arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let mut prometheus =
        Process::new(&app.home, "prometheus", command, Readiness::Port(port)).unwrap();
    prometheus.start().await.unwrap();
    let ask = async |query: &str| {
        let request = app.http.get(format!("http://127.0.0.1:{port}/api/v1/query"));
        let answer =
            request.query(&[("query", query.replace("$__rate_interval", "1m"))]).answer().await;
        let series = answer.body["data"]["result"].as_array().cloned().unwrap_or_default();
        ensure!(
            series.iter().any(|series| series["value"][1] != "NaN"),
            "{query}: {}",
            answer.text
        );
        Ok(())
    };

    let dashboard: Value =
        serde_json::from_str(include_str!("../../../deploy/grafana/sale.json")).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(queries.len() > 15);
    let (voucher, line) =
        (app.voucher(100_000).await, crate::api::line::line_with(&app, json!({})).await);
    until(async || {
        // A rate needs something to have happened between two scrapes.
        let user = seckill::infra::unique_name();
        app.paid(voucher, &user, 1).await;
        app.in_line("PUT", line, &user, Value::Null).await.is(201);
        for query in &queries {
            ask(query).await?;
        }
        Ok(())
    })
    .await;
    assert!(ask("sum(seckill_no_such_metric)").await.is_err() && ask("sum(").await.is_err());
    app.finish().await;
}
