//! The listener's Prometheus metrics.

use std::{sync::LazyLock, time::Duration};

use http::StatusCode;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram};
use relayer_shared::runtime::metrics::{Labels, durations, register};

pub struct Metrics {
    requests: Family<Labels<2>, Counter>,
    accepting: Histogram,
    pub connections: Family<Labels<1>, Gauge>,
    pub refused_connections: Counter,
    pub dropped_updates: Counter,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    requests: register("http_requests", "Requests that were answered", Family::default()),
    accepting: register("accept_duration_seconds", "How long Redis took to accept a relay", durations()),
    connections: register("connections", "Open connections", Family::default()),
    refused_connections: register("refused_connections", "Connections past the limit", Counter::default()),
    dropped_updates: register("dropped_updates", "Updates that slow live subscribers lost", Counter::default()),
});

impl Metrics {
    pub fn note_request(&self, route: &'static str, status: StatusCode) {
        static CODES: LazyLock<Vec<String>> = LazyLock::new(|| (0..600).map(|code| code.to_string()).collect());
        let status = CODES.get(usize::from(status.as_u16())).map_or("other", String::as_str);
        self.requests.get_or_create(&[("route", route), ("status", status)]).inc();
    }

    pub fn note_accepting(&self, took: Duration) {
        self.accepting.observe(took.as_secs_f64());
    }
}
