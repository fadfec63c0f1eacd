//! A Postgres URL, read as libpq reads it. sqlx knows one host, and means other things by some
//! parameters.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use super::schema;
use super::tunnel::Tunnels;
use crate::infra::hosts::MultiHostUrl;

const FORM: &str = "must look like postgres://user:password@host/database";
/// Each of these may be a list, with an item for each server.
const PLACES: [&str; 3] = ["host", "hostaddr", "port"];
const PASSED_ON: [&str; 8] = [
    "dbname",
    "user",
    "password",
    "options",
    "statement-cache-capacity",
    "sslmode",
    "sslcert",
    "sslkey",
];
/// Other names for libpq's parameters, and the variables that stand in for them.
const ALIASES: [(&str, &[&str], &str); 12] = [
    ("sslmode", &["ssl-mode"], "PGSSLMODE"),
    ("sslrootcert", &["ssl-root-cert", "ssl-ca"], "PGSSLROOTCERT"),
    ("sslcert", &["ssl-cert"], "PGSSLCERT"),
    ("sslkey", &["ssl-key"], "PGSSLKEY"),
    ("channel_binding", &[], "PGCHANNELBINDING"),
    ("gssencmode", &[], "PGGSSENCMODE"),
    ("sslcertmode", &[], "PGSSLCERTMODE"),
    ("requiressl", &[], "PGREQUIRESSL"),
    ("require_auth", &[], "PGREQUIREAUTH"),
    ("requirepeer", &[], "PGREQUIREPEER"),
    ("sslcrl", &[], "PGSSLCRL"),
    ("sslcrldir", &[], "PGSSLCRLDIR"),
];
/// Each asks for a safeguard that we lack, unless it has one of these values.
const SAFEGUARDS: [(&str, &[&str]); 9] = [
    ("channel_binding", &["prefer", "disable"]),
    ("gssencmode", &["prefer", "disable"]),
    ("sslcertmode", &["allow"]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("requiressl", &["0"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("sslcrl", &[]),
    ("sslcrldir", &[]),
];

#[derive(Clone)]
pub struct PostgresUrl {
    /// Never empty.
    pub(super) servers: Vec<PgConnectOptions>,
    /// If `sslrootcert` is a file.
    pub(super) tunnels: Option<Arc<Tunnels>>,
    /// The names of the parameters that have no effect.
    pub ignored: Vec<String>,
}

impl PostgresUrl {
    /// Where a pool points before the primary is known. It must not go round a tunnel.
    pub(super) fn until_found(&self) -> PgConnectOptions {
        let first = self.servers[0].clone();
        if self.tunnels.is_some() { first.socket("\0seckill") } else { first }
    }
}

type Parameters = BTreeMap<String, String>;

impl FromStr for PostgresUrl {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let base = MultiHostUrl::split(base).context(FORM)?;
        let mut parameters: Parameters =
            url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        // Any other name is most likely the rest of a password, and must not be shown.
        let is_name =
            |name: &String| name.chars().all(|c| c.is_alphanumeric() || "_-.[]".contains(c));
        ensure!(parameters.keys().all(is_name), "{FORM}; percent-encode the password");

        match parameters.remove("target_session_attrs").as_deref() {
            None | Some("any" | "read-write" | "primary") => {}
            Some(_) => {
                bail!("needs a server that takes writes: use target_session_attrs=read-write")
            }
        }
        if parameters.remove("ssl").is_some_and(|is_wanted| is_wanted == "true") {
            parameters.entry("sslmode".into()).or_insert("require".into());
        }
        for (name, aliases, variable) in ALIASES {
            let given = aliases.iter().filter_map(|alias| parameters.remove(*alias)).last();
            if let Some(value) = given.or_else(|| std::env::var(variable).ok()) {
                parameters.entry(name.into()).or_insert(value);
            }
        }
        for (name, harmless) in SAFEGUARDS {
            ensure!(
                parameters
                    .remove(name)
                    .is_none_or(|value| value.is_empty() || harmless.contains(&value.as_str())),
                "asks for `{name}`, which seckill cannot give; take it out, and have the server checked with sslmode=verify-full"
            );
        }
        let (tunnels, mut ignored) = translate_tls(&mut parameters)?;
        let places = PLACES.map(|name| (name, parameters.remove(name).unwrap_or_default()));
        let (passed_on, unknown): (Parameters, Parameters) =
            (parameters.into_iter()).partition(|(name, _)| {
                PASSED_ON.contains(&name.as_str()) || name.starts_with("options[")
            });
        ignored.extend(unknown.into_keys());

        let lists = places.each_ref().map(|(name, list)| (*name, Vec::from_iter(list.split(','))));
        let count = lists.iter().map(|(_, list)| list.len()).fold(base.hosts.len(), usize::max);
        let server = |index| {
            let host = nth(&base.hosts, index, count)?;
            // The URL parser wants a host after credentials, and the parameter will replace it.
            let is_named_later = host.is_empty() && !places[0].1.is_empty();
            let host = if is_named_later { "localhost" } else { host };
            let mut url = Url::parse(&base.with_host(host)).context(FORM)?;
            ensure!(matches!(url.scheme(), "postgres" | "postgresql"), FORM);
            url.query_pairs_mut().extend_pairs(&passed_on);
            for (name, list) in &lists {
                match nth(list, index, count)? {
                    "" => {}
                    value => drop(url.query_pairs_mut().append_pair(name, value)),
                }
            }
            options(&url)
        };
        Ok(Self {
            servers: (0..count).map(server).collect::<Result<_, _>>()?,
            tunnels: tunnels.map(Arc::new),
            ignored,
        })
    }
}

/// A lone item stands for every server.
fn nth<'a>(list: &[&'a str], index: usize, count: usize) -> anyhow::Result<&'a str> {
    ensure!([1, count].contains(&list.len()), "must have as many ports as hosts, or one for all");
    Ok(list[index % list.len()])
}

