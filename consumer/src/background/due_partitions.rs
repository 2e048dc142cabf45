//! Decides which partition a handler reads next, and when.

use std::{collections::VecDeque, time::Duration};

use relayer_shared::model::id::Partition;
use tokio::time::Instant;

/// A handler that keeps up with steady traffic would get tiny batches, and each batch costs calls to Redis and to the
/// handler. A job would also be read and masked once for each of its events. So a busy handler that has caught up with a
/// partition leaves it alone for this long.
const LINGER: Duration = Duration::from_millis(50);
/// A handler is busy if it has caught up this many times within `BUSY_TIME`. A lone job's events are therefore not delayed.
const BUSY_CATCH_UPS: usize = 8;
const BUSY_TIME: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct DuePartitions {
    due: VecDeque<Partition>,
    /// Each partition with the time at which it becomes due.
    lingering: VecDeque<(Partition, Instant)>,
    caught_up_at: VecDeque<Instant>,
}

impl DuePartitions {
    pub fn add(&mut self, partition: Partition) {
        if !self.due.contains(&partition) && self.lingering.iter().all(|(other, _)| *other != partition) {
            self.due.push_back(partition);
        }
    }

    /// Adds a partition whose log the handler has just read to its end. It must be read once more, because a wake-up is
    /// sent only for events that come after the progress was saved.
    pub fn add_caught_up(&mut self, partition: Partition, now: Instant) {
        self.caught_up_at.retain(|time| now - *time < BUSY_TIME);
        self.caught_up_at.push_back(now);
        if self.caught_up_at.len() >= BUSY_CATCH_UPS {
            self.lingering.push_back((partition, now + LINGER));
        } else {
            self.add(partition);
        }
    }

    pub fn take_next(&mut self, now: Instant) -> Option<Partition> {
        while let Some((partition, _)) = self.lingering.pop_front_if(|(_, time)| *time <= now) {
            self.due.push_back(partition);
        }
        self.due.pop_front()
    }

    /// When the next of the lingering partitions becomes due.
    pub fn next_due_at(&self) -> Option<Instant> {
        self.lingering.front().map(|(_, time)| *time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_handler_lingers_and_a_wake_up_does_not_end_that() {
        let (mut due, first, second, now) = (DuePartitions::default(), Partition(0), Partition(1), Instant::now());
        for _ in 1..BUSY_CATCH_UPS {
            due.add_caught_up(first, now);
            assert_eq!(due.take_next(now), Some(first));
        }
        due.add_caught_up(first, now);
        [first, second].into_iter().for_each(|woken| due.add(woken));
        assert_eq!([now, now].map(|time| due.take_next(time)), [Some(second), None]);
        assert_eq!([now + LINGER; 2].map(|time| due.take_next(time)), [Some(first), None]);

        due.add_caught_up(first, now + BUSY_TIME);
        assert_eq!(due.take_next(now + BUSY_TIME), Some(first));
    }
}
