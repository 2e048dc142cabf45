//! `/topics/{topic}/stream`: a live view of topics, as server-sent events.
//!
//! A browser has only six HTTP/1.1 connections to a site for all its tabs, and WebSockets are not among them. So the same
//! text is also served over a WebSocket.

use std::{convert::Infallible, future::ready, pin::pin, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::{SinkExt, Stream, StreamExt};
use http::{
    HeaderValue, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, SEC_WEBSOCKET_PROTOCOL, X_CONTENT_TYPE_OPTIONS},
};
use tokio::time::timeout;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};
use warp::Reply;

use super::{paths::FilterPath, websocket};
use crate::{
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing},
        error::ApiError,
        reply::{Answer, Response},
    },
    live::hub::{Outbox, UpdateBatch},
    net::socket::Socket,
};

/// How often a quiet stream gets a comment. This keeps proxies from closing it, and detects clients that have vanished.
const HEARTBEAT: Duration = Duration::from_secs(15);
const COMMENT: &[u8] = b":\n\n";
const SUBPROTOCOL: &str = "relayer.stream";
/// A browser cannot set a WebSocket's headers, so it offers its token as a further subprotocol, in base64url after this.
const TOKEN_SUBPROTOCOL: &str = "relayer.token.";
/// The size of a WebSocket's messages and buffers. A buffer never shrinks, so a large event is sent in pieces.
const PIECE_BYTES: usize = 16 * 1024;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/topics/{topic}/stream", stream)
            .checks_access_itself()
            .responds(StatusCode::OK, Some("text/event-stream"), "Server-sent events, each with an Event as its data")
            .named("Topics", "streamTopic", "Follow a topic or a filter live"),
    ]
}

async fn stream(call: Arc<Call>, path: FilterPath, _: Nothing) -> Answer<Response> {
    let user = match offered_token(&call) {
        Some(token) => {
            call.learn_token(Some(&token)).await?;
            call.user_with(Some(&token))?
        }
        None => call.user()?,
    };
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
    if websocket::is_wanted(&call) {
        let patience = call.app.settings.body_timeout.duration();
        let mut response =
            websocket::accept(&call, move |socket, early| send_over_websocket(socket, early, chunks, patience))?;
        if offered_protocols(&call).any(|protocol| protocol == SUBPROTOCOL) {
            response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(SUBPROTOCOL));
        }
        return Ok(response);
    }
    let mut response = warp::reply::stream(chunks.map(Ok::<_, Infallible>)).into_response();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // Without this, nginx holds events back until it has a buffer full.
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(response)
}

fn offered_protocols(call: &Call) -> impl Iterator<Item = &str> {
    let values = call.headers.get_all(SEC_WEBSOCKET_PROTOCOL).iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|list| list.split(',')).map(str::trim)
}

fn offered_token(call: &Call) -> Option<Vec<u8>> {
    BASE64_URL_SAFE_NO_PAD
        .decode(offered_protocols(call).find_map(|protocol| protocol.strip_prefix(TOKEN_SUBPROTOCOL))?)
        .ok()
}

/// Ends when the client closes the socket, or takes longer than `patience` to read a piece.
async fn send_over_websocket(socket: Socket, early: Vec<u8>, chunks: impl Stream<Item = Vec<u8>>, patience: Duration) {
    let limit = Some(PIECE_BYTES);
    let config =
        WebSocketConfig::default().read_buffer_size(128).write_buffer_size(0).max_write_buffer_size(4 * PIECE_BYTES);
    let config = config.max_message_size(limit).max_frame_size(limit);
    let (mut sink, incoming) =
        WebSocketStream::from_partially_read(socket, early, Role::Server, Some(config)).await.split();
    let sending = async {
        let mut chunks = pin!(chunks);
        while let Some(chunk) = chunks.next().await {
            for piece in chunk.chunks(PIECE_BYTES) {
                timeout(patience, sink.send(Message::binary(piece.to_vec()))).await.ok()?.ok()?;
            }
        }
        Some(())
    };
    tokio::select! {
        _ = sending => {}
        _ = incoming.take_while(|message| ready(message.is_ok())).count() => {}
    }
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
