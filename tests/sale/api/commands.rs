use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use tokio::io::AsyncBufReadExt;

use crate::support::*;

pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[tokio::test]
async fn the_audit_tells_sound_from_broken_from_unknown() {
    let mut app = TestApp::start().await;
    let voucher = app.voucher(5).await;
    for token in text(&app.run(&["token", "--count", "3"]).await.stdout).lines() {
        app.request(0, &format!("POST /vouchers/{voucher}/orders"))
            .bearer_auth(token)
            .answer()
            .await
            .is(202);
    }
    let sound = app.run(&["audit", "--json", "--wait", "60"]).await;
    let report: Value = serde_json::from_slice(&sound.stdout).unwrap();
    assert_eq!((sound.status.code(), &report["vouchers"][0]["buyers"]), (Some(0), &json!(3)));
    let over_http =
        app.as_operator(1, &format!("GET /admin/vouchers/{voucher}/audit")).answer().await;
    assert_eq!(over_http.is(200).body, report["vouchers"][0]);

    app.restart_with("ROLE", "api").await;
    app.buy(0, voucher, "queued").answer().await.is(202);
    assert_eq!(app.run(&["audit", "--wait", "0"]).await.status.code(), Some(2));
    app.restart_with("ROLE", "all").await;
    app.until_sound().await;

    app.kill_instances();
    let buyers = app.stores.gates.keys.buyers(voucher);
    let held: String = app.ask_redis(&["HGET", &buyers, "user-1"]).await;
    app.ask_redis::<()>(&["HSET", &buyers, "user-1", "1:1"]).await;
    let broken = app.run(&["audit"]).await;
    assert_eq!(broken.status.code(), Some(1));
    assert!(text(&broken.stdout).contains("does not know a live order's buyer"));
    app.ask_redis::<()>(&["HSET", &buyers, "user-1", &held]).await;

    app.redis.nodes[0].process.kill();
    assert_eq!(app.run(&["audit"]).await.status.code(), Some(2));
    app.redis.start().await.unwrap();
    app.finish().await;
}

#[tokio::test]
async fn a_bad_setting_is_named_and_its_secret_is_not() {
    let app = TestApp::builder().instances(1).start().await;
    let wrong_password = app.env["DATABASE_URL"].replace('@', "hunter2@");
    let [wrong_redis, wrong_amqp] =
        ["REDIS_URL", "AMQP_URL"].map(|name| app.env[name].replace('@', "hunter2@"));
    let [no_database, no_redis_database, no_vhost] =
        [("DATABASE_URL", "x"), ("REDIS_URL", "/99"), ("AMQP_URL", "/x")]
            .map(|(name, end)| app.env[name].clone() + end);
    let no_redis_password = format!("redis://127.0.0.1:{}", app.redis.nodes[0].port);
    let taken = app.instances[0].url.replace("http://", "");
    for (flag, value, cause) in [
        ("--database-url", "mysql://u:hunter2@127.0.0.1/db", "SECKILL_DATABASE_URL"),
        ("--database-url", &wrong_password, "password authentication failed"),
        ("--redis-url", "redis://:hunter2@127.0.0.1:port", "SECKILL_REDIS_URL"),
        ("--amqp-url", "http://u:hunter2@127.0.0.1", "SECKILL_AMQP_URL"),
        ("--database-url", &no_database, "does not exist"),
        ("--redis-url", &wrong_redis, "could not use SECKILL_REDIS_URL"),
        ("--redis-url", &no_redis_password, "could not use SECKILL_REDIS_URL"),
        ("--redis-url", &no_redis_database, "out of range"),
        ("--lock-urls", &wrong_redis, "could not use SECKILL_LOCK_URLS"),
        ("--amqp-url", &wrong_amqp, "Login was refused"),
        ("--amqp-url", &no_vhost, "vhost x not found"),
        ("--redis-ca-file", "Cargo.toml", "has no certificate"),
        ("--admin-key", " ", "must not be empty"),
        ("--namespace", "a{b}", "letters, digits"),
        ("--listen", &taken, "could not listen"),
    ] {
        let any_port = if flag == "--listen" { "--role=all" } else { "--listen=127.0.0.1:0" };
        let serve = ["serve", any_port, flag, value];
        let output = tokio::time::timeout(std::time::Duration::from_secs(60), app.run(&serve))
            .await
            .expect(cause);
        let error = text(&output.stderr);
        assert!(
            !output.status.success() && error.contains(cause) && !error.contains("hunter2"),
            "{error}"
        );
    }
    assert!(
        !text(&app.run(&["serve", "--help"]).await.stdout).contains(&app.credentials.admin_key)
    );
    app.finish().await;
}

