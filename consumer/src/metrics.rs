//! The consumer's Prometheus metrics.

use std::{sync::LazyLock, time::Duration};

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram};
use relayer_shared::{
    runtime::metrics::{MessageFields, durations, register},
    store::JobKind,
};

pub struct Metrics {
    attempts: Family<MessageFields<2>, Counter>,
    answers: Family<MessageFields<1>, Histogram>,
    in_flight: Gauge,
    pub slots: Gauge,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    attempts: register("attempts", "Attempts that were settled", Family::default()),
    answers: register(
        "attempt_duration_seconds",
        "How long targets took",
        Family::new_with_constructor(durations as fn() -> _),
    ),
    in_flight: register("attempts_in_flight", "Requests that are with a target", Gauge::default()),
    slots: register("attempt_slots", "The most that may be in flight", Gauge::default()),
});

pub struct InFlight(());

impl Drop for InFlight {
    fn drop(&mut self) {
        METRICS.in_flight.dec();
    }
}

impl Metrics {
    pub fn begin_attempt(&self) -> InFlight {
        self.in_flight.inc();
        InFlight(())
    }

    pub fn note_answer(&self, status: Option<u16>, took: Duration) {
        let class =
            status.and_then(|status| ["none", "1xx", "2xx", "3xx", "4xx", "5xx"].get(usize::from(status / 100)));
        self.answers.get_or_create(&[("answer", class.unwrap_or(&"none"))]).observe(took.as_secs_f64());
    }

    pub fn note_outcome(&self, kind: JobKind, outcome: &'static str) {
        let kind = match kind {
            JobKind::OneWay | JobKind::WithResult | JobKind::WithCallback => "relay",
            JobKind::Callback => "callback",
            JobKind::Push | JobKind::Webhook => "push",
            JobKind::Forward => "forward",
        };
        self.attempts.get_or_create(&[("kind", kind), ("outcome", outcome)]).inc();
    }
}
