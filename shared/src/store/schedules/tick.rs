//! Queues a job for each schedule that is due. Scripts cannot read a cron pattern, so this takes two steps: read the
//! due schedules, and then advance each to its next tick, unless another consumer has done so meanwhile.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{delete::Delete, list::Schedule, next_tick};
use crate::{
    codec::record::{self, RecordError},
    model::{
        id::{Id, Partition, random_token},
        job::Mode,
        lane::Lane,
        new_job::NewJob,
        qstash::url_group::{self, UrlGroup},
    },
    runtime::throttle::Throttle,
    store::{
        Store, StoreError,
        events::add::PENDING,
        queue::new_job::JobFields,
        redis::{
            batches::BatchId,
            script::{Payload, Payloads, script},
        },
        usage::shares::{ByteLimits, OverShare},
    },
};

/// One call stops adding schedules once their jobs take this much.
const MAX_TICK_BYTES: usize = 2 << 20;

static OVER_SHARE_REPORTS: Throttle = Throttle::new(Duration::from_secs(60));
static EMPTY_RUN_REPORTS: Throttle = Throttle::new(Duration::from_secs(60));

#[derive(Serialize)]
struct ReadDue {
    skipped: usize,
}

#[derive(Deserialize)]
struct ReadDueReply {
    now_ms: i64,
    /// The earliest tick of any schedule that was not skipped.
    first_tick_ms: Option<i64>,
    due: Vec<DueSchedule>,
}

#[derive(Deserialize)]
struct DueSchedule {
    id: String,
    tick_ms: i64,
    record: Payload,
}

script!("schedules/due.lua": ReadDue => ReadDueReply);

#[derive(Serialize)]
struct Tick<'a> {
    /// Present for a run on request.
    batch: Option<BatchId<'a>>,
    pending_event: Payload,
    schedules: Vec<ScheduleTick>,
    byte_limits: ByteLimits,
}

#[derive(Serialize)]
struct ScheduleTick {
    id: String,
    /// Absent for a run on request, which leaves the next tick as it is.
    tick: Option<TickTimes>,
    /// Empty for a suspended schedule, which skips its tick.
    jobs: Vec<JobFields>,
}

#[derive(Serialize)]
struct TickTimes {
    due_ms: i64,
    next_ms: i64,
}

#[derive(Deserialize)]
struct TickReply {
    /// Redis has no room, and the schedules stay due.
    is_full: bool,
    /// Why a tick was put off, if one was.
    over_share: Option<OverShare>,
    queued: usize,
}

