//! Delivers the jobs of channels: pushes to a webhook, forwards to a topic, and replays of a poll channel's dead
//! letters.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use relayer_shared::{
    codec::{moment, record::RecordError},
    model::{
        decision::{Decision, Next},
        headers::Headers,
        job::{Job, PREVIEW_BYTES},
        outcome::{Outcome, Response},
        pubsub::{
            Channel, Content, Delivery, MAX_EVENT_SIZE, Message, Outlet, Push, Topic, Trail, check_data, id_of_event,
        },
        view,
    },
    store::{CatalogVersion, Lease, Origin, Publication, PublishError, Ticket},
};
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::Instant;

use super::{Worker, attempt::Wanted, decide};

/// When a forward meets a full channel, it keeps its delivery slot and waits this long for room. Then it is postponed.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(1);

/// The fields of a `ClaimedJob` other than the job itself.
#[derive(Clone, Copy)]
pub struct ClaimContext<'a> {
    pub ticket: &'a Ticket,
    pub lease: &'a Lease,
    pub has_handlers: bool,
    pub catalog: CatalogVersion,
}

impl Worker {
    pub(super) async fn deliver_for_channel(&self, context: ClaimContext<'_>, job: &mut Job) -> Decision {
        let (Some(delivery), Ok(content)) = (job.delivery().cloned(), serde_json::from_slice(&job.body)) else {
            return Decision::failed(RecordError::Corrupt.to_string());
        };
        if self.store.catch_up(context.catalog).await.is_err() {
            return Decision::postponed();
        }
        let Some(channel) = self.store.catalog().by_id(delivery.channel) else {
            // A channel whose record cannot be read has no known id, so it may be this job's.
            if self.store.catalog().has_unreadable_channels() {
                return Decision::failed("its channel was deleted, or the channel's record is corrupt".to_owned());
            }
            return Decision::new(Outcome::failure("its channel was deleted"), Next::Cancel);
        };
        if let Some(decision) = self.check_permission(channel.mode, |users| users.check_channel(&channel)).await {
            return decision;
        }
        // A reply goes to the topic that its requester waits on. Any other answer from a webhook goes to the channel's
        // current `to`, which may have changed since this job was made.
        let reply_to = delivery.answer_to.as_ref().filter(|to| to.replies_to().is_some());
        match (&channel.outlet, reply_to.or(channel.outlet.to()).or(delivery.answer_to.as_ref())) {
            (_, Some(to)) if delivery.is_forward => {
                // The check above covers only the channel's current `to`, and this job may go to another topic.
                match self.store.suspension_reason(|users| users.check_write((&channel.owner, channel.mode), to)).await
                {
                    Ok(None) => self.forward(context, to, content, &delivery).await,
                    Ok(Some(reason)) => Decision::failed(reason),
                    Err(_) => Decision::postponed(),
                }
            }
            (Outlet::Push(push), _) => self.push(context, job, (&channel, push), &delivery, content).await,
            // A poll channel's only jobs are replayed dead letters.
            (Outlet::Poll { .. }, _) => {
                match self
                    .store
                    .requeue_event(channel.id, &context.lease.token, context.ticket.id, job.body.clone())
                    .await
                {
                    Ok(()) => Decision::new(Outcome::default(), Next::End),
                    Err(_) => Decision::postponed(),
                }
            }
            _ => Decision::failed(RecordError::Corrupt.to_string()),
        }
    }

    async fn forward(&self, context: ClaimContext<'_>, to: &Topic, content: Content, delivery: &Delivery) -> Decision {
        let mut trail = delivery.trail.clone();
        if trail.hops.len() >= Trail::MAX_HOPS && to.replies_to().is_none() {
            let limit = Trail::MAX_HOPS;
            return Decision::failed(format!(
                "hop limit: this event has been passed on {limit} times; is there a cycle through {to}?"
            ));
        }
        trail.hops.push(delivery.channel);
        let messages = vec![Message::new(context.ticket.id, to.clone(), content, trail.clone())];
        let publication = Publication {
            messages,
            origin: Origin::Job { token: context.lease.token.clone(), id: context.ticket.id },
            owner: context.ticket.lane.owner().to_owned(),
        };
        match self.publisher.publish(Arc::new(publication), Instant::now() + WAIT_FOR_ROOM, &self.stopping).await {
            Ok(()) => Decision::new(Outcome::default(), Next::End),
            // The event has already passed through the full channel, so waiting for room there could deadlock.
            Err(PublishError::Full(full)) if trail.hops.contains(&full.id) && !self.stopping.is_cancelled() => {
                Decision::failed(format!("hop limit: this event has come in a cycle to {}, which is full", full.key))
            }
            Err(PublishError::Full(_) | PublishError::OverShare(..) | PublishError::Store(_)) => Decision::postponed(),
            Err(error) => Decision::failed(error.to_string()),
        }
    }

