use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::http::{self, App};
use crate::infra::{listen, supervisor, traces};
use crate::service::Instance;
use crate::service::settings::Settings;

#[derive(clap::Args)]
pub struct ServeArgs {
    /// What to log, such as `debug` or `warn,seckill=debug`. Lines are JSON, except on a terminal
    #[arg(
        long,
        env = "SECKILL_LOG",
        default_value = "error,seckill=info,lapin=off",
        value_name = "FILTER"
    )]
    log: Targets,

    #[command(flatten)]
    settings: Settings,
}

pub async fn run(
    ServeArgs { log, settings }: ServeArgs,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = if std::io::stderr().is_terminal() {
        lines.boxed()
    } else {
        lines.json().flatten_event(true).with_span_list(false).boxed()
    };
    tracing_subscriber::registry().with(lines).with(log).init();

    let exporter = settings.traces.read()?.map(|to| traces::export(&to.collector, to.service));
    let exporter = exporter.transpose()?;

    let address = settings.listen;
    let listener = listen(address).with_context(|| format!("could not listen on {address}"))?;
    let instance = Instance::new(settings)?;
    let (app, role) = (Arc::new(App::new(&instance)?), instance.settings.role);
    if let Some(address) = instance.settings.metrics_listen {
        let listener = TcpListener::bind(address).await;
        let listener =
            listener.with_context(|| format!("could not listen on {address} for metrics"))?;
        supervisor::spawn(
            "metrics",
            axum::serve(listener, http::metrics::router(app.clone())).into_future(),
        );
    }
    tracing::info!(address = %listener.local_addr()?, ?role, "listening");
    let outcome = instance.run(|stop| http::serve(listener, app, role, stop), shutdown).await;
    if let Some(exporter) = exporter {
        let last_spans = move || exporter.shutdown_with_timeout(Duration::from_secs(1));
        let _ = tokio::task::spawn_blocking(last_spans).await;
    }
    outcome
}
