//! Where a shop's webhooks may go. A shop chooses its URL and its DNS, and must not reach the service's own network.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

pub(super) const NOT_PUBLIC: &str = "its address is not public, nor in SECKILL_WEBHOOK_NETWORKS";

/// What IANA's registries of special addresses do not call globally reachable, with multicast. Of IPv6, all
/// but 2000::/3 is left out, and within that what can wrap an IPv4 address.
static SPECIAL: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24
     192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
     ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20"
        .split_whitespace()
        .filter_map(|network| network.parse().ok())
        .collect()
});

/// The public ones, and these.
#[derive(Clone, Default)]
pub struct Networks(pub Arc<[IpNet]>);

impl Networks {
    fn allow(&self, address: IpAddr) -> bool {
        let is_in = |networks: &[IpNet]| {
            networks.iter().any(|network| network.contains(&address.to_canonical()))
        };
        is_in(&self.0) || !is_in(&SPECIAL)
    }

    /// A name is checked each time that it is looked up, since its answer can change.
    pub fn may_name(&self, url: &Url) -> bool {
        match url.host() {
            Some(Host::Ipv4(address)) => self.allow(address.into()),
            Some(Host::Ipv6(address)) => self.allow(address.into()),
            Some(Host::Domain(_)) => true,
            None => false,
        }
    }
}

impl Resolve for Networks {
    fn resolve(&self, name: Name) -> Resolving {
        let networks = self.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<SocketAddr> =
                found.filter(|found| networks.allow(found.ip())).collect();
            if allowed.is_empty() {
                Err(NOT_PUBLIC.into())
            } else {
                Ok(Box::new(allowed.into_iter()) as Addrs)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_public_address_is_allowed_however_it_is_written() {
        let may_name = |networks: &Networks, host| {
            networks.may_name(&format!("http://{host}/").parse().unwrap())
        };
        let (public, with_ten) =
            (Networks::default(), Networks(["10.1.0.0/16".parse().unwrap()].into()));
        assert_eq!(SPECIAL.len(), 21);
        for host in
            "1.2.3.4 172.32.0.1 100.128.0.1 [2600::1] [::ffff:1.2.3.4] shop.example".split(' ')
        {
            assert!(may_name(&public, host), "{host}");
        }
        let special = "127.0.0.1 127.1 2130706433 0x7f.1 0.0.0.0 10.2.0.1 172.31.0.1 192.168.0.1 169.254.0.1 100.64.0.1 \
            255.255.255.255 [::1] [::] [::ffff:10.2.0.1] [::10.2.0.1] [64:ff9b::10.2.0.1] [2002:a02:1::] [fd00::1] [fe80::1]";
        for host in special.split(' ') {
            assert!(!may_name(&public, host) && !may_name(&with_ten, host), "{host}");
        }
        assert!(may_name(&with_ten, "10.1.2.3") && !may_name(&public, "10.1.2.3"));
    }
}
