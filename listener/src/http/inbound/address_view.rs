//! An inbound address as the API shows it.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderValue};
use relayer_shared::model::{
    headers::{Headers, RELAYER_PREFIX},
    inbound::{Destination, Inbound, scheme::Scheme},
    mask::{MASKED, Mask},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{address_body::POLICY_FIELDS, verify_body::Verify};
use crate::http::{
    call::Call,
    relay::policy_headers::{CALLBACK_HEADER, ERROR_CALLBACK_HEADER, HEADER},
};

#[derive(Serialize, ToSchema)]
#[schema(as = Inbound)]
pub struct AddressView {
    name: String,
    owner: String,
    /// What to give the provider. Without `--public-url`, it is only the path.
    url: String,
    verify: Verify,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
    /// `target`, and the policies that were set.
    #[serde(flatten)]
    policies: BTreeMap<&'static str, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schema(required = false)]
    headers: BTreeMap<String, String>,
    max_body: Option<usize>,
    max_rate: String,
    /// If the address refuses webhooks, the permission that its owner has lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    suspended: Option<String>,
}

impl AddressView {
    /// With `shows_secret`, the URL of the scheme `url-secret` is complete.
    pub fn new(call: &Call, name: &str, inbound: &Inbound, shows_secret: bool) -> Self {
        let (app, verifier) = (&call.app, &inbound.verifier);
        let mut url = format!("{}/in/{name}", app.settings.public_url.as_ref().map_or("", |url| url.as_str()));
        if let (Scheme::UrlSecret(_), Some(secret)) = (&verifier.scheme, verifier.secrets.first()) {
            let encoded: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            url.extend(["?secret=", if shows_secret { &encoded } else { MASKED }]);
        }
        let (mut policies, mut headers, directory) = (BTreeMap::new(), BTreeMap::new(), app.store.directory());
        let (topic, permission) = match &inbound.destination {
            Destination::Topic(topic) => {
                (Some(topic.to_string()), directory.check_write((&inbound.owner, inbound.mode), topic))
            }
            Destination::Target(settings) => {
                for (name, value) in &shown_settings(settings, &app.mask) {
                    let (name, shown) = (name.as_str(), String::from_utf8_lossy(value.as_bytes()).into_owned());
                    match POLICY_FIELDS.iter().find(|(_, header)| *header == name) {
                        Some((field, _)) => policies.insert(*field, shown),
                        None => headers.insert(name.to_owned(), shown),
                    };
                }
                (None, directory.check_relay(&inbound.owner, inbound.mode))
            }
        };
        Self {
            name: name.to_owned(),
            owner: inbound.owner.clone(),
            url,
            verify: Verify::of(&verifier.scheme),
            topic,
            policies,
            headers,
            max_body: inbound.max_body,
            max_rate: inbound.max_rate.to_string(),
            suspended: permission.err(),
        }
    }
}

/// An address's target, policies and added headers, with one value for each name. Whatever is sent to the target as a
/// header is hidden.
pub fn shown_settings(settings: &Headers, mask: &Mask) -> HeaderMap {
    let mut shown = HeaderMap::new();
    for (name, value) in &mask.headers(settings).to_map() {
        let is_for_target = !name.as_str().starts_with(RELAYER_PREFIX)
            || [HEADER, CALLBACK_HEADER, ERROR_CALLBACK_HEADER].contains(&name.as_str());
        shown.insert(name, if is_for_target { HeaderValue::from_static(MASKED) } else { value.clone() });
    }
    shown
}
