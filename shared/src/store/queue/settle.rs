//! Ends attempts: tells Redis what was decided about claimed jobs.

use serde::{Deserialize, Serialize};

use super::{claim::Claimant, new_job::JobFields, settlement::Settlement, ticket::JobKind};
use crate::{
    codec::{record::encode, units::Millis},
    model::{
        decision::{Decision, Next},
        id::{Id, Partition},
        job::{Job, PREVIEW_BYTES},
        lane::Lane,
        mask::Mask,
        policy::Persistence,
        view::NO_TOPIC,
    },
    store::{
        Store, StoreError,
        redis::{
            batches::BatchId,
            script::{Payload, Payloads, is_false, script},
        },
    },
};

#[derive(Serialize)]
struct Settle<'a> {
    batch: BatchId<'a>,
    result_ttl_ms: Millis,
    items: Vec<Item<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Item<'a> {
    Group(DeliveredGroup<'a>),
    One(OneJob<'a>),
}

/// Delivered jobs of one lease, which are alike and need little stored except one event each. A script's cost is mostly its Redis
/// calls and the tables and strings that it builds, so such jobs are settled together, and travel as columns.
#[derive(Default, Serialize)]
struct DeliveredGroup<'a> {
    token: &'a str,
    attempts: u32,
    /// The letter of their kind, as in a ticket.
    kind: char,
    /// One entry for each job.
    ids: Vec<Id>,
    record_sizes: Vec<usize>,
    events: Vec<Payload>,
    /// One entry for each run of jobs from the same lane: the lane, and how many jobs they are.
    lanes: Vec<&'a Lane>,
    counts: Vec<usize>,
    /// One entry for each job that is a callback.
    parents: Vec<ParentUpdate>,
}

#[derive(Serialize)]
struct OneJob<'a> {
    token: &'a str,
    id: Id,
    action: Action,
    /// Set for the actions `retry` and `postpone`.
    #[serde(skip_serializing_if = "Option::is_none")]
    wait_ms: Option<Millis>,
    /// How long the job's whole lane must wait.
    #[serde(skip_serializing_if = "Option::is_none")]
    lane_wait_ms: Option<Millis>,
    /// Set for the action `retry`.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead_letter: Option<LetterFields<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Payload>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    follow_ups: Vec<JobFields>,
    /// The text that the lane shows as its last rejection, if the target rejected the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    rejection: Option<String>,
    #[serde(skip_serializing_if = "is_false")]
    is_refused: bool,
    #[serde(skip_serializing_if = "is_false")]
    is_transport_failure: bool,
    #[serde(skip_serializing_if = "is_false")]
    is_gone: bool,
    /// The job has ended with an error.
    #[serde(skip_serializing_if = "is_false")]
    has_failed: bool,
    /// If the job is a callback, its outcome, to be shown in the result of the job that it reports on.
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<ParentUpdate>,
    events: Vec<Payload>,
}

/// The variant of a [`Next`], without its data.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    End,
    Retry,
    Postpone,
    Suspend,
    Cancel,
}

/// What `dead/include/add_letter.lua` keeps beside the job.
#[derive(Serialize)]
pub struct LetterFields<'a> {
    pub outcome: Payload,
    /// The outcome has the response's headers and body.
    pub has_response: bool,
    /// Listings filter by the topic and the error.
    pub topic: &'a str,
    pub error: String,
}

