//! Asks a Cluster's nodes which primary has a slot, and how many of its replicas could take over.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use redis::{InfoDict, RedisResult, Value};
use tokio::sync::Mutex;

use super::{
    cluster_nodes::{self, EndpointType, Node},
    nodes::{DiscoveryNodes, UrlPattern, split_login},
    servers::{Address, PartitionServers, pick_error},
};
use crate::store::{
    StoreError,
    redis::{connector::Connector, info::Info},
};

const DEFAULT_PORT: u16 = 6379;
/// The nodes' answers are reused for this long, so that one round of queries serves every partition.
const FRESH: Duration = Duration::from_millis(200);

pub struct Cluster {
    pub name: String,
    pub url_hosts: Vec<String>,
    state: Mutex<State>,
}

struct State {
    nodes: DiscoveryNodes,
    views: Result<Vec<View>, StoreError>,
    asked_at: Option<Instant>,
}

/// The Cluster as one node sees it.
struct View {
    nodes: Vec<Node>,
    /// The node reports `cluster_state:ok`: it reaches a majority of the primaries, and every slot has a primary.
    is_cluster_ok: bool,
    /// How many of the node's own replicas need a full copy, and so cannot confirm writes.
    copying: usize,
    /// The node is a replica that has not been in sync since it started, or since it was a primary. It cannot be elected.
    has_never_synced: bool,
}

impl Cluster {
    /// `rest` has the form `[user:password@]host[:port],...`.
    pub fn parse(scheme: &str, rest: &str) -> Option<Self> {
        let (login, hosts) = split_login(rest.strip_suffix("/0").unwrap_or(rest).trim_end_matches('/'));
        let node = UrlPattern { before: format!("{scheme}://{login}"), after: String::new() };
        let nodes = DiscoveryNodes::listed(node, hosts, DEFAULT_PORT).filter(|_| !hosts.contains(['/', '?']))?;
        let url_hosts = nodes.hosts();
        let state = State { nodes, views: Ok(Vec::new()), asked_at: None };
        Some(Self { name: hosts.to_owned(), url_hosts, state: Mutex::new(state) })
    }

    pub async fn discover(&self, slot: u16, connector: &Connector) -> Result<PartitionServers, StoreError> {
        let state = &mut *self.state.lock().await;
        if state.asked_at.is_none_or(|at| at.elapsed() >= FRESH) {
            let mut questions = redis::pipe();
            questions.cmd("CLUSTER").arg("NODES").cmd("CLUSTER").arg("INFO").cmd("INFO").arg("replication");
            questions.cmd("CLUSTER").arg("SLOTS");
            let answers: Vec<_> = state.nodes.ask(&questions, connector).await.into_iter().map(read_view).collect();
            let has_view = answers.iter().any(Result::is_ok);
            state.views = if has_view { Ok(answers.into_iter().flatten().collect()) } else { Err(pick_error(answers)) };
            state.asked_at = Some(Instant::now());
            if let Ok(views) = &state.views {
                state.nodes.add_named(&addresses(views).collect());
            }
        }
        let views = state.views.as_ref().map_err(Clone::clone)?;
        let unserved = || StoreError::Unavailable(format!("no node of the Cluster serves slot {slot}"));
        let primary = owner(views, slot).ok_or_else(unserved)?;
        let replicas: BTreeSet<_> =
            views.iter().flat_map(|view| view.replicas_of(primary)).map(|node| &node.address).collect();
        Ok(PartitionServers {
            primary: state.nodes.url.client_for(&primary.address).ok_or_else(unserved)?,
            replicas_needed: replicas_needed(views, primary),
            replicas: replicas.into_iter().filter_map(|address| state.nodes.url.client_for(address)).collect(),
            addresses: addresses(views).chain(state.nodes.addresses()).cloned().collect(),
        })
    }
}

fn addresses(views: &[View]) -> impl Iterator<Item = &Address> {
    views.iter().flat_map(|view| &view.nodes).map(|node| &node.address)
}

/// Finds the primary that serves a slot. If the nodes disagree, the highest epoch wins, because a failover and a
/// migration each raise the new owner's epoch.
fn owner(views: &[View], slot: u16) -> Option<&Node> {
    let serves = |node: &&Node| node.slots.iter().any(|range| range.contains(&slot));
    views.iter().flat_map(|view| &view.nodes).filter(serves).max_by_key(|node| node.epoch)
}

/// How many replicas must have a write to `primary`. Only sound views count, because a node that is cut off from the
/// majority cannot know which replicas have failed.
fn replicas_needed(views: &[View], primary: &Node) -> Option<usize> {
    let healthy = || views.iter().filter(|view| view.is_cluster_ok);
    let live: Vec<_> = healthy()
        .map(|view| Vec::from_iter(view.replicas_of(primary).filter(|replica| !replica.has_failed)))
        .max_by_key(Vec::len)?;
    let copying = healthy().find(|view| view.is_of(primary)).map_or(0, |view| view.copying);
    let has_never_synced = |replica: &Node| views.iter().any(|view| view.is_of(replica) && view.has_never_synced);
    let once_synced: Vec<_> = live.iter().filter(|replica| !has_never_synced(replica)).collect();
    let in_sync = once_synced.len().min(live.len().saturating_sub(copying));
    // A write must reach a replica that can be elected, so we wait for more replicas than decline a failover.
    let declining = once_synced.iter().filter(|replica| replica.declines_failover).count();
    Some(if declining < once_synced.len() { in_sync.max(declining + 1) } else { in_sync })
}

