//! How each provider signs its webhooks, and where it puts an event's id and type.

use aws_lc_rs::hmac;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scheme {
    Stripe,
    Github,
    StandardWebhooks,
    Shopify,
    Slack,
    Hmac(Box<Format>, Option<Place>),
    /// The sender signs nothing, and has the secret in the URL.
    UrlSecret(Option<Place>),
}

/// Where a request has some value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    Header(String),
    /// A field of a JSON body. Dots lead into nested objects.
    Field(String),
}

/// How a signature is made and sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Format {
    #[serde(rename = "1")]
    pub header: String,
    /// What comes before each signature in that header.
    #[serde(rename = "2")]
    pub prefix: String,
    #[serde(rename = "3")]
    pub algorithm: Algorithm,
    #[serde(rename = "4")]
    pub is_base64: bool,
    #[serde(rename = "5")]
    pub timestamp_header: Option<String>,
    /// What is signed before the body. `{timestamp}` stands for the timestamp.
    #[serde(rename = "6")]
    pub before_body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Sha1,
    Sha256,
    Sha512,
}

pub const TIMESTAMP: &str = "{timestamp}";

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim()).filter(|value| !value.is_empty())
}

impl Place {
    /// Only a string or a number counts as a value.
    pub fn value_in(&self, headers: &HeaderMap, body: &[u8]) -> Option<String> {
        match self {
            Self::Header(name) => header(headers, name).map(str::to_owned),
            Self::Field(path) => {
                let value = path.split('.').try_fold(serde_json::from_slice(body).ok()?, field_of)?.get();
                let number = || value.parse::<f64>().is_ok().then(|| value.to_owned());
                serde_json::from_str::<String>(value).ok().or_else(number).filter(|text| !text.is_empty())
            }
        }
    }
}

fn field_of<'a>(object: &'a RawValue, name: &str) -> Option<&'a RawValue> {
    serde_json::from_str::<std::collections::HashMap<String, &RawValue>>(object.get()).ok()?.remove(name)
}

impl Format {
    fn new(header: &str, prefix: &str) -> Self {
        Self {
            header: header.to_owned(),
            prefix: prefix.to_owned(),
            algorithm: Algorithm::Sha256,
            is_base64: false,
            timestamp_header: None,
            before_body: String::new(),
        }
    }

    /// The signature as text, without its prefix.
    pub(super) fn sign(&self, key: &[u8], timestamp: &str, body: &[u8]) -> String {
        let algorithm = match self.algorithm {
            Algorithm::Sha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
            Algorithm::Sha256 => hmac::HMAC_SHA256,
            Algorithm::Sha512 => hmac::HMAC_SHA512,
        };
        let mut context = hmac::Context::with_key(&hmac::Key::new(algorithm, key));
        // A sender's id may come first, and must stay as it is, so only the last placeholder is ours.
        let (before, after) = self
            .before_body
            .rsplit_once(TIMESTAMP)
            .map_or((&*self.before_body, None), |(before, after)| (before, Some(after)));
        context.update(before.as_bytes());
        after.into_iter().flat_map(|after| [timestamp, after]).for_each(|part| context.update(part.as_bytes()));
        context.update(body);
        let tag = context.sign();
        if self.is_base64 {
            BASE64_STANDARD.encode(tag)
        } else {
            tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
        }
    }
}

/// Svix, which many providers send through, uses the Standard Webhooks scheme with its own header names.
pub(super) const STANDARD_FAMILIES: [&str; 2] = ["webhook", "svix"];

fn standard_family(headers: &HeaderMap) -> &'static str {
    let is_used = |family: &&str| headers.contains_key(format!("{family}-signature"));
    STANDARD_FAMILIES.into_iter().find(is_used).unwrap_or(STANDARD_FAMILIES[0])
}

