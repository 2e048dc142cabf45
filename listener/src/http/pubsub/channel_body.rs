//! Parses and validates a channel's settings, as `POST /channels` and `PATCH` give them.

use std::collections::HashMap;

use relayer_shared::{
    codec::units::Size,
    model::{
        pubsub::{ChannelKey, DEFAULT_CAPACITY, DEFAULT_MAX_BYTES, Match, Outlet, Overflow},
        rate::Rate,
        view,
    },
};
use serde_json::{Map, Value, value::RawValue};
use utoipa::ToSchema;

use super::{
    channel_view::{ChannelSettings, RetryText, STATUS_FIELDS},
    outlet_body,
};
use crate::{
    http::signing_secret,
    json_fields::{Entries, Entry, Fields, document, keyword, parsed, scalar},
    settings::Settings,
};

const MAX_NAME_LEN: usize = 128;
const MAX_CAPACITY: u64 = 1_000_000_000;

#[derive(ToSchema)]
#[expect(dead_code, reason = "`read` parses the body, so that it can name every error, and this only describes it")]
pub struct NewChannel {
    /// A topic or a filter.
    topic: String,
    channel: String,
    /// `poll`, `push`, `webhook` or `forward`.
    #[schema(rename = "type")]
    kind: String,
    /// The user for whom an admin registers the channel.
    owner: Option<String>,
    /// Conditions that an event must meet.
    #[schema(rename = "match")]
    conditions: Option<HashMap<String, Value>>,
    capacity: Option<u64>,
    max_bytes: Option<u64>,
    overflow: Option<Overflow>,
    /// For a poll channel.
    ordered: Option<bool>,
    /// For a push or webhook channel. So are `webhooks`, `headers`, `retry`, `timeout` and `signing_secret`.
    webhook: Option<String>,
    webhooks: Option<Vec<String>>,
    headers: Option<HashMap<String, String>>,
    retry: Option<RetryText>,
    timeout: Option<String>,
    signing_secret: Option<Vec<String>>,
    /// The topic that gets the event, or the webhook's answer.
    to: Option<String>,
    /// Such as `10/s`.
    rate: Option<String>,
    concurrency: Option<u32>,
}

/// Any fields of a `NewChannel`. `null` restores a field's default.
#[derive(ToSchema)]
#[expect(dead_code, reason = "`read_patched` parses the body, and this only describes it")]
pub struct ChannelPatch(HashMap<String, Value>);

pub struct ChannelBody {
    pub key: ChannelKey,
    pub owner: Option<String>,
    pub conditions: Match,
    pub capacity: u64,
    pub max_bytes: u64,
    pub overflow: Overflow,
    pub outlet: Outlet,
    pub rate: Option<Rate>,
    /// Whether the channel keeps its signing secret, because the body has none or has the masked one from a listing.
    pub keeps_secret: bool,
}

pub fn read(body: &[u8], settings: &Settings) -> Result<ChannelBody, Vec<String>> {
    let mut fields = Fields::of_settings(body)?;
    let owner = fields.optional("owner", parsed);
    let (topic, name) = (fields.required("topic", parsed), fields.required("channel", |value| name(&scalar(value)?)));
    let keys = fields.optional("signing_secret", signing_secret::read).flatten();
    let keeps_secret = keys.is_none();
    let outlet = outlet_body::read(&mut fields, keys.unwrap_or_default(), settings);
    let rate = fields.optional("rate", parsed);
    let conditions = fields.optional("match", conditions).unwrap_or_default();
    let capacity = fields.optional("capacity", |value| count(value, MAX_CAPACITY)).unwrap_or(DEFAULT_CAPACITY);
    let max_bytes = fields.optional("max_bytes", |value| Size::between(Size(1), Size::mib(1 << 20))(&scalar(value)?));
    let is_webhook = outlet.as_ref().is_some_and(Outlet::is_webhook);
    let overflow =
        fields.optional("overflow", |value| match keyword(value, &["block", "drop_oldest", "dead_letter"])? {
            "dead_letter" if is_webhook => Ok(Overflow::DeadLetter),
            "dead_letter" => Err("only a webhook channel has dead_letter".to_owned()),
            _ if is_webhook => Err("a webhook channel always has dead_letter".to_owned()),
            "block" => Ok(Overflow::Block),
            _ => Ok(Overflow::DropOldest),
        });
    // The read-only fields are ignored, so that a channel from a listing can be registered again unchanged.
    for shown in STATUS_FIELDS {
        fields.raw(shown);
    }
    let errors = fields.finish();
    let (Some(topic), Some(name), Some(outlet), true) = (topic, name, outlet, errors.is_empty()) else {
        return Err(errors);
    };
    let (max_bytes, overflow) = (
        max_bytes.unwrap_or(DEFAULT_MAX_BYTES).0 as u64,
        overflow.unwrap_or(if is_webhook { Overflow::DeadLetter } else { Overflow::Block }),
    );
    Ok(ChannelBody {
        key: ChannelKey { topic, name },
        owner,
        conditions,
        capacity,
        max_bytes,
        overflow,
        outlet,
        rate,
        keeps_secret,
    })
}

/// Reads the channel's `current` settings with the fields of `patch` in place of theirs. `null` restores a default.
pub fn read_patched(current: &ChannelSettings, patch: &[u8], settings: &Settings) -> Result<ChannelBody, Vec<String>> {
    let given = Fields::of_settings(patch)?.into_entries();
    let is_given = |name: &str| given.iter().any(|(given, _)| given.trim().eq_ignore_ascii_case(name));
    let is_replaced = |name: &str| is_given(name) || name == "webhooks" && is_given("webhook");
    let current = view::to_json(current);
    let kept = document(&current).ok().and_then(|object| Entries::read(object, usize::MAX)).unwrap_or_default();
    let entries = kept.iter().filter(|(name, _)| !is_replaced(name)).chain(&given);
    let member = |(name, value): &Entry<'_>| {
        // To `read`, no secret means "keep it", and an empty list is the default.
        let drops_secret =
            name.trim().eq_ignore_ascii_case("signing_secret") && value.get() == "null" && is_given("signing_secret");
        format!("{}:{}", Value::from(&**name), if drops_secret { "[]" } else { value.get() })
    };
    let members: Vec<_> = entries.map(member).collect();
    read(format!("{{{}}}", members.join(",")).as_bytes(), settings)
}

pub fn name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_fit = (1..=MAX_NAME_LEN).contains(&name.len()) && !name.contains(char::is_control);
    if is_fit {
        Ok(name.to_owned())
    } else {
        Err(format!("a channel's name has 1 to {MAX_NAME_LEN} bytes, and no control characters"))
    }
}

fn count(value: &RawValue, most: u64) -> Result<u64, String> {
    let number =
        parsed::<f64>(value).ok().filter(|number| number.fract() == 0.0 && (1.0..=most as f64).contains(number));
    number.map(|number| number as u64).ok_or_else(|| format!("expected a whole number from 1 to {most}"))
}

fn conditions(value: &RawValue) -> Result<Match, String> {
    relayer_shared::model::pubsub::check_data(value)?;
    serde_json::from_str::<Map<String, Value>>(value.get()).map_err(|_| "expected an object".to_owned())?.try_into()
}
