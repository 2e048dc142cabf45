//! `/topics/{topic}/stream`: a live view of topics, as server-sent events.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::StreamExt;
use http::{
    HeaderValue, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
};
use tokio::time::timeout;
use warp::Reply;

use super::paths::FilterPath;
use crate::{
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing},
        error::ApiError,
        reply::{Answer, Response},
    },
    live::hub::{Outbox, UpdateBatch},
};

/// How often a quiet stream gets a comment. This keeps proxies from closing it, and detects clients that have vanished.
const HEARTBEAT: Duration = Duration::from_secs(15);
const COMMENT: &[u8] = b":\n\n";

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/topics/{topic}/stream", stream)
            .responds(StatusCode::OK, Some("text/event-stream"), "Server-sent events, each with an Event as its data")
            .named("Topics", "streamTopic", "Follow a topic or a filter live"),
    ]
}

async fn stream(call: Arc<Call>, path: FilterPath, _: Nothing) -> Answer<Response> {
    let user = call.user()?;
    let filters = user.topics.readable(&path.topic.0).map_err(ApiError::Forbidden)?;
    let permit = call.permit_to_wait(&user, Duration::MAX)?;
    let outbox = Arc::new(Outbox::default());
    let mut subscription = call.app.hub.subscribe(outbox.clone(), 0).await?;
    subscription.extend(filters);

    // The first comment shows a client at once that the subscription is in force.
    let first = futures_util::stream::iter([COMMENT.to_vec()]);
    let rest = futures_util::stream::unfold(
        (outbox, (subscription, permit), call.app.stopping.child_token()),
        |state| async {
            let (outbox, _, stopping) = &state;
            let chunk =
                stopping.run_until_cancelled(timeout(HEARTBEAT, outbox.next())).await?.map_or(COMMENT.to_vec(), text);
            Some((chunk, state))
        },
    );
    let chunks = first.chain(rest).take_until(user.until_revoked());
    let mut response = warp::reply::stream(chunks.map(Ok::<_, Infallible>)).into_response();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // Without this, nginx holds events back until it has a buffer full.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(response)
}

fn text(batch: UpdateBatch) -> Vec<u8> {
    let mut text = Vec::new();
    if batch.has_gap {
        text.extend(b"event: missed\ndata: {\"count\":null}\n\n");
    }
    for update in batch.updates {
        if update.missed > 0 {
            text.extend(format!("event: missed\ndata: {{\"count\":{}}}\n\n", update.missed).bytes());
        }
        // A data field cannot hold a line break, so each line gets its own field and the client joins them again. That
        // is safe because JSON has line breaks only between tokens.
        for line in
            update.message.encoded.json().split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty())
        {
            [b"data: ", line, b"\n"].into_iter().for_each(|part| text.extend_from_slice(part));
        }
        text.push(b'\n');
    }
    text
}