/// Also returns the names of the parameters that it has dropped.
fn translate_tls(parameters: &mut Parameters) -> anyhow::Result<(Option<Tunnels>, Vec<String>)> {
    let (mode, root) = (
        parameters.get("sslmode").map(|mode| mode.to_lowercase()),
        parameters.remove("sslrootcert"),
    );
    let (root, checks_name) = match (root.as_deref(), mode.as_deref()) {
        (None, Some("verify-ca")) => bail!(
            "has sslmode=verify-ca, which any public certificate passes; add sslrootcert=FILE, or use verify-full"
        ),
        (None, _) => return Ok((None, Vec::new())),
        (Some("system"), None | Some("verify-full")) => {
            parameters.insert("sslmode".into(), "verify-full".into());
            return Ok((None, Vec::new()));
        }
        (Some("system"), _) => bail!("has sslrootcert=system, which needs sslmode=verify-full"),
        (Some(_), Some("disable")) => return Ok((None, vec!["sslrootcert".into()])),
        (Some(root), mode) => (root, mode == Some("verify-full")),
    };
    let own = parameters.get("sslcert").zip(parameters.get("sslkey"));
    let tunnels = Tunnels::new(root, checks_name, own)
        .context("has an sslrootcert, sslcert or sslkey that cannot be read")?;
    Ok((Some(tunnels), Vec::new()))
}

fn options(url: &Url) -> anyhow::Result<PgConnectOptions> {
    let options = PgConnectOptions::from_url(url).map_err(|error| anyhow!("{FORM}: {error}"))?;
    // An upgrade tells the releases apart by this name.
    let name = format!("seckill, format {}", schema::FORMAT);
    // PgBouncer refuses a client that asks for more digits, and no column has a float.
    Ok(options.application_name(&name).extra_float_digits(None).disable_statement_logging())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> String {
        let describe = |server: &PgConnectOptions| {
            format!("{}:{} {:?}", server.get_host(), server.get_port(), server.get_ssl_mode())
        };
        match url.parse::<PostgresUrl>() {
            Ok(url) => {
                Vec::from_iter(url.servers.iter().map(describe).chain(url.ignored)).join(", ")
            }
            Err(error) => format!("{error:#}"),
        }
    }

    #[test]
    fn a_url_means_what_it_does_to_libpq() {
        for (rest, meaning) in [
            ("a,b:6432/db?target_session_attrs=read-write", "a:5432 Prefer, b:6432 Prefer"),
            ("/db?host=a,b&port=7", "a:7 Prefer, b:7 Prefer"),
            ("/db?host=a,b&port=7,8", "a:7 Prefer, b:8 Prefer"),
            ("a/db?sslrootcert=system", "a:5432 VerifyFull"),
            ("a/db?sslmode=require", "a:5432 Require"),
            ("a/db?ssl=true", "a:5432 Require"),
            ("a/db?sslmode=disable&sslrootcert=absent.pem", "a:5432 Disable, sslrootcert"),
            ("a/db?channel_binding=prefer&connect_timeout=9", "a:5432 Prefer, connect_timeout"),
        ] {
            assert_eq!(read(&format!("postgresql://u:hunter2@{rest}")), meaning);
        }
    }

    #[test]
    fn a_url_that_cannot_work_is_refused_with_the_cause_and_without_the_password() {
        for (rest, cause) in [
            ("hunter2@a/db?target_session_attrs=standby", "takes writes"),
            ("hunter2@a/db?sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
            ("hunter2@a/db?sslrootcert=absent.pem&sslmode=verify-full", "cannot be read"),
            ("hunter2@a/db?ssl-ca=Cargo.toml&sslmode=require", "cannot be read"),
            ("hunter2@a/db?sslmode=Verify-CA", "add sslrootcert"),
            (
                "hunter2@a/db?channel_binding=require",
                "`channel_binding`, which seckill cannot give",
            ),
            ("hunter2@a/db?gssencmode=require", "cannot give"),
            ("hunter2@a/db?sslcrl=revoked.pem", "cannot give"),
            ("hunter2@a/db?require_auth=scram-sha-256", "cannot give"),
            ("hunter2@/db?host=a,b,c&port=1,2", "as many ports"),
            ("1?hunter2@a/db", "percent-encode"),
        ] {
            let refusal = read(&format!("postgres://u:{rest}"));
            assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
