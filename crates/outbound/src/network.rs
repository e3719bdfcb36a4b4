//! Tells the user's own network from the rest of the world.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use crate::OutboundError;

/// Where a host is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// This computer, the local network or a private VPN.
    Inside,
    Outside,
}

/// Turns a name into addresses, blocking if it must.
pub(crate) type Lookup = Arc<dyn Fn(&str) -> io::Result<Vec<SocketAddr>> + Send + Sync>;

/// Judges the very addresses that are then dialled, so a name cannot change between the two.
pub(crate) struct Resolver {
    pub(crate) lookup: Option<Lookup>,
    pub(crate) inside_only: bool,
}

impl Place {
    pub(crate) fn of(host: &str, addresses: &[SocketAddr]) -> Self {
        // Such a name is answered on the local link, often with a public IPv6 address among others.
        let link_local_name = host.trim_end_matches('.').ends_with(".local");
        if link_local_name || addresses.iter().all(|address| is_inside(address.ip())) {
            Self::Inside
        } else {
            Self::Outside
        }
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (lookup, inside_only) = (self.lookup.clone(), self.inside_only);
        Box::pin(async move {
            let addresses = resolve(lookup, name.as_str()).await?;
            if inside_only && Place::of(name.as_str(), &addresses) == Place::Outside {
                return Err(OutboundError::Outside { host: name.as_str().into() }.into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// At least one address, from the system unless there is a `lookup`.
pub(crate) async fn resolve(lookup: Option<Lookup>, host: &str) -> io::Result<Vec<SocketAddr>> {
    if let Some(address) = literal(host) {
        return Ok(vec![address]);
    }
    let host = host.to_owned();
    let addresses = tokio::task::spawn_blocking(move || match lookup {
        Some(lookup) => lookup(&host),
        None => (host, 0).to_socket_addrs().map(Vec::from_iter),
    });
    let addresses = addresses.await??;
    if addresses.is_empty() {
        Err(io::Error::other("the name has no address"))
    } else {
        Ok(addresses)
    }
}

/// The address that a URL's host spells out, if it is not a name.
pub(crate) fn literal(host: &str) -> Option<SocketAddr> {
    format!("{host}:0").parse().ok()
}

fn is_inside(address: IpAddr) -> bool {
    // Servers print the unspecified address as their own, and dialling it reaches this computer.
    match address.to_canonical() {
        address if address.is_loopback() || address.is_unspecified() => true,
        IpAddr::V4(address) => {
            // 100.64.0.0/10, where Tailscale and its kin number their computers.
            let shared = matches!(address.octets(), [100, 64..=127, ..]);
            address.is_private() || address.is_link_local() || shared
        }
        IpAddr::V6(address) => address.is_unique_local() || address.is_unicast_link_local(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_ranges_are_inside_and_their_neighbours_are_not() {
        let inside = "127.0.0.1 0.0.0.0 10.1.2.3 172.31.0.1 192.168.1.9 169.254.7.7 100.64.0.1 \
                      100.127.255.254 [::1] [fe80::1] [fd7a:115c::1] [::ffff:192.168.1.9]";
        for host in inside.split_whitespace() {
            assert_eq!(place(host, &[host]), Place::Inside, "{host}");
        }
        let outside =
            "192.0.2.1 172.32.0.1 100.63.0.1 100.128.0.1 [2001:db8::1] [::ffff:192.0.2.1]";
        for host in outside.split_whitespace() {
            assert_eq!(place(host, &[host]), Place::Outside, "{host}");
        }
    }

    #[test]
    fn one_public_address_puts_a_name_outside_unless_it_is_a_local_one() {
        let addresses = ["192.168.1.9", "[2001:db8::1]"];
        assert_eq!(place("studio.example", &addresses), Place::Outside);
        assert_eq!(place("studio.local.example", &addresses), Place::Outside);
        assert_eq!(place("studio.local", &addresses), Place::Inside);
    }

    fn place(host: &str, addresses: &[&str]) -> Place {
        Place::of(host, &Vec::from_iter(addresses.iter().map(|address| literal(address).unwrap())))
    }
}
