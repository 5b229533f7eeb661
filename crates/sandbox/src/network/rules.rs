//! Where the proxy may connect. No I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::uri::Authority;

use crate::{Error, Outside};

/// Cloud metadata services outside the link-local ranges: Alibaba, Azure, and AWS and Google over IPv6.
const METADATA: [IpAddr; 4] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// `None` is an open network, and an empty list is offline.
pub struct Rules(Option<Vec<Entry>>);

struct Entry {
    /// A whole name, or an ending that starts with a dot.
    name: String,
    port: Option<u16>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Refused,
    /// Allowed unless the name leads to an address that [`is_local`].
    IfNotLocal,
    /// The owner named this very host.
    Listed,
}

impl Outside {
    /// Refuses an entry that is no host.
    pub fn check(&self) -> Result<(), Error> {
        Rules::new(self).map(drop)
    }
}

impl Rules {
    pub fn new(outside: &Outside) -> Result<Self, Error> {
        Ok(Self(match outside {
            Outside::Open => None,
            Outside::Hosts(hosts) => Some(hosts.iter().map(|host| Entry::parse(host)).collect::<Result<_, _>>()?),
            Outside::Offline => Some(Vec::new()),
        }))
    }

    /// `host` has been through [`normalize`].
    pub fn judge(&self, host: &str, port: u16) -> Verdict {
        let Some(entries) = &self.0 else { return Verdict::IfNotLocal };
        let mut names = entries.iter().filter(|entry| entry.port.is_none_or(|only| only == port)).map(|e| &e.name);
        if names.clone().any(|name| name == host) {
            Verdict::Listed
        } else if names.any(|name| name.starts_with('.') && host.ends_with(name)) {
            Verdict::IfNotLocal
        } else {
            Verdict::Refused
        }
    }
}

impl Entry {
    fn parse(text: &str) -> Result<Self, Error> {
        let (dot, rest) = text.strip_prefix("*.").map_or(("", text), |rest| (".", rest));
        let well_formed = |authority: &Authority| {
            !rest.contains(['*', '@', ','])
                && !rest.starts_with(['.', ':'])
                && (authority.host() == rest || authority.port().is_some())
        };
        let authority = rest.parse().ok().filter(well_formed).ok_or_else(|| {
            Error::BadPolicy(format!("{text:?} is not a host: write example.com, *.example.com or example.com:8443"))
        })?;
        Ok(Self { name: format!("{dot}{}", normalize(authority.host())), port: authority.port_u16() })
    }
}

/// One spelling for a host: lower case, with no final dot and no brackets.
pub fn normalize(host: &str) -> String {
    host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase()
}

/// Whether an address means this host or its link, where services trust whoever can reach them.
pub fn is_local(address: IpAddr) -> bool {
    let address = address.to_canonical();
    METADATA.contains(&address)
        || address.is_loopback()
        || address.is_multicast()
        || match address {
            // Linux takes 0.0.0.0 to mean this host.
            IpAddr::V4(v4) => v4.is_link_local() || v4.is_broadcast() || v4.octets()[0] == 0,
            IpAddr::V6(v6) => v6.is_unicast_link_local() || v6.is_unspecified(),
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(hosts: &[&str]) -> Result<Rules, Error> {
        Rules::new(&Outside::Hosts(hosts.iter().map(|host| host.to_string()).collect()))
    }

    #[test]
    fn local_addresses_are_known_in_every_spelling() {
        let local = "127.0.0.1 127.9.9.9 0.0.0.0 169.254.169.254 100.100.100.200 :: ::1 fe80::1 fd00:ec2::254 \
            ::ffff:127.0.0.1 ::ffff:169.254.0.1";
        for address in local.split_whitespace() {
            assert!(is_local(address.parse().unwrap()), "{address}");
        }
        for address in ["192.0.2.1", "10.1.2.3", "2001:db8::1", "::ffff:192.0.2.1"] {
            assert!(!is_local(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn a_list_matches_whole_labels_and_ports() {
        let rules = listing(&["Example.com", "*.example.org", "mirror.test:8443", "[::1]:80"]).unwrap();
        assert_eq!(rules.judge(&normalize("EXAMPLE.com."), 443), Verdict::Listed);
        assert_eq!(rules.judge("mirror.test", 8443), Verdict::Listed);
        assert_eq!(rules.judge("::1", 80), Verdict::Listed);
        assert_eq!(rules.judge("a.b.example.org", 443), Verdict::IfNotLocal);
        for host in ["www.example.com", "notexample.org", "example.org", "example.com.test", "mirror.test"] {
            assert_eq!(rules.judge(host, 443), Verdict::Refused, "{host}");
        }
    }

    #[test]
    fn malformed_hosts_are_refused() {
        for host in ["", "*", "*.", "https://example.com", "a.com/x", "a.com:x", "a.com:70000", "a b", "u@a.com", ":80"]
        {
            assert!(matches!(listing(&[host]), Err(Error::BadPolicy(_))), "{host}");
        }
    }
}
