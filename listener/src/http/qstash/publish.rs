//! `/v2/publish`, `/v2/enqueue` and `/v2/batch`.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use http::StatusCode;
use relayer_shared::{
    model::{
        id::Id,
        qstash::{
            MessageFields,
            url_group::{MAX_FAN_OUT, bytes_of_copy},
        },
    },
    store::Submission,
};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    destination::Destination,
    new_message::{Groups, Message, headers_of},
    queues,
    values::{self, NamePath, json},
};
use crate::{
    Settings,
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing},
        error::ApiError,
        json_headers,
        relay::batch::{read_items, submit_all},
        reply::{Answer, Response},
    },
    json_fields::{self, Fields},
};

/// The most jobs that one call may make, counting each endpoint of a URL group.
const MAX_JOBS: usize = 5000;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::post("/v2/publish/*", |call, Nothing, Nothing| publish(call, None)),
        Endpoint::post("/v2/enqueue/{name}/*", |call, path: NamePath, Nothing| publish(call, Some(path.name))),
        Endpoint::post("/v2/batch", batch),
    ]
}

#[derive(Serialize)]
#[serde(untagged)]
enum Published {
    One(Receipt),
    ToGroup(Vec<Receipt>),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Receipt {
    message_id: Id,
    url: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    deduplicated: bool,
}

async fn publish(call: Arc<Call>, queue: Option<String>) -> Answer<Response> {
    let (segments, path) = if queue.is_some() { (3, "/v2/enqueue") } else { (2, "/v2/publish") };
    let message = Message {
        destination: Destination::in_path(&call, segments).map_err(ApiError::invalid)?,
        queue: queue.map(|name| values::name("queue", &name)).transpose().map_err(ApiError::invalid)?,
        headers: headers_of(&call).map_err(ApiError::invalid)?,
        body: call.read_body().await?,
    };
    let published = accept(&call, path, vec![message], |_, error| error).await?.pop();
    let mut response = json(&published)?;
    if let Some(Published::One(Receipt { deduplicated: true, .. })) = published {
        *response.status_mut() = StatusCode::ACCEPTED;
    }
    Ok(response)
}

/// Unlike QStash, we refuse the whole batch if an item is wrong. The SDKs cannot report an error for one item.
async fn batch(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let messages = read_items(&call.read_body().await?, |_, item| read_item(item, &call.app.settings))?;
    json(&accept(&call, "/v2/batch", messages, |index, error| format!("item {index}: {error}")).await?)
}

fn read_item(item: &RawValue, settings: &Settings) -> Result<Message, Vec<String>> {
    let mut fields = Fields::of(item, "").map_err(|_| vec!["it must be an object with a destination".to_owned()])?;
    let destination = fields.required("destination", |text| Destination::parse(&json_fields::text(text)?));
    let queue = fields.optional("queue", |name| values::name("queue", &json_fields::text(name)?));
    let headers =
        fields.optional("headers", |headers| json_headers::read(headers, settings.max_header)).unwrap_or_default();
    let body = fields.raw("body").map(|body| serde_json::from_str::<Option<String>>(body.get())).transpose();
    let mut errors = fields.finish();
    let body =
        body.map_err(|_| errors.push("invalid body: expected a string".to_owned())).unwrap_or_default().flatten();
    let destination = destination.filter(|_| errors.is_empty()).ok_or(errors)?;
    Ok(Message { destination, queue, headers, body: body.unwrap_or_default().into() })
}

/// `locate` adds a message's position to its error.
async fn accept(
    call: &Call,
    path: &str,
    messages: Vec<Message>,
    locate: fn(usize, String) -> String,
) -> Answer<Vec<Published>> {
    let user = call.user()?;
    let groups = Groups::named_in(call, &user, &messages).await?;
    groups.missing(&messages).map_or(Ok(()), |(index, cause)| Err(ApiError::NotFound(locate(index, cause))))?;

    let (mut jobs, mut spans, mut queues, mut errors) = (Vec::new(), Vec::new(), BTreeSet::new(), Vec::new());
    let mut copied_bytes = 0;
    for (index, message) in messages.into_iter().enumerate() {
        let made = message.prepare((call, &user, path), &groups).and_then(|mut prepared| {
            queues.extend(prepared.queue.take());
            Ok((prepared.group.is_some(), prepared.into_jobs(call).map_err(|error| vec![error])?))
        });
        match made {
            Ok((is_for_group, made)) => {
                copied_bytes +=
                    made[1..].iter().map(|copy| copy.job.url.len() + bytes_of_copy(&copy.job)).sum::<usize>();
                spans.push((is_for_group, jobs.len()..jobs.len() + made.len()));
                jobs.extend(made);
            }
            Err(found) => errors.extend(found.into_iter().map(|error| locate(index, error))),
        }
        if jobs.len() > MAX_JOBS || copied_bytes > MAX_FAN_OUT.0 {
            return Err(ApiError::BodyTooLarge(format!(
                "one call may make {MAX_JOBS} messages, with {MAX_FAN_OUT} of copies for URL groups"
            )));
        }
    }
    if !errors.is_empty() {
        return Err(ApiError::Invalid(errors));
    }
    for queue in queues {
        queues::create_if_new(call, &user, &queue).await?;
    }
    let mut submission = Submission::new(jobs);
    submit_all(call, &user, &mut submission).await?;
    Ok(spans.into_iter().filter_map(|(is_for_group, span)| published(&submission, is_for_group, span)).collect())
}

fn published(submission: &Submission, is_for_group: bool, span: Range<usize>) -> Option<Published> {
    let mut receipts = span.filter_map(|index| {
        let (job, accepted) = (&submission.jobs[index].job, submission.accepted[index]?);
        let url = MessageFields::of(job)?.spelling_of(&job.url).to_owned();
        Some(Receipt { message_id: accepted.id, url, deduplicated: accepted.is_duplicate })
    });
    if is_for_group { Some(Published::ToGroup(receipts.collect())) } else { receipts.next().map(Published::One) }
}
