//! Parses the bodies of `PUT /users/<name>` and `POST /users/<name>/tokens`.

use std::num::NonZeroU32;

use relayer_shared::{
    codec::units::{Millis, Size},
    model::user::{permissions::parse_pattern, profile::Profile},
};
use utoipa::ToSchema;

use crate::{
    http::signing_secret,
    json_fields::{Fields, boolean, list, parsed, scalar, text},
};

const MAX_PATTERNS: usize = 100;
const MAX_TTL: Millis = Millis::hours(100 * 365 * 24);

#[derive(ToSchema)]
#[expect(dead_code, reason = "`read_user` parses the body, and this only describes it")]
pub struct NewUser {
    admin: Option<bool>,
    relay: Option<bool>,
    metrics: Option<bool>,
    /// Topic filters, in which `{name}` stands for the user's name. So are `write`, `create` and `delete`.
    read: Option<Vec<String>>,
    write: Option<Vec<String>>,
    create: Option<Vec<String>>,
    delete: Option<Vec<String>>,
    /// If this is left out, the user keeps the secrets that they have.
    signing_secret: Option<Vec<String>>,
    max_bytes: Option<u64>,
    /// Such as `100/s`.
    max_rate: Option<String>,
    max_in_flight: Option<u32>,
    max_channels: Option<u32>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "`read_ttl` parses the body, and this only describes it")]
pub struct NewToken {
    /// Such as `90d`. Without it, the token does not expire.
    ttl: Option<String>,
}

pub struct UserBody {
    pub profile: Profile,
    /// The body has no `signing_secret`, or has the masked one from a listing.
    pub keeps_secret: bool,
}

pub fn read_user(name: &str, body: &[u8]) -> Result<UserBody, Vec<String>> {
    let mut fields = Fields::of_settings(body)?;
    let [is_admin, may_relay, may_scrape] =
        ["admin", "relay", "metrics"].map(|field| fields.optional(field, boolean).unwrap_or(false));
    let patterns = |value| list(value, MAX_PATTERNS, |pattern| parse_pattern(&text(pattern)?, name));
    let [read, write, create, delete] =
        ["read", "write", "create", "delete"].map(|field| fields.optional(field, patterns).unwrap_or_default());
    let keys = fields.optional("signing_secret", signing_secret::read).flatten();
    let keeps_secret = keys.is_none();
    let profile = Profile {
        is_admin,
        may_relay,
        may_scrape,
        read,
        write,
        create,
        delete,
        max_bytes: fields
            .optional("max_bytes", |value| Size::between(Size(0), Size::mib(1 << 30))(&scalar(value)?))
            .map(|size| size.0),
        max_rate: fields.optional("max_rate", parsed),
        max_in_flight: fields.optional("max_in_flight", parsed).map(NonZeroU32::get),
        max_channels: fields.optional("max_channels", parsed),
        signing_keys: keys.unwrap_or_default(),
    };
    if fields.optional("name", parsed::<String>).is_some_and(|given| given != name) {
        fields.errors.push("the name in the body differs from the one in the path".to_owned());
    }
    if fields.raw("token").is_some() {
        fields.errors.push(format!("Relayer makes the tokens: call POST /users/{name}/tokens"));
    }
    // These read-only fields are ignored, so that a user who was read can be put back.
    for shown in ["source", "tokens"] {
        fields.raw(shown);
    }
    fields.finish_with(UserBody { profile, keeps_secret })
}

pub fn read_ttl(body: &[u8]) -> Result<Option<Millis>, Vec<String>> {
    let mut fields = Fields::of_settings(body)?;
    let ttl = fields.optional("ttl", |value| {
        let is_in_range = |ttl: &Millis| (Millis::seconds(1)..=MAX_TTL).contains(ttl);
        Some(parsed(value)?).filter(is_in_range).ok_or_else(|| "it must be from 1s to 100 years".to_owned())
    });
    fields.finish_with(ttl)
}
