//! Reads the answer to `INFO`. Servers add fields and reorder them, so everything is found by name.

/// The limit that is assumed for a server that reports none. It is small enough for Lua to represent exactly.
const NO_MEMORY_LIMIT: u64 = 1 << 50;
/// A replica reports to its primary once a second, so a healthy one never shows more lag than this.
const MAX_REPLICA_LAG_SECONDS: u64 = 1;

pub struct Info(pub String);

impl Info {
    fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.trim_end().split_once(':'))
    }

    fn text(&self, wanted: &str) -> Option<&str> {
        self.fields().find(|(name, _)| *name == wanted).map(|(_, value)| value)
    }

    fn number(&self, wanted: &str) -> u64 {
        self.text(wanted).and_then(|value| value.parse().ok()).unwrap_or(0)
    }

    /// The memory that Redis itself compares with `maxmemory`.
    pub fn used_memory(&self) -> u64 {
        self.number("used_memory").saturating_sub(self.number("mem_not_counted_for_evict"))
    }

    pub fn memory_limit(&self) -> u64 {
        let limits = ["maxmemory", "total_system_memory"].map(|name| self.number(name));
        limits.into_iter().find(|limit| *limit > 0).unwrap_or(NO_MEMORY_LIMIT)
    }

    /// Returns one line for each replica. Valkey lists a replica a second time while it sends it a full copy over a
    /// separate connection, so those lines are skipped.
    fn replicas(&self) -> impl Iterator<Item = &str> {
        let is_replica = |name: &str| name.strip_prefix("slave").is_some_and(|number| number.parse::<u32>().is_ok());
        let lines = self.fields().filter(move |(name, _)| is_replica(name)).map(|(_, line)| line);
        lines.filter(|line| attribute(line, "type") != Some("rdb-channel"))
    }

    /// How many replicas are in sync and have just been heard from.
    pub fn replicas_online(&self) -> usize {
        let lag = |line| attribute(line, "lag").and_then(|lag| lag.parse::<u64>().ok());
        self.replicas()
            .filter(|line| is_online(line) && lag(line).is_some_and(|lag| lag <= MAX_REPLICA_LAG_SECONDS))
            .count()
    }

    /// Whether this replica has had no link to its primary since it started, or since it was a primary itself.
    pub fn has_never_synced(&self) -> bool {
        self.text("master_link_down_since_seconds") == Some("-1")
    }

    /// How many replicas are connected and have their full copy, however far they lag.
    pub fn replicas_with_copy(&self) -> usize {
        self.replicas().filter(|line| is_online(line)).count()
    }

    /// How many replicas are waiting for a full copy, or loading one.
    pub fn replicas_copying(&self) -> usize {
        self.replicas().filter(|line| !is_online(line)).count()
    }
}

fn is_online(line: &str) -> bool {
    attribute(line, "state") == Some("online")
}

fn attribute<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split(',').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn replicas_are_counted_whatever_else_their_lines_hold(
            replicas in prop::collection::vec((any::<bool>(), 0..12u64, 0..5usize, "(|,type=replica|,io-thread=0,lag_ms=9)"), 0..5),
        ) {
            let mut text = "# Replication\r\nslave_read_only:1\r\nslave9:state=wait_bgsave,type=rdb-channel\r\n".to_owned();
            for (number, (is_online, lag, turn, extra)) in replicas.iter().enumerate() {
                let state = if *is_online { "state=online" } else { "state=send_bulk" };
                let mut pairs = ["ip=::1", "port=1", state, "offset=7", &format!("lag={lag}")].map(str::to_owned);
                pairs.rotate_left(*turn);
                text += &format!("slave{number}:{}{extra}\r\n", pairs.join(","));
            }
            let info = Info(text);
            prop_assert_eq!(info.replicas_online(), replicas.iter().filter(|(is_online, lag, ..)| *is_online && *lag < 2).count());
            prop_assert_eq!(info.replicas_copying(), replicas.iter().filter(|(is_online, ..)| !is_online).count());
        }

        #[test]
        fn memory_is_read_by_name(used: u32, buffers: u16, max in 0..3u64, system in 0..3u64) {
            let info = Info(format!(
                "used_memory_rss:5\r\nmaxmemory_human:1G\r\nmaxmemory:{max}\r\nused_memory:{used}\r\n\
                 total_system_memory:{system}\r\nmem_not_counted_for_evict:{buffers}\r\n"
            ));
            prop_assert_eq!(info.used_memory(), u64::from(used).saturating_sub(buffers.into()));
            prop_assert_eq!(info.memory_limit(), if max > 0 { max } else if system > 0 { system } else { NO_MEMORY_LIMIT });
        }
    }
}