#[tokio::test]
async fn a_refusal_by_a_distant_rabbitmq_stops_the_start_too() {
    let mut app = TestApp::builder().instances(1).proxied().lay_out().await;
    app.set_links(|links| &links.rabbitmq, Link::Delay(std::time::Duration::from_millis(100)));
    let wrong_password = app.links[0].rabbitmq.url.replace('@', "wrong@");
    let refusal = app.instances[0].set("AMQP_URL", &wrong_password).process.start().await;
    assert!(error_line(&refusal.unwrap_err()).contains("Login was refused"));
    app.instances[0].set("AMQP_URL", &app.links[0].rabbitmq.url).process.start().await.unwrap();
    app.finish().await;
}

#[tokio::test]
async fn migrating_can_be_left_to_its_own_command() {
    let mut app = TestApp::builder().set("NO_MIGRATE", "1").lay_out().await;
    let refusal = app.instances[0].process.start().await.unwrap_err().to_string();
    assert!(refusal.contains("run `seckill migrate`"), "{refusal}");
    assert!(app.run(&["migrate"]).await.status.success());
    app.start_instances().await;
    app.order(app.voucher(1).await, "ann").await;
    app.finish().await;
}

#[tokio::test]
async fn dev_sells_keeps_its_data_and_leaves_no_process() {
    let folder = scratch();
    let dir = folder.path().join("a stack");
    let port = [0; 3].map(|_| seckill::tools::stack::free_port().unwrap());
    let port = port[0].to_string();
    let http = seckill::tools::stack::http_client().unwrap();
    // Longer than `dev` gives a server, so that it is `dev` that says which one did not start.
    let patience = std::time::Duration::from_secs(600);

    for (signal, status) in [(Signal::SIGINT, 201), (Signal::SIGKILL, 200)] {
        let mut dev = Command::new(SECKILL);
        dev.args(["dev", "--port", &port]).env("SECKILL_DEV_DIR", &dir).stdin(Stdio::null());
        let mut dev = tokio::process::Command::from(dev);
        let mut dev = dev.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        // The screen is closed once it has been read, as a terminal may be.
        let mut screen = tokio::io::BufReader::new(dev.stdout.take().unwrap()).lines();
        let read = async move {
            loop {
                let line = screen.next_line().await.unwrap().expect("it stopped");
                if line.contains("curl") {
                    return line;
                }
            }
        };
        let curl = tokio::time::timeout(patience, read).await.unwrap();
        let url = curl.split(' ').find(|word| word.starts_with("http")).unwrap();
        let token = curl.rsplit(' ').next().unwrap().trim_end_matches('\'');
        http.post(url).bearer_auth(token).header("Prefer", "wait=10").answer().await.is(status);
        let env = std::fs::read_to_string(dir.join("env")).unwrap();
        assert!(env.starts_with(&format!("SECKILL_URL=http://127.0.0.1:{port}\n")));
        assert!(processes_of(folder.path()).len() > 6);
        postgres_wants_a_password_and_no_scram(&env).await;
        let shop = format!("http://127.0.0.1:{port}/demo");
        assert!(http.get(&shop).answer().await.is(200).text.contains("Demo shop"));
        let login =
            http.post(format!("{shop}/login")).json(&json!({"user": "alice"})).answer().await;
        http.post(url).bearer_auth(login.body.as_str().unwrap()).answer().await.is(200);

        // The drill freezes Postgres, whose children a kill of its group does not reach.
        let mut postgres = processes_of(folder.path());
        postgres.retain(|(_, name)| name == "postgres" && signal == Signal::SIGKILL);
        let frozen = postgres.iter().filter(|(pid, _)| kill(*pid, Signal::SIGSTOP).is_ok()).count();
        assert_eq!(frozen > 1, signal == Signal::SIGKILL);

        kill(Pid::from_raw(dev.id().unwrap().cast_signed()), signal).unwrap();
        assert_eq!(dev.wait().await.unwrap().success(), signal == Signal::SIGINT);
        until(async || {
            ensure!(processes_of(folder.path()).is_empty(), "{:?}", processes_of(folder.path()));
            Ok(())
        })
        .await;
    }
}

/// SCRAM is too slow for an unoptimised build on a busy machine.
async fn postgres_wants_a_password_and_no_scram(env: &str) {
    let url = env.lines().find_map(|line| line.strip_prefix("SECKILL_DATABASE_URL=")).unwrap();
    let login: PgConnectOptions = url.parse().unwrap();
    let methods = sqlx::query_scalar("SELECT auth_method FROM pg_hba_file_rules");
    let methods: Vec<String> =
        methods.fetch_all(&mut login.connect().await.unwrap()).await.unwrap();
    assert_eq!(methods, ["password"]);
    let refusal = login.password("a guess").connect().await.unwrap_err();
    assert!(refusal.to_string().contains("password authentication failed"), "{refusal}");
}
