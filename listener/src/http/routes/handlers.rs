use serde_json::json;

use super::Answer;
use crate::http::{ApiError, Call, reply};

pub async fn list(call: &Call) -> Answer {
    call.admin()?;
    let handlers = call.app.store.tidy_handlers().await?.into_iter().map(|handler| {
        json!({
            "name": handler.name,
            "backlog": handler.backlog,
            "lag_ms": handler.lag,
            "dropped": handler.dropped,
            "consumers": handler.consumers,
        })
    });
    Ok(reply::json(&json!({"handlers": handlers.collect::<Vec<_>>()})))
}

pub async fn remove(call: &Call, name: &str) -> Answer {
    call.admin()?;
    let backlog = call.app.store.retire_handler(name).await?;
    let dropped = backlog.ok_or_else(|| ApiError::NotFound(format!("no handler is named {name}")))?;
    tracing::warn!(handler = name, dropped, "removed a handler, and the events that it had not read");
    Ok(reply::json(&json!({"ok": true, "dropped": dropped})))
}
