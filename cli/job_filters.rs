//! The filters that `relayer jobs`, `relayer dead` and `relayer history` have in common.

use std::sync::LazyLock;

use relayer_shared::codec::moment::TimeZone;

use crate::{client::given, config::ONE_CALL};

static LOCAL_ZONE: LazyLock<Option<String>> =
    LazyLock::new(|| TimeZone::try_system().ok()?.iana_name().map(str::to_owned));

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct JobFilters {
    /// Only jobs whose URL contains this
    #[arg(long, global = true, value_name = "TEXT")]
    target: Option<String>,
    /// Only jobs whose target answered this, as in 500, 5xx or 404,410
    #[arg(long, global = true)]
    status: Option<String>,
    /// Only jobs of this lane
    #[arg(long, global = true)]
    lane: Option<String>,
    /// Only jobs with this topic
    #[arg(long, global = true)]
    topic: Option<String>,
    /// Only jobs of this channel. --topic is then the channel's topic or filter
    #[arg(long, global = true)]
    channel: Option<String>,
    /// Only jobs of this user. With a job's name, the user whose name it is
    #[arg(long, global = true, value_name = "USER")]
    pub owner: Option<String>,
    /// Only jobs with this X-Relayer-TraceID
    #[arg(long, global = true, value_name = "ID")]
    trace_id: Option<String>,
    /// Only jobs with this X-Relayer-Name
    #[arg(long, global = true)]
    name: Option<String>,
    /// Only jobs whose id starts with these four or more characters
    #[arg(long, global = true, value_name = "TEXT")]
    id_prefix: Option<String>,
    /// From this time, as in 2h (ago), 'yesterday 22:00', 2026-12-31 or RFC 3339
    #[arg(long, global = true, value_name = "TIME")]
    since: Option<String>,
    /// Up to this time
    #[arg(long, global = true, value_name = "TIME")]
    until: Option<String>,
    /// The zone of those times, such as UTC. The default is this machine's
    #[arg(long, global = true, value_name = "ZONE")]
    tz: Option<String>,
}

impl JobFilters {
    /// The filters that were given, after a command's `own`.
    pub fn query<'a>(&'a self, own: &[(&'a str, &'a Option<String>)]) -> Vec<(&'a str, &'a str)> {
        let has_times = self.since.is_some() || self.until.is_some();
        let zone = if self.tz.is_some() { &self.tz } else { &*LOCAL_ZONE };
        let common = [
            ("url", &self.target),
            ("status", &self.status),
            ("lane", &self.lane),
            ("topic", &self.topic),
            ("channel", &self.channel),
            ("owner", &self.owner),
            ("traceID", &self.trace_id),
            ("name", &self.name),
            ("id", &self.id_prefix),
            ("since", &self.since),
            ("until", &self.until),
            ("tz", if has_times { zone } else { &None }),
        ];
        given(&[own, &common].concat())
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct Choice {
    /// One job's id or name
    #[arg(conflicts_with_all = ["all", "dry_run"])]
    pub id: Option<String>,
    /// Every one, which needs saying when there is no filter
    #[arg(long)]
    pub all: bool,
    /// Only count them
    #[arg(long)]
    pub dry_run: bool,
}
