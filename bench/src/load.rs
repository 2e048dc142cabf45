//! The callers.

use std::{io::Write, sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::wire::Wire;

pub const NUMBER_DIGITS: usize = 10;
/// How long after its start `send_at_rate` sends its first request.
pub const TIME_TO_CONNECT: Duration = Duration::from_millis(200);

/// A POST with a number in its body.
#[derive(Clone)]
pub struct Request {
    bytes: Vec<u8>,
    number_start: usize,
}

impl Request {
    /// `headers` are whole lines.
    pub fn relay(target_port: u16, headers: &str, body_bytes: usize) -> Self {
        Self::relay_to(&format!("http://127.0.0.1:{target_port}/"), headers, body_bytes)
    }

    pub fn relay_to(url: &str, headers: &str, body_bytes: usize) -> Self {
        let bytes = post("/", &format!("x-relayer-host: {url}\r\n{headers}"), &"x".repeat(body_bytes));
        Self { number_start: bytes.len() - body_bytes, bytes }
    }

    /// A relay of an order's event, as 1 KiB of JSON.
    pub fn webhook(target_port: u16, headers: &str) -> Self {
        let target = format!("x-relayer-host: http://127.0.0.1:{target_port}/hooks/orders\r\n");
        let headers = format!("{target}content-type: application/json\r\n{headers}");
        Self::json_with("/", &headers, include_str!("webhook.json").trim_end())
    }

    pub fn qstash_publish(target_port: u16, body_bytes: usize) -> Self {
        let bytes = post(&format!("/v2/publish/http://127.0.0.1:{target_port}/"), "", &"x".repeat(body_bytes));
        Self { number_start: bytes.len() - body_bytes, bytes }
    }

    /// A relay whose number is the value of its last header.
    pub fn numbered_header(target_port: u16, headers: &str) -> Self {
        let number = "0".repeat(NUMBER_DIGITS);
        let bytes =
            post("/", &format!("x-relayer-host: http://127.0.0.1:{target_port}/\r\n{headers}: {number}\r\n"), &number);
        let number_start = bytes.windows(NUMBER_DIGITS).position(|part| part == number.as_bytes()).unwrap_or(0);
        Self { bytes, number_start }
    }

    /// The number goes where `body` has its first `#`.
    pub fn json(path: &str, body: &str) -> Self {
        Self::json_with(path, "", body)
    }

    pub fn json_with(path: &str, headers: &str, body: &str) -> Self {
        let bytes = post(path, headers, body);
        Self { number_start: bytes.len() - body.len() + body.find('#').unwrap_or(0), bytes }
    }

    pub fn numbered(&mut self, number: usize) -> anyhow::Result<&[u8]> {
        write!(&mut self.bytes[self.number_start..], "{number:0NUMBER_DIGITS$}")?;
        Ok(&self.bytes)
    }
}

pub fn post(path: &str, headers: &str, body: &str) -> Vec<u8> {
    with_body("POST", path, headers, body)
}

pub fn with_body(method: &str, path: &str, headers: &str, body: &str) -> Vec<u8> {
    format!("{method} {path} HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
        .into_bytes()
}

pub async fn send_all(port: u16, request: &Request, connections: usize, count: usize) -> anyhow::Result<()> {
    send_mixed(port, std::slice::from_ref(request), connections, count).await
}

/// Sends each request once, on 64 connections.
pub async fn send_each(port: u16, requests: impl Iterator<Item = Vec<u8>>) -> anyhow::Result<()> {
    let (mut callers, requests) = (JoinSet::new(), requests.collect::<Vec<_>>());
    for part in requests.chunks(requests.len().div_ceil(64).max(1)).map(<[_]>::to_vec) {
        callers.spawn(async move {
            let mut wire = Wire::connect(port).await?;
            for request in part {
                wire.call(&request).await?;
            }
            anyhow::Ok(())
        });
    }
    callers.join_all().await.into_iter().collect()
}

/// The requests take turns. Each connection sends its next as soon as the last is answered.
pub async fn send_mixed(port: u16, requests: &[Request], connections: usize, count: usize) -> anyhow::Result<()> {
    let (mut callers, requests) = (JoinSet::new(), Arc::<[Request]>::from(requests));
    for first in 0..connections {
        let requests = requests.clone();
        callers.spawn(async move {
            let (mut wire, mut request) = (Wire::connect(port).await?, requests[0].clone());
            for number in (first..count).step_by(connections) {
                if requests.len() > 1 {
                    request = requests[number % requests.len()].clone();
                }
                wire.call(request.numbered(number)?).await?;
            }
            anyhow::Ok(())
        });
    }
    callers.join_all().await.into_iter().collect()
}

/// The requests take turns, and each has its time, whatever came of the others. Returns the milliseconds from that time
/// to each answer.
pub async fn send_at_rate(port: u16, requests: &[Request], rate: f64, count: usize) -> anyhow::Result<Vec<f64>> {
    const CONNECTIONS: usize = 256;
    let (mut callers, start) = (JoinSet::new(), Instant::now() + TIME_TO_CONNECT);
    let requests = Arc::<[Request]>::from(requests);
    for first in 0..CONNECTIONS {
        let requests = requests.clone();
        callers.spawn(async move {
            let (mut wire, mut delays) = (Wire::connect(port).await?, Vec::new());
            for number in (first..count).step_by(CONNECTIONS) {
                let due = start + Duration::from_secs_f64(number as f64 / rate);
                sleep_until(due).await;
                wire.call(requests[number % requests.len()].clone().numbered(number)?).await?;
                delays.push(due.elapsed().as_secs_f64() * 1000.0);
            }
            anyhow::Ok(delays)
        });
    }
    Ok(callers.join_all().await.into_iter().collect::<anyhow::Result<Vec<_>>>()?.concat())
}
