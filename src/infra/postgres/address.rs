//! A Postgres URL, read as libpq reads it. sqlx knows one host, and means other things by some
//! parameters.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, anyhow, bail, ensure};
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use super::schema;
use crate::infra::hosts::MultiHostUrl;

const FORM: &str = "must look like postgres://user:password@host/database";
/// Each of these may be a list, with an item for each server.
const PLACES: [&str; 3] = ["host", "hostaddr", "port"];
const PASSED_ON: [&str; 14] = [
    "dbname",
    "user",
    "password",
    "options",
    "statement-cache-capacity",
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "ssl-mode",
    "ssl-root-cert",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
];

#[derive(Clone)]
pub struct PostgresUrl {
    /// Never empty.
    pub(super) servers: Vec<PgConnectOptions>,
    /// The names of the parameters that have no effect.
    pub ignored: Vec<String>,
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
        let mut ignored = translate_tls(&mut parameters)?;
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
        Ok(Self { servers: (0..count).map(server).collect::<Result<_, _>>()?, ignored })
    }
}

/// A lone item stands for every server.
fn nth<'a>(list: &[&'a str], index: usize, count: usize) -> anyhow::Result<&'a str> {
    ensure!([1, count].contains(&list.len()), "must have as many ports as hosts, or one for all");
    Ok(list[index % list.len()])
}

/// Returns the names of the parameters that it has dropped.
fn translate_tls(parameters: &mut Parameters) -> anyhow::Result<Vec<String>> {
    let mode = parameters.get("sslmode").cloned();
    let Some(root) = parameters.remove("sslrootcert") else { return Ok(Vec::new()) };
    let mode = match (root.as_str(), mode.as_deref()) {
        ("system", None | Some("verify-full")) => "verify-full",
        ("system", Some(_)) => bail!("has sslrootcert=system, which needs sslmode=verify-full"),
        (_, Some(mode @ ("verify-ca" | "verify-full"))) => {
            std::fs::metadata(&root).context("has an sslrootcert that cannot be read")?;
            mode
        }
        (_, Some("require")) if std::fs::exists(&root)? => "verify-ca",
        // The mode may come from the environment.
        (_, None) => {
            parameters.insert("sslrootcert".into(), root);
            return Ok(Vec::new());
        }
        _ => return Ok(vec!["sslrootcert".into()]),
    };
    parameters.insert("sslmode".into(), mode.into());
    parameters.extend((root != "system").then(|| ("sslrootcert".into(), root)));
    Ok(Vec::new())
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
            ("a/db?sslmode=require&sslrootcert=Cargo.toml", "a:5432 VerifyCa"),
            ("a/db?sslmode=require&sslrootcert=absent.pem", "a:5432 Require, sslrootcert"),
            (
                "a/db?channel_binding=require&connect_timeout=9",
                "a:5432 Prefer, channel_binding, connect_timeout",
            ),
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
            ("hunter2@/db?host=a,b,c&port=1,2", "as many ports"),
            ("1?hunter2@a/db", "percent-encode"),
        ] {
            let refusal = read(&format!("postgres://u:{rest}"));
            assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
