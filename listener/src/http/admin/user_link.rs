//! `POST /users/<name>/link`: a short-lived link that signs a customer in to their page.

use std::sync::Arc;

use http::header::HOST;
use relayer_shared::{
    codec::{moment, units::Millis},
    model::{
        user::account::{Account, Token},
        view,
    },
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    user_body,
    users::{UserPath, change, checked_name, unknown},
};
use crate::http::{
    call::Call,
    endpoint::Nothing,
    error::ApiError,
    reply::{Answer, Json},
};

const DEFAULT_TTL: Millis = Millis::hours(1);
const MAX_TTL: Millis = Millis::hours(24);
/// An app may make a link at every visit, so a further link ends the oldest and is not refused.
const MAX_LINKS: usize = 50;

#[derive(ToSchema)]
#[expect(dead_code, reason = "`read_ttl` parses the body, and this only describes it")]
pub struct NewLink {
    /// How long the link works. The default is `1h`, and the most is `24h`.
    ttl: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct MadeLink {
    url: String,
    /// The id of the link's token, by which it can be revoked.
    id: String,
    expires: String,
}

pub async fn make(call: Arc<Call>, path: UserPath, _: Nothing) -> Answer<Json<MadeLink>> {
    let name = checked_name(&call, &path.name)?;
    let ttl = user_body::read_ttl(&call.read_body().await?).map_err(ApiError::Invalid)?.unwrap_or(DEFAULT_TTL);
    if ttl > MAX_TTL {
        return Err(ApiError::invalid("invalid ttl: a link works for at most 24h"));
    }
    if call.app.access.users.configured_named(&name).is_some() {
        return Err(ApiError::Conflict(format!(
            "user {name} comes from a listener's settings; a link needs a user who was made through the API"
        )));
    }
    let (base, now) = (base_url(&call)?, moment::now());
    let expires = now + ttl.0 as i64;
    let (token, text) = Token::new(now, Some(expires));
    let token = Token { is_for_link: true, ..token };
    let add = |old: Option<Account>| {
        let mut account = old.ok_or_else(|| unknown(&name))?;
        if account.profile.is_admin {
            return Err(ApiError::Conflict(format!("user {name} is an admin, and a link would pass that on")));
        }
        account.tokens.retain(|other| other.is_valid_at(now) && *other != token);
        if account.tokens.iter().filter(|other| other.is_for_link).count() >= MAX_LINKS
            && let Some(oldest) = account.tokens.iter().position(|other| other.is_for_link)
        {
            account.tokens.remove(oldest);
        }
        account.tokens.push(token.clone());
        Ok(Some(account))
    };
    change(&call, &name, add).await?;
    // A browser sends a URL's fragment to no server, so the token reaches no proxy's log.
    let url = format!("{base}/ui/portal.html#token={text}");
    Ok(Json::new(&MadeLink { url, id: token.id, expires: view::date(expires) }))
}

fn base_url(call: &Call) -> Answer<String> {
    let settings = &call.app.settings;
    let scheme = if settings.tls_cert.is_some() { "https" } else { "http" };
    let as_called = || Some(format!("{scheme}://{}", str::from_utf8(call.header(HOST.as_str())?).ok()?));
    let base = settings.public_url.as_ref().map(ToString::to_string).or_else(as_called);
    base.ok_or_else(|| ApiError::invalid("the call has no Host header, and the listener has no --public-url"))
}
