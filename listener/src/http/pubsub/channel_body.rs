//! Parses and validates the body of `POST /channels`.

use std::collections::HashMap;

use relayer_shared::{
    codec::units::Size,
    model::{
        mask::{MASKED, Mask},
        policy::Policy,
        pubsub::{Channel, ChannelKey, DEFAULT_CAPACITY, DEFAULT_MAX_BYTES, Match, Outlet, Overflow, Push, Topic},
        rate::Rate,
        retry::Retry,
        signing::SigningKey,
        target,
    },
};
use serde_json::{Map, Value, value::RawValue};
use utoipa::ToSchema;

use super::channel_view::RetryText;
use crate::{
    http::{relay::policy_headers::values, signing_secret},
    json_fields::{self, Fields, list, parsed, scalar, text},
    settings::Settings,
};

const MAX_BODY_SIZE: Size = Size::kib(32);
const MAX_NAME_LEN: usize = 128;
const MAX_WEBHOOKS: usize = 64;
const MAX_CAPACITY: u64 = 1_000_000_000;

/// The fields that only some types of channel take.
const OUTLET_FIELDS: &[(&str, &[&str])] = &[
    ("webhook", &["push"]),
    ("webhooks", &["push"]),
    ("retry", &["push"]),
    ("timeout", &["push"]),
    ("to", &["push", "forward"]),
    ("concurrency", &["push", "forward"]),
    ("rate", &["push", "forward"]),
    ("signing_secret", &["push"]),
    ("ordered", &["poll"]),
];

#[derive(ToSchema)]
#[expect(dead_code, reason = "`read` parses the body, so that it can name every error, and this only describes it")]
pub struct NewChannel {
    /// A topic or a filter.
    topic: String,
    channel: String,
    /// `poll`, `push` or `forward`.
    #[schema(rename = "type")]
    kind: String,
    /// Conditions that an event must meet.
    #[schema(rename = "match")]
    conditions: Option<HashMap<String, Value>>,
    capacity: Option<u64>,
    max_bytes: Option<u64>,
    overflow: Option<Overflow>,
    /// For a poll channel.
    ordered: Option<bool>,
    /// Only for a push channel. The same goes for `webhooks`, `retry`, `timeout` and `signing_secret`.
    webhook: Option<String>,
    webhooks: Option<Vec<String>>,
    retry: Option<RetryText>,
    timeout: Option<String>,
    signing_secret: Option<Vec<String>>,
    /// The topic that gets the event, or the webhook's answer.
    to: Option<String>,
    /// Such as `10/s`.
    rate: Option<String>,
    concurrency: Option<u32>,
}

pub struct ChannelBody {
    pub key: ChannelKey,
    pub conditions: Match,
    pub capacity: u64,
    pub max_bytes: u64,
    pub overflow: Overflow,
    pub outlet: Outlet,
    pub rate: Option<Rate>,
    /// Whether the channel keeps its signing secret, because the body has none or has the masked one from a listing.
    keeps_secret: bool,
}

impl ChannelBody {
    /// Returns the new outlet. Secrets that the body leaves out, or gives in masked form, are taken from the `old`
    /// channel.
    pub fn outlet_with_kept_secrets(&self, old: Option<&Channel>, mask: &Mask) -> Result<Outlet, String> {
        let Outlet::Push(mut push) = self.outlet.clone() else { return Ok(self.outlet.clone()) };
        let old = old.and_then(|old| if let Outlet::Push(old) = &old.outlet { Some(old) } else { None });
        if let Some(old) = old.filter(|_| self.keeps_secret) {
            push.keys.clone_from(&old.keys);
        }
        let mut old_webhooks = old.map_or(Vec::new(), |old| old.webhooks.clone());
        let given = push.webhooks.clone();
        for webhook in push.webhooks.iter_mut().filter(|webhook| webhook.contains(MASKED)) {
            // Several webhooks may look the same when masked. Unless all of them are given, we cannot tell which are
            // meant.
            let alike = old.iter().flat_map(|old| &old.webhooks).filter(|old| mask.url(old) == **webhook).count();
            let are_all_given = given.iter().filter(|given| *given == webhook).count() == alike;
            let place = old_webhooks.iter().position(|old| mask.url(old) == **webhook).filter(|_| are_all_given);
            *webhook =
                old_webhooks.remove(place.ok_or("a webhook has *** in place of its secret; give the whole URL")?);
        }
        Ok(Outlet::Push(push))
    }
}

