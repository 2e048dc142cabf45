//! Parses the settings that say where a channel's events go.

use http::HeaderName;
use relayer_shared::{
    codec::units::Millis,
    model::{
        headers::{HOP_BY_HOP, Headers, RELAYER_PREFIX},
        policy::Policy,
        pubsub::{Outlet, Push, Topic},
        retry::Retry,
        signing::SigningKey,
        target,
    },
};
use serde_json::value::RawValue;

use crate::{
    http::{json_headers, relay::policy_headers::values},
    json_fields::{Fields, boolean, keyword, list, parsed, scalar, text},
    settings::Settings,
};

const MAX_WEBHOOKS: usize = 64;
const WEBHOOK_TIMEOUT: Millis = Millis::seconds(15);
const WEBHOOK_CONCURRENCY: u32 = 10;

/// The fields that only some types of channel take.
const OUTLET_FIELDS: &[(&str, &[&str])] = &[
    ("webhook", &["push", "webhook"]),
    ("webhooks", &["push", "webhook"]),
    ("headers", &["push", "webhook"]),
    ("retry", &["push", "webhook"]),
    ("timeout", &["push", "webhook"]),
    ("signing_secret", &["push", "webhook"]),
    ("to", &["push", "forward"]),
    ("concurrency", &["push", "webhook", "forward"]),
    ("rate", &["push", "webhook", "forward"]),
    ("ordered", &["poll"]),
];

pub fn read(fields: &mut Fields<'_>, keys: Vec<SigningKey>, settings: &Settings) -> Option<Outlet> {
    let kind = fields.required("type", |value| keyword(value, &["poll", "push", "forward", "webhook"]));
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
    let headers = fields.optional("headers", |value| headers(value, settings)).unwrap_or_default();
    let is_webhook = kind == Some("webhook");
    let (timeout, concurrency) =
        if is_webhook { (WEBHOOK_TIMEOUT, WEBHOOK_CONCURRENCY) } else { (Policy::DEFAULT_TIMEOUT, 1) };
    let timeout = fields.optional("timeout", |value| values::timeout(&scalar(value)?)).unwrap_or(timeout);
    let to: Option<Topic> = fields.optional("to", parsed);
    let concurrency =
        fields.optional("concurrency", |value| values::concurrency(&scalar(value)?)).unwrap_or(concurrency);
    let is_ordered = fields.optional("ordered", boolean).unwrap_or(false);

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
        _ => Some(Outlet::Push(Push {
            webhooks,
            to,
            retry,
            timeout,
            keys,
            concurrency,
            headers,
            is_webhook,
            ..Push::default()
        })),
    }
}

fn headers(value: &RawValue, settings: &Settings) -> Result<Headers, String> {
    const SIGNATURE: [&str; 3] = ["webhook-id", "webhook-timestamp", "webhook-signature"];
    let headers = json_headers::read(value, settings.max_header)?;
    let is_ours =
        |name: &&str| HOP_BY_HOP.contains(name) || SIGNATURE.contains(name) || name.starts_with(RELAYER_PREFIX);
    match headers.keys().map(HeaderName::as_str).find(is_ours) {
        Some(name) => Err(format!("a channel cannot set {name}")),
        None => Ok(headers.iter().collect()),
    }
}
