use std::fmt;
use std::str::FromStr;

use redis::{Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, TlsCertificates};

/// Where a Redis deployment is. Passwords are percent-encoded, and `rediss` means TLS.
///
/// ```text
/// redis://[user:password@]host[:port][/db]
/// redis+sentinel://[user:password@]host[:port],host[:port]/service[/db][?sentinel_password=…]
/// redis+cluster://[user:password@]host[:port],host[:port]
/// ```
///
/// The credentials are the data nodes'. Sentinels take `sentinel_username` and `sentinel_password`.
#[derive(Clone)]
pub struct RedisUrl {
    pub(super) topology: Topology,
    /// The servers named in the URL, with the credentials that they need.
    pub(super) seeds: Vec<ConnectionInfo>,
    data_node: ConnectionInfo,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Topology {
    Standalone,
    Sentinel { service: String },
    Cluster,
}

/// Says what is wrong with a URL without repeating it, since it may hold a password.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidRedisUrl(&'static str);

impl RedisUrl {
    /// Whether the two are the same deployment, as far as their addresses show.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let shared = |seed: &ConnectionInfo| other.seeds.iter().any(|s| s.addr() == seed.addr());
        self.topology == other.topology && self.seeds.iter().any(shared)
    }

    /// Trusts these authorities in place of the system's.
    pub(crate) fn trusting(mut self, pem: &str) -> redis::RedisResult<Self> {
        for node in self.seeds.iter_mut().chain([&mut self.data_node]) {
            if matches!(node.addr(), ConnectionAddr::TcpTls { .. }) {
                let trusted = TlsCertificates { client_tls: None, root_cert: Some(pem.into()) };
                *node =
                    Client::build_with_tls(node.clone(), trusted)?.get_connection_info().clone();
            }
        }
        Ok(self)
    }

    /// A managed Cluster announces addresses, and has certificates for its host name alone.
    pub(super) fn certificate_name(&self) -> Option<&str> {
        match (&self.topology, self.seeds.first()?.addr()) {
            (Topology::Cluster, ConnectionAddr::TcpTls { host, .. }) => Some(host),
            _ => None,
        }
    }

    /// How to reach a data node that discovery has named.
    pub(super) fn data_node_at(&self, host: String, port: u16) -> ConnectionInfo {
        let address = match self.data_node.addr() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => ConnectionAddr::TcpTls {
                host,
                port,
                insecure: *insecure,
                tls_params: tls_params.clone(),
            },
            _ => ConnectionAddr::Tcp(host, port),
        };
        self.data_node.clone().set_addr(address)
    }
}

impl FromStr for RedisUrl {
    type Err = InvalidRedisUrl;

    fn from_str(text: &str) -> Result<Self, InvalidRedisUrl> {
        const SCHEME: InvalidRedisUrl = InvalidRedisUrl(
            "must start with redis://, redis+sentinel:// or redis+cluster:// (rediss for TLS)",
        );
        let (scheme, rest) = text.trim().split_once("://").ok_or(SCHEME)?;
        let (scheme, kind) = scheme.split_once('+').unwrap_or((scheme, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));

        let (topology, db) = match (scheme, kind) {
            ("redis" | "rediss", "") => (Topology::Standalone, path),
            ("redis" | "rediss", "cluster") => (Topology::Cluster, path),
            ("redis" | "rediss", "sentinel") => match path.split_once('/').unwrap_or((path, "")) {
                ("", _) => return Err(InvalidRedisUrl("must end with the /service to follow")),
                (service, db) => (Topology::Sentinel { service: service.to_owned() }, db),
            },
            _ => return Err(SCHEME),
        };
        if topology == Topology::Standalone && hosts.contains(',') {
            return Err(InvalidRedisUrl(
                "several hosts need redis+sentinel:// or redis+cluster://",
            ));
        }

        let node = |credentials: &str, host: &str, db: &str| {
            format!("{scheme}://{credentials}{}/{db}", host.trim()).into_connection_info().map_err(
                |_| {
                    InvalidRedisUrl("has a bad host, port or database; percent-encode the password")
                },
            )
        };
        let seeds = hosts.split(',').map(|host| match topology {
            Topology::Sentinel { .. } if host.ends_with(']') || !host.contains(':') => {
                sign_in_to_sentinel(node("", &format!("{host}:26379"), "")?, query)
            }
            Topology::Sentinel { .. } => sign_in_to_sentinel(node("", host, "")?, query),
            _ if query.is_empty() => node(credentials, host, db),
            _ => Err(InvalidRedisUrl("takes no ?options; percent-encode the password")),
        });
        Ok(Self {
            seeds: seeds.collect::<Result<_, _>>()?,
            data_node: node(credentials, "discovered", db)?,
            topology,
        })
    }
}

fn sign_in_to_sentinel(
    sentinel: ConnectionInfo,
    query: &str,
) -> Result<ConnectionInfo, InvalidRedisUrl> {
    let mut login = sentinel.redis_settings().clone();
    for (option, value) in url::form_urlencoded::parse(query.as_bytes()) {
        login = match &*option {
            "sentinel_username" => login.set_username(value),
            "sentinel_password" => login.set_password(value),
            _ => return Err(InvalidRedisUrl("takes only sentinel_username and sentinel_password")),
        };
    }
    Ok(sentinel.set_redis_settings(login))
}

/// Shows no credentials.
impl fmt::Debug for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.seeds.iter().map(|seed| seed.addr().to_string()).collect();
        write!(f, "{:?} at {}", self.topology, hosts.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sentinels_and_data_nodes_each_get_their_own_credentials() {
        let text = "rediss+sentinel://app:p%40ss@a,b:7000/sale/2?sentinel_password=s%26";
        let url: RedisUrl = text.parse().unwrap();
        assert_eq!(format!("{url:?}"), r#"Sentinel { service: "sale" } at a:26379,b:7000"#);
        assert_eq!(url.seeds[1].redis_settings().password(), Some("s&"));

        let node = url.data_node_at("c".into(), 1);
        let login = node.redis_settings();
        assert_eq!(
            (login.username(), login.password(), login.db()),
            (Some("app"), Some("p@ss"), 2)
        );
        assert!(matches!(node.addr(), ConnectionAddr::TcpTls { port: 1, .. }));
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for text in [
            "localhost:6379",
            "http://:hunter2@a",
            "redis://:hunter2@a,b",
            "redis://:hunter2@a:port",
            "redis://:hunter2/x@a",
            "redis+sentinel://:hunter2@a",
            "redis+sentinel://a/sale?password=hunter2",
        ] {
            let error = text.parse::<RedisUrl>().unwrap_err().to_string();
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
