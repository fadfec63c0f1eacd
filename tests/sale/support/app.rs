use std::process::Output;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures_util::future::try_join_all;
use seckill::domain::VoucherId;
use seckill::gate::{Gates, Keys, Stores};
use seckill::infra::broker::{Broker, Queue};
use seckill::infra::postgres;
use seckill::infra::redis::Redis;
use seckill::service::audit::{Verdict, audit_all};
use seckill::tools::stack::proxy::{Links, Proxy};
use seckill::tools::stack::{
    self, Credentials, Env, Home, LocalInstance, Postgres, Process, RedisGroup, RedisSetup,
};
use tempfile::TempDir;

use super::shared::shared;
use super::{Link, ensure, scratch, until};

pub const SECKILL: &str = env!("CARGO_BIN_EXE_seckill");

pub struct Builder {
    instances: u16,
    redis_program: &'static str,
    topology: RedisSetup,
    own_postgres: bool,
    proxied: bool,
    env: Env,
}

/// Instances with a Redis, a database and queues to themselves. It must be ended by `finish`.
pub struct TestApp {
    pub instances: Vec<LocalInstance>,
    pub nginx: Option<Process>,
    pub redis: RedisGroup,
    pub postgres: Option<Postgres>,
    /// If it has its own Postgres: a second one, not yet running.
    pub spare: Option<Postgres>,
    /// For each instance, if the app is `proxied`.
    pub links: Vec<Links>,
    pub stores: Stores,
    pub credentials: Credentials,
    pub env: Env,
    pub http: reqwest::Client,
    pub home: Home,
    pub(super) may_retry: AtomicBool,
    finished: bool,
    _folder: TempDir,
}

impl Builder {
    pub fn instances(self, instances: u16) -> Self {
        Self { instances, ..self }
    }

    pub fn redis(self, topology: RedisSetup) -> Self {
        Self { topology, ..self }
    }

    pub fn valkey(self) -> Self {
        Self { redis_program: "valkey-server", ..self }
    }

    pub fn own_postgres(self) -> Self {
        Self { own_postgres: true, ..self }
    }

    pub fn proxied(self) -> Self {
        Self { proxied: true, ..self }
    }

    pub fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.env.insert(name, value.to_string());
        self
    }

    pub async fn start(self) -> TestApp {
        let mut app = self.lay_out().await;
        app.start_instances().await;
        app
    }

    /// Starts everything but the instances.
    pub async fn lay_out(self) -> TestApp {
        let (shared, folder) = (shared().await, scratch());
        let mut home = Home::open(folder.path()).unwrap();
        let mut redis = RedisGroup::lay_out(&mut home, self.redis_program, self.topology).unwrap();
        redis.start().await.unwrap();
        let mut postgres = self.own_postgres.then(|| Postgres::lay_out(&mut home).unwrap());
        let database_url = match &mut postgres {
            Some(own) => own.process.start().await.map(|()| own.url("postgres")).unwrap(),
            None => shared.new_database().await,
        };

        let spare = postgres.as_ref().map(|own| own.lay_out_spare(&mut home).unwrap());
        let credentials = Credentials::of(&mut home).unwrap();
        let mut env = credentials.env();
        env.extend([
            ("DATABASE_URL", database_url.clone()),
            ("REDIS_URL", redis.url.clone()),
            ("AMQP_URL", shared.rabbitmq.url.clone()),
            ("NAMESPACE", shared.namespace().await),
            ("DRAIN_SECONDS", "0".into()),
            ("PAYMENT_GRACE_SECONDS", "1".into()),
        ]);
        let stores = Stores {
            db: postgres::pool(database_url.parse().unwrap(), 8),
            gates: Gates::new(
                Redis::new(&redis.url.parse().unwrap()).unwrap(),
                Keys::new(&env["NAMESPACE"].parse().unwrap()),
            ),
        };
        env.extend(self.env);

        let (mut instances, mut links) = (Vec::new(), Vec::new());
        for number in 1..=self.instances {
            let port = stack::free_port().unwrap();
            let mut instance =
                LocalInstance::lay_out(&home, SECKILL.as_ref(), number, port, &env).unwrap();
            if self.proxied {
                links.push(Links::insert(&mut instance, &env, &redis).await.unwrap());
            }
            instances.push(instance);
        }
        let (http, nginx, finished) = (stack::http_client().unwrap(), None, false);
        TestApp {
            instances,
            nginx,
            redis,
            postgres,
            spare,
            links,
            stores,
            credentials,
            env,
            http,
            home,
            may_retry: false.into(),
            finished,
            _folder: folder,
        }
    }
}