impl Scheme {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stripe => "stripe",
            Self::Github => "github",
            Self::StandardWebhooks => "standard-webhooks",
            Self::Shopify => "shopify",
            Self::Slack => "slack",
            Self::Hmac(..) => "hmac",
            Self::UrlSecret(_) => "url-secret",
        }
    }

    /// How a request with these headers is signed, unless the scheme has no signature.
    pub(super) fn format(&self, headers: &HeaderMap) -> Option<Format> {
        Some(match self {
            // Stripe's timestamp is a part of its signature's header.
            Self::Stripe => Format { before_body: format!("{TIMESTAMP}."), ..Format::new("stripe-signature", "v1=") },
            Self::Github => Format::new("x-hub-signature-256", "sha256="),
            Self::StandardWebhooks => {
                let family = standard_family(headers);
                Format {
                    is_base64: true,
                    timestamp_header: Some(format!("{family}-timestamp")),
                    before_body: format!(
                        "{}.{TIMESTAMP}.",
                        header(headers, &format!("{family}-id")).unwrap_or_default()
                    ),
                    ..Format::new(&format!("{family}-signature"), "v1,")
                }
            }
            Self::Shopify => Format { is_base64: true, ..Format::new("x-shopify-hmac-sha256", "") },
            Self::Slack => Format {
                timestamp_header: Some("x-slack-request-timestamp".to_owned()),
                before_body: format!("v0:{TIMESTAMP}:"),
                ..Format::new("x-slack-signature", "v0=")
            },
            Self::Hmac(format, _) => Format::clone(format),
            Self::UrlSecret(_) => return None,
        })
    }

    /// What separates the parts of the signature's header, if it may have several.
    pub(super) fn separator(&self) -> Option<&'static str> {
        match self {
            Self::Stripe => Some(","),
            Self::StandardWebhooks => Some(" "),
            _ => None,
        }
    }

    pub fn has_timestamp(&self) -> bool {
        self.format(&HeaderMap::new()).is_some_and(|format| format.before_body.contains(TIMESTAMP))
    }

    /// The bytes that a secret stands for. Stripe's secrets also start with `whsec_`, but are used as text.
    pub fn key(&self, secret: &str) -> Option<Vec<u8>> {
        let encoded = secret.strip_prefix("whsec_").unwrap_or(secret).trim_end_matches('=');
        let key =
            if *self == Self::StandardWebhooks { BASE64_STANDARD_NO_PAD.decode(encoded).ok()? } else { secret.into() };
        Some(key).filter(|key| !key.is_empty())
    }

    /// The provider's id of the event, which is the same when it sends the event again.
    pub fn event_id(&self, headers: &HeaderMap, body: &[u8]) -> Option<String> {
        let place = match self {
            Self::Stripe => Place::Field("id".to_owned()),
            Self::Github => Place::Header("x-github-delivery".to_owned()),
            Self::StandardWebhooks => Place::Header(format!("{}-id", standard_family(headers))),
            // `X-Shopify-Event-Id` is shared by the different webhooks that one action causes.
            Self::Shopify => Place::Header("x-shopify-webhook-id".to_owned()),
            Self::Slack => Place::Field("event_id".to_owned()),
            Self::Hmac(_, place) | Self::UrlSecret(place) => place.clone()?,
        };
        place.value_in(headers, body)
    }

    pub fn event_type(&self, headers: &HeaderMap, body: &[u8]) -> Option<String> {
        let place = match self {
            Self::Github => Place::Header("x-github-event".to_owned()),
            Self::Shopify => Place::Header("x-shopify-topic".to_owned()),
            Self::Slack => Place::Field("event.type".to_owned()),
            _ => Place::Field("type".to_owned()),
        };
        place.value_in(headers, body)
    }

    /// The answer to a request that only checks the address, and is not meant for the app.
    pub fn handshake(&self, body: &[u8]) -> Option<String> {
        let field = |name: &str| Place::Field(name.to_owned()).value_in(&HeaderMap::new(), body);
        match self {
            Self::Slack if field("type").as_deref() == Some("url_verification") => field("challenge"),
            _ => None,
        }
    }
}
