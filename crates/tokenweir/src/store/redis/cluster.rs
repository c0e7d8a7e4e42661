//! Finds the nodes of a cluster. The driver then routes each call, and follows redirections.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::cluster::{ClusterClient, NodeAddress};
use redis::{Client, ConnectionAddr, RedisResult, Value, from_redis_value_ref};

use super::connection::{connect, in_time};
use super::url::{RedisUrl, tcp_settings};
use crate::store::StoreError;
use crate::store::network::CONNECT_TIMEOUT;

/// A new connection waits for every node, so a silent one must leave time for the call.
const NODE_TIMEOUT: Duration = CONNECT_TIMEOUT.checked_div(2).unwrap();
/// Enough for a few redirections. A call that needs more has met an outage, and should say so.
const RETRIES: u32 = 4;
const RETRY_WAIT_MS_MIN: u64 = 10;
const RETRY_WAIT_MS_MAX: u64 = 50;

pub(super) struct Cluster {
    url: RedisUrl,
    /// The nodes as they were last told, since those in the URL may be the ones that fail.
    known_nodes: Mutex<Vec<Client>>,
}

impl Cluster {
    pub(super) fn new(url: RedisUrl) -> Self {
        Self { url, known_nodes: Mutex::default() }
    }

    /// Returns a client that starts from a node which has just answered.
    pub(super) async fn client(&self) -> Result<ClusterClient, StoreError> {
        let mut candidates = self.known_nodes.lock().clone();
        candidates.extend_from_slice(&self.url.hosts);
        let asking = select_ok(candidates.into_iter().map(|node| Box::pin(ask_for_nodes(node))));
        let (informant, nodes) = in_time(async { Ok(asking.await?.0) }).await?;

        let aliases = self.aliases(&nodes);
        let reachable = nodes.iter().map(|node| aliases.get(node).unwrap_or(node));
        let known_nodes = reachable.map(|node| self.client_of(node)).collect::<RedisResult<_>>()?;
        *self.known_nodes.lock() = known_nodes;

        let mut builder = ClusterClient::builder([informant.get_connection_info().clone()])
            .node_address_map(aliases)
            .tcp_settings(tcp_settings())
            .connection_timeout(NODE_TIMEOUT)
            .retries(RETRIES)
            .min_retry_wait(RETRY_WAIT_MS_MIN)
            .max_retry_wait(RETRY_WAIT_MS_MAX);
        if let Some(certificates) = &self.url.certificates {
            builder = builder.certs(certificates.clone());
        }
        Ok(builder.build()?)
    }

    /// Some services put all nodes on ports of one IP address, with a certificate for the URL's
    /// name only. Those nodes are reached by that name.
    fn aliases(&self, nodes: &BTreeSet<NodeAddress>) -> HashMap<NodeAddress, NodeAddress> {
        let hosts: BTreeSet<_> = nodes.iter().map(NodeAddress::host).collect();
        let is_one_ip = hosts.len() == 1 && hosts.iter().all(|host| host.parse::<IpAddr>().is_ok());
        match self.url.hosts[0].get_connection_info().addr() {
            ConnectionAddr::TcpTls { host, .. } if is_one_ip => {
                let alias = |node: &NodeAddress| NodeAddress::new(host.as_str(), node.port());
                nodes.iter().map(|node| (node.clone(), alias(node))).collect()
            }
            _ => HashMap::new(),
        }
    }

    fn client_of(&self, node: &NodeAddress) -> RedisResult<Client> {
        let info = self.url.hosts[0].get_connection_info();
        let mut address = info.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            node.host().clone_into(host);
            *port = node.port();
        }
        Client::open(info.clone().set_addr(address))
    }
}

/// Returns the node again, with all that serve a slot or replicate one.
async fn ask_for_nodes(node: Client) -> Result<(Client, BTreeSet<NodeAddress>), StoreError> {
    let mut connection = connect(&node).await?;
    let ranges: Vec<Vec<Value>> =
        redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut connection).await?;
    let own_address = NodeAddress::try_from(node.get_connection_info().addr())?;
    // A range's first and last slot come before its nodes.
    let members = ranges.iter().flat_map(|range| range.iter().skip(2));
    let nodes: BTreeSet<_> =
        members.filter_map(|member| address_of(member, own_address.host())).collect();
    if nodes.is_empty() {
        return Err(StoreError::Unavailable("no node of the cluster serves a slot".into()));
    }
    Ok((node, nodes))
}

/// A member with no host is on that of the node which answered, and `?` stands for an unknown one.
fn address_of(member: &Value, own_host: &str) -> Option<NodeAddress> {
    let [host, port, ..] = member.as_sequence()? else { return None };
    let host: Option<String> = from_redis_value_ref(host).ok()?;
    let host = host.as_deref().filter(|host| !host.is_empty()).unwrap_or(own_host);
    let port = from_redis_value_ref(port).ok()?;
    (host != "?").then(|| NodeAddress::new(host, port))
}
