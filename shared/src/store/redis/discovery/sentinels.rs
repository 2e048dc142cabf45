//! Finds the primary and its replicas by asking every sentinel. The sentinel with the newest epoch decides which server
//! is the primary, but it takes a majority to decide that a replica is gone.

use std::collections::{BTreeSet, HashMap};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use redis::RedisResult;
use tokio::sync::Mutex;

use super::{
    nodes::{DiscoveryNodes, UrlPattern, split_login},
    servers::{Address, PartitionServers, pick_error},
};
use crate::store::{StoreError, redis::connector::Connector};

const DEFAULT_PORT: u16 = 26379;
/// A sentinel pings each server once a second, so a last reply this old means that it has lost contact.
const STALE_PING_MS: i64 = 2000;
/// A sentinel does not promote a replica that has been without its primary for this many times `down-after-milliseconds`.
const MAX_LINK_DOWN_PERIODS: i64 = 10;

pub struct Sentinels {
    pub name: String,
    pub url_hosts: Vec<String>,
    members: Mutex<DiscoveryNodes>,
    primary: UrlPattern,
}

type Fields = HashMap<String, String>;

/// The deployment as one sentinel sees it.
#[derive(Clone)]
struct View {
    id: String,
    primary: Address,
    epoch: i64,
    other_sentinels: Vec<Address>,
    replicas: Vec<Address>,
    /// `None` unless the sentinel has just heard from the primary. A sentinel that is cut off would wrongly report the
    /// replicas as lost too.
    replicas_needed: Option<usize>,
    /// The sentinel has begun a failover, or may begin one at any moment.
    wants_failover: bool,
}

impl Sentinels {
    /// `rest` has the form `[user:password@]host[:port],.../name[/db][?sentinel_username=...&sentinel_password=...]`.
    pub fn parse(scheme: &str, rest: &str) -> Option<Self> {
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_once('/')?;
        let (credentials, hosts) = split_login(authority);
        let (name, database) = path.split_once('/').unwrap_or((path, ""));
        let (mut username, mut password) = ("", "");
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=')? {
                ("sentinel_username", value) => username = value,
                ("sentinel_password", value) => password = value,
                _ => return None,
            }
        }
        // A mistyped `?` would make the password part of the name, which is logged.
        if path.contains("sentinel_password") {
            return None;
        }
        // The values move from the query into a URL's login, where more characters must be percent-encoded.
        let [username, password] = [username, password]
            .map(|text| percent_encode(&Vec::from_iter(percent_decode_str(text)), NON_ALPHANUMERIC).to_string());
        let login = if password.is_empty() { String::new() } else { format!("{username}:{password}@") };
        let members = DiscoveryNodes::listed(
            UrlPattern { before: format!("{scheme}://{login}"), after: String::new() },
            hosts,
            DEFAULT_PORT,
        )?;
        let sentinels = Self {
            name: percent_decode_str(name).decode_utf8().ok().filter(|name| !name.is_empty())?.into_owned(),
            url_hosts: members.hosts(),
            members: Mutex::new(members),
            primary: UrlPattern { before: format!("{scheme}://{credentials}"), after: format!("/{database}") },
        };
        sentinels.primary.client_for(&("localhost".to_owned(), DEFAULT_PORT)).map(|_| sentinels)
    }

    pub async fn discover(&self, connector: &Connector) -> Result<PartitionServers, StoreError> {
        let (mut members, mut questions) = (self.members.lock().await, redis::pipe());
        questions.cmd("SENTINEL").arg("MYID");
        for question in ["GET-MASTER-ADDR-BY-NAME", "MASTER", "REPLICAS", "SENTINELS"] {
            questions.cmd("SENTINEL").arg(question).arg(&self.name);
        }
        let answers: Vec<_> =
            members.ask(&questions, connector).await.into_iter().map(|answer| read_view(answer, &self.name)).collect();
        // A sentinel that is known under two addresses must not vote twice.
        let mut ids = BTreeSet::new();
        let views: Vec<_> = answers.iter().flatten().filter(|view| ids.insert(&view.id)).cloned().collect();
        let Some(newest) = views.iter().max_by_key(|view| view.epoch) else {
            return Err(pick_error(answers));
        };
        members.add_named(&views.iter().flat_map(|view| &view.other_sentinels).collect());
        let nodes: BTreeSet<_> = views.iter().flat_map(|view| view.replicas.iter().chain([&view.primary])).collect();
        let replicas = nodes.iter().filter(|node| ***node != newest.primary);
        Ok(PartitionServers {
            primary: self.primary.client_for(&newest.primary).ok_or_else(unreadable)?,
            replicas_needed: replicas_needed(&views, &newest.primary),
            replicas: replicas.filter_map(|address| self.primary.client_for(address)).collect(),
            addresses: members.addresses().chain(nodes.iter().copied()).cloned().collect(),
        })
    }
}

