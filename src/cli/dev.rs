use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::service::settings::items;
use crate::tools::demo;
use crate::tools::providers::StandIn;
use crate::tools::stack::{Env, Plan, RedisSetup, Stack};

/// `println!` would panic once the terminal is closed, and the servers would be killed, not stopped.
macro_rules! say {
    ($($text:tt)*) => { drop(writeln!(std::io::stdout(), $($text)*)) };
}

#[derive(clap::Args)]
pub struct DevArgs {
    /// Where data, logs and the file `env` are kept
    #[arg(long, env = "SECKILL_DEV_DIR", default_value = ".seckill")]
    dir: PathBuf,

    /// nginx's port. The instances take the ones after it
    #[arg(long, env = "SECKILL_DEV_PORT", default_value_t = 8080)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=65_000))]
    port: u16,

    /// How many instances to run
    #[arg(long, env = "SECKILL_DEV_INSTANCES", default_value_t = 2, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=16))]
    instances: u16,

    /// How to run Redis. With replicas, a win waits for one of them
    #[arg(long, env = "SECKILL_DEV_REDIS", value_enum, default_value_t, value_name = "TOPOLOGY")]
    redis: RedisSetup,

    /// Start this many independent Redis servers to hold the lock by majority
    #[arg(long, env = "SECKILL_DEV_LOCK_NODES", default_value_t = 0, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(0..=9))]
    lock_nodes: u16,

    /// Which payment providers to stand in for. They move no money, and forget all when this stops
    #[arg(long, env = "SECKILL_DEV_PRETEND", value_enum, default_value_t, value_name = "PROVIDER")]
    pretend: Pretend,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Pretend {
    #[default]
    Stripe,
    Alipay,
    Both,
    /// Leaves the providers' settings to the environment, as for a sandbox
    None,
}

impl Pretend {
    /// Gives each with the path at which nginx is to show it.
    async fn start(self, url: &str) -> anyhow::Result<Vec<(&'static str, StandIn)>> {
        let notify_url = |name| format!("{url}/api/v1/providers/{name}/notify");
        let mut providers = Vec::new();
        if matches!(self, Self::Stripe | Self::Both) {
            providers.push(("/pretend/stripe", StandIn::stripe(notify_url("stripe")).await?));
        }
        if matches!(self, Self::Alipay | Self::Both) {
            providers.push(("/pretend/alipay", StandIn::alipay(notify_url("alipay")).await?));
        }
        for (path, provider) in &providers {
            provider.show_pages_at(format!("{url}{path}"));
        }
        Ok(providers)
    }
}

/// Those of the environment, and the demo's under both of its names.
fn origins(port: u16) -> Env {
    let given = std::env::var("SECKILL_CORS_ORIGINS").ok().map(Into::into);
    let mut origins = BTreeSet::from_iter(items(&given).map(String::from));
    origins.extend(["127.0.0.1", "localhost"].map(|host| format!("http://{host}:{port}")));
    Env::from([("CORS_ORIGINS", Vec::from_iter(origins).join(","))])
}

pub async fn run(args: DevArgs, stop: CancellationToken) -> anyhow::Result<()> {
    let shop = TcpListener::bind("127.0.0.1:0").await?;
    let providers = args.pretend.start(&format!("http://127.0.0.1:{}", args.port)).await?;
    let mut site = format!(
        "location /demo {{ proxy_pass http://{}; proxy_read_timeout 300s; }}",
        shop.local_addr()?
    );
    for (path, provider) in &providers {
        site += &format!("\nlocation {path}/ {{ proxy_pass http://{}/; }}", provider.address);
    }
    let plan = Plan {
        rabbitmq_nodes: 1,
        site,
        port: Some(args.port),
        instances: args.instances,
        redis: args.redis,
        lock_nodes: args.lock_nodes,
        program: std::env::current_exe()?,
    };
    let mut stack = Stack::lay_out(&args.dir, &plan)?;
    stack.postgres.ask_for_a_plain_password()?;
    stack.configure(origins(args.port));
    providers.iter().for_each(|(_, provider)| stack.configure(provider.env()));
    tokio::spawn(
        axum::serve(shop, demo::router(stack.url.clone(), stack.credentials.clone())?)
            .into_future(),
    );
    say!("Starting in {}", stack.home.path().display());
    let outcome = stop.run_until_cancelled(serve(&mut stack)).await;
    say!("Stopping");
    stack.stop().await;
    outcome.unwrap_or(Ok(()))
}

async fn serve(stack: &mut Stack) -> anyhow::Result<()> {
    stack.start(|name| say!("  {name} is up")).await?;
    let terms = json!({"title": "100 off hotpot", "stock": 1000, "price": 8000, "face_value": 10_000, "currency": "CNY"});
    let voucher = stack
        .create_voucher(&format!("demo {terms}"), &terms)
        .await
        .context("could not create the demo voucher")?;
    let env_file = stack.write_env()?;
    let (url, token) = (&stack.url, stack.credentials.token("alice")?);
    say!(
        "\nReady. Open the demo shop at {url}/demo: buy, send a crowd, and watch scripts race\n\
         people with and without a fair line. Or buy its voucher from here:\n\n  \
         curl -i -X POST {url}/api/v1/vouchers/{id}/orders -H 'Prefer: wait=5' -H 'Authorization: Bearer {token}'\n\n\
         The API's reference is at {url}/docs, and the console at {url}/console.\n\
         Its key is {key}\n\n\
         Settings and keys are in {env_file}. Ctrl-C stops everything, and keeps the data.",
        id = voucher.id,
        key = stack.credentials.admin_key,
        env_file = env_file.display(),
    );

    // Killing a server is a fair experiment, so the rest carry on and it is only reported.
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        for server in stack.servers_mut() {
            if let Some(status) = server.newly_exited() {
                say!("{} has stopped ({status}); see {}", server.name(), server.log().display());
            }
        }
        if stack.servers_mut().all(|server| server.pid().is_none()) {
            bail!("every server has stopped");
        }
    }
}
