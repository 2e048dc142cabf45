//! `/users`: admins make, change and delete users and their tokens.

use std::sync::Arc;

use http::{Method, StatusCode};
use relayer_shared::{
    codec::moment,
    model::user::ADMIN,
    model::{
        job::Mode,
        user::account::{Account, Token},
        view,
    },
    runtime::settings,
    store::RecordRefusal,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    user_body::{self, NewToken, NewUser, UserBody},
    user_link::{self, NewLink},
    user_view::UserView,
};
use crate::{
    auth::users::ANONYMOUS,
    http::{
        call::Call,
        endpoint::{
            Endpoint, Nothing,
            values::{Limit, SearchText},
        },
        error::ApiError,
        reply::{self, Answer, Done, Json},
    },
};

const MAX_TOKENS: usize = 100;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/users", list).named("Users", "listUsers", "List the users"),
        Endpoint::get("/users/{name}", show).named("Users", "getUser", "Show a user, and the ids of their tokens"),
        Endpoint::new(Method::PUT, "/users/{name}", put)
            .with_body::<NewUser>()
            .also_responds(StatusCode::CREATED, "The user is new")
            .named("Users", "putUser", "Make a user, or replace their settings"),
        Endpoint::delete("/users/{name}", delete).named("Users", "deleteUser", "Remove a user and their tokens"),
        Endpoint::post("/users/{name}/tokens", add_token).with_body::<NewToken>().named(
            "Users",
            "addToken",
            "Make a token, which is shown only in this answer",
        ),
        Endpoint::delete("/users/{name}/tokens/{id}", revoke_token).named("Users", "revokeToken", "Revoke a token"),
        Endpoint::post("/users/{name}/link", user_link::make).with_body::<NewLink>().named(
            "Users",
            "makeLink",
            "Make a short-lived link to the customers' page, which signs the user in",
        ),
    ]
}

#[derive(Deserialize, IntoParams)]
pub(super) struct UserPath {
    pub name: String,
}

#[derive(Deserialize, IntoParams)]
struct TokenPath {
    name: String,
    id: String,
}

#[derive(Deserialize, IntoParams)]
struct UsersQuery {
    /// A part of the name, in any letter case.
    #[param(value_type = Option<String>)]
    search: Option<SearchText>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// The `cursor` from the previous page.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct UserList {
    users: Vec<UserView>,
    /// Present while more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct MadeToken {
    id: String,
    token: String,
    expires: Option<String>,
}

fn check_access(call: &Call) -> Answer<()> {
    call.admin()?;
    match call.app.access.users.mode() {
        Mode::Local => Err(ApiError::Conflict(
            "this listener has no users, and anyone on this machine is its admin; set --token first".to_owned(),
        )),
        Mode::Shared => Ok(()),
    }
}

pub(super) fn checked_name(call: &Call, name: &str) -> Answer<String> {
    check_access(call)?;
    settings::name(name).map_err(|error| ApiError::invalid(format!("invalid user: {error}")))
}

pub(super) fn unknown(name: &str) -> ApiError {
    ApiError::NotFound(format!("there is no user {name}"))
}

pub(super) async fn change(
    call: &Call,
    name: &str,
    change: impl Fn(Option<Account>) -> Answer<Option<Account>>,
) -> Answer<[Option<Account>; 2]> {
    let app = &call.app;
    let is_configured = app.access.users.configured_named(name).is_some() || app.store.directory().is_configured(name);
    // An account that a config file has since taken the name of may still be deleted.
    let guarded = |old: Option<Account>| match (old.is_some(), change(old)) {
        (true, Ok(None)) => Ok(None),
        _ if is_configured => {
            Err(ApiError::Conflict(format!("user {name} comes from a listener's settings; change it there")))
        }
        (_, changed) => changed,
    };
    let versions = app.store.change_account(name, guarded).await.map_err(|refusal| match refusal {
        RecordRefusal::Store(error) => error.into(),
        _ => ApiError::Conflict("there may be 1,000,000 users in all".to_owned()),
    })??;
    Ok(versions)
}

