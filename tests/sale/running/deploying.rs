//! Secrets from files, signals, and instances that are replaced.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use seckill::tools::stack::{Process, Readiness, free_port, nginx};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::api::commands::text;
use crate::support::*;

#[tokio::test]
async fn every_secret_can_come_from_a_file_and_under_nohup_a_hangup_changes_nothing() {
    let receiver = Receiver::start(|_| (200, String::new())).await;
    let mut app = TestApp::builder()
        .instances(1)
        .set("API_KEYS", format!("till:redeem:{}", long("till-secret")))
        .set("WEBHOOKS", format!("shop:whsec_{}:{}", "A".repeat(32), receiver.url))
        .lay_out()
        .await;
    let redis = app.env["REDIS_URL"].clone();
    app.env.insert("LOCK_URLS", redis);
    let secrets = [
        "DATABASE_URL",
        "REDIS_URL",
        "AMQP_URL",
        "ADMIN_KEY",
        "JWT_SECRET",
        "API_KEYS",
        "WEBHOOKS",
        "LOCK_URLS",
    ];
    let (mut command, port) = (std::process::Command::new("nohup"), free_port().unwrap());
    command.args([SECKILL, "serve", "--drain-seconds=0", &format!("--listen=127.0.0.1:{port}")]);
    for (name, value) in &app.env {
        match secrets.contains(name) {
            true => command.env(
                format!("SECKILL_{name}_FILE"),
                app.home.write(name, &format!("{value}\r\n")).unwrap(),
            ),
            false => command.env(format!("SECKILL_{name}"), value),
        };
    }
    app.instances[0].process =
        Process::new(&app.home, "instance", command, Readiness::Port(port)).unwrap();
    app.instances[0].url = format!("http://127.0.0.1:{port}");
    app.start_instances().await;
    let pid = app.instances[0].process.pid().unwrap();
    assert!(
        !std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .unwrap()
            .contains(&app.credentials.admin_key)
    );

    app.allow_retries();
    let voucher = app.voucher(1).await;
    kill(Pid::from_raw(pid.cast_signed()), Signal::SIGHUP).unwrap();
    let (_, code) = app.paid(voucher, "ann", 1).await;
    app.at_till(&long("till-secret"), "/check", json!({"code": code})).await.is(200);
    app.until_count("SELECT count(*) FROM deliveries WHERE status = 'delivered'", 2).await;

    let key_file = app.home.path().join("ADMIN_KEY");
    let list = async |settings: &[(&str, &std::ffi::OsStr)]| {
        let mut command = tokio::process::Command::new(SECKILL);
        command.args(["key", "list"]).env("SECKILL_URL", &app.instances[0].url);
        command.envs(settings.iter().copied()).output().await.unwrap()
    };
    let (from_file, plain) =
        (("SECKILL_ADMIN_KEY_FILE", key_file.as_os_str()), ("SECKILL_ADMIN_KEY", "x".as_ref()));
    assert!(list(&[from_file]).await.status.success());
    let mut token = tokio::process::Command::new(SECKILL);
    token.args(["token", "ann", "--jwt-secret", &app.credentials.jwt_secret]);
    assert!(token.env("SECKILL_JWT_SECRET_FILE", "/none").output().await.unwrap().status.success());
    assert!(
        text(&list(&[from_file, plain]).await.stderr)
            .contains("both SECKILL_ADMIN_KEY and SECKILL_ADMIN_KEY_FILE")
    );
    assert!(
        text(&list(&[(from_file.0, "/none".as_ref())]).await.stderr)
            .contains("could not read SECKILL_ADMIN_KEY_FILE")
    );
    app.finish().await;
}

#[tokio::test]
async fn a_hangup_drains_an_instance_and_stores_what_it_has_accepted() {
    let mut app = TestApp::builder().instances(1).lay_out().await;
    // The tests themselves may run under nohup.
    let (mut command, port) = (std::process::Command::new("env"), app.instances[0].port);
    command.args(["--default-signal=HUP", SECKILL, "serve", &format!("--listen=127.0.0.1:{port}")]);
    command.envs(app.env.iter().map(|(name, value)| (format!("SECKILL_{name}"), value)));
    app.instances[0].process =
        Process::new(&app.home, "instance", command, Readiness::Port(port)).unwrap();
    app.start_instances().await;
    app.allow_retries();
    let voucher = app.voucher(500).await;
    app.rush(voucher, &users(0..500)).await;
    let process = &mut app.instances[0].process;
    kill(Pid::from_raw(process.pid().unwrap().cast_signed()), Signal::SIGHUP).unwrap();
    assert!(
        until(async || process.newly_exited().ok_or(anyhow::anyhow!("it runs"))).await.success()
    );
    assert_eq!(app.count("SELECT count(*) FROM orders").await, 500);
    app.start_instances().await;
    app.finish().await;
}

