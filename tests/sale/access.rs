//! Scoped keys, an identity provider's tokens, and browsers on other origins.

use std::sync::{Arc, Mutex};

use aws_lc_rs::rsa::{KeyPair, KeySize};
use aws_lc_rs::signature::{self, EcdsaKeyPair, KeyPair as _, RsaPublicKeyComponents};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};

use crate::support::*;

#[tokio::test]
async fn a_key_may_do_only_what_its_scope_allows_and_is_logged_by_name() {
    let keys = "till:redeem:old:secret, till:redeem:new-secret\nbank:payments:pay-secret,board:read:read-secret";
    let app = TestApp::builder().instances(1).set("API_KEYS", keys).start().await;
    for (route, allowed) in [
        ("POST /admin/redemptions", &["old:secret", "new-secret"][..]),
        ("POST /admin/orders/1/pay", &["pay-secret"]),
        ("POST /admin/orders/1/refund", &["pay-secret"]),
        ("GET /admin/payments", &["pay-secret", "read-secret"]),
        ("GET /admin/orders", &["read-secret"]),
        ("GET /admin/orders.csv", &["read-secret"]),
        ("GET /admin/events", &["read-secret"]),
        ("POST /admin/vouchers", &[]),
        ("PATCH /admin/vouchers/1", &[]),
        ("POST /admin/deliveries/1/retry", &[]),
    ] {
        for key in ["old:secret", "new-secret", "pay-secret", "read-secret"] {
            let status = app.request(0, route).bearer_auth(key).answer().await.status;
            assert_eq!(
                (status == 403, status == 401),
                (!allowed.contains(&key), false),
                "{key} at {route}"
            );
        }
    }
    let logs = app.logs();
    assert!(
        logs.lines()
            .any(|line| line.contains("/orders/1/refund") && line.contains(r#""key":"bank""#))
    );
    assert!(!logs.contains("-secret"));
    app.finish().await;
}

enum Key {
    Rsa(KeyPair),
    Ec(EcdsaKeyPair),
}

impl Key {
    fn ec() -> Self {
        Self::Ec(EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap())
    }

    fn jwk(&self, id: &str) -> Value {
        match self {
            Self::Rsa(pair) => {
                let RsaPublicKeyComponents::<Vec<u8>> { n, e } = pair.public_key().into();
                json!({"kid": id, "kty": "RSA", "n": BASE64.encode(n), "e": BASE64.encode(e)})
            }
            Self::Ec(pair) => {
                let (x, y) = pair.public_key().as_ref()[1..].split_at(32);
                json!({"kid": id, "kty": "EC", "crv": "P-256", "x": BASE64.encode(x), "y": BASE64.encode(y)})
            }
        }
    }

    fn sign(&self, id: &str, claims: &Value) -> String {
        let header =
            json!({"kid": id, "alg": if matches!(self, Self::Rsa(_)) { "RS256" } else { "ES256" }});
        let signed =
            format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(claims.to_string()));
        let random = aws_lc_rs::rand::SystemRandom::new();
        let mut signature = vec![0; 256];
        match self {
            Self::Rsa(pair) => pair
                .sign(&signature::RSA_PKCS1_SHA256, &random, signed.as_bytes(), &mut signature)
                .unwrap(),
            Self::Ec(pair) => {
                signature = pair.sign(&random, signed.as_bytes()).unwrap().as_ref().to_vec()
            }
        }
        format!("{signed}.{}", BASE64.encode(signature))
    }
}

#[tokio::test]
async fn a_providers_tokens_buy_through_a_key_rotation_and_an_outage() {
    let (rsa, ec, next) =
        (Key::Rsa(KeyPair::generate(KeySize::Rsa2048).unwrap()), Key::ec(), Key::ec());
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
