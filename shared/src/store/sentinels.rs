//! Asks every sentinel, and believes the newest on who is primary and only a majority on which replicas are gone.

use std::{collections::HashMap, time::Duration};

use percent_encoding::percent_decode_str;
use redis::{AsyncConnectionConfig, Client, RedisError, aio::MultiplexedConnection};
use tokio::sync::Mutex;

use super::{
    StoreError,
    topology::{Address, Survey, address_of, client},
};

const DEFAULT_PORT: u16 = 26379;
const MOST_SENTINELS: usize = 32;
const PATIENCE: Duration = Duration::from_secs(1);
/// A sentinel pings once a second.
const STALE_PING_MS: u64 = 2000;

pub struct Sentinels {
    pub name: String,
    members: Vec<Member>,
    /// A primary's URL, before and after its address.
    around_address: (String, String),
}

struct Member {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
}

type Fields = HashMap<String, String>;

/// What one sentinel believes.
#[derive(Clone)]
struct View {
    primary: Address,
    epoch: u64,
    sentinels: usize,
    replicas: Vec<Address>,
    /// `None` unless it has just heard from the primary: one that is cut off also seems to have lost its replicas.
    replicas_in_sync: Option<usize>,
}

impl Sentinels {
    /// `rest` reads `[user:password@]host[:port],.../name[/db][?sentinel_username=...&sentinel_password=...]`.
    pub fn parse(scheme: &str, rest: &str) -> Option<Self> {
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/')?;
        let (credentials, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let (name, database) = path.split_once('/').unwrap_or((path, ""));
        let (mut username, mut password) = ("", "");
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=')? {
                ("sentinel_username", value) => username = value,
                ("sentinel_password", value) => password = value,
                _ => return None,
            }
        }
        let login = if password.is_empty() { String::new() } else { format!("{username}:{password}@") };
        let member = |host: &str| {
            let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
            let port = if has_port { String::new() } else { format!(":{DEFAULT_PORT}") };
            Some(Member { client: client(&format!("{scheme}://{login}{host}{port}"))?, connection: Mutex::default() })
        };
        // One that is listed twice must not vote twice.
        let hosts: std::collections::BTreeSet<_> = crate::units::list_items(hosts).collect();
        let sentinels = Self {
            name: percent_decode_str(name).decode_utf8().ok().filter(|name| !name.is_empty())?.into_owned(),
            members: hosts.into_iter().map(member).collect::<Option<_>>()?,
            around_address: (format!("{scheme}://{credentials}"), format!("/{database}")),
        };
        sentinels.client_for(&("localhost".to_owned(), 1))?;
        (1..=MOST_SENTINELS).contains(&sentinels.members.len()).then_some(sentinels)
    }

    fn client_for(&self, (host, port): &Address) -> Option<Client> {
        let (before, after) = &self.around_address;
        let host = if host.contains(':') { format!("[{host}]") } else { host.clone() };
        client(&format!("{before}{host}:{port}{after}"))
    }

    pub async fn survey(&self) -> Result<Survey, StoreError> {
        let answers = futures_util::future::join_all(self.members.iter().map(|member| member.ask(&self.name))).await;
        let views: Vec<_> = answers.iter().flatten().cloned().collect();
        let Some(newest) = views.iter().max_by_key(|view| view.epoch) else {
            // One that is only away may yet know better.
            let fault =
                answers.into_iter().filter_map(Result::err).max_by_key(|fault| matches!(fault, StoreError::Away(_)));
            return Err(fault.unwrap_or_else(unreadable));
        };
        let nodes = views.iter().flat_map(|view| view.replicas.iter().chain([&view.primary])).cloned();
        Ok(Survey {
            primary: self.client_for(&newest.primary).ok_or_else(unreadable)?,
            replicas_in_sync: vouched_replicas(&views, &newest.primary, self.members.len()),
            replicas_known: views.iter().map(|view| view.replicas.len()).max().unwrap_or(0),
            addresses: self.members.iter().filter_map(|member| address_of(&member.client)).chain(nodes).collect(),
        })
    }
}

/// While a majority hears from the primary there can be no failover, so it is safe to go on without a replica.
fn vouched_replicas(views: &[View], primary: &Address, listed: usize) -> Option<usize> {
    let all = views.iter().map(|view| view.sentinels).fold(listed, usize::max);
    let votes: Vec<_> =
        views.iter().filter(|view| view.primary == *primary).filter_map(|view| view.replicas_in_sync).collect();
    votes.iter().copied().max().filter(|_| 2 * votes.len() > all)
}

