//! `relayer send --file`: relays each line of a JSON Lines file, in batches.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{anyhow, ensure};
use http::{HeaderName, HeaderValue, Method};
use serde_json::{Value, json, value::RawValue};

use crate::{
    client::{Client, Refusal},
    terminal::{Progress, cell},
};

const MAX_BATCH_LINES: usize = 1000;
/// A batch ends before it has this many bytes, which is well below the default `--max-body`.
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_SHOWN_ERRORS: usize = 20;

/// Values stay as they were written, so that a body keeps its key order and its large numbers.
type Object = BTreeMap<String, Box<RawValue>>;

struct Line {
    number: usize,
    item: String,
}

/// `method` and `headers` apply to the lines that do not set them.
pub async fn send(
    client: &Client,
    file: &[u8],
    method: Option<&str>,
    headers: &[(HeaderName, HeaderValue)],
) -> anyhow::Result<()> {
    let text = str::from_utf8(file)
        .map_err(|error| {
            let line = 1 + file[..error.valid_up_to()].iter().filter(|byte| **byte == b'\n').count();
            anyhow!("nothing was sent: line {line} is not UTF-8; save the file in that encoding")
        })?
        .trim_start_matches('\u{feff}');
    ensure!(
        !text.trim_start().starts_with('['),
        "nothing was sent: the file is a JSON array; put one object on each line, as `jq -c '.[]'` does"
    );
    let (mut lines, mut errors) = (Vec::new(), Vec::new());
    for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
        match with_defaults(line, method, headers) {
            Ok(item) => lines.push(Line { number, item }),
            Err(error) => errors.push(format!("line {number} is not one JSON object (at column {})", error.column())),
        }
    }
    ensure!(errors.is_empty(), "nothing was sent: {}", summary(errors));

    let (mut ids, mut replaced, mut duplicates, mut progress) = (Vec::new(), 0, 0, Progress::start());
    while ids.len() < lines.len() {
        let batch = next_batch(&lines[ids.len()..]);
        match send_batch(client, batch).await {
            Ok(answer) => {
                let count = |field: &str| answer[field].as_array().map_or(0, Vec::len);
                ensure!(count("ids") == batch.len(), "the listener's answer lacks the ids");
                (replaced, duplicates) = (replaced + count("replaced"), duplicates + count("duplicates"));
                ids.extend(answer["ids"].as_array().into_iter().flatten().cloned());
            }
            Err(error) => return Err(stopped(error, batch, ids.len())),
        }
        progress.show_count(ids.len() as u64, Some(lines.len() as u64), "sent");
    }
    drop(progress);
    let notes = [(replaced, "replaced a job of the same name"), (duplicates, "had been sent before")];
    let notes: String =
        notes.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(" {count} {what}.")).collect();
    let answer = json!({"ok": true, "ids": ids, "replaced": replaced, "duplicates": duplicates});
    client.print(&answer, |_| format!("{} sent.{notes}", ids.len()));
    Ok(())
}

fn with_defaults(
    line: &str,
    method: Option<&str>,
    headers: &[(HeaderName, HeaderValue)],
) -> serde_json::Result<String> {
    let mut item: Object = serde_json::from_str(line)?;
    if method.is_none() && headers.is_empty() {
        return Ok(line.to_owned());
    }
    let key_in = |object: &Object, name: &str| object.keys().find(|key| key.trim().eq_ignore_ascii_case(name)).cloned();
    if key_in(&item, "method").is_none() {
        item.insert("method".to_owned(), serde_json::value::to_raw_value(&method)?);
    }
    let key = key_in(&item, "headers").unwrap_or_else(|| "headers".to_owned());
    // The listener says what is wrong with headers that are not an object.
    if let Ok(own) = serde_json::from_str::<Option<Object>>(item.get(&key).map_or("null", |own| own.get())) {
        let mut own = own.unwrap_or_default();
        for (name, _) in headers {
            if key_in(&own, name.as_str()).is_none() {
                let values = headers
                    .iter()
                    .filter(|(other, _)| other == name)
                    .map(|(_, value)| String::from_utf8_lossy(value.as_bytes()));
                own.insert(name.to_string(), serde_json::value::to_raw_value(&Vec::from_iter(values))?);
            }
        }
        item.insert(key, serde_json::value::to_raw_value(&own)?);
    }
    serde_json::to_string(&item)
}

fn next_batch(lines: &[Line]) -> &[Line] {
    let mut bytes = 0;
    let fits = |line: &&Line| {
        bytes += line.item.len();
        bytes < MAX_BATCH_BYTES
    };
    &lines[..lines.iter().take(MAX_BATCH_LINES).take_while(fits).count().max(1)]
}

async fn send_batch(client: &Client, batch: &[Line]) -> anyhow::Result<Value> {
    let body = format!("[{}]", batch.iter().map(|line| &*line.item).collect::<Vec<_>>().join(","));
    client.ask(client.request(Method::POST, &["batch"], &[]).await?.body(body), Duration::ZERO).await
}

/// Says where to go on, and names the line of each item that the listener refused.
fn stopped(error: anyhow::Error, batch: &[Line], sent: usize) -> anyhow::Error {
    let (first, last) = (batch[0].number, batch[batch.len() - 1].number);
    let so_far = if sent == 0 {
        "nothing was sent".to_owned()
    } else {
        format!("the {sent} requests before line {first} were sent")
    };
    let in_doubt = format!(
        "stopped at line {first}; lines {first} to {last} may have been accepted, and those after were not sent"
    );
    let Some(Refusal { status, answer }) = error.downcast_ref() else { return error.context(in_doubt) };
    if status.is_server_error() || answer["ids"].is_array() {
        return error.context(in_doubt);
    }
    let with_line = |message: &Value| {
        let message = cell(message);
        let item = message.strip_prefix("item ").and_then(|rest| rest.split_once(':'));
        let line = item.and_then(|(index, cause)| {
            Some(format!("line {}:{cause}", batch.get(index.parse::<usize>().ok()?)?.number))
        });
        crate::terminal::escaped(&line.unwrap_or(message))
    };
    let errors = summary(answer["errors"].as_array().into_iter().flatten().map(with_line).collect());
    let advice = if sent == 0 {
        String::new()
    } else {
        format!(". Send the rest with `tail -n +{first} FILE | relayer send --file -`")
    };
    anyhow!("{so_far}: {errors} ({status}){advice}")
}

fn summary(mut errors: Vec<String>) -> String {
    if errors.len() > MAX_SHOWN_ERRORS {
        let more = format!("and {} more", errors.len() - MAX_SHOWN_ERRORS);
        errors.splice(MAX_SHOWN_ERRORS.., [more]);
    }
    errors.join("; ")
}
