//! The settings of a channel that sends its events over HTTP.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use serde::{Deserialize, Serialize};

use super::Topic;
use crate::{
    codec::units::Millis,
    model::{
        headers::Headers,
        retry::Retry,
        signing::{MAX_KEYS, SigningKey},
    },
};

/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Push {
    #[serde(rename = "1")]
    pub webhooks: Vec<String>,
    /// Where a webhook's answer is published.
    #[serde(rename = "2")]
    pub to: Option<Topic>,
    #[serde(rename = "3")]
    pub retry: Option<Retry>,
    #[serde(rename = "4")]
    pub timeout: Millis,
    /// The keys that sign deliveries. If there are none, the owner's keys are used.
    #[serde(rename = "5")]
    pub keys: Vec<SigningKey>,
    #[serde(rename = "6")]
    pub concurrency: u32,
    /// Headers to add to each delivery.
    #[serde(rename = "7", default)]
    pub headers: Headers,
    /// The channel's type is `webhook`: it delivers to somebody else's endpoint, which may stay down for days.
    #[serde(rename = "8", default)]
    pub is_webhook: bool,
    /// Keys that a rotation has replaced, each with the Unix millisecond until which it still signs.
    #[serde(rename = "9", default)]
    pub old_keys: Vec<(SigningKey, i64)>,
    /// How many events this process has sent, so that the webhooks are used in rotation.
    #[serde(skip)]
    pub turn: Arc<AtomicUsize>,
}

impl Push {
    /// By default, a push is retried for about a day in all.
    const RETRY: Retry = Retry::Doubling { first: Millis::seconds(1), cap: Millis::seconds(600), count: 152 };

    pub fn next_webhook(&self) -> &str {
        let index = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(self.webhooks.len());
        index.map_or("", |index| &self.webhooks[index])
    }

    pub fn retry(&self) -> &Retry {
        self.retry.as_ref().unwrap_or(if self.is_webhook { &Retry::FOR_THREE_DAYS } else { &Self::RETRY })
    }

    /// The keys that sign at `time`, which is in Unix milliseconds.
    pub fn keys_at(&self, time: i64) -> Vec<SigningKey> {
        let old = self.old_keys.iter().filter(|(_, until)| time < *until).map(|(key, _)| key);
        self.keys.iter().chain(old).cloned().collect()
    }

    /// Makes `new` the channel's key. Its current keys also sign for a day, so that the receiver has time to switch.
    pub fn rotate(&mut self, new: SigningKey, time: i64) -> Result<(), String> {
        const OVERLAP: Millis = Millis::hours(24);
        self.old_keys.extend(self.keys.drain(..).map(|key| (key, time + OVERLAP.0 as i64)));
        self.old_keys.retain(|(key, until)| time < *until && *key != new);
        self.keys.push(new);
        if self.old_keys.len() > MAX_KEYS {
            return Err(format!(
                "{MAX_KEYS} old secrets still sign; wait a day, or end them by setting signing_secret"
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hours_of(retry: &Retry) -> f64 {
        (1..).map_while(|attempt| retry.wait_after(attempt, None)).map(|wait| wait.0).sum::<u64>() as f64 / 3_600_000.0
    }

    #[test]
    fn pushes_are_retried_for_about_a_day_and_webhooks_for_three() {
        assert_eq!(hours_of(Push::default().retry()).round(), 24.0);
        assert_eq!((hours_of(Push { is_webhook: true, ..Push::default() }.retry()) / 24.0).round(), 3.0);
    }

    #[test]
    fn a_replaced_key_signs_for_one_more_day() {
        let ([first, second, third], hour) = ([(); 3].map(|()| SigningKey::random()), 3_600_000);
        let mut push = Push { keys: vec![first.clone()], ..Push::default() };
        push.rotate(second.clone(), 0).unwrap();
        push.rotate(third.clone(), hour).unwrap();
        assert_eq!(push.keys_at(24 * hour - 1), [third.clone(), first, second.clone()]);
        assert_eq!(push.keys_at(24 * hour), [third.clone(), second]);
        assert_eq!(push.keys_at(25 * hour), [third]);
    }
}