async fn put(call: Arc<Call>, path: UserPath, _: Nothing) -> Answer<Json<UserView>> {
    let name = checked_name(&call, &path.name)?;
    if [ADMIN, ANONYMOUS].contains(&name.as_str()) {
        return Err(ApiError::Conflict(format!("the name {name} is kept for the listener's settings")));
    }
    let UserBody { profile, keeps_secret } =
        user_body::read_user(&name, &call.read_body().await?).map_err(ApiError::Invalid)?;
    let replace = |old: Option<Account>| {
        let (old, mut profile) = (old.unwrap_or_default(), profile.clone());
        if keeps_secret {
            profile.signing_keys = old.profile.signing_keys;
        }
        Ok(Some(Account { profile, tokens: old.tokens }))
    };
    let [old, new] = change(&call, &name, replace).await?;
    Ok(Json::new(&UserView::of_account(&name, &new.unwrap_or_default())).created_if(old.is_none()))
}

async fn delete(call: Arc<Call>, path: UserPath, _: Nothing) -> Answer<Json<Done>> {
    let name = checked_name(&call, &path.name)?;
    change(&call, &name, |old| old.map(|_| None).ok_or_else(|| unknown(&name))).await.map(|_| reply::done(None))
}

async fn add_token(call: Arc<Call>, path: UserPath, _: Nothing) -> Answer<Json<MadeToken>> {
    let name = checked_name(&call, &path.name)?;
    let (ttl, now) = (user_body::read_ttl(&call.read_body().await?).map_err(ApiError::Invalid)?, moment::now());
    let (token, text) = Token::new(now, ttl.map(|ttl| now + ttl.0 as i64));
    let add = |old: Option<Account>| {
        let mut account = old.ok_or_else(|| unknown(&name))?;
        account.tokens.retain(|other| other.is_valid_at(now) && *other != token);
        if account.tokens.iter().filter(|other| !other.is_for_link).count() >= MAX_TOKENS {
            return Err(ApiError::Conflict(format!("a user may have {MAX_TOKENS} tokens; revoke one first")));
        }
        account.tokens.push(token.clone());
        Ok(Some(account))
    };
    change(&call, &name, add).await?;
    Ok(Json::new(&MadeToken { id: token.id, token: text, expires: token.expires.map(view::date) }))
}

async fn revoke_token(call: Arc<Call>, path: TokenPath, _: Nothing) -> Answer<Json<Done>> {
    let name = checked_name(&call, &path.name)?;
    let revoke = |old: Option<Account>| {
        let mut account = old.ok_or_else(|| unknown(&name))?;
        // The id is not quoted, since a caller may have sent the token itself by mistake.
        let place = account.tokens.iter().position(|token| token.id == path.id.trim());
        account
            .tokens
            .remove(place.ok_or_else(|| ApiError::NotFound(format!("user {name} has no token with this id")))?);
        Ok(Some(account))
    };
    change(&call, &name, revoke).await.map(|_| reply::done(None))
}

async fn show(call: Arc<Call>, path: UserPath, _: Nothing) -> Answer<Json<UserView>> {
    let (app, name) = (&call.app, checked_name(&call, &path.name)?);
    app.store.refresh_directory().await?;
    let of_account = || Some(UserView::of_account(&name, &app.store.directory().account(&name)?.account));
    let configured = app.access.users.configured_named(&name).map(|user| UserView::of_configured(&user));
    Ok(Json::new(&configured.or_else(of_account).ok_or_else(|| unknown(&name))?))
}

async fn list(call: Arc<Call>, _: Nothing, query: UsersQuery) -> Answer<Json<UserList>> {
    check_access(&call)?;
    let (app, after, limit) = (&call.app, query.cursor.unwrap_or_default(), Limit::or_default(query.limit));
    app.store.refresh_directory().await?;
    let (configured, directory) = (app.access.users.configured(), app.store.directory());
    let is_found = |name: &str| query.search.as_ref().is_none_or(|search| search.is_in(name));
    let configured = configured.iter().filter(|user| user.name > after && is_found(&user.name)).take(limit + 1);
    let mut users: Vec<_> = configured.map(|user| UserView::of_configured(user)).collect();
    let accounts = directory.accounts();
    let in_effect =
        accounts.after(&after).filter(|named| is_found(&named.name) && !directory.is_configured(&named.name));
    users.extend(in_effect.take(limit + 1).map(|named| UserView::of_account(&named.name, &named.account)));
    users.sort_by(|one, other| one.name.cmp(&other.name));
    let cursor = (users.len() > limit).then(|| users[limit - 1].name.clone());
    users.truncate(limit);
    Ok(Json::new(&UserList { users, cursor }))
}
