//! The consumer's settings. The doc comments on the fields are their `--help` text.

use std::{net::SocketAddr, path::PathBuf};

use relayer_shared::{
    codec::units::{Millis, Size},
    runtime::{secret::Secret, settings::socket_address},
};

use crate::client::egress::Allowed;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "consumer-settings")]
#[command(next_help_heading = "Consumer")]
pub struct Settings {
    /// The most deliveries in flight, apart from slow webhooks. One lane gets at most half of them, so that a hung target leaves room
    #[arg(long, default_value = "512", value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=65_536))]
    pub concurrency: u32,

    /// How long after a consumer's crash its jobs go to another. A pause longer than this repeats deliveries
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = Millis::at_least(Millis(100)))]
    pub lease: Millis,

    /// How long a lane must be idle before the rate, concurrency and order that callers gave it lapse
    #[arg(long, default_value = "10m", value_name = "DURATION")]
    pub lane_idle: Millis,

    /// An HTTP proxy for all jobs, as host:port or a URL
    #[arg(long, value_name = "ADDRESS")]
    pub proxy: Option<Secret>,

    /// A DNS server to ask in place of the system's, as an address with or without a port. Repeat it, or use commas
    #[arg(long, value_name = "ADDRESS", value_delimiter = ',', value_parser = dns_server)]
    pub dns_server: Vec<SocketAddr>,

    /// The most bytes read of a response body. A longer one is cut and marked
    #[arg(long, default_value = "10MiB", value_name = "SIZE", value_parser = Size::between(Size(0), Size::mib(64)))]
    pub max_response: Size,

    /// How long a dead letter is kept
    #[arg(long, default_value = "7d", value_name = "DURATION")]
    pub dead_ttl: Millis,

    /// The bytes that dead letters may take, and never more than a quarter of Redis. Past it the oldest go
    #[arg(long, default_value = "256MiB", value_name = "SIZE")]
    pub max_dead: Size,

    /// The bytes of backlogs, dead letters and results that may move to MongoDB when Redis runs short. 0 moves nothing
    #[arg(long, default_value = "10GiB", value_name = "SIZE")]
    pub max_overflow: Size,

    /// How long a topic keeps its last value. Without it, for ever. The values of Beacon's resources always stay
    #[arg(long, value_name = "DURATION", value_parser = Millis::at_least(Millis::seconds(1)))]
    pub last_value_ttl: Option<Millis>,

    /// A private host, address or CIDR range that jobs may reach in shared mode. Repeat it, or use commas
    #[arg(long, value_name = "HOST|CIDR", value_delimiter = ',')]
    pub allow_target: Vec<Allowed>,

    /// A URL that is sent each alert as JSON, such as a chat's incoming webhook. --signing-secret signs it
    #[arg(long, value_name = "URL")]
    pub alert_url: Option<Secret>,

    /// How long a lane must keep failing, or stay recovered, before there is an alert
    #[arg(long, default_value = "5s", value_name = "DURATION")]
    pub alert_after: Millis,

    /// The lag of a handler at which there is an alert
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = Millis::at_least(Millis::seconds(1)))]
    pub alert_lag: Millis,

    /// The free space on MongoDB's disk below which there is an alert
    #[arg(long, default_value = "2GiB", value_name = "SIZE")]
    pub alert_disk_free: Size,

    /// Serve /metrics, /healthz and /readyz here, with no token
    #[arg(long, value_name = "ADDRESS", value_parser = socket_address)]
    pub metrics_listen: Option<SocketAddr>,

    /// A PEM file of certificates to trust beside the system's
    #[arg(long, value_name = "PATH")]
    pub ca_file: Option<PathBuf>,
}

fn dns_server(text: &str) -> Result<SocketAddr, &'static str> {
    let with_default_port = |_| text.trim().parse().map(|address| SocketAddr::new(address, 53));
    text.trim()
        .parse()
        .or_else(with_default_port)
        .map_err(|_| "expected an IP address, such as 10.0.0.2 or 10.0.0.2:5353")
}