fn unreadable() -> StoreError {
    StoreError::Away("a sentinel's answer cannot be read".to_owned())
}

impl Member {
    async fn ask(&self, name: &str) -> Result<View, StoreError> {
        let mut kept = self.connection.lock().await;
        let answer = async {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(PATIENCE))
                .set_response_timeout(Some(PATIENCE));
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.client.get_multiplexed_async_connection_with_config(&config).await?,
            };
            let mut questions = redis::pipe();
            for question in ["GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS"] {
                questions.cmd("SENTINEL").arg(question).arg(name);
            }
            let answer = questions.query_async(&mut connection).await?;
            *kept = Some(connection);
            Ok::<(Address, Fields, Vec<Fields>), RedisError>(answer)
        };
        match answer.await {
            Ok((primary, fields, replicas)) => View::read(primary, &fields, &replicas).ok_or_else(unreadable),
            Err(error) => Err(match error.to_string() {
                text if text.contains("No such master") => {
                    StoreError::Unfit(format!("its sentinels know no primary named {name}"))
                }
                text if text.contains("unknown command") => {
                    StoreError::Unfit("--redis-url lists a Redis that is no sentinel".to_owned())
                }
                text if text.contains("NOAUTH") => {
                    StoreError::Unfit("its sentinels need ?sentinel_password=... in --redis-url".to_owned())
                }
                _ => error.into(),
            }),
        }
    }
}

impl View {
    fn read(primary: Address, fields: &Fields, replicas: &[Fields]) -> Option<Self> {
        let has = |fields: &Fields, name: &str, value: &str| fields.get(name).is_some_and(|found| found == value);
        let number = |name: &str| fields.get(name)?.parse::<u64>().ok();
        let address = |fields: &Fields| Some((fields.get("ip")?.clone(), fields.get("port")?.parse().ok()?));
        let hears_primary = has(fields, "flags", "master") && number("last-ok-ping-reply")? < STALE_PING_MS;
        let is_in_sync = |replica: &&Fields| {
            has(replica, "master-link-status", "ok")
                && replica.get("flags").is_some_and(|flags| !flags.contains("s_down"))
        };
        Some(Self {
            primary,
            epoch: number("config-epoch")?,
            sentinels: number("num-other-sentinels")? as usize + 1,
            replicas: replicas.iter().filter_map(address).collect(),
            replicas_in_sync: hears_primary.then(|| replicas.iter().filter(is_in_sync).count()),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_majority_that_hears_the_primary_can_write_a_replica_off() {
        let node = |name: &str| (name.to_owned(), 6379);
        let view = |primary, replicas_in_sync| View {
            primary: node(primary),
            epoch: 0,
            sentinels: 3,
            replicas: Vec::new(),
            replicas_in_sync,
        };
        let vouched = |views: &[View]| vouched_replicas(views, &node("a"), 1);
        assert_eq!(vouched(&[view("a", Some(0))]), None);
        assert_eq!(vouched(&[view("a", Some(0)), view("a", None), view("b", Some(0))]), None);
        assert_eq!(vouched(&[view("a", Some(0)), view("a", Some(1))]), Some(1));
        assert_eq!(vouched(&[view("a", Some(0)), view("a", Some(0))]), Some(0));
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn a_url_gives_its_hosts_and_name(
            hosts in prop::collection::btree_map("[a-z]{1,8}", prop::option::of(1u16..), 1..5),
            login in "(|:p%40ss@|ann:secret@)",
            name in "[a-z-]{1,9}",
            tail in "(|/|/2|\\?sentinel_password=x)",
            noise in ".{0,30}",
        ) {
            let listed: Vec<_> = hosts.iter().map(|(host, port)| port.map_or(host.clone(), |port| format!("{host}:{port}"))).collect();
            let sentinels = Sentinels::parse("redis", &format!("{login}{}/{name}{tail}", listed.join(", "))).unwrap();
            let mut found: Vec<_> = sentinels.members.iter().filter_map(|member| address_of(&member.client)).collect();
            found.sort();
            prop_assert_eq!(found, Vec::from_iter(hosts.into_iter().map(|(host, port)| (host, port.unwrap_or(DEFAULT_PORT)))));
            prop_assert_eq!(sentinels.name, name);
            prop_assert!(Sentinels::parse("redis", &noise).is_none() || noise.contains('/'));
        }
    }
}
