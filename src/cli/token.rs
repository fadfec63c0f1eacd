use std::io::{BufWriter, Write};
use std::time::Duration;

use anyhow::anyhow;
use secrecy::{ExposeSecret, SecretString};

use super::claims::{self, Claim};
use crate::domain::UserId;
use crate::service::settings::{items, secret};
use crate::token::Signer;

#[derive(clap::Args)]
pub struct TokenArgs {
    /// The buyer's id; with --count, the start of each id
    #[arg(default_value = "user", required_unless_present = "count")]
    user: String,

    /// Print this many, one a line, for USER-1 to USER-N
    #[arg(long, value_name = "N")]
    count: Option<u32>,

    /// A further claim, such as tier=gold or app_metadata.new_user=true. Repeat a name for a list
    #[arg(long = "claim", value_name = "NAME=VALUE")]
    claims: Vec<Claim>,

    /// How long a token is valid
    #[arg(long, default_value_t = 86_400, value_name = "SECONDS")]
    expires_in: u32,

    /// The secret that the instances check tokens with
    #[arg(long, env = "SECKILL_JWT_SECRET", hide_env_values = true, value_parser = secret, value_name = "SECRET")]
    jwt_secret: SecretString,

    /// The claim that names the buyer
    #[arg(long, env = "SECKILL_JWT_USER_CLAIM", default_value = "sub", value_name = "CLAIM")]
    jwt_user_claim: String,

    /// The `iss` that the instances ask for
    #[arg(long, env = "SECKILL_JWT_ISSUER", value_name = "ISSUER")]
    jwt_issuer: Option<String>,

    /// The audience that they ask for, or the first of several
    #[arg(long, env = "SECKILL_JWT_AUDIENCE", value_name = "AUDIENCE")]
    jwt_audience: Option<SecretString>,

    /// The claim that names it
    #[arg(long, env = "SECKILL_JWT_AUDIENCE_CLAIM", default_value = "aud", value_name = "CLAIM")]
    jwt_audience_claim: String,
}

pub fn run(args: &TokenArgs) -> anyhow::Result<()> {
    let signer = Signer::new(args.jwt_secret.expose_secret(), &args.jwt_user_claim)?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    let (mut claims, lifetime) =
        (claims::of_token(&args.claims)?, Duration::from_secs(args.expires_in.into()));
    let asked_for = [
        ("iss", args.jwt_issuer.as_deref()),
        (&args.jwt_audience_claim, items(&args.jwt_audience).next()),
    ];
    for (claim, value) in asked_for.into_iter().filter_map(|(claim, value)| Some((claim, value?))) {
        claims.entry(claim.trim()).or_insert(value.trim().into());
    }
    for number in 1..=args.count.unwrap_or(1) {
        let user = if args.count.is_some() {
            format!("{}-{number}", args.user)
        } else {
            args.user.clone()
        };
        user.parse::<UserId>().map_err(|invalid| anyhow!("the user's id {invalid}"))?;
        writeln!(out, "{}", signer.sign_with(&user, lifetime, claims.clone())?)?;
    }
    Ok(out.flush()?)
}
