//! `/v2/topics`: URL groups. They have nothing to do with the topics of pub/sub.

use std::sync::Arc;

use http::Method;
use relayer_shared::{
    codec::moment,
    model::{
        headers::Headers,
        mask::Mask,
        qstash::url_group::{self, UrlGroup},
        target,
    },
};
use serde_json::{Value, json, value::RawValue};

use super::{
    options, query,
    values::{self, NamePath, done, json},
};
use crate::{
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing},
        error::ApiError,
        json_headers,
        relay::token_leak,
        reply::{Answer, Response},
    },
    json_fields::{self, Fields},
};

const MAX_ENDPOINTS: usize = 1000;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/v2/topics", list),
        Endpoint::get("/v2/topics/{name}", show),
        Endpoint::delete("/v2/topics/{name}", delete),
        Endpoint::new(Method::PATCH, "/v2/topics/{name}", set_headers),
        Endpoint::post("/v2/topics/{name}/endpoints", add_endpoints),
        Endpoint::delete("/v2/topics/{name}/endpoints", remove_endpoints),
    ]
}

/// An endpoint as a call names it.
struct Given {
    name: Option<String>,
    /// The URL, and how the caller spelled it.
    url: Option<(String, String)>,
}

impl Given {
    fn read(item: &RawValue) -> Result<Self, String> {
        let mut fields = Fields::of(item, "endpoint.")?;
        let name = fields.optional("name", |name| values::name("endpoint", &json_fields::text(name)?));
        let url = fields.optional("url", |url| {
            let given = json_fields::text(url)?.trim().to_owned();
            Ok((target::parse(&given)?.into(), given))
        });
        match fields.finish() {
            errors if !errors.is_empty() => Err(errors.join("; ")),
            _ if name.is_none() && url.is_none() => Err("an endpoint needs a url or a name".to_owned()),
            _ => Ok(Self { name, url }),
        }
    }

    fn is(&self, endpoint: &url_group::Endpoint) -> bool {
        self.name.is_some() && self.name == endpoint.name
            || self.url.as_ref().is_some_and(|(url, _)| *url == endpoint.url)
    }
}

fn unknown() -> ApiError {
    ApiError::NotFound("URL group not found".to_owned())
}

/// Reads the only field of the call's body.
async fn read_field<T>(
    call: &Call,
    name: &'static str,
    read: impl FnOnce(&RawValue) -> Result<T, String>,
) -> Answer<T> {
    let body = call.read_body().await?;
    if query::secret_token(call).is_some_and(|token| token_leak::is_anywhere_in(&body, &token)) {
        return Err(ApiError::invalid(
            "your Relayer token is in the body, and would be sent on to the group's endpoints",
        ));
    }
    let mut fields = Fields::of_body(&body).map_err(ApiError::invalid)?;
    let (value, errors) = (fields.required(name, read), fields.finish());
    value.filter(|_| errors.is_empty()).ok_or(ApiError::Invalid(errors))
}

/// An endpoint takes the place of one that has its name or its URL.
async fn add_endpoints(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let (name, now) = (values::name("URL group", &path.name).map_err(ApiError::invalid)?, moment::now());
    if name.contains(':') {
        return Err(ApiError::invalid("the name of a URL group has no colon, which would make it a URL"));
    }
    let all = read_field(&call, "endpoints", |list| json_fields::list(list, MAX_ENDPOINTS, Given::read)).await?;
    let add = |group: Option<UrlGroup>| {
        let new = UrlGroup { created_at: now, updated_at: now, endpoints: Vec::new(), headers: Headers::default() };
        let mut group = UrlGroup { updated_at: now, ..group.unwrap_or(new) };
        for given in &all {
            let (url, given_url) = given.url.clone().ok_or("an endpoint needs a url")?;
            group.endpoints.retain(|endpoint| !given.is(endpoint));
            group.endpoints.push(url_group::Endpoint { name: given.name.clone(), url, given_url });
        }
        if group.endpoints.len() > MAX_ENDPOINTS {
            return Err(format!("a URL group has at most {MAX_ENDPOINTS} endpoints"));
        }
        Ok(Some(group))
    };
    call.app.store.change_record((&call.user()?.name, &name), add).await?;
    done()
}

async fn remove_endpoints(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let all = read_field(&call, "endpoints", |list| json_fields::list(list, MAX_ENDPOINTS, Given::read)).await?;
    change(&call, &path, |mut group| {
        group.endpoints.retain(|endpoint| !all.iter().any(|given| given.is(endpoint)));
        Some(group)
    })
    .await
}

async fn set_headers(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let settings = &call.app.settings;
    let headers = read_field(&call, "headers", |headers| json_headers::read(headers, settings.max_header)).await?;
    options::read(&headers, settings).map_err(ApiError::Invalid)?;
    change(&call, &path, |group| Some(UrlGroup { headers: headers.iter().collect(), ..group })).await
}

async fn delete(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    change(&call, &path, |_| None).await
}

async fn change(call: &Call, path: &NamePath, change: impl Fn(UrlGroup) -> Option<UrlGroup>) -> Answer<Response> {
    let change =
        |group: Option<UrlGroup>| Ok(group.and_then(|group| change(UrlGroup { updated_at: moment::now(), ..group })));
    let [old, _] = call.app.store.change_record((&call.user()?.name, path.name.trim()), change).await?;
    old.map_or_else(|| Err(unknown()), |_| done())
}

async fn show(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let name = path.name.trim();
    json(&view(name, &call.app.store.record(&call.user()?.name, name).await?.ok_or_else(unknown)?, &call.app.mask))
}

async fn list(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let groups = call.app.store.records(&call.user()?.name).await?;
    json(&Vec::from_iter(groups.iter().map(|(name, group)| view(name, group, &call.app.mask))))
}

fn view(name: &str, group: &UrlGroup, mask: &Mask) -> Value {
    let endpoint = |endpoint: &url_group::Endpoint| match &endpoint.name {
        Some(name) => json!({"name": name, "url": mask.url(&endpoint.given_url)}),
        None => json!({"url": mask.url(&endpoint.given_url)}),
    };
    let endpoints: Vec<_> = group.endpoints.iter().map(endpoint).collect();
    json!({"name": name, "createdAt": group.created_at, "updatedAt": group.updated_at, "endpoints": endpoints})
}
