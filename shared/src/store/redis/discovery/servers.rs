//! The servers of one partition, as discovery finds them.

use redis::{Client, ConnectionAddr};

use crate::store::error::StoreError;

/// A host and a port.
pub type Address = (String, u16);

/// The servers that hold one partition now.
pub struct PartitionServers {
    pub primary: Client,
    /// How many replicas must have a write, so that the one that a failover promotes has it. That is all those in sync,
    /// and one more if a replica that is out of sync would be promoted. `None` if no majority of sentinels or Cluster
    /// nodes confirms it.
    pub replicas_needed: Option<usize>,
    /// All the replicas, whether or not they are in sync.
    pub replicas: Vec<Client>,
    /// The TCP address of every Redis and sentinel that discovery saw.
    pub addresses: Vec<Address>,
}

/// Picks the error to report when every node failed. `Unavailable` is preferred, because a node that is only
/// unreachable may still give a good answer later.
pub fn pick_error<T>(answers: Vec<Result<T, StoreError>>) -> StoreError {
    let errors = answers.into_iter().filter_map(Result::err);
    errors
        .max_by_key(|error| matches!(error, StoreError::Unavailable(_)))
        .expect("at least one node was asked, and it failed")
}

/// A client only holds a server's address and login. `connector.rs` makes its connections.
pub fn client(url: &str) -> Option<Client> {
    Client::open(url).ok()
}

pub fn address_of(client: &Client) -> Option<Address> {
    match client.get_connection_info().addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => Some((host.clone(), *port)),
        _ => None,
    }
}
