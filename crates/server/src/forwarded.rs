//! Finds a client's address behind the proxies that are trusted.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;

use crate::config::proxy::Network;

pub fn is_among(networks: &[Network], address: IpAddr) -> bool {
    networks.iter().any(|network| network.contains(address))
}

/// The nearest address that is not a trusted proxy's. Whatever lies beyond it could be forged.
pub fn client_address(map: &HeaderMap, peer: IpAddr, trusted: &[Network]) -> IpAddr {
    if is_among(trusted, peer) { forwarded_for(map, trusted).unwrap_or(peer) } else { peer }
}

/// The same by `X-Forwarded-For` alone, for a request whose sender is believed.
pub fn forwarded_for(map: &HeaderMap, trusted: &[Network]) -> Option<IpAddr> {
    let lines = map.get_all("x-forwarded-for").iter().rev();
    let hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b','));
    let mut hops = hops.map_while(|hop| {
        let hop = str::from_utf8(hop).ok()?.trim();
        hop.parse().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
    });
    let mut address = hops.next()?;
    while is_among(trusted, address)
        && let Some(hop) = hops.next()
    {
        address = hop;
    }
    Some(address)
}
