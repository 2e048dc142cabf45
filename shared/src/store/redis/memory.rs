//! Tells scripts how full Redis is, since some hosted services refuse `INFO` inside a script.
//!
//! A script is given the last reading plus all the bytes that this process has sent since. The script itself adds the
//! jobs that other processes have put in its partition meanwhile. A reading is reused only while Redis is far from
//! refusing work.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use redis::{RedisResult, aio::MultiplexedConnection};
use serde::Serialize;

use super::info::Info;

/// New work is refused once Redis is this full. `usage/include/memory.lua` has the same number for scripts.
pub const INTAKE_SHARE: f64 = 0.75;
/// We assume that nothing fills Redis faster than this. A reading is reused until the room that was left could be gone,
/// within the bounds below. So a quiet system with room to spare does not wait for a reading before each call.
const FASTEST_FILL_BYTES_PER_MS: u64 = 1 << 20;
const MIN_READING_AGE: Duration = Duration::from_millis(50);
const MAX_READING_AGE: Duration = Duration::from_millis(500);
/// A reading is reused until the process has sent 1/64 of the room that was left for new work. The rest is a margin for
/// other processes, and for data that takes more room in Redis than on the wire.
const HEADROOM_DIVISOR: u64 = 64;

/// The bytes of all calls that this process has made to one server, over all its partitions.
#[derive(Default)]
pub struct Traffic {
    started: AtomicU64,
    finished: AtomicU64,
}

/// Counts a call as finished when it is dropped.
pub struct InFlight {
    traffic: Arc<Traffic>,
    bytes: u64,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.traffic.finished.fetch_add(self.bytes, SeqCst);
    }
}

/// The reading that is sent to `usage/include/memory.lua`. All sizes are in bytes.
#[derive(Serialize)]
pub struct MemoryReading {
    used: u64,
    limit: u64,
    /// The size of the partition's unfinished jobs at the time of the reading.
    jobs_bytes: u64,
}

#[derive(Clone, Copy)]
struct Reading {
    taken_at: Instant,
    used: u64,
    limit: u64,
    /// The size of the partition's unfinished jobs.
    jobs_bytes: u64,
    /// The bytes of the calls that had finished before the reading, and that `used` therefore includes.
    traffic_seen: u64,
}

impl Reading {
    fn is_good_for(&self, traffic: u64) -> bool {
        let headroom = ((self.limit as f64 * INTAKE_SHARE) as u64).saturating_sub(self.used);
        let time_to_fill = Duration::from_millis(headroom / FASTEST_FILL_BYTES_PER_MS);
        self.taken_at.elapsed() < time_to_fill.clamp(MIN_READING_AGE, MAX_READING_AGE)
            && traffic.saturating_sub(self.traffic_seen) < headroom / HEADROOM_DIVISOR
    }
}

pub struct MemoryGauge {
    traffic: Arc<Traffic>,
    last: Mutex<Option<Reading>>,
}

impl MemoryGauge {
    pub fn new(traffic: Arc<Traffic>) -> Self {
        Self { traffic, last: Mutex::default() }
    }

    pub fn count_call(&self, bytes: usize) -> InFlight {
        self.traffic.started.fetch_add(bytes as u64, SeqCst);
        InFlight { traffic: self.traffic.clone(), bytes: bytes as u64 }
    }

    /// Counts a call that is about to be sent, and returns the reading to send with it.
    pub async fn read_for_call(
        &self,
        connection: &mut MultiplexedConnection,
        prefix: &str,
        bytes: usize,
    ) -> RedisResult<(MemoryReading, InFlight)> {
        let last = *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let reading = match last.filter(|last| last.is_good_for(self.traffic.started.load(SeqCst) + bytes as u64)) {
            Some(reading) => reading,
            None => self.read(connection, prefix).await?,
        };
        let in_flight = self.count_call(bytes);
        let used = reading.used + self.traffic.started.load(SeqCst) - reading.traffic_seen;
        Ok((MemoryReading { used, limit: reading.limit, jobs_bytes: reading.jobs_bytes }, in_flight))
    }

    async fn read(&self, connection: &mut MultiplexedConnection, prefix: &str) -> RedisResult<Reading> {
        let (taken_at, traffic_seen) = (Instant::now(), self.traffic.finished.load(SeqCst));
        // The jobs' size is read first, so that a job which arrives in between is counted twice rather than missed.
        let mut questions = redis::pipe();
        questions.cmd("HGET").arg(format!("{prefix}usage")).arg("jobs_bytes").cmd("INFO").arg("memory");
        // An error in the first reply, such as a slot that has moved, is ignored. The script gets it too, and reports
        // it.
        let (jobs_bytes, info): (RedisResult<Option<u64>>, RedisResult<String>) =
            questions.ignore_errors().query_async(connection).await?;
        let (info, jobs_bytes) = (Info(info?), jobs_bytes.ok().flatten().unwrap_or(0));
        let reading =
            Reading { taken_at, used: info.used_memory(), limit: info.memory_limit(), jobs_bytes, traffic_seen };
        *self.last.lock().unwrap_or_else(PoisonError::into_inner) = Some(reading);
        Ok(reading)
    }
}
