//! Parses the `verify` object of an inbound address, and shows it again.

use http::HeaderName;
use relayer_shared::model::{
    inbound::scheme::{Algorithm, Format, Place, Scheme, TIMESTAMP},
    mask::MASKED,
    signing::MAX_KEYS,
};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::json_fields::{Fields, keyword, list, scalar, text};

const SCHEMES: &[&str] = &["stripe", "github", "standard_webhooks", "shopify", "slack", "hmac", "url_secret"];
const MIN_URL_SECRET_BYTES: usize = 16;
const BODY: &str = "{body}";

#[derive(Default, Serialize, ToSchema)]
pub struct Verify {
    /// `stripe`, `github`, `standard-webhooks`, `shopify`, `slack`, `hmac` or `url-secret`.
    scheme: &'static str,
    /// It is shown as `***`. A list of secrets is taken too, for rotating them.
    secret: Option<&'static str>,
    /// For `hmac`: the header that has the signature.
    #[serde(skip_serializing_if = "Option::is_none")]
    header: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prefix: Option<String>,
    /// `sha256`, `sha1` or `sha512`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    algorithm: Option<Algorithm>,
    /// `hex` or `base64`.
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp_header: Option<String>,
    /// What is signed, such as `{timestamp}.{body}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<String>,
    /// For `hmac` and `url-secret`: the header or the JSON field that has the event's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    id_header: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id_field: Option<String>,
}

impl Verify {
    pub fn of(scheme: &Scheme) -> Self {
        let mut view = Self { scheme: scheme.name(), secret: Some(MASKED), ..Self::default() };
        if let Scheme::Hmac(format, _) = scheme {
            (view.header, view.prefix) = (Some(format.header.clone()), Some(format.prefix.clone()));
            (view.algorithm, view.encoding) =
                (Some(format.algorithm), Some(if format.is_base64 { "base64" } else { "hex" }));
            (view.timestamp_header, view.payload) =
                (format.timestamp_header.clone(), Some(format.before_body.clone() + BODY));
        }
        if let Scheme::Hmac(_, Some(place)) | Scheme::UrlSecret(Some(place)) = scheme {
            match place {
                Place::Header(name) => view.id_header = Some(name.clone()),
                Place::Field(path) => view.id_field = Some(path.clone()),
            }
        }
        view
    }
}

/// Returns the scheme and the secrets. There are none if the body has none, or has the masked one from a listing.
pub fn read(object: &RawValue) -> Result<(Scheme, Vec<String>), Vec<String>> {
    let mut fields = Fields::of(object, "verify.").map_err(|error| vec![error])?;
    let name = fields.required("scheme", |value| keyword(value, SCHEMES).map_err(|error| error.replace('_', "-")));
    let mut secrets = fields
        .optional("secret", |value| list(value, MAX_KEYS, |secret| Ok(scalar(secret)?.trim().to_owned())))
        .unwrap_or_default();
    if secrets == [MASKED] {
        secrets.clear();
    }
    let scheme = match name {
        Some("stripe") => Scheme::Stripe,
        Some("github") => Scheme::Github,
        Some("standard_webhooks") => Scheme::StandardWebhooks,
        Some("shopify") => Scheme::Shopify,
        Some("slack") => Scheme::Slack,
        Some("hmac") => Scheme::Hmac(Box::new(format(&mut fields)), id_place(&mut fields)),
        Some(_) => Scheme::UrlSecret(id_place(&mut fields)),
        None => return Err(fields.errors),
    };
    let fault = secrets.iter().find_map(|secret| match scheme {
        _ if secret.is_empty() || secret == MASKED => Some("give every secret in full".to_owned()),
        Scheme::UrlSecret(_) if secret.len() < MIN_URL_SECRET_BYTES => {
            Some(format!("it needs {MIN_URL_SECRET_BYTES} characters; leave it out to have one made"))
        }
        _ => scheme.key(secret).is_none().then(|| "it must be whsec_ and then base64".to_owned()),
    });
    fields.errors.extend(fault.map(|fault| format!("invalid verify.secret: {fault}")));
    fields.finish_with((scheme, secrets))
}

fn header_name(value: &RawValue) -> Result<String, String> {
    text(value)?
        .trim()
        .parse::<HeaderName>()
        .map(|name| name.to_string())
        .map_err(|_| "it is not a header's name".to_owned())
}

fn format(fields: &mut Fields<'_>) -> Format {
    let timestamp_header = fields.optional("timestamp_header", header_name);
    let has_timestamp = fields.has("timestamp_header");
    let before_body = fields.optional("payload", |value| match text(value)?.trim().strip_suffix(BODY) {
        Some(before) if before.matches(TIMESTAMP).count() != usize::from(has_timestamp) => {
            Err(format!("it must have {TIMESTAMP} once if there is a timestamp_header, and otherwise not at all"))
        }
        Some(before) if !before.replace(TIMESTAMP, "").contains('{') => Ok(before.to_owned()),
        _ => Err(format!("it must end in {BODY}, and have no other placeholder than {TIMESTAMP}")),
    });
    let algorithm = fields.optional("algorithm", |value| {
        match text(value)?.to_lowercase().replace(['-', '_', ' '], "").trim_start_matches("hmac") {
            "sha1" => Ok(Algorithm::Sha1),
            "sha256" => Ok(Algorithm::Sha256),
            "sha512" => Ok(Algorithm::Sha512),
            _ => Err("expected sha256, sha1 or sha512".to_owned()),
        }
    });
    Format {
        header: fields.required("header", header_name).unwrap_or_default(),
        prefix: fields.optional("prefix", |value| Ok(text(value)?.trim_start().to_owned())).unwrap_or_default(),
        algorithm: algorithm.unwrap_or(Algorithm::Sha256),
        is_base64: fields.optional("encoding", |value| keyword(value, &["hex", "base64"])) == Some("base64"),
        timestamp_header,
        before_body: before_body.unwrap_or_else(|| if has_timestamp { format!("{TIMESTAMP}.") } else { String::new() }),
    }
}

fn id_place(fields: &mut Fields<'_>) -> Option<Place> {
    let header = fields.optional("id_header", header_name).map(Place::Header);
    let field = fields.optional("id_field", |value| Ok(Place::Field(text(value)?.trim().to_owned())));
    if header.is_some() && field.is_some() {
        fields.errors.push("give verify.id_header or verify.id_field, not both".to_owned());
    }
    header.or(field)
}
