//! Parses the values that several of QStash's calls take, and builds their plain answers.

use std::ops::RangeInclusive;

use relayer_shared::{codec::units::Millis, store::RecordRefusal};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::IntoParams;

use crate::http::{
    error::ApiError,
    relay::policy_headers::values,
    reply::{Answer, Json, Response},
};

pub const NO_WORKFLOW: &str = "Upstash Workflow is not supported: Relayer serves only QStash's messaging API";
pub const NO_LLM: &str = "QStash's hosted LLM API is not supported; publish to your provider's URL instead";

const MAX_NAME_LEN: usize = 100;
const MAX_RATE: u32 = 1_000_000;
const MAX_PERIOD: Millis = Millis::hours(7 * 24);
pub const DEFAULT_PERIOD: Millis = Millis::seconds(1);

#[derive(Deserialize, IntoParams)]
pub struct NamePath {
    pub name: String,
}

pub fn json(value: &impl Serialize) -> Answer<Response> {
    Ok(Json::new(value).response)
}

pub fn done() -> Answer<Response> {
    json(&json!({}))
}

/// The name of a queue, a URL group or a flow-control key.
pub fn name(what: &str, text: &str) -> Result<String, String> {
    let name = text.trim();
    let has_bad_character = name.contains(|c: char| c.is_control() || "/?#%".contains(c));
    if name.trim_matches('.').is_empty() || name.len() > MAX_NAME_LEN || has_bad_character {
        return Err(format!("the name of a {what} has 1 to {MAX_NAME_LEN} bytes, and none of / ? # %"));
    }
    Ok(name.to_owned())
}

/// A bare number is seconds.
pub fn duration(name: &str, text: &str, allowed: RangeInclusive<Millis>) -> Result<Millis, String> {
    let unit = if text.trim().parse::<f64>().is_ok() { "s" } else { "" };
    values::duration(name, &format!("{}{unit}", text.trim()), allowed)
}

pub fn period(text: &str) -> Result<Millis, String> {
    duration("period", text, Millis(1)..=MAX_PERIOD)
}

pub fn parallelism(text: &str) -> Result<u32, String> {
    values::concurrency(text).map_err(|error| error.replacen("concurrency", "parallelism", 1))
}

pub fn rate(text: &str) -> Result<u32, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_RATE).contains(count));
    count.ok_or_else(|| format!("invalid rate value {text}: expected a whole number from 1 to {MAX_RATE}"))
}

impl From<RecordRefusal> for ApiError {
    fn from(refusal: RecordRefusal) -> Self {
        match refusal {
            RecordRefusal::Invalid(cause) => Self::invalid(cause),
            RecordRefusal::TooMany => {
                Self::Conflict("a user may have 10,000 queues and 10,000 URL groups, in 8 MiB together".to_owned())
            }
            RecordRefusal::OverShare(refusal) => Self::Full(refusal.to_string()),
            RecordRefusal::Store(error) => error.into(),
        }
    }
}
