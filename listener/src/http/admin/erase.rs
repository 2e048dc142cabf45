//! `POST /erase`: removes everything that is stored for an owner or for some topics.

use std::{sync::Arc, time::Duration};

use relayer_handlers::mongo;
use relayer_shared::{
    model::{
        erasure::{Removed, Scope},
        view,
    },
    runtime::settings,
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    app::App,
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing},
        error::ApiError,
        reply::{Answer, Json},
    },
    json_fields::{Fields, parsed, scalar},
};

/// How long an erasure waits for deliveries in flight and for handlers. This is longer than an attempt's default timeout.
const PATIENCE: Duration = Duration::from_secs(35);

pub fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::post("/erase", erase).with_body::<Erase>().named(
        "Users",
        "erase",
        "Remove everything that is stored for an owner or for some topics",
    )]
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "`read_scope` parses the body, and this only describes it")]
struct Erase {
    /// A topic or a filter. Give this or `owner`.
    topic: Option<String>,
    owner: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Erased {
    ok: bool,
    removed: Removed,
}

fn read_scope(body: &[u8]) -> Result<Scope, Vec<String>> {
    let mut fields = Fields::of_settings(body)?;
    let (topic, owner) =
        (fields.optional("topic", parsed), fields.optional("owner", |value| settings::name(&scalar(value)?)));
    // A blank field counts as given, so that a script's empty variable never widens an erasure.
    let has_both = fields.raw("topic").is_some() && fields.raw("owner").is_some();
    match fields.finish_with((topic, owner))? {
        (Some(filter), None) if !has_both => Ok(Scope::Topics(filter)),
        (None, Some(owner)) if !has_both => Ok(Scope::Owner(owner)),
        _ => Err(vec!["give either a topic or an owner".to_owned()]),
    }
}

async fn erase(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Json<Erased>> {
    call.admin()?;
    let (app, scope) = (call.app.clone(), read_scope(&call.read_body().await?).map_err(ApiError::Invalid)?);
    // A large erasure may outlast its caller's connection, and would never end if that stopped it.
    let erasing = tokio::spawn(async move { erase_everywhere(&app, &scope).await });
    let removed = erasing.await.map_err(|error| ApiError::Internal(error.to_string()))??;
    Ok(Json::new(&Erased { ok: true, removed }))
}

async fn erase_everywhere(app: &App, scope: &Scope) -> Answer<Removed> {
    if app.history.is_none()
        && app.store.trim_and_list_handlers().await?.iter().any(|handler| handler.name == mongo::TYPE)
    {
        return Err(ApiError::Conflict("this listener cannot erase the history: start it with --mongo-url".to_owned()));
    }
    let (mut removed, unfinished) = app.store.erase(scope, PATIENCE).await?;
    if let Some(history) = &app.history {
        removed.history = history.erase(scope).await?;
    }
    let counts = String::from_utf8_lossy(&view::to_json(&removed)).into_owned();
    tracing::info!(removed = counts, is_complete = unfinished.is_none(), "erased");
    match unfinished {
        Some(cause) => Err(ApiError::Unavailable(format!(
            "the erasure is not complete, since {cause}. Repeat it. So far it removed {counts}"
        ))),
        None => Ok(removed),
    }
}