    async fn push(
        &self,
        context: ClaimContext<'_>,
        job: &mut Job,
        (channel, push): (&Channel, &Push),
        delivery: &Delivery,
        mut content: Content,
    ) -> Decision {
        (job.url, job.mode, job.policy.timeout) = (push.next_webhook().to_owned(), channel.mode, push.timeout);
        (job.signer, job.headers) = (channel.signer, push.headers.with_defaults(&job.headers));
        let keys = push.keys_at(moment::now());
        if push.is_webhook {
            send_data_alone(job, push, &content);
        }
        if push.is_webhook || delivery.is_test {
            let wanted = if context.has_handlers { Wanted::PREVIEW } else { Wanted::STATUS_ONLY };
            let answer = self.attempt(context.ticket, job, &keys, wanted).await;
            return match delivery.is_test {
                true => decide::after_only_attempt(answer),
                false => decide::after_webhook(push.retry(), context.ticket, answer),
            };
        }
        // A stage of a pipeline passes `reply_to` on with the event. The last stage, which has no `to`, sends the
        // reply.
        let answer_to = push.to.clone().or_else(|| content.reply_to.take());
        let wanted = match answer_to {
            Some(_) => Wanted { headers: context.has_handlers, body: Some(MAX_EVENT_SIZE.0) },
            None if context.has_handlers => Wanted::PREVIEW,
            None => Wanted::STATUS_ONLY,
        };
        let mut decision =
            decide::after_push(push.retry(), context.ticket, self.attempt(context.ticket, job, &keys, wanted).await);
        if let (Some(to), Outcome { response: Some(response), error: None }) = (answer_to, &decision.outcome) {
            match answer_data(response, push.to.is_some()) {
                Ok(None) => {}
                Ok(Some(data)) => {
                    let event = view::to_json(&Content { data, encoding: None, ..content });
                    let topic = job.topic.as_deref().unwrap_or_default();
                    decision.follow_up = Some(channel.job(topic, event.into(), delivery.trail.clone(), Some(to)));
                }
                Err(error) => {
                    decision = decide::refused(
                        push.retry(),
                        context.ticket,
                        Outcome { error: Some(error), ..decision.outcome },
                    )
                }
            }
        }
        decision.outcome = decision.outcome.cut(PREVIEW_BYTES);
        decision
    }
}

/// Makes the event's data the job's whole body. `Webhook-Id` is the event's id, so that it also outlasts a replay.
fn send_data_alone(job: &mut Job, push: &Push, content: &Content) {
    let (mut headers, bytes) = (HeaderMap::new(), content.bytes());
    let content_type = if bytes.is_some() { "application/octet-stream" } else { "application/json" };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    if let Some(id) = id_of_event(&job.body).and_then(|id| id.to_string().try_into().ok()) {
        headers.insert("webhook-id", id);
    }
    job.headers = push.headers.with_defaults(&headers.iter().collect::<Headers>());
    job.body = bytes.map_or_else(|| Bytes::copy_from_slice(content.data.get().as_bytes()), Bytes::from);
}

/// Turns a webhook's response into an event's data, or `None` if the body is empty. A pipeline stage must answer in
/// JSON. A reply may be plain text, since any webhook can be asked for one.
fn answer_data(response: &Response, must_be_json: bool) -> Result<Option<Box<RawValue>>, String> {
    let body = response.body.as_deref().unwrap_or_default();
    if response.truncated {
        return Err(format!("the webhook's answer is over {MAX_EVENT_SIZE}, or over --max-response"));
    }
    if body.trim_ascii().is_empty() {
        return Ok(None);
    }
    let data = match serde_json::from_slice(body) {
        Err(_) if !must_be_json => to_raw_value(&String::from_utf8_lossy(body)),
        parsed => parsed,
    };
    let data: Box<RawValue> = data.map_err(|error| format!("the webhook's answer is not JSON: {error}"))?;
    if data.get().len() > MAX_EVENT_SIZE.0 {
        return Err(format!("the webhook's answer is over {MAX_EVENT_SIZE} as JSON"));
    }
    check_data(&data).map_err(|error| format!("the webhook's answer: {error}"))?;
    Ok(Some(data))
}
