//! Adds the headers that receivers expect on a delivery from QStash.

use http::{HeaderMap, HeaderValue, header::USER_AGENT};
use relayer_shared::{
    codec::moment,
    model::{
        job::Job,
        qstash::{MessageFields, signing::Signer},
    },
    store::Ticket,
};

/// The listener has validated every value, so `None` means a corrupt record.
pub fn add_headers(headers: &mut HeaderMap, ticket: &Ticket, job: &Job, signer: &Signer) -> Option<()> {
    let fields = MessageFields::of(job)?;
    let signature = signer.signature(fields.spelling_of(&job.url), &job.body, moment::now() / 1000);
    headers.insert("upstash-signature", signature.try_into().ok()?);
    headers.insert("upstash-message-id", ticket.id.text(&mut [0; 36]).try_into().ok()?);
    headers.insert("upstash-retried", ticket.attempts.into());
    let optional = [
        ("upstash-caller-ip", &fields.caller_ip),
        ("upstash-topic-name", &fields.url_group),
        ("upstash-schedule-id", &fields.schedule_id),
    ];
    for (name, value) in optional {
        if let Some(value) = value {
            headers.insert(name, value.as_bytes().try_into().ok()?);
        }
    }
    if job.headers.get(USER_AGENT.as_str()).is_none() {
        headers.insert(USER_AGENT, HeaderValue::from_static("Upstash-QStash"));
    }
    Some(())
}