#[derive(Serialize)]
struct ParentUpdate {
    id: Id,
    outcome: Payload,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
pub struct SettleReply {
    /// How many jobs had lost their lease. Nothing was changed for them.
    pub stale: usize,
    /// How many jobs stay under their lease, because of `error`.
    pub unsettled: usize,
    /// The first error inside the script.
    pub error: Option<String>,
}

script!("queue/settle.lua": Settle<'_> => SettleReply);

impl Store {
    /// Settles a batch of jobs, which must all be in this partition. After an error, call this again with the same
    /// batch id and jobs.
    pub async fn settle<'a>(
        &self,
        (partition, batch): (Partition, BatchId<'_>),
        settlements: &'a [Settlement],
        claimant: &Claimant,
        mask: &Mask,
        result_ttl: Millis,
    ) -> Result<SettleReply, StoreError> {
        let mut payloads = Payloads::default();
        let item = |group: &'a [Settlement]| match group {
            [only] if !is_plain_delivery(only) => Item::One(one_job(only, claimant, mask, &mut payloads)),
            group => Item::Group(delivered_group(group, claimant, &mut payloads)),
        };
        let items = settlements.chunk_by(share_a_group).map(item).collect();
        match self.client(partition).run_with(&Settle { batch, result_ttl_ms: result_ttl, items }, &payloads).await {
            Ok((reply, _)) => Ok(reply),
            // A repeat would fail in the same way, after making the same writes again.
            Err(StoreError::Script(error)) => {
                Ok(SettleReply { stale: 0, unsettled: settlements.len(), error: Some(error) })
            }
            Err(error) => Err(error),
        }
    }
}

/// Whether this job was delivered, and leaves no result, dead letter or further job.
fn is_plain_delivery(settlement: &Settlement) -> bool {
    let (ticket, Decision { outcome, next, follow_up, retry_after, .. }) =
        (&settlement.claimed.ticket, &settlement.decision);
    !matches!(ticket.kind, JobKind::WithResult | JobKind::Forward)
        && *next == Next::End
        && outcome.error.is_none()
        && outcome.rejection().is_none()
        && follow_up.is_none()
        && retry_after.is_none()
        && settlement.job().is_some_and(|job| job.policy.callback.is_none())
        && ticket.bytes <= PREVIEW_BYTES
}

fn share_a_group(one: &Settlement, other: &Settlement) -> bool {
    let (ours, theirs) = (&one.claimed, &other.claimed);
    is_plain_delivery(one)
        && is_plain_delivery(other)
        && (&ours.lease.token, ours.ticket.attempts, ours.ticket.kind)
            == (&theirs.lease.token, theirs.ticket.attempts, theirs.ticket.kind)
}

fn delivered_group<'a>(jobs: &'a [Settlement], claimant: &Claimant, payloads: &mut Payloads) -> DeliveredGroup<'a> {
    let first = &jobs[0].claimed;
    let mut group = DeliveredGroup {
        token: &first.lease.token,
        attempts: first.ticket.attempts + 1,
        kind: first.ticket.kind as u8 as char,
        record_sizes: jobs.iter().map(|each| each.claimed.ticket.bytes).collect(),
        ids: jobs.iter().map(|each| each.claimed.ticket.id).collect(),
        ..DeliveredGroup::default()
    };
    // The events of a channel's job name its webhook.
    let has_same_event = |one: &Settlement, next: &Settlement| {
        one.decision.outcome == next.decision.outcome && one.webhook() == next.webhook()
    };
    for alike in jobs.chunk_by(has_same_event) {
        let event = payloads.add(encode(&alike[0].events(claimant, None)[0]));
        group.events.extend(alike.iter().map(|_| event));
        if first.ticket.kind == JobKind::Callback {
            let outcome = payloads.add(encode(&alike[0].decision.outcome.kept(Persistence::Status)));
            let parents = alike.iter().filter_map(|each| each.job()?.parent());
            group.parents.extend(parents.map(|parent| ParentUpdate { id: parent.id, outcome }));
        }
    }
    for run in jobs.chunk_by(|one, next| one.claimed.ticket.lane == next.claimed.ticket.lane) {
        group.lanes.push(&run[0].claimed.ticket.lane);
        group.counts.push(run.len());
    }
    group
}

fn one_job<'a>(settlement: &'a Settlement, claimant: &Claimant, mask: &Mask, payloads: &mut Payloads) -> OneJob<'a> {
    let Decision { outcome, next, is_refused, is_transport_failure, is_gone, retry_after, .. } = &settlement.decision;
    let (action, wait_ms) = match *next {
        Next::End => (Action::End, None),
        Next::Retry(wait) => (Action::Retry, Some(wait)),
        Next::Postpone(wait) => (Action::Postpone, Some(wait)),
        Next::Suspend => (Action::Suspend, None),
        Next::Cancel => (Action::Cancel, None),
    };
    let status_only = || encode(&outcome.kept(Persistence::Status));
    let parent = settlement.job().and_then(Job::parent).filter(|_| matches!(next, Next::End | Next::Retry(_)));
    let result = settlement.result();
    OneJob {
        token: &settlement.claimed.lease.token,
        id: settlement.claimed.ticket.id,
        action,
        wait_ms,
        lane_wait_ms: retry_after.filter(|_| settlement.claimed.ticket.lane.is_named_or_of_channel()),
        error: matches!(next, Next::Retry(_)).then(|| outcome.error.as_deref().unwrap_or_default()),
        dead_letter: settlement.is_dead_letter().then(|| settlement.failed_response()).map(|response| LetterFields {
            has_response: response.is_some(),
            outcome: payloads.add(response.map_or_else(status_only, |response| encode(&response))),
            topic: settlement.job().and_then(|job| job.topic.as_deref()).unwrap_or(NO_TOPIC),
            error: outcome.cause().unwrap_or_default(),
        }),
        result: result.as_ref().map(|result| payloads.add(encode(result))),
        follow_ups: settlement.follow_ups(mask).iter().map(|job| JobFields::new(job, payloads)).collect(),
        rejection: settlement.rejection(mask),
        is_refused: *is_refused,
        is_transport_failure: *is_transport_failure,
        is_gone: *is_gone,
        has_failed: *next == Next::End && outcome.error.is_some(),
        parent: parent.map(|parent| ParentUpdate { id: parent.id, outcome: payloads.add(status_only()) }),
        events: settlement.events(claimant, result.as_ref()).iter().map(|event| payloads.add(encode(event))).collect(),
    }
}
