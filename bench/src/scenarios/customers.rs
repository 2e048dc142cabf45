//! A deployment with many customers: what their dead endpoints cost the others, and what their accounts cost a request.

use std::time::Instant;

use serde_json::json;

use super::relay::{BODY_BYTES, CONNECTIONS, mixed_round};
use crate::{
    Options,
    deployment::Deployment,
    figures::{Round, print_rounds},
    load::{Request, post, send_each, send_mixed, with_body},
    sink::{Manner, Sink, closed_socket},
    users::{ADMIN, NOISY, shared_deployment},
};

const CUSTOMERS: usize = 10_000;
/// The size of the Redis that `relayer up` starts.
const MAX_MEMORY: &str = "1gb";

/// What every tenth endpoint does.
#[derive(Clone, Copy, PartialEq)]
enum Tenth {
    Answers,
    Refuses,
    Hangs,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let events = options.requests.next_multiple_of(CUSTOMERS);
    println!(
        "\n{events} events of 1 KiB for {CUSTOMERS} customers, with history on. The rate of the healthy nine tenths"
    );
    let (mut healthy, mut refusing, mut hanging) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        healthy.push(round(events, CUSTOMERS, Tenth::Answers).await?);
        refusing.push(round(events, CUSTOMERS, Tenth::Refuses).await?);
        hanging.push(round(events, CUSTOMERS, Tenth::Hangs).await?);
    }
    let healthy = print_rounds("none is dead", &healthy);
    let (refusing, hanging) = (print_rounds("a tenth refuses", &refusing), print_rounds("a tenth hangs", &hanging));
    println!("  refusing / none: {:.2}, hanging / none: {:.2}", refusing / healthy, hanging / healthy);
    Ok(())
}

async fn sign_up(deployment: &Deployment, count: usize) -> anyhow::Result<()> {
    let permissions = json!({"relay": true, "read": "customers/{name}/#", "create": "customers/{name}/#"}).to_string();
    let user = |number| with_body("PUT", &format!("/users/c{number}"), ADMIN, &permissions);
    send_each(deployment.port, (0..count).map(user)).await?;
    send_each(deployment.port, (0..count).map(|number| post(&format!("/users/c{number}/tokens"), ADMIN, ""))).await
}

async fn round(events: usize, customers: usize, tenth: Tenth) -> anyhow::Result<Round> {
    let (deployment, manner) =
        (shared_deployment(MAX_MEMORY, true).await?, Manner { before_number: b"\"", ..Manner::PROMPT });
    let (mut sink, mut sink_of_tenth) = (Sink::with(events, manner)?, Sink::with(events, manner)?);
    let (mut ports, mut closed, mut silent) = (Vec::new(), Vec::new(), Vec::new());
    for number in 0..customers {
        let socket = closed_socket()?;
        ports.push(socket.local_addr()?.port());
        match tenth {
            _ if number % 10 != 0 => drop(sink.listen_on(socket)?),
            Tenth::Answers => drop(sink_of_tenth.listen_on(socket)?),
            Tenth::Refuses => closed.push(socket),
            Tenth::Hangs => silent.push(socket.listen(128)?),
        }
    }
    sign_up(&deployment, customers).await?;
    let channel = |(number, port)| {
        let (topic, owner, url) =
            (format!("customers/c{number}/#"), format!("c{number}"), format!("http://127.0.0.1:{port}/"));
        let settings = json!({"topic": topic, "channel": "main", "type": "webhook", "webhook": url, "owner": owner});
        post("/channels", ADMIN, &settings.to_string())
    };
    send_each(deployment.port, ports.into_iter().enumerate().map(channel)).await?;

    let publish = |number| {
        let body = format!(r#"{{"topic":"customers/c{number}/paid","event":{{"data":"{:#<BODY_BYTES$}"}}}}"#, "");
        Request::json_with("/pub", ADMIN, &body)
    };
    let (requests, healthy_events) = ((0..customers).map(publish).collect::<Vec<_>>(), events / 10 * 9);
    let (before, start) = (deployment.used()?, Instant::now());
    send_mixed(deployment.port, &requests, CONNECTIONS, events).await?;
    sink.has(healthy_events, 1).await?;
    Round::since(start, healthy_events, &before, &deployment)
}

/// `events` deliveries to this many customers, whose endpoints all answer.
pub async fn all_healthy(events: usize, customers: usize) -> anyhow::Result<Round> {
    Ok(Round { operations: events, ..round(events, customers, Tenth::Answers).await? })
}

/// One user's relays, beside this many other users.
pub async fn beside_users(jobs: usize, users: usize) -> anyhow::Result<Round> {
    let (deployment, sink) = (shared_deployment(MAX_MEMORY, false).await?, Sink::start(jobs)?);
    sign_up(&deployment, users).await?;
    mixed_round(&deployment, &sink, &[Request::relay(sink.port, NOISY, BODY_BYTES)], CONNECTIONS).await
}
