//! Divides up the process's open-file limit, so that a flood of callers cannot leave deliveries without sockets.

use std::sync::{
    LazyLock, Mutex, PoisonError,
    atomic::{AtomicUsize, Ordering},
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// How many file descriptors are set aside for database connections, logs and the like.
const KEPT_BACK: u64 = 128;
/// The limit to ask for when there is no hard limit. macOS reports none, yet refuses more than this.
const WITHOUT_HARD_LIMIT: u64 = 24_576;
/// This many spare sockets are granted even if an expected reservation then gets fewer.
const SPARE_BEFORE_EXPECTED: usize = 1024;

static EXPECTED: AtomicUsize = AtomicUsize::new(0);
static UNRESERVED: LazyLock<Mutex<usize>> = LazyLock::new(|| {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // Failing to raise the limit is harmless, because the next line reads whichever limit is in force.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum.or(Some(WITHOUT_HARD_LIMIT)), maximum });
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Mutex::new(usize::try_from(limit.saturating_sub(KEPT_BACK)).unwrap_or(usize::MAX))
});

/// Returns how many of the `wanted` sockets fit, and warns if that is fewer than `setting` asks for.
pub fn reserve(wanted: usize, setting: &str) -> usize {
    let mut unreserved = UNRESERVED.lock().unwrap_or_else(PoisonError::into_inner);
    // A tenth stays free for later reservations.
    let granted = wanted.min(*unreserved - *unreserved / 10).max(1);
    *unreserved = unreserved.saturating_sub(granted);
    if granted < wanted {
        tracing::warn!("the open-file limit lowers {setting} to {granted}; raise it with `ulimit -n`");
    }
    granted
}

/// Announces a later reservation, so that [`reserve_spare`] leaves room for it.
pub fn expect(wanted: usize) {
    EXPECTED.store(wanted + wanted.div_ceil(9), Ordering::Relaxed);
}

/// Reserves sockets that the process can do without. It grants at most a quarter of what is left, and does not warn.
pub fn reserve_spare(wanted: usize) -> usize {
    let mut unreserved = UNRESERVED.lock().unwrap_or_else(PoisonError::into_inner);
    let beside_expected = unreserved.saturating_sub(EXPECTED.load(Ordering::Relaxed)).max(SPARE_BEFORE_EXPECTED);
    let granted = wanted.min(*unreserved / 4).min(beside_expected);
    *unreserved -= granted;
    granted
}
