//! The servers that are asked how a deployment stands: sentinels, or the nodes of a Cluster.

use std::{collections::BTreeSet, time::Duration};

use redis::{AsyncConnectionConfig, Client, FromRedisValue, Pipeline, RedisResult, aio::MultiplexedConnection};
use tokio::sync::Mutex;

use super::topology::{Address, address_of, client};
use crate::units::list_items;

pub const MOST_WITNESSES: usize = 32;
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Witness {
    pub address: Address,
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
}

/// A URL with its address left open.
pub struct UrlPattern {
    pub before: String,
    pub after: String,
}

impl UrlPattern {
    pub fn client_for(&self, (host, port): &Address) -> Option<Client> {
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        client(&format!("{}{host}:{port}{}", self.before, self.after))
    }
}

/// Parts `[user:password@]hosts` behind the `@`.
pub fn split_login(authority: &str) -> (&str, &str) {
    authority.split_at(authority.rfind('@').map_or(0, |at| at + 1))
}

impl Witness {
    pub fn new(client: Client) -> Option<Self> {
        Some(Self { address: address_of(&client)?, client, connection: Mutex::default() })
    }

    /// `hosts` reads `host[:port],...`. One that is listed twice must not count twice.
    pub fn listed(before: &str, hosts: &str, default_port: u16) -> Option<Vec<Self>> {
        let with_port = |host: &str| {
            let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
            if has_port { host.to_lowercase() } else { format!("{}:{default_port}", host.to_lowercase()) }
        };
        let hosts: BTreeSet<_> = list_items(hosts).map(with_port).collect();
        let all: Option<Vec<_>> = hosts.iter().map(|host| Self::new(client(&format!("{before}{host}"))?)).collect();
        all.filter(|all| (1..=MOST_WITNESSES).contains(&all.len()))
    }

    pub async fn ask<T: FromRedisValue>(&self, questions: &Pipeline) -> RedisResult<T> {
        let mut kept = self.connection.lock().await;
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(PATIENCE)).set_response_timeout(Some(PATIENCE));
        let mut connection = match kept.take() {
            Some(connection) => connection,
            None => self.client.get_multiplexed_async_connection_with_config(&config).await?,
        };
        let answer = questions.query_async(&mut connection).await?;
        *kept = Some(connection);
        Ok(answer)
    }
}