impl TestApp {
    pub fn builder() -> Builder {
        Builder {
            instances: 2,
            redis_program: "redis-server",
            topology: RedisSetup::Standalone,
            own_postgres: false,
            proxied: false,
            env: Env::new(),
        }
    }

    pub async fn start() -> Self {
        Self::builder().start().await
    }

    /// Starts those that are not running.
    pub async fn start_instances(&mut self) {
        try_join_all(self.instances.iter_mut().map(|instance| instance.process.start()))
            .await
            .unwrap();
    }

    pub fn kill_instances(&mut self) {
        self.instances.iter_mut().for_each(|instance| instance.process.kill());
    }

    pub async fn restart_with(&mut self, setting: &str, value: &str) {
        self.kill_instances();
        self.instances.iter_mut().for_each(|instance| _ = instance.set(setting, value));
        self.start_instances().await;
    }

    /// Starts the instances with a URL that names both Postgres servers.
    pub async fn start_with_both_hosts(&mut self) {
        let (primary, spare) = self.servers();
        let url = primary.url_of_both(spare);
        self.restart_with("DATABASE_URL", &url).await;
        self.env.insert("DATABASE_URL", url);
    }

    pub fn servers(&mut self) -> (&mut Postgres, &mut Postgres) {
        (self.postgres.as_mut().unwrap(), self.spare.as_mut().unwrap())
    }

    /// After a promotion, the test's own queries go to the new primary.
    pub fn swap_servers(&mut self) {
        std::mem::swap(&mut self.postgres, &mut self.spare);
        self.stores.db = postgres::pool(self.servers().0.url("postgres").parse().unwrap(), 8);
    }

    /// Puts nginx in front, and returns its URL.
    pub async fn start_nginx(&mut self, site: &str) -> String {
        let ports: Vec<_> = self.instances.iter().map(|instance| instance.port).collect();
        self.start_nginx_for(&ports, site).await
    }

    pub async fn start_nginx_for(&mut self, ports: &[u16], site: &str) -> String {
        let port = stack::free_port().unwrap();
        let nginx = stack::nginx::lay_out(&self.home, port, ports, site).unwrap();
        self.nginx.insert(nginx).start().await.unwrap();
        format!("http://127.0.0.1:{port}")
    }

    /// Sets one link of every instance.
    pub fn set_links(&self, which: impl Fn(&Links) -> &Proxy, link: Link) {
        self.links.iter().for_each(|links| which(links).set(link));
    }

    pub async fn queue_of(&self, voucher: VoucherId) -> Queue {
        let broker = Broker::new(&shared().await.rabbitmq.url.parse().unwrap(), "tests");
        broker.queue(&self.stores.gates.keys.queue(voucher.shard())).await.unwrap()
    }

    /// Sends a command to the primary that holds its first key.
    pub async fn ask_redis<T: redis::FromRedisValue>(&self, command: &[&str]) -> T {
        let key = command.get(1).unwrap_or(&"");
        self.stores.gates.redis.send(key, redis::Cmd::new().arg(command)).await.unwrap()
    }

    /// A connection without the pool's timeouts.
    pub async fn connect(&self) -> sqlx::PgConnection {
        sqlx::ConnectOptions::connect(&*self.stores.db.0.connect_options()).await.unwrap()
    }

    pub async fn count(&self, query: &'static str) -> i64 {
        sqlx::query_scalar(query).fetch_one(&self.stores.db).await.unwrap()
    }

    pub async fn until_count(&self, query: &'static str, expected: i64) {
        until(async || {
            let count: i64 = sqlx::query_scalar(query).fetch_one(&self.stores.db).await?;
            ensure!(count == expected, "{count} rather than {expected}: {query}");
            Ok(())
        })
        .await;
    }

