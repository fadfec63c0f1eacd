//! What a balancer and a kubelet see of an instance: its readiness, and its connections.

use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use seckill::tools::stack::{Process, Readiness};
use sqlx::migrate::Migrate;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

const PROBE: &str = "GET /livez HTTP/1.1\r\nHost: a\r\n\r\n";

async fn open(app: &TestApp, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(("127.0.0.1", app.instances[0].port)).await.unwrap();
    socket.write_all(text.as_bytes()).await.unwrap();
    socket
}

async fn is_answered(socket: &mut TcpStream) -> bool {
    let (mut reply, _) = (Vec::new(), socket.write_all(PROBE.as_bytes()).await);
    while !reply.ends_with(b"ok\n") {
        if !matches!(socket.read_buf(&mut reply).await, Ok(1..)) {
            return false;
        }
    }
    true
}

/// It gives up before any deadline of the instance's could have closed it.
async fn is_closed(socket: &mut TcpStream) -> bool {
    tokio::time::timeout(Duration::from_secs(5), socket.read_to_end(&mut Vec::new())).await.is_ok()
}

async fn readiness(app: &TestApp) -> u16 {
    let probe = app.http.get(format!("{}/readyz", app.instances[0].url));
    probe.send().await.map_or(0, |answer| answer.status().as_u16())
}

