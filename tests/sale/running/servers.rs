//! Servers as production has them: TLS, restricted users, Valkey, and risky settings.

use std::io::Write;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use seckill::tools::stack::{Home, RabbitMq, RedisNode, RedisSetup, free_port};

use crate::api::commands::text;
use crate::support::*;

/// Writes a new authority, and a certificate from it for a host. Returns their paths and the key's.
fn certificates(home: &Home, name: &str, host: &str) -> [String; 3] {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let server =
        CertificateParams::new([host.to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    [("ca", authority.pem()), ("crt", server.pem()), ("key", key.serialize_pem())].map(
        |(kind, pem)| home.write(&format!("{name}.{kind}"), &pem).unwrap().display().to_string(),
    )
}

#[tokio::test]
async fn a_sale_over_tls_to_all_three_servers() {
    let mut app = TestApp::builder().own_postgres().lay_out().await;
    let [authority, certificate, key] = certificates(&app.home, "ours", "127.0.0.1");
    let (redis_port, amqp_port) =
        (free_port().unwrap().to_string(), free_port().unwrap().to_string());

    let tls = [
        "tls-cert-file",
        &certificate,
        "tls-key-file",
        &key,
        "tls-auth-clients",
        "no",
        "tls-port",
        &redis_port,
    ];
    app.redis.nodes[0].ask::<()>(&[&["CONFIG", "SET"][..], &tls].concat()).await.unwrap();
    let postgres = &mut app.postgres.as_mut().unwrap().process;
    postgres.stop().await;
    postgres.command.args([
        "--ssl=on",
        &format!("--ssl_cert_file={certificate}"),
        &format!("--ssl_key_file={key}"),
    ]);
    postgres.start().await.unwrap();
    let mut rabbitmq = RabbitMq::lay_out(&mut app.home).unwrap();
    let mut config = std::fs::File::options().append(true).open(&rabbitmq.config).unwrap();
    writeln!(
        config,
        "listeners.ssl.1 = 127.0.0.1:{amqp_port}\nssl_options.cacertfile = {authority}"
    )
    .unwrap();
    writeln!(config, "ssl_options.certfile = {certificate}\nssl_options.keyfile = {key}").unwrap();
    rabbitmq.start().await.unwrap();

    let secure = |url: &str, port: &str| {
        format!("{}:{port}", url.replacen("://", "s://", 1).rsplit_once(':').unwrap().0)
    };
    for instance in &mut app.instances {
        instance.set("REDIS_URL", &secure(&app.redis.url, &redis_port));
        instance.set("AMQP_URL", &secure(&rabbitmq.url, &amqp_port));
    }
    let plain = app.env["DATABASE_URL"].clone();
    let database = |query: &str| format!("{plain}?{query}");
    let theirs = &certificates(&app.home, "theirs", "127.0.0.1")[0];
    let private = [
        ("DATABASE_URL", database(&format!("sslmode=require&sslrootcert={authority}"))),
        ("REDIS_CA_FILE", authority.clone()),
        ("AMQP_CA_FILE", authority.clone()),
    ];
    // One trusts the authority for each server alone, and the other as one of the system's.
    private.iter().for_each(|(name, value)| _ = app.instances[0].set(name, value));
    app.instances[1].set("DATABASE_URL", &database("sslrootcert=system"));
    app.instances[1].process.command.env("SSL_CERT_FILE", &authority);
    app.start_instances().await;
    crate::api::buying::the_last_unit_goes_to_one_of_200(&app).await;

    // The system's authorities count for nothing beside a file, and a name counts only for `verify-full`.
    let by_name = |query: String| database(&query).replace("@127.0.0.1", "@localhost");
    for (url, is_trusted) in [
        (database(&format!("sslmode=verify-full&sslrootcert={theirs}")), false),
        (database(&format!("sslrootcert={theirs}")), false),
        (database(&format!("sslmode=verify-full&sslrootcert={authority}")), true),
        (by_name(format!("sslmode=verify-full&hostaddr=127.0.0.1&sslrootcert={authority}")), false),
        (by_name(format!("sslmode=verify-ca&hostaddr=127.0.0.1&sslrootcert={authority}")), true),
    ] {
        let output = app
            .command(&["migrate", "--database-url", &url])
            .env("SSL_CERT_FILE", &authority)
            .output()
            .await
            .unwrap();
        assert_eq!(
            (output.status.success(), text(&output.stderr).contains("certificate")),
            (is_trusted, !is_trusted),
            "{output:?}"
        );
    }

    let stranger = &mut app.instances[0];
    for ((name, value), blamed) in private.iter().zip(["DATABASE_URL", "REDIS_URL", "AMQP_URL"]) {
        stranger.process.kill();
        let refusal = stranger.set(name, &value.replace(&authority, theirs)).process.start().await;
        let error = error_line(&refusal.unwrap_err());
        assert!(error.contains("certificate") && error.contains(blamed), "{error}");
        stranger.set(name, value);
    }
    app.finish().await;
}

#[tokio::test]
async fn a_cluster_that_announces_addresses_is_checked_against_its_host_name() {
    let mut app = TestApp::builder().instances(1).lay_out().await;
    let [authority, certificate, key] = certificates(&app.home, "ours", "localhost");
    let (tls_port, bus_port) = (free_port().unwrap(), free_port().unwrap());
    let config = format!(
        "cluster-enabled yes\ncluster-port {bus_port}\ncluster-announce-ip 127.0.0.1\ntls-port {tls_port}\n\
         tls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no\ntls-cluster yes\ntls-ca-cert-file {authority}\n"
    );
    let mut node = RedisNode::lay_out(&mut app.home, "redis-server", "managed", &config).unwrap();
    node.process.start().await.unwrap();
    node.ask::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await.unwrap();
    let password = app.home.secret("redis").unwrap();
    let url = format!("rediss+cluster://:{password}@localhost:{tls_port}");
    app.instances[0].set("REDIS_CA_FILE", &authority);
    app.restart_with("REDIS_URL", &url).await;
    app.stores.gates.redis = seckill::infra::redis::Redis::new(&node.url.parse().unwrap()).unwrap();

    // A new cluster is down for its first seconds.
    app.allow_retries();
    app.order(app.voucher(1).await, "ann").await;
    let channel = app.stores.gates.keys.stored_channel();
    until(async || {
        ensure!(node.ask::<(String, u32)>(&["PUBSUB", "NUMSUB", &channel]).await?.1 == 1);
        Ok(())
    })
    .await;
    app.finish().await;
}

#[tokio::test]
async fn on_a_host_that_grants_and_publishes_every_table_ours_are_closed_and_the_sale_runs() {
    let mut app = TestApp::builder().own_postgres().lay_out().await;
    let host = "CREATE ROLE anon; ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON TABLES TO anon;
        ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO anon, PUBLIC; CREATE TABLE theirs (id int PRIMARY KEY);
        CREATE PUBLICATION everything FOR ALL TABLES";
    app.sql(host).await.unwrap();
    app.start_instances().await;
    // As a restored dump has it.
    app.sql("GRANT ALL ON api_keys TO anon").await.unwrap();
    app.restart_with("ROLE", "all").await;
    app.redeem(&app.paid(app.voucher(1).await, "ann", 1).await.1, "r").await.is(200);
    assert_eq!(app.read("/admin/events").await["data"].as_array().unwrap().len(), 3);

    let names = async |condition: &str| {
        let query = format!(
            "SELECT relname::text FROM pg_class WHERE relnamespace = 'public'::regnamespace AND {condition}"
        );
        sqlx::query_scalar::<_, String>(sqlx::AssertSqlSafe(query))
            .fetch_all(&app.stores.db)
            .await
            .unwrap()
    };
    assert_eq!(
        names("EXISTS (SELECT FROM aclexplode(relacl) WHERE grantee <> relowner)").await,
        ["theirs"]
    );
    let has_no_key = "relkind = 'r' AND relreplident = 'd' AND oid NOT IN (SELECT indrelid FROM pg_index WHERE indisprimary)";
    assert_eq!(names(has_no_key).await, [""; 0]);
    app.finish().await;
}

#[tokio::test]
async fn a_managed_redis_that_allows_only_its_own_keys_and_no_config_sells() {
    let mut app = TestApp::builder().lay_out().await;
    let own = format!("{}:*", app.stores.gates.keys.namespace());
    // It may not even publish.
    let keys = format!("~{own}");
    let rules = ["ACL", "SETUSER", "shop", "on", ">p@ss/word", &keys, "+@all", "-@dangerous"];
    app.redis.nodes[0].ask::<()>(&rules).await.unwrap();
    let url = format!("redis://shop:p%40ss%2Fword@127.0.0.1:{}", app.redis.nodes[0].port);
    app.restart_with("REDIS_URL", &url).await;

    crate::api::buying::the_last_unit_goes_to_one_of_200(&app).await;
    let doctor = app.run(&["doctor", "--redis-url", &url]).await;
    assert!(
        doctor.status.success() && text(&doctor.stdout).contains("denies CONFIG"),
        "{doctor:?}"
    );
    app.finish().await;
}

#[tokio::test]
#[ignore = "needs Valkey: scripts/test --all"]
async fn sales_on_valkey() {
    let app = TestApp::builder().valkey().start().await;
    assert!(
        app.redis.nodes[0]
            .ask::<String>(&["INFO", "server"])
            .await
            .unwrap()
            .contains("valkey_version")
    );
    crate::api::buying::sales(&app).await;
    app.finish().await;
}

#[tokio::test]
async fn the_doctor_names_each_risk_and_its_remedy() {
    let mut app = TestApp::builder().instances(1).redis(RedisSetup::Sentinel).start().await;
    let primary = &app.redis.nodes[0];
    for (setting, risky, safe) in
        [("maxmemory-policy", "volatile-lru", "noeviction"), ("min-replicas-to-write", "0", "1")]
    {
        primary.ask::<()>(&["CONFIG", "SET", setting, risky]).await.unwrap();
        let doctor = app.run(&["doctor"]).await;
        let report = text(&doctor.stdout);
        assert_eq!(
            (doctor.status.code(), report.matches("risk:").count()),
            (Some(1), 1),
            "{report}"
        );
        assert!(report.contains(&format!("`{setting} {safe}`")), "{report}");
        primary.ask::<()>(&["CONFIG", "SET", setting, safe]).await.unwrap();
    }
    assert!(
        text(&app.run(&["doctor", "--redis-replica-acks=3"]).await.stdout)
            .contains("nobody can win")
    );

    primary.ask::<()>(&["ACL", "SETUSER", "default", "-wait"]).await.unwrap();
    assert!(text(&app.run(&["doctor"]).await.stdout).contains("WAIT fails"));
    primary.ask::<()>(&["ACL", "SETUSER", "default", "+wait"]).await.unwrap();

    app.restart_with("REDIS_REPLICA_ACKS", "0").await;
    app.until_logged("Leave SECKILL_REDIS_REPLICA_ACKS unset").await;
    app.finish().await;
}