    /// Returns once a statement with these words waits for a lock.
    pub async fn until_blocked(&self, words: &str) {
        let is_blocked = "SELECT EXISTS (SELECT FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event_type = 'Lock' AND strpos(query, $1) > 0)";
        until(async || {
            let query = sqlx::query_scalar::<_, bool>(is_blocked).bind(words);
            ensure!(query.fetch_one(&self.stores.db).await?, "nothing waits with {words:?}");
            Ok(())
        })
        .await;
    }

    pub async fn sql(&self, statement: &str) -> sqlx::Result<()> {
        sqlx::raw_sql(sqlx::AssertSqlSafe(statement)).execute(&self.stores.db).await.map(drop)
    }

    /// Runs the binary with this app's settings.
    pub async fn run(&self, args: &[&str]) -> Output {
        self.command(args).output().await.unwrap()
    }

    pub fn command(&self, args: &[&str]) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(SECKILL);
        command.envs(self.env.iter().map(|(name, value)| (format!("SECKILL_{name}"), value)));
        command.env("SECKILL_URL", &self.instances[0].url).args(args);
        command.stdin(std::process::Stdio::null()).kill_on_drop(true);
        command
    }

    pub fn logs(&self) -> String {
        let read =
            |instance: &LocalInstance| std::fs::read_to_string(instance.process.log()).unwrap();
        self.instances.iter().map(read).collect()
    }

    pub async fn until_logged(&self, words: &str) {
        until(async || {
            ensure!(self.logs().contains(words), "nothing says {words:?}");
            Ok(())
        })
        .await;
    }

    /// Waits until nothing is left undone or to be rebuilt, and the promises hold.
    pub async fn until_sound(&self) {
        until(async || {
            let audit = audit_all(&self.stores, Duration::ZERO).await?;
            ensure!(audit.ok, "{audit:#?}");
            Ok(())
        })
        .await;
    }

    /// Ends a test in which nothing was lost, so that nothing may have been rebuilt or parked.
    pub async fn finish(self) {
        self.until_at_rest().await;
        let rebuilt = "SELECT count(*) FROM vouchers WHERE generation > 1";
        assert_eq!(self.count(rebuilt).await, 0, "rebuilt");
        assert_eq!(self.count("SELECT count(*) FROM parked_messages").await, 0, "parked");
        self.finish_after_losses().await;
    }

    /// Waits only for what is on its way. A rebuild that a test has not waited for would hide a fault.
    async fn until_at_rest(&self) {
        let generations = "SELECT (SELECT coalesce(sum(generation), 0) FROM vouchers)::bigint
            + (SELECT coalesce(sum(generation), 0) FROM campaigns)::bigint";
        let before = self.count(generations).await;
        until(async || {
            let audit = audit_all(&self.stores, Duration::ZERO).await?;
            assert_ne!(audit.verdict, Verdict::Broken, "{audit:#?}");
            ensure!(audit.ok, "{audit:#?}");
            Ok(())
        })
        .await;
        assert_eq!(self.count(generations).await, before, "a gate was rebuilt after the test");
    }

    pub async fn finish_after_losses(mut self) {
        self.until_at_rest().await;
        let logs = self.logs();
        assert!(!logs.contains("panicked"));
        let memory = std::fs::read(self.home.path().join("stack.json")).unwrap();
        let memory: serde_json::Value = serde_json::from_slice(&memory).unwrap();
        for secret in memory["secrets"].as_object().unwrap().values() {
            assert!(!logs.contains(secret.as_str().unwrap()), "a secret was logged");
        }
        self.kill_instances();
        self.links.clear();
        self.stores.db.0.close().await;
        shared().await.give_back(self.stores.gates.keys.namespace().to_owned());
        self.finished = true;
    }
}

impl Drop for TestApp {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.instances
                .iter()
                .for_each(|instance| eprintln!("{}", instance.process.end_of_log()));
        } else {
            assert!(self.finished, "the test did not call `finish`");
        }
    }
}