/// By the second time, the instance has done all that it does after the first.
async fn until_logged_again(app: &TestApp, words: &str) {
    let before = app.logs().matches(words).count();
    until(async || {
        ensure!(app.logs().matches(words).count() >= before + 2);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn an_instance_is_not_ready_before_it_has_reached_redis_and_then_stays_so() {
    let mut app = TestApp::builder().instances(1).proxied().start().await;
    let voucher = app.voucher(1).await;
    app.until_sound().await;
    // With Postgres away too, the start waits in another place.
    for (postgres, waiting) in
        [(Link::Cut, "waiting for Postgres"), (Link::Sound, "waiting to compare Redis")]
    {
        app.kill_instances();
        app.links[0].postgres.set(postgres);
        app.links[0].redis.set(Link::Cut);
        app.instances[0].process.spawn().unwrap();
        until_logged_again(&app, waiting).await;
        assert_eq!(readiness(&app).await, 503, "{waiting}");

        app.links[0].redis.set(Link::Sound);
        app.start_instances().await;
        app.links[0].redis.set(Link::Cut);
        app.buy(0, voucher, "ann").answer().await.problem(503, "unavailable");
        assert_eq!(readiness(&app).await, 200, "{waiting}");
    }
    app.links[0].redis.set(Link::Sound);
    app.finish().await;
}

#[tokio::test]
async fn a_worker_is_not_ready_before_it_has_reached_postgres() {
    let mut app = TestApp::builder().instances(1).proxied().set("ROLE", "worker").lay_out().await;
    app.links[0].postgres.set(Link::Cut);
    app.instances[0].process.spawn().unwrap();
    until_logged_again(&app, "waiting for Postgres").await;
    assert_eq!(readiness(&app).await, 503);

    app.links[0].postgres.set(Link::Sound);
    app.start_instances().await;
    app.finish().await;
}

#[tokio::test]
async fn a_slow_migration_by_another_instance_is_not_taken_for_an_outage() {
    let mut app = TestApp::builder().instances(1).lay_out().await;
    let mut migrating = app.connect().await;
    migrating.lock().await.unwrap();
    app.instances[0].process.spawn().unwrap();
    until_logged_again(&app, "waiting for a turn to migrate").await;
    // Only a call to Postgres that got no answer in time would be a reason to be ready.
    assert!(readiness(&app).await == 503 || app.logs().contains("waiting for Postgres"));

    migrating.unlock().await.unwrap();
    app.start_instances().await;
    app.finish().await;
}

#[tokio::test]
async fn a_draining_instance_asks_its_callers_to_connect_anew() {
    let app = TestApp::builder().instances(1).set("DRAIN_SECONDS", 600).start().await;
    let is_closing = async || {
        let answer = app.request(0, "GET /time").send().await.unwrap().error_for_status().unwrap();
        answer.headers().get("connection").is_some_and(|wish| wish == "close")
    };
    assert!(!is_closing().await);
    let instance = Pid::from_raw(app.instances[0].process.pid().unwrap().cast_signed());
    kill(instance, Signal::SIGTERM).unwrap();
    until(async || {
        ensure!(readiness(&app).await == 503);
        Ok(())
    })
    .await;
    assert!(is_closing().await);
    app.finish().await;
}

#[tokio::test]
async fn idle_and_slow_connections_make_room_at_the_limit_and_before_the_files_run_out() {
    let mut app = TestApp::builder().instances(1).set("ROLE", "api").lay_out().await;
    for (files, max_connections) in [(4096, 300), (600, 20_000)] {
        let (mut command, port) = (std::process::Command::new("sh"), app.instances[0].port);
        command.args(["-c", &format!("ulimit -n {files} && exec \"$@\""), "sh", SECKILL, "serve"]);
        command.arg(format!("--listen=127.0.0.1:{port}"));
        command.arg(format!("--max-connections={max_connections}"));
        command.envs(app.env.iter().map(|(name, value)| (format!("SECKILL_{name}"), value)));
        let ready = Readiness::Http(format!("{}/readyz", app.instances[0].url));
        app.kill_instances();
        app.instances[0].process = Process::new(&app.home, "instance", command, ready).unwrap();
        app.start_instances().await;

        let (mut in_use, mut idle) = (open(&app, "").await, open(&app, "").await);
        assert!(is_answered(&mut idle).await);
        let mut slow = open(&app, "GET /livez HT").await;
        let mut crowd = Vec::new();
        for _ in 0..400 {
            let mut newcomer = open(&app, "").await;
            assert!(is_answered(&mut newcomer).await && is_answered(&mut in_use).await);
            crowd.push(newcomer);
        }
        assert!(is_closed(&mut idle).await && is_closed(&mut slow).await, "{files} files");
        assert!(is_answered(&mut crowd[200]).await, "more were closed than had to be");
    }
    app.finish().await;
}

#[tokio::test]
async fn a_probe_is_answered_while_every_connection_has_a_request_in_hand() {
    let app = TestApp::builder().instances(1).set("MAX_CONNECTIONS", 2).start().await;
    let (voucher, token) = (app.voucher(1).await, app.credentials.token("ann").unwrap());
    let purchase = format!(
        "POST /api/v1/vouchers/{voucher}/orders HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\
         Content-Type: application/json\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    );
    let (mut busy, mut status) = (Vec::new(), [0; 25]);
    for _ in 0..2 {
        let mut buyer = open(&app, &purchase).await;
        buyer.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 100 Continue\r\n\r\n");
        busy.push(buyer);
    }
    let mut probes = Vec::new();
    for _ in 0..300 {
        let mut probe = open(&app, "").await;
        assert!(is_answered(&mut probe).await);
        probes.push(probe);
    }
    assert!(is_closed(&mut probes[0]).await);
    assert_eq!(readiness(&app).await, 200);
    app.request(0, "GET /time").answer().await.problem(503, "unavailable");

    for mut buyer in busy {
        buyer.write_all(b"{}").await.unwrap();
        buyer.read_exact(&mut status).await.unwrap();
        assert!(status.starts_with(b"HTTP/1.1 20"), "{}", status.escape_ascii());
    }
    app.finish().await;
}

#[tokio::test]
async fn a_connection_that_has_been_used_outlives_the_deadline_for_a_first_request() {
    let app = TestApp::builder().instances(1).set("ROLE", "api").start().await;
    let mut used = open(&app, "").await;
    assert!(is_answered(&mut used).await);
    let mut unused = open(&app, "").await;
    let closed = tokio::time::timeout(Duration::from_secs(60), unused.read_u8()).await;
    assert!(closed.unwrap().is_err());
    assert!(is_answered(&mut used).await);
    app.finish().await;
}
