use futures_util::future::OptionFuture;
use http::{Method, Version, header::LOCATION};
use relayer_shared::{
    id::Id,
    job::{Job, Source},
    lane::Lane,
    store::NewJob,
    target,
    view::Report,
};
use serde::Serialize;

use super::{Answer, response};
use crate::http::{ApiError, Call, forwarded, policy_headers, reply};

#[derive(Serialize)]
struct Accepted {
    id: Id,
    ok: bool,
}

#[derive(Serialize)]
struct Ended<'a> {
    #[serde(flatten)]
    report: Report<'a>,
    ok: bool,
}

pub async fn accept(call: &Call) -> Answer {
    let app = &call.app;
    let user = call.relay_user()?;
    if !user.may_relay() {
        return Err(ApiError::Forbidden(format!("user {} lacks the permission `relay`", user.name)));
    }
    let stamp = policy_headers::read(&call.headers, &app.settings).map_err(ApiError::Invalid)?;
    if call.method == Method::CONNECT {
        return Err(ApiError::invalid("CONNECT asks for a tunnel, which cannot be queued"));
    }
    let url = target::extend(stamp.target, call.path.as_str(), &call.query).map_err(ApiError::invalid)?;
    let body = call.read_body().await?;

    let (id, lane) = (Id::new(app.store.partition()), Lane::for_relay(&user.name, &url));
    let job = Job {
        owner: user.name.clone(),
        mode: app.users.mode(),
        topic: stamp.topic,
        method: call.method.to_string(),
        url: url.into(),
        headers: forwarded::headers(&call.headers),
        policy: stamp.policy,
        source: source(call),
        body_len: body.len(),
        body,
    };
    app.intake.enqueue(NewJob { id, lane, job }).await?;

    // The job is accepted by now, so nothing that goes wrong with the wait may turn the answer into an error.
    let waited =
        OptionFuture::from(stamp.wait.map(|wait| Box::pin(response::wait_for_end(app, &user, id, wait.duration()))))
            .await;
    let mut response = match waited {
        Some(Ok((result, reservation))) if result.state.is_final() => {
            reply::json_within(reservation, &Ended { report: response::report(id, &result), ok: true })
        }
        _ => reply::json(&Accepted { id, ok: true }),
    };
    response.headers_mut().extend(format!("/response/{id}").try_into().map(|location| (LOCATION, location)));
    Ok(response)
}

fn source(call: &Call) -> Source {
    let mut path = call.path.as_str().to_owned();
    if !call.query.is_empty() {
        path.extend(["?", &call.query]);
    }
    Source::Relay { path, http_version: if call.version == Version::HTTP_10 { "1.0" } else { "1.1" }.to_owned() }
}
