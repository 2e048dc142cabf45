//! The consumer's Prometheus metrics, and the attempts that it has not yet recorded for the dashboard.

use std::{
    sync::{LazyLock, Mutex, PoisonError},
    time::Duration,
};

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram};
use relayer_shared::{
    runtime::metrics::{Labels, durations, register},
    store::{Attempts, JobKind},
};

pub struct Metrics {
    attempts: Family<Labels<2>, Counter>,
    answers: Family<Labels<1>, Histogram>,
    in_flight: Gauge,
    pub slots: Gauge,
    recent_attempts: Mutex<Attempts>,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    attempts: register("attempts", "Attempts that were settled", Family::default()),
    answers: register(
        "attempt_duration_seconds",
        "How long targets took",
        Family::new_with_constructor(durations as fn() -> _),
    ),
    in_flight: register("attempts_in_flight", "Requests that are with a target", Gauge::default()),
    slots: register("attempt_slots", "The most that may be in flight, apart from slow webhooks", Gauge::default()),
    recent_attempts: Mutex::default(),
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
        let (micros, failed) = (took.as_micros() as u64, u64::from(class != Some(&"2xx")));
        let attempt = Attempts { count: 1, failed, total_us: micros, max_us: micros };
        self.recent_attempts.lock().unwrap_or_else(PoisonError::into_inner).add(attempt);
    }

    pub fn take_recent_attempts(&self) -> Attempts {
        std::mem::take(&mut self.recent_attempts.lock().unwrap_or_else(PoisonError::into_inner))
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
