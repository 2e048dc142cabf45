//! What `--redis-url` names: one Redis, or the sentinels that know which one is the primary.

use std::time::Duration;

use redis::{
    Client, ConnectionAddr, IntoConnectionInfo,
    io::tcp::{TcpSettings, socket2::TcpKeepalive},
};

use super::{StoreError, sentinels::Sentinels};

/// A host and a port.
pub type Address = (String, u16);

pub enum Topology {
    Single(Client),
    Sentinel(Sentinels),
}

/// How things stand now.
pub struct Survey {
    pub primary: Client,
    /// How many replicas a failover could choose from. `None` if too few sentinels vouch for that.
    pub replicas_in_sync: Option<usize>,
    pub replicas_known: usize,
    /// Every Redis and sentinel that is on TCP.
    pub addresses: Vec<Address>,
}

impl Topology {
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let topology = match scheme.to_lowercase().strip_suffix("+sentinel") {
            Some(scheme) => Sentinels::parse(scheme, rest).map(Self::Sentinel),
            None => client(url).map(Self::Single),
        };
        topology.ok_or_else(|| {
            let forms = "redis://[user:password@]host:port[/db], rediss://..., redis+unix:///path or \
                         redis+sentinel://[user:password@]host:port,host:port/name[/db]";
            StoreError::Unfit(format!("--redis-url must read {forms}, with special characters percent-encoded"))
        })
    }

    pub async fn survey(&self) -> Result<Survey, StoreError> {
        match self {
            Self::Sentinel(sentinels) => sentinels.survey().await,
            Self::Single(client) => Ok(Survey {
                primary: client.clone(),
                replicas_in_sync: Some(0),
                replicas_known: 0,
                addresses: Vec::from_iter(address_of(client)),
            }),
        }
    }

    /// For logs: it has no password.
    pub fn name(&self) -> String {
        match self {
            Self::Single(client) => client.get_connection_info().addr().to_string(),
            Self::Sentinel(sentinels) => sentinels.name.clone(),
        }
    }
}

pub fn client(url: &str) -> Option<Client> {
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(15));
    let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(keepalive);
    Client::open(url.into_connection_info().ok()?.set_tcp_settings(tcp)).ok()
}

pub fn address_of(client: &Client) -> Option<Address> {
    match client.get_connection_info().addr() {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => Some((host.clone(), *port)),
        _ => None,
    }
}
