//! Registers and renders this process's metrics. A label's values always come from a fixed list, so that the number of
//! series is bounded.

use std::sync::{LazyLock, Mutex, PoisonError};

use prometheus_client::{
    encoding::text::{encode, encode_registry},
    metrics::histogram::Histogram,
    registry::{Metric, Registry},
};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The bucket bounds of duration histograms, in seconds.
const BUCKETS: [f64; 14] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

pub type Labels<const N: usize> = [(&'static str, &'static str); N];

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(new_registry()));

pub fn new_registry() -> Registry {
    Registry::with_prefix("relayer")
}

pub fn register<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner).register(name, help, metric.clone());
    metric
}

pub fn durations() -> Histogram {
    Histogram::new(BUCKETS)
}

/// Renders the registered metrics, followed by those that were `measured` for this scrape.
pub fn render(measured: &Registry) -> String {
    let mut text = String::new();
    encode_registry(&mut text, &REGISTRY.lock().unwrap_or_else(PoisonError::into_inner))
        .and_then(|()| encode(&mut text, measured))
        .expect("a String takes any text");
    text
}
