//! Whether a URL leads to one server, to Sentinels or to a cluster.

use std::collections::HashMap;

use futures_util::future::select_ok;
use redis::{Client, Value, from_redis_value};

use super::cluster::Cluster;
use super::connection::{Connector, connect, in_time};
use super::scripts;
use super::sentinel::Sentinels;
use super::url::{RedisUrl, invalid};
use crate::store::StoreError;

pub(super) enum Deployment {
    Server(Client),
    Sentinels(Sentinels),
    Cluster(Cluster),
}

impl Deployment {
    pub(super) async fn discover(url: &str) -> Result<Self, StoreError> {
        let url = RedisUrl::parse(url)?;
        if let Some(options) = &url.sentinel {
            return Sentinels::new(&url, options).map(Self::Sentinels);
        }
        let asking = select_ok(url.hosts.iter().cloned().map(|host| Box::pin(ask_for_mode(host))));
        let (host, mode) = in_time(async { Ok(asking.await?.0) }).await?;
        match mode.as_deref() {
            Some("cluster") => Self::cluster_or_its_node(Cluster::new(url), host).await,
            Some("sentinel") => Err(invalid(
                "the host is a Sentinel, which takes a URL such as redis+sentinel://HOST/mymaster",
            )),
            Some(_) if url.hosts.len() > 1 => {
                Err(invalid("there are several hosts, but they are not a cluster"))
            }
            _ => Ok(Self::Server(host)),
        }
    }

    /// A node that has the store's keys can serve alone, as where a NAT hides the others.
    async fn cluster_or_its_node(cluster: Cluster, node: Client) -> Result<Self, StoreError> {
        let cluster = Self::Cluster(cluster);
        let Err(error) = in_time(cluster.reach_the_store()).await else { return Ok(cluster) };
        let node = Self::Server(node);
        if in_time(node.reach_the_store()).await.is_err() {
            return Err(error);
        }
        tracing::warn!(%error, "using one node of a Redis cluster, so no failover will be followed");
        Ok(node)
    }

    async fn reach_the_store(&self) -> Result<(), StoreError> {
        let mut connection = self.find_primary().await?.connect().await?;
        connection.run(&scripts::nothing()).await?;
        Ok(())
    }

    pub(super) async fn find_primary(&self) -> Result<Connector, StoreError> {
        Ok(match self {
            Self::Server(client) => Connector::Server(client.clone().into()),
            Self::Sentinels(sentinels) => Connector::Server(sentinels.find_primary().await?.into()),
            Self::Cluster(cluster) => Connector::Cluster(cluster.client().await?.into()),
        })
    }
}

/// Every user may say `HELLO`. Proxies and servers before Redis 6 do not know it, and tell no mode.
async fn ask_for_mode(host: Client) -> Result<(Client, Option<String>), StoreError> {
    let mut connection = connect(&host).await?;
    let mut facts: HashMap<String, Value> =
        redis::cmd("HELLO").arg(2).query_async(&mut connection).await.unwrap_or_default();
    Ok((host, facts.remove("mode").and_then(|mode| from_redis_value(mode).ok())))
}