/// How many replicas must have a write, if a majority of the sentinels hear from the primary. While they do, no failover
/// can begin, so we may stop waiting for a replica that they all report as lost. But a failover that has begun goes on
/// even if the primary returns, and promotes that very replica.
fn replicas_needed(views: &[View], primary: &Address) -> Option<usize> {
    if views.iter().any(|view| view.primary == *primary && view.wants_failover) {
        return None;
    }
    let all = views.iter().map(|view| view.other_sentinels.len() + 1).max()?;
    let votes: Vec<_> =
        views.iter().filter(|view| view.primary == *primary).filter_map(|view| view.replicas_needed).collect();
    votes.iter().copied().max().filter(|_| 2 * votes.len() > all)
}

fn unreadable() -> StoreError {
    StoreError::Unavailable("a sentinel's answer cannot be read".to_owned())
}

type Answer = (String, Address, Fields, Vec<Fields>, Vec<Fields>);

fn read_view(answer: RedisResult<(String, Answer)>, name: &str) -> Result<View, StoreError> {
    match answer {
        Ok((_, answer)) => View::read(answer).ok_or_else(unreadable),
        Err(error) => Err(match error.to_string() {
            text if text.contains("No such master") => {
                StoreError::Unusable(format!("its sentinels know no primary named {name}"))
            }
            text if text.contains("unknown command") => {
                StoreError::Unusable("--redis-url lists a Redis that is no sentinel".to_owned())
            }
            text if text.contains("NOAUTH") => {
                StoreError::Unusable("its sentinels need ?sentinel_password=... in --redis-url".to_owned())
            }
            _ => error.into(),
        }),
    }
}

impl View {
    fn read((id, primary, fields, replicas, sentinels): Answer) -> Option<Self> {
        let address = |fields: &Fields| Some((fields.get("ip")?.clone(), fields.get("port")?.parse().ok()?));
        let flags = text(&fields, "flags");
        let hears_primary = flags == "master" && has_just_answered(&fields);
        Some(Self {
            wants_failover: flags.contains("o_down") || flags.contains("failover_in_progress"),
            primary,
            epoch: number(&fields, "config-epoch")?,
            id,
            other_sentinels: sentinels.iter().filter_map(address).collect(),
            replicas: replicas.iter().filter_map(address).collect(),
            replicas_needed: hears_primary.then(|| count_needed(&replicas)),
        })
    }
}

/// A sentinel promotes the replica with the lowest priority number, and among equals the one with the most data.
fn count_needed(replicas: &[Fields]) -> usize {
    let candidates = replicas.iter().filter(|replica| could_be_promoted(replica));
    let successor = candidates.min_by_key(|replica| (number(replica, "slave-priority"), !is_in_sync(replica)));
    // `WAIT` only counts replicas, so waiting for one in particular means waiting for all that could answer.
    let is_needed = if successor.is_none_or(is_in_sync) { is_in_sync } else { is_up };
    replicas.iter().filter(|replica| is_needed(replica)).count()
}

fn text<'a>(server: &'a Fields, name: &str) -> &'a str {
    server.get(name).map_or("", String::as_str)
}

fn number(server: &Fields, name: &str) -> Option<i64> {
    text(server, name).parse().ok()
}

fn has_just_answered(server: &Fields) -> bool {
    number(server, "last-ok-ping-reply").is_some_and(|age| age < STALE_PING_MS)
}

fn is_down(server: &Fields) -> bool {
    text(server, "flags").contains("s_down")
}

