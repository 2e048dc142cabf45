//! A user as the API shows one, in a form that can be put back.

use relayer_shared::{
    codec::moment,
    model::{
        mask::MASKED,
        pubsub::TopicFilter,
        user::{
            account::{Account, Token},
            profile::Profile,
        },
        view,
    },
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::auth::user::User;

#[derive(Serialize, ToSchema)]
#[schema(as = User)]
pub struct UserView {
    pub name: String,
    /// `api`, or `config` for a user from the listener's settings.
    source: &'static str,
    admin: bool,
    relay: bool,
    metrics: bool,
    read: Vec<String>,
    write: Vec<String>,
    create: Vec<String>,
    delete: Vec<String>,
    /// `***` if the user has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    signing_secret: Option<&'static str>,
    max_bytes: Option<usize>,
    max_rate: Option<String>,
    max_in_flight: Option<u32>,
    max_channels: Option<usize>,
    /// The tokens that were made through the API, and are still valid.
    tokens: Vec<TokenView>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Token)]
struct TokenView {
    id: String,
    created: String,
    expires: Option<String>,
    /// The token is part of a link to the customers' page.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    link: bool,
}

impl UserView {
    fn new(name: &str, source: &'static str, profile: &Profile, has_keys: bool) -> Self {
        let texts = |filters: &[TopicFilter]| filters.iter().map(ToString::to_string).collect();
        Self {
            name: name.to_owned(),
            source,
            admin: profile.is_admin,
            relay: profile.may_relay,
            metrics: profile.may_scrape,
            read: texts(&profile.read),
            write: texts(&profile.write),
            create: texts(&profile.create),
            delete: texts(&profile.delete),
            signing_secret: has_keys.then_some(MASKED),
            max_bytes: profile.max_bytes,
            max_rate: profile.max_rate.map(|rate| rate.to_string()),
            max_in_flight: profile.max_in_flight,
            max_channels: profile.max_channels,
            tokens: Vec::new(),
        }
    }

    pub fn of_configured(user: &User) -> Self {
        Self::new(&user.name, "config", &user.profile, user.signer.has_keys)
    }

    pub fn of_account(name: &str, Account { profile, tokens }: &Account) -> Self {
        let view = |token: &Token| TokenView {
            id: token.id.clone(),
            created: view::date(token.created),
            expires: token.expires.map(view::date),
            link: token.is_for_link,
        };
        let tokens = tokens.iter().filter(|token| token.is_valid_at(moment::now())).map(view).collect();
        Self { tokens, ..Self::new(name, "api", profile, !profile.signing_keys.is_empty()) }
    }
}
