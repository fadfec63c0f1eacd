//! Scoped keys, an identity provider's tokens, and browsers on other origins.

use std::sync::{Arc, Mutex};

use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{
    self, EcdsaKeyPair, Ed25519KeyPair, KeyPair as _, RsaPublicKeyComponents,
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};

use crate::api::commands::text;
use crate::support::*;

#[tokio::test]
async fn a_key_from_the_settings_has_its_scopes_and_is_logged_by_name() {
    let [till, bank] = ["a:till-secret", "bank-secret"].map(long);
    let keys = format!("till:redeem:{till},\n bank:payments+read:{bank}");
    let app = TestApp::builder().instances(1).set("API_KEYS", keys).start().await;
    for (route, allowed) in [
        ("POST /admin/redemptions", &till),
        ("POST /admin/orders/1/refund", &bank),
        ("GET /admin/events", &bank),
    ] {
        for key in [&till, &bank] {
            let status = app.request(0, route).bearer_auth(key).answer().await.status;
            assert_eq!((status == 403, status == 401), (key != allowed, false), "{key} at {route}");
        }
    }
    let logs = app.logs();
    assert!(
        logs.lines()
            .any(|line| line.contains("/orders/1/refund") && line.contains(r#""key":"bank""#))
    );
    assert!(!logs.contains("-secret"));
    app.admin("POST /admin/keys", json!({"name": "till", "scopes": ["redeem"], "shop_id": "east"}))
        .await
        .problem(409, "key_name_taken");

    for (setting, cause) in [
        (format!("--jwt-secret={}", &till[..31]), "SECKILL_JWT_SECRET must have 32 bytes"),
        (format!("--admin-key={}", &till[..31]), "the key `admin` must have 32 bytes"),
        (format!("--api-keys=desk:read:{}", &till[..31]), "the key `desk` must have 32 bytes"),
        (format!("--api-keys=till:redeem:{till},till:redeem:{bank}"), "two keys are called `till`"),
    ] {
        let refusal = app.run(&["serve", "--listen=127.0.0.1:0", &setting]).await.stderr;
        assert!(
            text(&refusal).contains(cause) && !text(&refusal).contains("-secret"),
            "{}",
            text(&refusal)
        );
    }
    app.finish().await;
}

#[tokio::test]
async fn a_token_that_is_anonymous_for_refreshing_or_for_someone_else_buys_nothing() {
    let mut app = TestApp::builder().instances(1).start().await;
    let refusal = async |app: &TestApp, claims: Value| {
        let token =
            app.credentials.token_with("ann", serde_json::from_value(claims).unwrap()).unwrap();
        app.request(0, "GET /orders").bearer_auth(token).answer().await.body["detail"]
            .as_str()
            .unwrap_or("none")
            .to_owned()
    };
    for (claims, cause) in [
        (json!({"is_anonymous": true}), "anonymous"),
        (json!({"firebase": {"sign_in_provider": "anonymous"}}), "anonymous"),
        (json!({"typ": "Refresh"}), "refreshing"),
        (json!({"type": "refresh"}), "refreshing"),
        (json!({"token_type": "refresh_token"}), "refreshing"),
        (json!({"token_use": "refresh"}), "refreshing"),
        (json!({"aud": "newsletter"}), "set to none"),
        (
            json!({"is_anonymous": false, "firebase": {"sign_in_provider": "phone"}, "token_use": "access", "iss": "x"}),
            "none",
        ),
    ] {
        assert!(refusal(&app, claims.clone()).await.contains(cause), "{claims}");
    }
    assert!(app.logs().contains("SECKILL_JWT_AUDIENCE"));

    app.instances[0].set("JWT_ISSUER", "shop");
    app.restart_with("JWT_AUDIENCE", "site, app").await;
    for (claims, cause) in [
        (json!({"aud": "app"}), "the token's `iss` is missing"),
        (json!({"iss": "other", "aud": "app"}), "the token is from another issuer"),
        (json!({"iss": "shop"}), "the token's `aud` is missing"),
        (json!({"iss": "shop", "aud": "newsletter"}), "the token is for another audience"),
        (json!({"iss": "shop", "aud": ["newsletter", "app"]}), "none"),
    ] {
        assert_eq!(refusal(&app, claims).await, cause);
    }
    let token =
        app.run(&["token", "ann", "--jwt-issuer=shop", "--jwt-audience=site,app"]).await.stdout;
    app.request(0, "GET /orders").bearer_auth(text(&token).trim()).answer().await.is(200);
    app.finish().await;
}

enum Key {
    Rsa(KeyPair, &'static str),
    Ec(EcdsaKeyPair, &'static str),
    Ed(Ed25519KeyPair),
}

impl Key {
    fn new(algorithm: &'static str) -> Self {
        let ec = |curve| Self::Ec(EcdsaKeyPair::generate(curve).unwrap(), algorithm);
        match algorithm {
            "ES256" => ec(&signature::ECDSA_P256_SHA256_FIXED_SIGNING),
            "ES384" => ec(&signature::ECDSA_P384_SHA384_FIXED_SIGNING),
            "EdDSA" => Self::Ed(Ed25519KeyPair::generate().unwrap()),
            _ => Self::Rsa(KeyPair::generate(KeySize::Rsa2048).unwrap(), algorithm),
        }
    }

    fn jwk(&self, id: &str) -> Value {
        match self {
            Self::Rsa(pair, _) => {
                let RsaPublicKeyComponents::<Vec<u8>> { n, e } = pair.public_key().into();
                json!({"kid": id, "kty": "RSA", "n": BASE64.encode(n), "e": BASE64.encode(e)})
            }
            Self::Ec(pair, algorithm) => {
                let point = &pair.public_key().as_ref()[1..];
                let ((x, y), curve) =
                    (point.split_at(point.len() / 2), algorithm.replace("ES", "P-"));
                json!({"kid": id, "kty": "EC", "crv": curve, "x": BASE64.encode(x), "y": BASE64.encode(y)})
            }
            Self::Ed(pair) => {
                json!({"kid": id, "kty": "OKP", "crv": "Ed25519", "x": BASE64.encode(pair.public_key())})
            }
        }
    }

    fn sign(&self, id: &str, claims: &Value) -> String {
        let algorithm = match self {
            Self::Rsa(_, algorithm) | Self::Ec(_, algorithm) => algorithm,
            Self::Ed(_) => "EdDSA",
        };
        let header = json!({"kid": id, "alg": algorithm});
        let signed =
            format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        let (random, message) = (aws_lc_rs::rand::SystemRandom::new(), signed.as_bytes());
        let signature = match self {
            Self::Rsa(pair, _) => {
                let padding = if algorithm == "PS256" {
                    &signature::RSA_PSS_SHA256
                } else {
                    &signature::RSA_PKCS1_SHA256
                };
                let mut signature = vec![0; 256];
                pair.sign(padding, &random, message, &mut signature).map(|()| signature).unwrap()
            }
            Self::Ec(pair, _) => pair.sign(&random, message).unwrap().as_ref().to_vec(),
            Self::Ed(pair) => pair.sign(message).as_ref().to_vec(),
        };
        format!("{signed}.{}", BASE64.encode(signature))
    }
}

#[tokio::test]
async fn every_algorithm_buys_with_another_audience_claim_but_no_anonymous_visitor() {
    let keys = ["RS256", "PS256", "ES256", "ES384", "EdDSA"].map(|name| (name, Key::new(name)));
    let document = json!({"keys": keys.each_ref().map(|(name, key)| key.jwk(name))}).to_string();
    let provider = Receiver::start(move |_| (200, document.clone())).await;
    let app =
        TestApp::builder().instances(1).set("JWKS_URL", &provider.url).set("JWT_ISSUER", "pool");
    let app = app.set("JWT_AUDIENCE", "sale").set("JWT_AUDIENCE_CLAIM", "client_id");
    let app = app.start().await;
    let route = format!("POST /vouchers/{}/orders", app.voucher(9).await);
    let token = |(name, key): &(&str, Key), more: Value| {
        let mut claims = json!({"sub": name, "exp": 9_999_999_999_u64, "iss": "pool"});
        claims.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        key.sign(name, &claims)
    };
    let anonymous = json!({"client_id": "sale", "is_anonymous": true});

    for key in &keys {
        let buy = |more| app.request(0, &route).bearer_auth(token(key, more)).answer();
        for (claims, cause) in [
            (json!({"aud": "sale"}), "`client_id` is missing"),
            (json!({"client_id": "other"}), "another audience"),
            (anonymous.clone(), "anonymous"),
        ] {
            assert!(buy(claims).await.problem(401, "unauthorized").text.contains(cause), "{cause}");
        }
        buy(json!({"client_id": "sale", "aud": "other", "is_anonymous": false})).await.is(202);
    }
    app.finish().await;
}

#[tokio::test]
async fn a_providers_tokens_buy_through_a_key_rotation_and_an_outage() {
    let (rsa, ec, next) = (Key::new("RS256"), Key::new("ES256"), Key::new("ES256"));
    let published =
        Arc::new(Mutex::new(json!({"keys": [{"kty": "unheard of"}, rsa.jwk("r"), ec.jwk("e")]})));
    let document = published.clone();
    let provider = Receiver::start(move |_| (200, document.lock().unwrap().to_string())).await;
    let app = TestApp::builder().instances(1).set("JWKS_URL", &provider.url);
    let app =
        app.set("JWT_ISSUER", "https://login.example").set("JWT_AUDIENCE", "sale").start().await;
    let voucher = app.voucher(9).await;
    let buy = |token: String| {
        app.request(0, &format!("POST /vouchers/{voucher}/orders")).bearer_auth(token).answer()
    };
    let claims = |user| json!({"sub": user, "exp": 9_999_999_999_u64, "iss": "https://login.example", "aud": ["x", "sale"]});

    buy(rsa.sign("r", &claims("ann"))).await.is(202);
    buy(ec.sign("e", &claims("bob"))).await.is(202);
    app.buy(0, voucher, "by the secret").answer().await.is(202);
    buy(next.sign("e", &claims("forger"))).await.problem(401, "unauthorized");
    for (claim, value) in [
        ("iss", json!("https://other.example")),
        ("aud", json!("x")),
        ("aud", Value::Null),
        ("iss", Value::Null),
    ] {
        let mut wrong = claims("cy");
        wrong[claim] = value;
        wrong.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        buy(ec.sign("e", &wrong)).await.problem(401, "unauthorized");
    }

    *published.lock().unwrap() = json!({"keys": [next.jwk("n")]});
    buy(next.sign("n", &claims("dee"))).await.is(202);
    let fetches = provider.requests().len();
    for withdrawn in
        futures_util::future::join_all((0..200).map(|_| buy(ec.sign("e", &claims("eve"))))).await
    {
        withdrawn.problem(401, "unauthorized");
    }
    assert!(provider.requests().len() - fetches < 20);

    *published.lock().unwrap() = json!("out of order");
    buy(next.sign("newer", &claims("fay"))).await.problem(503, "unavailable");
    buy(next.sign("n", &claims("fay"))).await.is(202);
    app.finish().await;
}

#[tokio::test]
async fn the_shops_pages_may_buy_and_read_the_headers() {
    let app = TestApp::builder()
        .instances(1)
        .set("CORS_ORIGINS", "HTTPS://Shop.example:443/, http://b.example")
        .start()
        .await;
    let voucher = app.voucher(1).await;
    let preflight = |origin| {
        let request =
            app.request(0, &format!("OPTIONS /vouchers/{voucher}/orders")).header("Origin", origin);
        request
            .header("Access-Control-Request-Method", "POST")
            .header("Access-Control-Request-Headers", "authorization,prefer")
            .answer()
    };
    let allowed = preflight("https://shop.example").await.is(200);
    assert_eq!(allowed.header("access-control-allow-origin"), "https://shop.example");
    assert_eq!(allowed.header("access-control-allow-headers"), "authorization,prefer");
    assert_eq!(preflight("https://other.example").await.header("access-control-allow-origin"), "");

    for user in ["winner", "loser"] {
        let answer =
            app.buy(0, voucher, user).header("Origin", "https://shop.example").answer().await;
        assert!(answer.header("access-control-expose-headers").starts_with("location,retry-after"));
    }
    app.finish().await;
}
