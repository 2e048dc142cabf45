use std::time::Duration;

use redis::Cmd;

use super::{NewJob, Store, StoreError, events::PENDING, record, script};
use crate::{
    id::Id,
    job::{Job, PREVIEW_BYTES},
    lane::Lane,
};

/// The next time of a schedule that has no further tick.
const NEVER: i64 = 1 << 52;

pub struct Schedule {
    pub id: Id,
    /// In Unix milliseconds.
    pub next_tick: Option<i64>,
    pub last_job: Option<Id>,
    /// With a preview of its body.
    pub job: Job,
}

type Row = (String, i64, Option<String>, Vec<u8>);
type Due = (String, i64, Vec<u8>);

impl Store {
    /// Those of `owner`, or of everyone; and whether more follow.
    pub async fn schedules(
        &self,
        owner: Option<&str>,
        skipped: usize,
        limit: usize,
    ) -> Result<(Vec<Schedule>, bool), StoreError> {
        self.read_schedules(owner.unwrap_or(""), "", skipped, limit).await
    }

    pub async fn schedule(&self, id: Id) -> Result<Option<Schedule>, StoreError> {
        Ok(self.read_schedules("", &id.to_string(), 0, 1).await?.0.pop())
    }

    async fn read_schedules(
        &self,
        owner: &str,
        id: &str,
        skipped: usize,
        limit: usize,
    ) -> Result<(Vec<Schedule>, bool), StoreError> {
        let arguments = |command: &mut Cmd| _ = command.arg(owner).arg(id).arg(skipped).arg(limit).arg(PREVIEW_BYTES);
        let (rows, has_more): (Vec<Row>, bool) = self.link.run(&script::SCHEDULES_LIST, arguments).await?;
        let schedule = |(id, next, last_job, preview): Row| {
            let (id, job) = (id.parse().ok()?, record::decode_job_preview(preview.into()).ok()?);
            Some(Schedule {
                id,
                next_tick: (next < NEVER).then_some(next),
                last_job: last_job.and_then(|id| id.parse().ok()),
                job,
            })
        };
        Ok((rows.into_iter().filter_map(schedule).collect(), has_more))
    }

    pub async fn delete_schedule(&self, owner: &str, id: Id) -> Result<(), StoreError> {
        self.link.run(&script::SCHEDULE_DELETE, |command| _ = command.arg(owner).arg(id.to_string())).await
    }

    /// Queues one job for each schedule that is due, however many ticks it has missed. Returns how long there is
    /// nothing more to do, if that is known.
    pub async fn tick_schedules(&self) -> Result<Option<Duration>, StoreError> {
        let (now, first_due, due): (i64, i64, Vec<Due>) = self.link.run(&script::SCHEDULES_DUE, |_| {}).await?;
        if due.is_empty() {
            return Ok(u64::try_from(first_due - now).ok().map(Duration::from_millis));
        }
        let mut ticks = Vec::new();
        for (id, due, bytes) in due {
            let job = record::decode_job(bytes.into()).ok();
            let Some((lane, job)) = job.and_then(|job| Some((Lane::of(&job)?, job))) else {
                self.report(format!("deleting schedule {id}, whose record is corrupt")).await;
                self.link.run::<()>(&script::SCHEDULE_DELETE, |command| _ = command.arg("").arg(&id)).await?;
                continue;
            };
            let next = job.policy.extras().cron.as_ref().and_then(|cron| cron.next_after(now)).unwrap_or(NEVER);
            ticks.push((id, due, next, NewJob::new(Id::new(self.partition()), lane, job)));
        }
        let arguments = |command: &mut Cmd| {
            command.arg(&*PENDING);
            ticks.iter().for_each(|(id, due, next, job)| job.write(command.arg(id).arg(due).arg(next)));
        };
        Ok(self.link.run::<bool>(&script::SCHEDULES_TICK, arguments).await?.then_some(Duration::ZERO))
    }
}
