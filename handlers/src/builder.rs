//! Makes the events that handlers get from the log's entries and their jobs.

use std::{collections::HashMap, mem, sync::Arc};

use relayer_shared::{
    model::{event::EventKind, id::Id, job::PREVIEW_BYTES, mask::Mask, view::NO_TOPIC},
    store::{EventBatch, LoggedEvent},
};

use crate::{Event, Task};

/// The most bytes of tasks in one generation of [`RecentTasks`].
const GENERATION_BYTES: usize = 2 << 20;
/// Roughly what a task takes in addition to its job's record.
const TASK_OVERHEAD_BYTES: usize = 1024;
/// What a task counts as if its record is larger, or of unknown size. It has only a preview of the body.
const MAX_TASK_BYTES: usize = 2 * PREVIEW_BYTES;

pub struct EventBuilder {
    mask: Mask,
    with_bodies: bool,
    recent: RecentTasks,
}

/// The tasks of jobs whose next event is likely to come soon. Masking a job is the most expensive part of an event, and
/// its request never changes, so its task can be used again. When the newer generation is full, the older is forgotten.
#[derive(Default)]
struct RecentTasks {
    /// Each task with the bytes that it counts as.
    newer: HashMap<Id, (Arc<Task>, usize)>,
    older: HashMap<Id, (Arc<Task>, usize)>,
    newer_bytes: usize,
}

impl EventBuilder {
    pub fn new(mask: Mask, with_bodies: bool) -> Self {
        Self { mask, with_bodies, recent: RecentTasks::default() }
    }

    pub fn build(&mut self, batch: EventBatch) -> Vec<Event> {
        let callbacks = batch.jobs.iter().filter(|(_, job)| job.parent().is_some());
        let callback_urls: HashMap<_, _> =
            callbacks.map(|(id, job)| (*id, self.mask.url(&job.url).into_owned())).collect();
        // Only a job that is in this batch gets a task, even a remembered one. A job that was erased meanwhile has none.
        let with_task = |(id, job)| {
            let task =
                self.recent.take(id).unwrap_or_else(|| Arc::new(Task::new(id, job, &self.mask, self.with_bodies)));
            (id, task)
        };
        let tasks: HashMap<_, _> = batch.jobs.into_iter().map(with_task).collect();

        batch.erased.iter().for_each(|id| drop(self.recent.take(*id)));

        let mut events = Vec::with_capacity(batch.events.len());
        for logged in batch.events.into_iter().filter(|logged| logged.id.is_none_or(|id| !batch.erased.contains(&id))) {
            let task = logged.id.and_then(|id| tasks.get(&id));
            if let (Some(id), Some(task)) = (logged.id, task) {
                match logged.change.kind {
                    EventKind::Pending | EventKind::Processing => {
                        self.recent.add(id, task.clone(), logged.record_bytes)
                    }
                    // The job has ended, or waits for a retry that may be hours away.
                    _ => drop(self.recent.take(id)),
                }
            }
            let callback_url = logged.id.and_then(|id| callback_urls.get(&id)).cloned();
            events.push(self.event(logged, task.cloned(), callback_url));
        }
        events
    }

    fn event(&self, logged: LoggedEvent, mut task: Option<Arc<Task>>, callback_url: Option<String>) -> Event {
        let LoggedEvent { number, date, id, attempt, mut change, .. } = logged;
        if let (Some(task), Some(webhook)) = (&mut task, &change.webhook) {
            let target = self.mask.url(webhook);
            if task.target != target {
                Arc::make_mut(task).target = target.into_owned();
            }
        }
        if let Some(response) = &mut change.outcome.response {
            response.body.take_if(|_| !self.with_bodies);
        }
        Event {
            seq: number,
            date,
            state: change.kind,
            id: task.as_ref().map(|task| task.id).or(id),
            topic: task.as_ref().and_then(|task| task.topic.as_deref()).unwrap_or(NO_TOPIC).to_owned(),
            callback_url,
            task,
            attempt,
            consumer: change.consumer,
            outcome: change.outcome.masked(&self.mask),
            next_attempt: change.retry_in.map(|wait| date + wait.0 as i64),
        }
    }
}

impl RecentTasks {
    fn add(&mut self, id: Id, task: Arc<Task>, record_bytes: usize) {
        if self.newer_bytes >= GENERATION_BYTES {
            (self.older, self.newer_bytes) = (mem::take(&mut self.newer), 0);
        }
        let bytes =
            TASK_OVERHEAD_BYTES + if record_bytes == 0 { MAX_TASK_BYTES } else { record_bytes.min(MAX_TASK_BYTES) };
        self.newer_bytes += bytes;
        self.newer_bytes -= self.newer.insert(id, (task, bytes)).map_or(0, |(_, bytes)| bytes);
    }

    fn take(&mut self, id: Id) -> Option<Arc<Task>> {
        let newer = self.newer.remove(&id).inspect(|(_, bytes)| self.newer_bytes -= bytes);
        newer.or(self.older.remove(&id)).map(|(task, _)| task)
    }
}

#[cfg(test)]
mod tests {
    use relayer_shared::model::{
        event::Change,
        job::{Job, Mode, Source},
    };

    use super::*;

    fn batch(kind: EventKind, ids: &[Id]) -> EventBatch {
        let job = Job {
            owner: "admin".to_owned(),
            signer: Default::default(),
            mode: Mode::Local,
            topic: None,
            method: "POST".to_owned(),
            url: "http://localhost/".to_owned(),
            headers: Default::default(),
            policy: Default::default(),
            source: Source::Relay { path: "/".to_owned(), http_version: "1.1".to_owned() },
            body_len: 5,
            body: "hello".into(),
        };
        let event = |id: &Id| LoggedEvent {
            number: 0,
            date: 0,
            id: Some(*id),
            attempt: 0,
            record_bytes: 100,
            change: Change::new(kind),
        };
        let jobs = ids.iter().map(|id| (*id, job.clone())).collect();
        EventBatch { events: ids.iter().map(event).collect(), jobs, ..EventBatch::default() }
    }

    #[test]
    fn a_task_is_used_again_until_its_job_ends_or_many_others_have_come() {
        let (mut builder, ids) = (EventBuilder::new(Mask::default(), true), Vec::from_iter((0..5000).map(Id::from)));
        let mut first_task = |kind, ids: &[Id]| builder.build(batch(kind, ids)).remove(0).task.unwrap();
        let pending = first_task(EventKind::Pending, &ids[..1]);
        assert!(Arc::ptr_eq(&pending, &first_task(EventKind::Processing, &ids[..1])));
        assert!(Arc::ptr_eq(&pending, &first_task(EventKind::Error, &ids[..1])));
        let replayed = first_task(EventKind::Pending, &ids);
        assert!(!Arc::ptr_eq(&pending, &replayed));
        assert!(!Arc::ptr_eq(&replayed, &first_task(EventKind::Processing, &ids[..1])));
    }

    #[test]
    fn an_erased_job_is_forgotten() {
        let (mut builder, id) = (EventBuilder::new(Mask::default(), true), Id::from(1));
        builder.build(batch(EventKind::Pending, &[id]));
        let erased = EventBatch { jobs: HashMap::new(), erased: [id].into(), ..batch(EventKind::Cancelled, &[id]) };
        assert!(builder.build(erased).is_empty());
        assert!(builder.recent.newer.is_empty());
    }
}
