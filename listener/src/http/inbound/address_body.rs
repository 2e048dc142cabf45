//! Parses the body of `PUT /inbound/<name>`.

use std::collections::HashMap;

use http::{HeaderMap, HeaderValue};
use relayer_shared::{
    codec::units::Size,
    model::{
        inbound::{Destination, Inbound, scheme::Scheme},
        mask::Mask,
        pubsub::Topic,
        rate::Rate,
    },
};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    address_view::shown_settings,
    verify_body::{self, Verify},
};
use crate::{
    Settings,
    app::App,
    http::{
        json_headers, masked_headers,
        relay::policy_headers::{self, *},
    },
    json_fields::{Fields, list, parsed, scalar},
};

/// 1,000 requests a second.
const DEFAULT_MAX_RATE: Rate = Rate { interval_micros: 1000 };

/// The commonest policies have a field of their own. Any other goes in `headers`.
pub const POLICY_FIELDS: [(&str, &str); 9] = [
    ("target", HOST),
    ("retry", RETRY),
    ("retry_on", RETRY_ON),
    ("timeout", TIMEOUT),
    ("delay", DELAY),
    ("lane", LANE),
    ("rate", RATE),
    ("concurrency", CONCURRENCY),
    ("ordered", ORDERED),
];
/// The policies that make sense only for one request.
const NOT_FOR_ALL: [&str; 7] = [TOKEN, WAIT, NOT_BEFORE, CRON, TIMEZONE, NAME, IDEMPOTENCY_KEY];

#[derive(ToSchema)]
#[expect(dead_code, reason = "`read` parses the body, and this only describes it")]
pub struct NewInbound {
    verify: Verify,
    /// The URL that gets each webhook. Give this or `topic`.
    target: Option<String>,
    topic: Option<String>,
    /// As in `X-Relayer-Retry`. The fields down to `ordered` are such policies too.
    retry: Option<String>,
    retry_on: Option<String>,
    timeout: Option<String>,
    delay: Option<String>,
    lane: Option<String>,
    rate: Option<String>,
    concurrency: Option<u32>,
    ordered: Option<bool>,
    /// Headers to add for the target, and any further `X-Relayer-*` policies.
    headers: Option<HashMap<String, String>>,
    max_body: Option<u64>,
    /// The most webhooks that each listener takes. The default is `1000/s`.
    max_rate: Option<String>,
}

pub struct AddressBody {
    pub scheme: Scheme,
    /// Empty if the address keeps those that it has.
    pub secrets: Vec<String>,
    pub destination: Destination,
    pub is_signed: bool,
    pub max_body: Option<usize>,
    pub max_rate: Rate,
}

/// Masked values in the body are taken from the `old` address.
pub fn read(body: &[u8], old: Option<&Inbound>, app: &App) -> Result<AddressBody, Vec<String>> {
    let (mut fields, settings) = (Fields::of_settings(body)?, &app.settings);
    let verify = fields.required("verify", Ok).map(verify_body::read);
    let verify = verify.and_then(|verify| verify.map_err(|errors| fields.errors.extend(errors)).ok());
    let (topic, headers) = (fields.optional("topic", parsed::<Topic>), relay_headers(&mut fields, settings));
    let headers =
        with_kept_secrets(&headers, old, &app.mask).map_err(|error| fields.errors.push(error)).unwrap_or(headers);
    let max_body = fields.optional("max_body", |value| Size::between(Size(1), settings.max_body)(&scalar(value)?));
    let max_rate = fields.optional("max_rate", parsed).unwrap_or(DEFAULT_MAX_RATE);
    // These read-only fields are ignored, so that an address that was read can be edited and put back.
    for shown in ["name", "owner", "url", "suspended"] {
        fields.raw(shown);
    }
    let (verify, mut is_signed) = (fields.finish_with(verify)?, false);
    let (scheme, secrets) = verify.ok_or_else(|| vec!["verify is missing".to_owned()])?;
    let destination = match topic {
        Some(topic) if headers.is_empty() => Destination::Topic(topic),
        Some(_) => {
            return Err(vec!["with a topic there is no target, and policies are settings of its channels".to_owned()]);
        }
        None if !headers.contains_key(HOST) => return Err(vec!["give a target or a topic".to_owned()]),
        None => {
            is_signed = policy_headers::read(&headers, settings)?.policy.extras().is_signed;
            Destination::Target(headers.iter().collect())
        }
    };
    if is_signed && scheme == Scheme::StandardWebhooks {
        return Err(vec![format!("{SIGN} would replace the provider's signature, which uses the same headers")]);
    }
    Ok(AddressBody { scheme, secrets, destination, is_signed, max_body: max_body.map(|size| size.0), max_rate })
}

/// Gathers the target, the policies and the added headers in the form that a relay has them.
fn relay_headers(fields: &mut Fields<'_>, settings: &Settings) -> HeaderMap {
    let mut headers =
        fields.optional("headers", |value| json_headers::read(value, settings.max_header)).unwrap_or_default();
    for (field, name) in POLICY_FIELDS {
        if let Some(value) = fields.optional(field, header_value)
            && headers.insert(name, value).is_some()
        {
            fields.errors.push(format!("give {field} or the header {name}, not both"));
        }
    }
    let misplaced = NOT_FOR_ALL.into_iter().filter(|name| headers.contains_key(*name));
    fields.errors.extend(misplaced.map(|name| format!("{name} does not apply to an inbound address")));
    headers
}

fn with_kept_secrets(given: &HeaderMap, old: Option<&Inbound>, mask: &Mask) -> Result<HeaderMap, String> {
    let (stored, shown) = match old.map(|old| &old.destination) {
        Some(Destination::Target(settings)) => (settings.to_map(), shown_settings(settings, mask)),
        _ => Default::default(),
    };
    masked_headers::restore(given, &stored, &shown).map_err(|name| {
        let label = if name == HOST { "target".to_owned() } else { format!("the header {name}") };
        format!("{label} has *** in place of a secret; give it in full")
    })
}

fn header_value(value: &RawValue) -> Result<HeaderValue, String> {
    HeaderValue::from_bytes(list(value, usize::MAX, scalar)?.join(",").trim().as_bytes())
        .map_err(|_| "it has a control character".to_owned())
}