/// Too many closed ports make any nginx give up, as a change of DNS does one that follows it.
#[tokio::test]
async fn a_purchase_that_nginx_gave_up_on_starts_over_but_a_new_voucher_does_not() {
    let mut app = TestApp::builder().instances(1).start().await;
    let voucher = app.voucher_with(json!({"max_quantity": 2})).await;
    let mut ports = [(); 5].map(|()| free_port().unwrap());
    ports[4] = app.instances[0].port;

    let url = app.start_nginx_for(&ports, "").await;
    let buy = app.http.post(format!("{url}/api/v1/vouchers/{voucher}/orders"));
    let buy = buy.bearer_auth(app.credentials.token("ann").unwrap()).json(&json!({"quantity": 2}));
    buy.answer().await.is(202).has(json!({"quantity": 2}));

    for route in ["vouchers", "campaigns", "keys", "webhooks", "orders/1/reissue"] {
        // The one before remembers which ports are closed.
        app.nginx = None;
        let url = app.start_nginx_for(&ports, "").await;
        let create = app.http.post(format!("{url}/api/v1/admin/{route}"));
        create.bearer_auth(&app.credentials.admin_key).answer().await.problem(503, "unavailable");
    }

    app.nginx = None;
    let url = app.start_nginx_for(&ports[..4], "").await;
    let buy = app.http.post(format!("{url}/api/v1/vouchers/{voucher}/orders"));
    buy.answer().await.problem(503, "unavailable");
    app.finish().await;
}

#[tokio::test]
async fn a_sites_own_error_page_comes_before_the_shipped_one() {
    let mut app = TestApp::builder().instances(1).start().await;
    let site = r#"
        error_page 413 /ours;
        location = /ours { client_max_body_size 0; return 413 '{"page": "ours"}'; }
    "#;
    let url = app.start_nginx(site).await;
    for route in ["vouchers/1/orders", "admin/vouchers"] {
        let too_large = app.http.post(format!("{url}/api/v1/{route}")).body(" ".repeat(65 * 1024));
        too_large.answer().await.is(413).has(json!({"page": "ours"}));
    }
    app.finish().await;
}

/// The second round is the control: with more connections than files, nginx stops answering.
#[tokio::test]
async fn idle_connections_cannot_use_up_the_files_of_nginx() {
    let mut app = TestApp::builder().instances(1).start().await;
    let fitting = nginx::config_for(100).replace("worker_processes auto", "worker_processes 1");
    for (config, keeps_answering) in
        [(fitting.clone(), true), (fitting.replace(" 90;", " 900;"), false)]
    {
        let port = free_port().unwrap();
        let nginx = app
            .nginx
            .insert(nginx::lay_out(&app.home, port, &[app.instances[0].port], "").unwrap());
        app.home.write("nginx/nginx.conf", &config).unwrap();
        nginx.start().await.unwrap();
        let (mut browsers, mut answered) = (Vec::new(), 0);
        while browsers.len() == answered && answered < 150 {
            let mut browser = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            browser.write_all(b"GET /livez HTTP/1.1\r\nHost: a\r\n\r\n").await.unwrap();
            let mut status = [0; 12];
            let is_out_of_files = until(async || {
                ensure!(std::fs::read_to_string(nginx.log())?.contains("Too many open files"));
                Ok(())
            });
            tokio::select! {
                read = browser.read_exact(&mut status) => answered += usize::from(read.is_ok() && status.ends_with(b"200")),
                () = is_out_of_files => {}
            }
            browsers.push(browser);
        }
        assert_eq!(answered == 150, keeps_answering, "{answered}");
    }
    assert_eq!(nginx::config_for(20_000), include_str!("../../../nginx/nginx.conf"));
    assert!(include_str!("../../../docker-compose.yml").contains("nofile: 16384"));
    app.finish().await;
}
