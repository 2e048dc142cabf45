//! Dead letters for the events of a poll channel, which has no jobs of its own. The MQTT bridge uses them.

use bytes::Bytes;
use serde::Serialize;

use crate::{
    codec::record,
    model::{
        id::Id,
        outcome::Outcome,
        pubsub::{Channel, Trail},
    },
    store::{
        Store, StoreError,
        queue::{new_job::JobFields, settle::LetterFields},
        redis::script::{Done, Payload, Payloads, script},
    },
};

#[derive(Serialize)]
struct DeadLetterEvent<'a> {
    channel: Id,
    event_id: Id,
    /// The job that stands for the event among the dead letters.
    job: JobFields,
    letter: LetterFields<'a>,
}

script!("topics/event_dead_letter.lua": DeadLetterEvent<'_> => Done);

#[derive(Serialize)]
struct RequeueEvent<'a> {
    channel: Id,
    token: &'a str,
    job_id: Id,
    event: Payload,
}

script!("topics/event_requeue.lua": RequeueEvent<'_> => Done, waits_for_replicas);

impl Store {
    /// Takes an event that was polled out of its channel, and keeps it as a dead letter with this error.
    pub async fn dead_letter_event(
        &self,
        channel: &Channel,
        event_id: Id,
        topic: &str,
        event: &[u8],
        error: &str,
    ) -> Result<(), StoreError> {
        let mut new = channel.job(topic, Bytes::copy_from_slice(event), Trail::default(), None);
        new.job.url = topic.to_owned();
        let mut payloads = Payloads::default();
        let outcome = payloads.add(record::encode(&Outcome::failure(error)));
        let request = DeadLetterEvent {
            channel: channel.id,
            event_id,
            job: JobFields::new(&new, &mut payloads),
            letter: LetterFields { has_response: false, outcome, topic, error: error.to_owned() },
        };
        self.home().run_with(&request, &payloads).await.map(drop)
    }

    /// Puts the event of a replayed dead letter back in its poll channel. The letter's job must have been claimed under
    /// the lease `token`.
    pub async fn requeue_event(&self, channel: Id, token: &str, job_id: Id, event: Bytes) -> Result<(), StoreError> {
        let mut payloads = Payloads::default();
        let request = RequeueEvent { channel, token, job_id, event: payloads.add(event) };
        self.home().run_with(&request, &payloads).await.map(drop)
    }
}
