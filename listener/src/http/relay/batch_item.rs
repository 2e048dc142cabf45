//! Parses one item of `POST /batch`.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, header::CONTENT_TYPE};
use serde_json::{Value, value::RawValue};
use utoipa::ToSchema;

use super::policy_headers::{HOST, TOKEN, WAIT, values};
use crate::{
    Settings,
    http::json_headers,
    json_fields::{self, Fields},
};

#[derive(ToSchema)]
#[expect(dead_code, reason = "an item is parsed field by field, and this only describes it")]
pub struct BatchItem {
    url: String,
    /// The default is POST.
    method: Option<String>,
    /// The headers for the target, and any `X-Relayer-*` policies.
    headers: Option<HashMap<String, String>>,
    /// A string is sent as it is. Any other value is sent as JSON.
    body: Option<Value>,
    /// `base64` if the body is a string in that encoding.
    encoding: Option<String>,
}

/// An item as the relay that it stands for. Its URL is the header `X-Relayer-Host`.
pub struct Item {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Item {
    pub fn read(item: &RawValue, settings: &Settings) -> Result<Self, Vec<String>> {
        let mut fields = Fields::of(item, "").map_err(|_| vec!["it must be an object with a url".to_owned()])?;
        let url = fields.required("url", |url| {
            HeaderValue::from_bytes(json_fields::text(url)?.trim().as_bytes())
                .map_err(|_| "it has a control character".to_owned())
        });
        let method = fields.optional("method", |method| values::method(&json_fields::text(method)?));
        let mut headers =
            fields.optional("headers", |headers| json_headers::read(headers, settings.max_header)).unwrap_or_default();
        let is_base64 = fields.optional("encoding", |name| values::is_base64(json_fields::text(name)?.trim()));
        let given_body = fields.raw("body").filter(|body| body.get() != "null");
        let body = given_body.map(|body| read_body(body, is_base64 == Some(true), &mut headers));

        let mut errors = fields.finish();
        let body = body.transpose().map_err(|error| errors.push(format!("invalid body: {error}"))).ok().flatten();
        let misplaced = [HOST, TOKEN, WAIT].into_iter().filter(|name| headers.contains_key(*name));
        errors.extend(misplaced.map(|name| format!("{name} does not apply to an item of a batch")));
        match url {
            Some(url) if errors.is_empty() => {
                headers.insert(HOST, url);
                Ok(Self { method: method.unwrap_or(Method::POST), headers, body: body.unwrap_or_default() })
            }
            _ => Err(errors),
        }
    }
}

fn read_body(body: &RawValue, is_base64: bool, headers: &mut HeaderMap) -> Result<Bytes, String> {
    if is_base64 {
        let mut encoded = json_fields::text(body)?;
        encoded.retain(|c| !c.is_whitespace() && c != '=');
        BASE64_STANDARD_NO_PAD.decode(encoded).map(Bytes::from).map_err(|_| "it is not base64".to_owned())
    } else if body.get().starts_with('"') {
        serde_json::from_str::<String>(body.get()).map(Bytes::from).map_err(|error| error.to_string())
    } else {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        Ok(Bytes::copy_from_slice(body.get().as_bytes()))
    }
}