pub fn read(body: &[u8], settings: &Settings) -> Result<ChannelBody, Vec<String>> {
    if body.len() > MAX_BODY_SIZE.0 {
        return Err(vec![format!("a channel's settings may take at most {MAX_BODY_SIZE}")]);
    }
    let mut fields =
        json_fields::document(body).and_then(|object| Fields::of(object, "")).map_err(|error| vec![error])?;
    let (topic, name) = (fields.required("topic", parsed), fields.required("channel", |value| name(&scalar(value)?)));
    let keys = fields.optional("signing_secret", signing_secret::read).flatten();
    let keeps_secret = keys.is_none();
    let outlet = outlet(&mut fields, keys.unwrap_or_default(), settings);
    let rate = fields.optional("rate", parsed);
    let conditions = fields.optional("match", conditions).unwrap_or_default();
    let capacity = fields.optional("capacity", |value| count(value, MAX_CAPACITY)).unwrap_or(DEFAULT_CAPACITY);
    let max_bytes = fields.optional("max_bytes", |value| Size::between(Size(1), Size::mib(1 << 20))(&scalar(value)?));
    let overflow = fields.optional("overflow", |value| match keyword(value, &["block", "drop_oldest"])? {
        "block" => Ok(Overflow::Block),
        _ => Ok(Overflow::DropOldest),
    });
    // These read-only fields are ignored, so that a channel from a listing can be registered again unchanged.
    for shown in ["owner", "depth", "bytes", "leased", "dropped", "suspended"] {
        fields.raw(shown);
    }
    let errors = fields.finish();
    let (Some(topic), Some(name), Some(outlet), true) = (topic, name, outlet, errors.is_empty()) else {
        return Err(errors);
    };
    let (max_bytes, overflow) = (max_bytes.unwrap_or(DEFAULT_MAX_BYTES).0 as u64, overflow.unwrap_or(Overflow::Block));
    Ok(ChannelBody {
        key: ChannelKey { topic, name },
        conditions,
        capacity,
        max_bytes,
        overflow,
        outlet,
        rate,
        keeps_secret,
    })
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

fn outlet(fields: &mut Fields<'_>, keys: Vec<SigningKey>, settings: &Settings) -> Option<Outlet> {
    let kind = fields.required("type", |value| keyword(value, &["poll", "push", "forward"]));
    let webhook = |value: &RawValue| match text(value)?.trim() {
        url if url.replace(' ', "").to_lowercase().contains(",http") && !url.contains('?') => {
            Err("give several URLs as a list, in webhooks".to_owned())
        }
        url if !url.contains("://") => Err("start it with http:// or https://".to_owned()),
        url => target::parse(url).map(String::from),
    };
    let mut webhooks = Vec::from_iter(fields.optional("webhook", webhook));
    webhooks.extend(fields.optional("webhooks", |value| list(value, MAX_WEBHOOKS, webhook)).into_iter().flatten());
    let retry = fields.optional("retry", |value| match list(value, usize::MAX, scalar)?.join(",").as_str() {
        count if count.parse::<u64>().is_ok() && !value.get().starts_with('[') => {
            Err(r#"give the waits, as in ["1s","1m"], and not their count"#.to_owned())
        }
        "" => Ok(Retry::Waits(Vec::new())),
        waits => values::retry(waits, settings.max_retries),
    });
    let timeout =
        fields.optional("timeout", |value| values::timeout(&scalar(value)?)).unwrap_or(Policy::DEFAULT_TIMEOUT);
    let to: Option<Topic> = fields.optional("to", parsed);
    let concurrency = fields.optional("concurrency", |value| values::concurrency(&scalar(value)?)).unwrap_or(1);
    let is_ordered = fields.optional("ordered", |value| keyword(value, &["true", "false"])) == Some("true");

    let kind = kind?;
    for (field, kinds) in OUTLET_FIELDS {
        if fields.has(field) && !kinds.contains(&kind) {
            fields.errors.push(format!("{field} is for {} channels", kinds.join(" and ")));
        }
    }
    let mut lacks = |field: &str| {
        if !fields.errors.iter().any(|error| error.starts_with(&format!("invalid {field}"))) {
            fields.errors.push(format!("a {kind} channel needs {field}"));
        }
        None
    };
    match kind {
        "poll" => Some(Outlet::Poll { is_ordered }),
        "forward" => to.map_or_else(|| lacks("to"), |to| Some(Outlet::Forward { to, concurrency })),
        _ if webhooks.is_empty() => lacks("webhook"),
        _ => Some(Outlet::Push(Push { webhooks, to, retry, timeout, keys, concurrency, turn: Default::default() })),
    }
}

fn keyword(value: &RawValue, known: &[&'static str]) -> Result<&'static str, String> {
    let given = scalar(value)?.trim().to_lowercase().replace(['-', ' '], "_");
    known.iter().find(|word| **word == given).copied().ok_or_else(|| format!("expected {}", known.join(" or ")))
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
