//! Finds a partition's primary and its replicas. `--redis-url` names one Redis, the sentinels that know which server is
//! the primary, or some nodes of a Cluster.

mod cluster;
mod cluster_nodes;
mod nodes;
mod sentinels;
pub mod servers;

use redis::Client;

use self::{
    cluster::Cluster,
    sentinels::Sentinels,
    servers::{PartitionServers, address_of, client},
};
use super::{connector::Connector, partitions::slot_of};
use crate::{model::id::Partition, runtime::secret::check_url_password, store::error::StoreError};

pub enum Topology {
    Single(Client),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

impl Topology {
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let scheme = scheme.to_lowercase();
        // The sentinels' login is left out of the check. It comes last, where it cannot be mistaken for part of a host.
        let before_sentinel_login = url.split("?sentinel_").next().filter(|_| scheme.ends_with("+sentinel"));
        if let Err(advice) = check_url_password(before_sentinel_login.unwrap_or(url))
            && !scheme.is_empty()
        {
            return Err(StoreError::Unusable(format!("--redis-url cannot be read; {advice}")));
        }
        let topology = match scheme.split_once('+') {
            Some((scheme, "sentinel")) => Sentinels::parse(scheme, rest).map(Self::Sentinel),
            Some((scheme, "cluster")) => Cluster::parse(scheme, rest).map(Self::Cluster),
            _ => client(url).map(Self::Single),
        };
        topology.ok_or_else(unreadable_url)
    }

    pub async fn discover(&self, partition: Partition, connector: &Connector) -> Result<PartitionServers, StoreError> {
        match self {
            Self::Sentinel(sentinels) => sentinels.discover(connector).await,
            Self::Cluster(cluster) => cluster.discover(slot_of(partition), connector).await,
            Self::Single(client) => Ok(PartitionServers {
                primary: client.clone(),
                replicas_needed: Some(0),
                replicas: Vec::new(),
                addresses: Vec::from_iter(address_of(client)),
            }),
        }
    }

    /// The hosts in the URL, if they are sentinels or Cluster nodes through which other servers are discovered.
    pub fn url_hosts(&self) -> Vec<String> {
        match self {
            Self::Single(_) => Vec::new(),
            Self::Sentinel(sentinels) => sentinels.url_hosts.clone(),
            Self::Cluster(cluster) => cluster.url_hosts.clone(),
        }
    }

    /// A name for the deployment that is safe to log, because it has no password.
    pub fn name(&self) -> String {
        match self {
            Self::Single(client) => client.get_connection_info().addr().to_string(),
            Self::Sentinel(sentinels) => sentinels.name.clone(),
            Self::Cluster(cluster) => cluster.name.clone(),
        }
    }
}

fn unreadable_url() -> StoreError {
    let forms = "redis://[user:password@]host:port[/db], rediss://..., redis+unix:///path, \
                 redis+sentinel://[user:password@]host:port,host:port/name[/db] or \
                 redis+cluster://[user:password@]host:port,host:port";
    StoreError::Unusable(format!("--redis-url must read {forms}, with special characters percent-encoded"))
}
