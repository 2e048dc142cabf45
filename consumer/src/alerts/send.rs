//! Sends the alerts that wait in Redis. They are not queued as jobs, which a full Redis would refuse.

use std::time::Duration;

use relayer_shared::{
    model::{
        id::Id,
        pubsub::{Content, Message, Trail},
    },
    runtime::throttle::Throttle,
    store::{Origin, Outbox, Store},
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::sleep;

use super::INTERVAL;
use crate::delivery::Worker;

const MAX_BACKOFF: Duration = Duration::from_secs(30);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Header {
    id: String,
    #[serde(rename = "type")]
    kind: String,
}

/// Sends each alert in turn until that succeeds.
async fn send_all<F: Future<Output = Result<(), String>>>(
    store: &Store,
    outbox: Outbox,
    send: impl Fn(Id, String, String) -> F,
) {
    let (mut sent, mut backoff, warnings) = (None, INTERVAL, Throttle::new(WARNING_INTERVAL));
    loop {
        let next = store.next_alert(outbox, sent.as_deref()).await;
        sent.take_if(|_| next.is_ok());
        let Ok(Some(alert)) = next else {
            sleep(INTERVAL).await;
            continue;
        };
        let header = serde_json::from_str(&alert).ok().and_then(|Header { id, kind }| Some((id.parse().ok()?, kind)));
        let outcome = match header {
            Some((id, kind)) => send(id, kind, alert.clone()).await,
            None => Ok(()),
        };
        match outcome {
            Ok(()) => (sent, backoff) = (Some(alert), INTERVAL),
            Err(error) => {
                if warnings.allows() {
                    tracing::warn!(error, "an alert could not be sent, and will be tried again");
                }
                sleep(backoff).await;
                backoff = MAX_BACKOFF.min(2 * backoff);
            }
        }
    }
}

pub async fn post_all(worker: &Worker, url: &str) {
    send_all(&worker.store, Outbox::Url, |id, _, alert| worker.post_alert(url, id, alert)).await;
}

pub async fn publish_all(worker: &Worker) {
    let publish = |id, kind: String, alert| async move {
        let content = Content::new(&kind, "relayer", RawValue::from_string(alert).map_err(|error| error.to_string())?);
        // An alert that stayed as a last value would look current to whoever reads it later.
        let message = Message {
            is_retained: false,
            ..Message::new(id, format!("$alerts/{kind}").parse()?, content, Trail::default())
        };
        let (groups, origin) = ([vec![message]], (Origin::Internal, "$alerts"));
        worker
            .publisher
            .publish_in_order(&groups, origin, MAX_BACKOFF, &worker.stopping)
            .await
            .map_err(|error| error.to_string())
    };
    send_all(&worker.store, Outbox::Topic, publish).await;
}
