//! Reads what the proxies before us say of a client.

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

/// A header that names the client. A second value could be the client's own, beside the proxy's.
pub fn only_value<'a>(map: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, String> {
    let mut values = map.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()));
    match (values.next().transpose(), values.next()) {
        (Ok(value), None) => Ok(value.filter(|value| !value.is_empty())),
        _ => Err(format!("{name} must be sent once, in UTF-8")),
    }
}
