//! `/inbound`: making, listing and deleting inbound addresses.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Method, StatusCode};
use relayer_shared::{
    model::{
        inbound::{Destination, Inbound, scheme::Scheme, verify::Verifier},
        signing::random_bytes,
    },
    runtime::settings,
    store::RecordRefusal,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    address_body::{self, AddressBody, NewInbound},
    address_view::AddressView,
    receive::NamePath,
};
use crate::{
    auth::user::User,
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing, values::Limit},
        error::ApiError,
        reply::{self, Answer, Done, Json},
    },
};

const MAX_OF_USER: usize = 100;
const MAX_OF_ADMIN: usize = 100_000;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/inbound", list).named("Inbound", "listInbound", "List the addresses that receive webhooks"),
        Endpoint::get("/inbound/{name}", show).named("Inbound", "getInbound", "Show an address"),
        Endpoint::new(Method::PUT, "/inbound/{name}", put)
            .with_body::<NewInbound>()
            .also_responds(StatusCode::CREATED, "The address is new")
            .named("Inbound", "putInbound", "Make an address, or replace its settings"),
        Endpoint::delete("/inbound/{name}", delete).named(
            "Inbound",
            "deleteInbound",
            "Remove an address. Its waiting jobs stay",
        ),
    ]
}

fn checked(path: &NamePath) -> Answer<String> {
    settings::name(&path.name).map_err(|error| ApiError::invalid(format!("invalid address: {error}")))
}

fn unknown(name: &str) -> ApiError {
    ApiError::NotFound(format!("you have no inbound address {name}"))
}

async fn change(
    call: &Call,
    name: &str,
    change: impl Fn(Option<&Inbound>) -> Answer<Option<Inbound>>,
) -> Answer<[Option<Inbound>; 2]> {
    let most = if call.user()?.is_admin { MAX_OF_ADMIN } else { MAX_OF_USER };
    call.app.store.change_inbound((name, most), change).await.map_err(|refusal| match refusal {
        RecordRefusal::Store(error) => error.into(),
        _ => ApiError::Conflict(format!("you may have {most} inbound addresses")),
    })?
}

fn check_permissions(owner: &User, wanted: &AddressBody) -> Answer<()> {
    if wanted.is_signed && !owner.signer.has_keys {
        return Err(ApiError::invalid(format!("user {} has no signing secret", owner.name)));
    }
    match &wanted.destination {
        Destination::Target(_) => owner.check_relay(),
        Destination::Topic(topic) => owner.topics.check_publish(topic),
    }
    .map_err(ApiError::Forbidden)
}

fn secrets(wanted: &AddressBody, old: Option<&Inbound>) -> Answer<Vec<String>> {
    let kept = old.map(|old| &old.verifier).filter(|old| old.scheme.name() == wanted.scheme.name());
    match (&wanted.scheme, kept) {
        _ if !wanted.secrets.is_empty() => Ok(wanted.secrets.clone()),
        (_, Some(kept)) => Ok(kept.secrets.clone()),
        (Scheme::UrlSecret(_), None) => Ok(vec![BASE64_URL_SAFE_NO_PAD.encode(random_bytes())]),
        _ => Err(ApiError::invalid("verify.secret is missing")),
    }
}

async fn put(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Json<AddressView>> {
    let (user, name, users) = (call.user()?, checked(&path)?, &call.app.access.users);
    let body = call.read_body().await?;
    let replace = |old: Option<&Inbound>| {
        let owner = old.map_or(&user.name, |old| &old.owner);
        if !user.may_see(owner) {
            return Err(ApiError::Conflict(format!("another user has the address {name}; choose another name")));
        }
        let wanted = address_body::read(&body, old, &call.app).map_err(ApiError::Invalid)?;
        // An address works with its owner's permissions, whoever changes it.
        check_permissions(users.named(owner).as_ref().unwrap_or(&user), &wanted)?;
        Ok(Some(Inbound {
            owner: owner.clone(),
            mode: users.mode(),
            verifier: Verifier { scheme: wanted.scheme.clone(), secrets: secrets(&wanted, old)? },
            destination: wanted.destination,
            max_body: wanted.max_body,
            max_rate: wanted.max_rate,
        }))
    };
    let [old, new] = change(&call, &name, replace).await?;
    Ok(Json::new(&AddressView::new(&call, &name, &new.ok_or_else(|| unknown(&name))?, true)).created_if(old.is_none()))
}

async fn delete(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Json<Done>> {
    let (user, name) = (call.user()?, checked(&path)?);
    let remove =
        |old: Option<&Inbound>| old.filter(|old| user.may_see(&old.owner)).map(|_| None).ok_or_else(|| unknown(&name));
    change(&call, &name, remove).await.map(|_| reply::done(None))
}

async fn show(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Json<AddressView>> {
    let (user, name) = (call.user()?, checked(&path)?);
    let inbound = call.app.store.inbound(&name).await?.filter(|inbound| user.may_see(&inbound.owner));
    Ok(Json::new(&AddressView::new(&call, &name, &inbound.ok_or_else(|| unknown(&name))?, false)))
}

#[derive(Deserialize, IntoParams)]
struct ListQuery {
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// The `cursor` from the previous page.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct InboundList {
    inbound: Vec<AddressView>,
    /// Present while more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

async fn list(call: Arc<Call>, _: Nothing, query: ListQuery) -> Answer<Json<InboundList>> {
    let (user, limit) = (call.user()?, Limit::or_default(query.limit));
    let after = query.cursor.unwrap_or_default().replace(':', " ");
    let mut page = call.app.store.list_inbound(user.owner_filter(), &after, limit + 1).await?;
    let cursor = (page.len() > limit).then(|| format!("{}:{}", page[limit - 1].1.owner, page[limit - 1].0));
    page.truncate(limit);
    let inbound = page.iter().map(|(name, inbound)| AddressView::new(&call, name, inbound, false)).collect();
    Ok(Json::new(&InboundList { inbound, cursor }))
}
