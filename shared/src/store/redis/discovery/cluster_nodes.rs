//! Reads the answer to `CLUSTER NODES`.

use std::ops::RangeInclusive;

use redis::Value;

use super::servers::Address;

/// How the Cluster wants clients to reach its nodes: its `cluster-preferred-endpoint-type`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndpointType {
    Ip,
    Hostname,
    /// Every node is on the host that was asked, as behind a load balancer.
    Unknown,
}

impl EndpointType {
    /// Infers the setting from the reply to `CLUSTER SLOTS`, which names each node in the preferred way. We cannot
    /// simply read the setting, because the server may refuse `CONFIG`.
    pub fn shown_by(slots: &Value, nodes: &str) -> Self {
        let first_endpoint = || slots.as_sequence()?.first()?.as_sequence()?.get(2)?.as_sequence()?.first();
        let mut hostnames = nodes.lines().filter_map(|line| line.split(' ').nth(1)?.split(',').nth(1));
        match first_endpoint() {
            Some(Value::Nil) => Self::Unknown,
            // A node that has no hostname to show is named `?`.
            Some(Value::BulkString(name)) if name == b"?" => Self::Hostname,
            Some(Value::BulkString(name)) if !name.is_empty() && hostnames.any(|known| known.as_bytes() == name) => {
                Self::Hostname
            }
            _ => Self::Ip,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Node {
    pub id: String,
    pub address: Address,
    pub is_myself: bool,
    /// A majority of the primaries agree that the node has failed. A single node's suspicion (`fail?`) does not count.
    pub has_failed: bool,
    pub replica_of: Option<String>,
    /// The node has `cluster-replica-no-failover`.
    pub declines_failover: bool,
    pub epoch: u64,
    pub slots: Vec<RangeInclusive<u16>>,
}

/// `asked` is the host that answered. It stands in for that node's address, which the node itself may not know.
pub fn read(text: &str, asked: &str, preferred: EndpointType) -> Vec<Node> {
    text.lines().filter_map(|line| node(line, asked, preferred)).collect()
}

fn node(line: &str, asked: &str, preferred: EndpointType) -> Option<Node> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [id, endpoint, flags, primary, _, _, epoch, _, ref slots @ ..] = fields[..] else { return None };
    let has = |wanted| flags.split(',').any(|flag| flag == wanted);
    let (ip, port) = endpoint.split('@').next()?.rsplit_once(':')?;
    let hostname = endpoint.split(',').nth(1).unwrap_or_default();
    let choices = match preferred {
        EndpointType::Ip => [ip, hostname],
        EndpointType::Hostname => [hostname, ip],
        EndpointType::Unknown => [asked, ip],
    };
    let host = choices.into_iter().chain(has("myself").then_some(asked)).find(|host| !host.is_empty());
    // A slot in brackets is being migrated. It is skipped here, since it is also listed normally under its owner.
    let range = |text: &&str| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    Some(Node {
        id: id.to_owned(),
        address: (host?.to_owned(), port.parse().ok()?),
        is_myself: has("myself"),
        has_failed: has("fail"),
        replica_of: has("slave").then(|| primary.to_owned()),
        declines_failover: has("nofailover"),
        epoch: epoch.parse().ok()?,
        slots: slots.iter().filter_map(range).collect(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn the_slots_show_the_preferred_endpoint(hostname in "[a-z]{1,9}|10\\.0\\.0\\.8", choice in 0..4usize) {
            let text = |text: &str| Value::BulkString(text.into());
            let (endpoint, host) = [(text("10.0.0.7"), "10.0.0.7"), (text(&hostname), &hostname), (text("?"), &hostname), (Value::Nil, "asked")][choice].clone();
            let slots = Value::Array(vec![Value::Array(vec![Value::Int(0), Value::Int(9), Value::Array(vec![endpoint, Value::Int(1)])])]);
            let nodes = format!("a 10.0.0.7:1@2,{hostname} master - 0 0 1 connected 0-9");
            prop_assert_eq!(&read(&nodes, "asked", EndpointType::shown_by(&slots, &nodes))[0].address.0, host);
        }

        #[test]
        fn a_line_gives_its_node(
            ip in "(|10\\.0\\.0\\.7|fd00::7)",
            hostname in "(|[a-z]{1,9})",
            health in "(|,fail|,fail\\?)",
            port: u16,
            epoch: u64,
            first: u16,
            noise in ".{0,60}",
        ) {
            let line = format!("a {ip}:{port}@1,{hostname},shard-id=b myself,master{health} - 0 0 {epoch} connected 7 {first}-{first} [7->-c]\r\n");
            let host = [&hostname, &ip, "asked"].into_iter().find(|host| !host.is_empty()).unwrap();
            let node = Node {
                id: "a".to_owned(),
                address: (host.to_owned(), port),
                is_myself: true,
                has_failed: health == ",fail",
                replica_of: None,
                declines_failover: false,
                epoch,
                slots: vec![7..=7, first..=first],
            };
            prop_assert_eq!(read(&format!("{line}{noise}"), "asked", EndpointType::Hostname).into_iter().next(), Some(node));
        }
    }
}
