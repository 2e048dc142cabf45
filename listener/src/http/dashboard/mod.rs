//! `/ui`: serves the dashboard, whose files in `listener/ui` are built into the binary.
//! The files hold no data, so they are served without a token.

use std::sync::Arc;

use http::{
    StatusCode,
    header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION, REFERRER_POLICY},
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{
    call::Call,
    endpoint::{Endpoint, Nothing},
    error::ApiError,
    reply::{self, Answer, Response},
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'";
/// The customers' page, which alone may be shown in another site's frame.
const PORTAL: &str = "portal.html";

#[derive(rust_embed::Embed)]
#[folder = "ui"]
struct Files;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/ui", |call, Nothing, Nothing| serve(call, None))
            .public()
            .responds(StatusCode::OK, Some("text/html"), "The page")
            .responds(StatusCode::TEMPORARY_REDIRECT, None, "To the same path with a slash")
            .named("Operating", "getDashboard", "Open the dashboard"),
        Endpoint::get("/ui/{file}", |call, FilePath { file }, Nothing| serve(call, Some(file)))
            .public()
            .responds(StatusCode::OK, Some("text/plain"), "The file, with its own content type")
            .named("Operating", "getDashboardFile", "Read one of the dashboard's files"),
        Endpoint::get("/ui/{folder}/{file}", |call, NestedPath { folder, file }, Nothing| {
            serve(call, Some(format!("{folder}/{file}")))
        })
        .public()
        .responds(StatusCode::OK, Some("text/plain"), "The file, with its own content type")
        .named("Operating", "getDashboardModule", "Read a file in one of the dashboard's folders"),
    ]
}

#[derive(Deserialize, IntoParams)]
struct FilePath {
    file: String,
}

#[derive(Deserialize, IntoParams)]
struct NestedPath {
    folder: String,
    file: String,
}

async fn serve(call: Arc<Call>, name: Option<String>) -> Answer<Response> {
    // The page's links are relative, so that it also works under a proxy's path prefix. They resolve correctly only if
    // its URL ends with a slash.
    if name.is_none() && !call.path().ends_with('/') {
        let mut response = reply::empty(StatusCode::TEMPORARY_REDIRECT);
        let location =
            call.app.settings.public_url.as_ref().map_or_else(|| "ui/".to_owned(), |url| format!("{url}/ui/"));
        response.headers_mut().extend(location.try_into().map(|location| (LOCATION, location)));
        return Ok(response);
    }
    let name = name.as_deref().unwrap_or("index.html");
    let file = Files::get(name)
        .ok_or_else(|| ApiError::NotFound("the dashboard has no such file; it starts at /ui".to_owned()))?;
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let framers =
        Some(call.app.settings.frame_origin.join(" ")).filter(|origins| name == PORTAL && !origins.is_empty());
    let policy = format!("{POLICY}; frame-ancestors {}", framers.as_deref().unwrap_or("'none'"));
    let mut response = reply::bytes(content_type, file.data.into_owned().into());
    for (name, value) in
        [(CONTENT_SECURITY_POLICY, &*policy), (CACHE_CONTROL, "no-cache"), (REFERRER_POLICY, "no-referrer")]
    {
        response
            .headers_mut()
            .insert(name, value.try_into().map_err(|_| ApiError::Internal("a header is not valid".to_owned()))?);
    }
    Ok(response)
}