script!("schedules/tick.lua": Tick<'_> => TickReply);

impl Store {
    /// Queues one job for each schedule that is due, however many ticks it has missed. Returns how long the caller can
    /// wait before calling again, if that is known.
    pub async fn tick_schedules(&self, partition: Partition) -> Result<Option<Duration>, StoreError> {
        let client = self.client(partition);
        let mut request = ReadDue { skipped: 0 };
        let (ReadDueReply { now_ms, first_tick_ms, due }, records) = loop {
            let (page, records) = client.run_with(&request, Payloads::NONE).await?;
            // Schedules that need a newer consumer stay due, and must not hide those behind them.
            let is_newer = |schedule: &DueSchedule| {
                matches!(record::decode_job(records.get(schedule.record)), Err(RecordError::NeedsNewerVersion))
            };
            if page.due.is_empty() || !page.due.iter().all(is_newer) {
                break (page, records);
            }
            request.skipped += page.due.len();
        };
        let (mut payloads, mut schedules, mut owners) = (Payloads::default(), Vec::new(), Vec::new());
        let mut bytes = 0;
        for DueSchedule { id, tick_ms, record } in due {
            let job = record::decode_job(records.get(record));
            let readable = |job| id.parse().ok().zip(Lane::of(&job)).map(|(id, lane)| NewJob::new(id, lane, job));
            let schedule = match job.and_then(|job| readable(job).ok_or(RecordError::Corrupt)) {
                Ok(schedule) => schedule,
                // The schedule stays due until a newer consumer sees it.
                Err(RecordError::NeedsNewerVersion) => continue,
                Err(RecordError::Corrupt) => {
                    self.report(format!("deleting schedule {id}, whose record is corrupt")).await;
                    client.run(&Delete { id: &id, owner: None, idempotency_key: None }).await?;
                    continue;
                }
            };
            let job = &schedule.job;
            let tick = Some(TickTimes { due_ms: tick_ms, next_ms: next_tick(job, now_ms) });
            let is_suspended = job.mode == Mode::Shared
                && self.suspension_reason(|users| users.check_relay(&job.owner, job.mode)).await?.is_some();
            owners.push(job.owner.clone());
            // A schedule whose URL group cannot be read stays due, and must not hold up the others.
            let Ok(runs) = (if is_suspended { Ok(Vec::new()) } else { self.runs_of(schedule).await }) else { continue };
            let jobs = runs.iter().map(|run| JobFields::new(run, &mut payloads)).collect();
            schedules.push(ScheduleTick { id, tick, jobs });
            // The other schedules stay due for the next call.
            bytes += runs.iter().map(NewJob::rough_bytes).sum::<usize>();
            if bytes > MAX_TICK_BYTES {
                break;
            }
        }
        if schedules.is_empty() {
            let wait = first_tick_ms.map(|tick| tick - now_ms).filter(|wait| *wait > 0);
            return Ok(wait.map(|wait| Duration::from_millis(wait.unsigned_abs())));
        }
        let byte_limits = self.byte_limits(partition, owners.iter().map(String::as_str).collect()).await;
        let request = Tick { batch: None, pending_event: payloads.add(PENDING.clone()), schedules, byte_limits };
        let (TickReply { is_full, over_share, .. }, _) = client.run_with(&request, &payloads).await?;
        if let Some(cause) = over_share.filter(|_| OVER_SHARE_REPORTS.allows()) {
            self.report(format!("a schedule waits to tick: {cause}")).await;
        }
        Ok((!is_full).then_some(Duration::ZERO))
    }

    /// Runs a schedule once, even if it is paused. `schedule` must have its whole body. Returns the ids of the jobs,
    /// of which there are none if the schedule has been deleted meanwhile.
    pub async fn run_schedule(&self, schedule: Schedule) -> Result<Result<Vec<Id>, OverShare>, StoreError> {
        let (Schedule { id, job, .. }, mut payloads, token) = (schedule, Payloads::default(), random_token());
        let byte_limits = self.byte_limits(id.partition(), vec![&job.owner]).await;
        let runs = self.runs_of(NewJob::new(id, Lane::of(&job).ok_or(RecordError::Corrupt)?, job)).await?;
        let jobs = runs.iter().map(|run| JobFields::new(run, &mut payloads)).collect();
        let request = Tick {
            batch: Some(BatchId::only(&token)),
            pending_event: payloads.add(PENDING.clone()),
            schedules: vec![ScheduleTick { id: id.to_string(), tick: None, jobs }],
            byte_limits,
        };
        let client = self.client(id.partition());
        match client.run_replicated_if(&request, &payloads, |_| true).await?.0 {
            TickReply { is_full: true, .. } => Err(client.full_error().await),
            TickReply { over_share: Some(refusal), .. } => Ok(Err(refusal)),
            TickReply { queued, .. } => Ok(Ok(runs.iter().take(queued).map(|run| run.id).collect())),
        }
    }

    /// A schedule for a URL group makes a job for each endpoint that the group has now.
    async fn runs_of(&self, schedule: NewJob) -> Result<Vec<NewJob>, StoreError> {
        let Some(name) = url_group::addressed_by(&schedule.job) else { return Ok(vec![schedule.into_run()]) };
        let group = self.record::<UrlGroup>(&schedule.job.owner, name).await?;
        match group
            .ok_or_else(|| format!("the URL group {name} has been deleted"))
            .and_then(|group| group.copies_of(&schedule.job))
        {
            Ok(jobs) => Ok(jobs
                .into_iter()
                .map(|job| NewJob::new(schedule.id, schedule.lane.clone(), job).into_run())
                .collect()),
            Err(cause) => {
                if EMPTY_RUN_REPORTS.allows() {
                    self.report(format!("schedule {} has made no job: {cause}", schedule.id)).await;
                }
                Ok(Vec::new())
            }
        }
    }
}
