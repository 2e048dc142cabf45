//! The listener's settings. The doc comments on the fields are their `--help` text.

use std::{net::SocketAddr, path::PathBuf};

use relayer_shared::{
    codec::units::{Millis, Size},
    model::statuses::Statuses,
    runtime::{secret::Secret, settings::socket_address},
};

use crate::public_url::PublicUrl;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "listener-settings")]
#[command(next_help_heading = "Listener")]
pub struct Settings {
    /// The address to serve on. Any but a loopback address needs a user, or --allow-anonymous
    #[arg(long, default_value = "127.0.0.1:3001", value_name = "ADDRESS", value_parser = socket_address)]
    pub listen: SocketAddr,

    /// Where callers reach the listener through a reverse proxy, with any path prefix, such as
    /// https://example.com/relayer. Links in answers start with it
    #[arg(long, value_name = "URL")]
    pub public_url: Option<PublicUrl>,

    /// A PEM certificate chain, which turns --listen into HTTPS and WSS. SIGHUP reads it again
    #[arg(long, value_name = "PATH")]
    pub tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, value_name = "PATH")]
    pub tls_key: Option<PathBuf>,

    /// Also serve Beacon's messages back to back on this TCP address
    #[arg(long, value_name = "ADDRESS", value_parser = socket_address)]
    pub beacon_tcp: Option<SocketAddr>,

    /// Also serve Beacon's messages back to back on this Unix socket
    #[arg(long, value_name = "PATH")]
    pub beacon_unix: Option<PathBuf>,

    /// Also serve MPSS, by default on 127.0.0.1:12345
    #[arg(long, value_name = "ADDRESS", num_args = 0..=1, default_missing_value = "127.0.0.1:12345", value_parser = socket_address)]
    pub mpss: Option<SocketAddr>,

    /// A site whose pages may open Beacon's WebSocket in local mode, and so act as the admin there, such as
    /// https://example.com. Repeat it, or use commas
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',', value_parser = origin)]
    pub allow_origin: Vec<String>,

    /// A site whose pages may show the customers' page in a frame, such as https://app.example.com. Repeat it, or use commas
    #[arg(long, value_name = "ORIGIN", value_delimiter = ',', value_parser = frame_origin)]
    pub frame_origin: Vec<String>,

    /// The token of the user `admin`. It turns on shared mode. Other local users can see a flag, so prefer the variable
    #[arg(long)]
    pub token: Option<Secret>,

    /// Serve callers with no token as the user `anonymous`, who may relay and use topics. Only for a trusted network
    #[arg(long)]
    pub allow_anonymous: bool,

    /// The statuses that count as failures for a relay with no X-Relayer-Retry-On, or none. Any other status but 2xx
    /// is a rejection, which is not retried
    #[arg(long, default_value = "5xx,408,429", value_name = "STATUSES")]
    pub retry_on: Statuses,

    /// The largest request body. A larger one gets 413
    #[arg(long, default_value = "10MiB", value_name = "SIZE", value_parser = Size::between(Size(0), Size::mib(256)))]
    pub max_body: Size,

    /// The most bytes in a request's path and headers. More get 431
    #[arg(long, default_value = "32KiB", value_name = "SIZE", value_parser = Size::between(Size::kib(1), Size::mib(1)))]
    pub max_header: Size,

    /// The most waits in one X-Relayer-Retry
    #[arg(long, default_value = "100", value_name = "COUNT")]
    pub max_retries: usize,

    /// How long an idempotency key is remembered. Each key takes about 75 bytes in Redis for that time
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = Millis::between(Millis::seconds(1), Millis::hours(366 * 24)))]
    pub idempotency_window: Millis,

    /// The most open connections. One more gets 503. The open-file limit may lower it
    #[arg(long, default_value = "16384", value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    pub max_connections: u32,

    /// How long a client may take to send its headers, and how long an idle connection stays open
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = Millis::at_least(Millis(50)))]
    pub header_timeout: Millis,

    /// How long a client may take to send a body, and to read an answer
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = Millis::at_least(Millis(50)))]
    pub body_timeout: Millis,
}

impl Settings {
    /// The TCP ports to serve, each with its protocol and its flag. The first is the HTTP port.
    pub(crate) fn tcp_ports(&self) -> impl Iterator<Item = (Protocol, SocketAddr, &'static str)> {
        let ports = [
            (Protocol::Http, Some(self.listen), "--listen"),
            (Protocol::Beacon, self.beacon_tcp, "--beacon-tcp"),
            (Protocol::Mpss, self.mpss, "--mpss"),
        ];
        ports.into_iter().filter_map(|(protocol, address, flag)| Some((protocol, address?, flag)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Beacon,
    Mpss,
}

/// Parses an `--allow-origin` into the form that browsers send. A page that is opened from a file sends `null`, and `*`
/// allows any origin.
fn origin(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        special @ ("*" | "null") => Ok(special.to_owned()),
        url => {
            let origin = url.parse::<url::Url>().ok().map(|url| url.origin()).filter(url::Origin::is_tuple);
            origin
                .map(|origin| origin.ascii_serialization())
                .ok_or("expected a scheme and host, such as https://example.com")
        }
    }
}

fn frame_origin(text: &str) -> Result<String, &'static str> {
    let is_one_site = |origin: &String| origin.contains("://") && !origin.contains([';', ',', '\'']);
    origin(text).ok().filter(is_one_site).ok_or("expected a scheme and host, such as https://example.com")
}