fn is_in_sync(replica: &Fields) -> bool {
    text(replica, "master-link-status") == "ok" && !is_down(replica)
}

/// After a failover, the old primary is listed afresh, with no run id until it answers. If it is dead, we do not wait for the
/// sentinel to mark it as down a second time.
fn is_up(replica: &Fields) -> bool {
    !is_down(replica) && (!text(replica, "runid").is_empty() || has_just_answered(replica))
}

/// A sentinel promotes a replica however much data it lacks. That includes an old primary that it has not yet told to
/// follow the new one.
fn could_be_promoted(replica: &Fields) -> bool {
    let max_link_down = number(replica, "down-after-milliseconds").map(|period| period * MAX_LINK_DOWN_PERIODS);
    is_up(replica)
        && text(replica, "slave-priority") != "0"
        && number(replica, "master-link-down-time") <= max_link_down
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_a_majority_that_hears_the_primary_can_write_a_replica_off() {
        let node = |name: &str| (name.to_owned(), 6379);
        let view = |primary, replicas_needed| View {
            primary: node(primary),
            epoch: 0,
            id: String::new(),
            other_sentinels: vec![node("s"); 2],
            replicas: Vec::new(),
            replicas_needed,
            wants_failover: false,
        };
        let needed = |views: &[View]| replicas_needed(views, &node("a"));
        assert_eq!(needed(&[view("a", Some(0))]), None);
        assert_eq!(needed(&[view("a", Some(0)), view("a", None), view("b", Some(0))]), None);
        assert_eq!(needed(&[view("a", Some(0)), view("a", Some(1))]), Some(1));
        assert_eq!(needed(&[view("a", Some(0)), view("a", Some(0))]), Some(0));
        let leader = View { wants_failover: true, ..view("a", None) };
        assert_eq!(needed(&[view("a", Some(0)), view("a", Some(0)), leader]), None);
    }

    #[test]
    fn a_replica_that_is_out_of_sync_is_waited_for_only_if_it_would_be_promoted() {
        let fields = |pairs: &[(&str, &str)]| -> Fields {
            pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
        };
        let stale = [
            ("flags", "slave"),
            ("runid", "a1"),
            ("last-ok-ping-reply", "2400"),
            ("down-after-milliseconds", "2500"),
            ("master-link-status", "err"),
            ("master-link-down-time", "-1000"),
            ("slave-priority", "100"),
        ];
        let needed = |changes: &[&[(&str, &str)]]| {
            let primary = fields(&[("flags", "master"), ("last-ok-ping-reply", "5"), ("config-epoch", "1")]);
            let replicas = changes.iter().map(|change| fields(&[&stale, *change].concat())).collect();
            View::read((String::new(), Address::default(), primary, replicas, Vec::new())).unwrap().replicas_needed
        };
        assert_eq!(needed(&[&[]]), Some(1));
        assert_eq!(needed(&[&[("master-link-down-time", "25000")]]), Some(1));
        assert_eq!(needed(&[&[("runid", ""), ("last-ok-ping-reply", "100")]]), Some(1));
        assert_eq!(needed(&[&[], &[("master-link-status", "ok")]]), Some(1));
        assert_eq!(needed(&[&[], &[("slave-priority", "200")]]), Some(2));
        for (priority, count) in [("0", 2), ("99", 1), ("200", 2)] {
            assert_eq!(needed(&[&[], &[("master-link-status", "ok"), ("slave-priority", priority)]]), Some(count));
        }
        for change in
            [("flags", "s_down,slave"), ("runid", ""), ("slave-priority", "0"), ("master-link-down-time", "26000")]
        {
            assert_eq!(needed(&[&[change]]), Some(0), "{change:?}");
        }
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
            let mut found: Vec<_> = sentinels.members.into_inner().addresses().cloned().collect();
            found.sort();
            prop_assert_eq!(found, Vec::from_iter(hosts.into_iter().map(|(host, port)| (host, port.unwrap_or(DEFAULT_PORT)))));
            prop_assert_eq!(sentinels.name, name);
            prop_assert!(Sentinels::parse("redis", &noise).is_none() || noise.contains('/'));
        }
    }
}