impl View {
    fn is_of(&self, wanted: &Node) -> bool {
        self.nodes.iter().any(|node| node.is_myself && node.id == wanted.id)
    }

    fn replicas_of<'a>(&'a self, primary: &'a Node) -> impl Iterator<Item = &'a Node> {
        self.nodes.iter().filter(|node| node.replica_of.as_ref() == Some(&primary.id))
    }
}

type Answer = (String, InfoDict, String, Value);

fn read_view(answer: RedisResult<(String, Answer)>) -> Result<View, StoreError> {
    match answer {
        Ok((host, (nodes, health, replication, slots))) => {
            let replication = Info(replication);
            Ok(View {
                nodes: cluster_nodes::read(&nodes, &host, EndpointType::shown_by(&slots, &nodes)),
                is_cluster_ok: health.get::<String>("cluster_state").is_some_and(|state| state == "ok"),
                copying: replication.replicas_copying(),
                has_never_synced: replication.has_never_synced(),
            })
        }
        Err(error) if error.to_string().contains("cluster support disabled") => {
            Err(StoreError::Unusable("it is no Cluster node; start --redis-url with redis://".to_owned()))
        }
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn view(is_cluster_ok: bool, lines: &[&str]) -> View {
        let nodes = cluster_nodes::read(&lines.join("\n"), "", EndpointType::Ip);
        View { nodes, is_cluster_ok, copying: 0, has_never_synced: false }
    }

    const PRIMARY: &str = "a a:1@2 master - 0 0 1 connected 0-9";

    #[test]
    fn a_replica_counts_until_every_sound_node_has_it_as_failed() {
        let count = |views: &[(bool, &str)]| {
            let with_flags = |(is_cluster_ok, flags): &(bool, &str)| {
                view(*is_cluster_ok, &[PRIMARY, &format!("b b:1@2 {flags} a 0 0 1 connected")])
            };
            let views: Vec<_> = views.iter().map(with_flags).collect();
            replicas_needed(&views, owner(&views, 5).unwrap())
        };
        assert_eq!(count(&[(true, "slave,fail?")]), Some(1));
        assert_eq!(count(&[(true, "slave,fail"), (true, "slave")]), Some(1));
        assert_eq!(count(&[(false, "slave,fail")]), None);
        assert_eq!(count(&[(true, "slave,fail"), (false, "slave")]), Some(0));
    }

    #[test]
    fn a_replica_that_is_out_of_sync_is_waited_for_only_if_it_could_be_elected() {
        let needed = |copying, has_never_synced, others: &[&str]| {
            let primary = [&["a a:1@2 myself,master - 0 0 1 connected 0-9"], others].concat();
            let replica = [&[PRIMARY, "b b:1@2 myself,slave a 0 0 1 connected"], others].concat();
            let views = [View { copying, ..view(true, &primary) }, View { has_never_synced, ..view(true, &replica) }];
            replicas_needed(&views, owner(&views, 5).unwrap()).unwrap()
        };
        assert_eq!([needed(1, false, &[]), needed(1, true, &[]), needed(0, true, &[])], [1, 0, 0]);
        assert_eq!(needed(1, false, &["c c:1@2 slave a 0 0 1 connected"]), 1);
        assert_eq!(needed(1, false, &["c c:1@2 slave,nofailover a 0 0 1 connected"]), 2);
    }

    #[test]
    fn the_newest_claim_to_a_slot_wins() {
        let views = [view(true, &["b b:1@2 master - 0 0 2 connected 5"]), view(true, &[PRIMARY])];
        assert_eq!([5, 6, 10].map(|slot| owner(&views, slot).map(|node| &*node.id)), [Some("b"), Some("a"), None]);
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn a_url_gives_its_hosts_and_hides_its_password(
            hosts in prop::collection::btree_map("[a-z]{1,5}", 1u16.., 1..5),
            login in "(|:p%40ss@|ann:secret@)",
            tail in "(|/|/0)",
        ) {
            let listed = hosts.iter().map(|(host, port)| format!("{host}:{port}")).collect::<Vec<_>>().join(", ");
            let cluster = Cluster::parse("redis", &format!("{login}{listed}{tail}")).unwrap();
            let mut found: Vec<_> = cluster.state.into_inner().nodes.addresses().cloned().collect();
            found.sort();
            prop_assert_eq!((found, cluster.name), (Vec::from_iter(hosts), listed.clone()));
            prop_assert!(Cluster::parse("redis", &[&listed, "/2"].concat()).is_none());
        }
    }
}
