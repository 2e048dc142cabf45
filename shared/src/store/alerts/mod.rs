//! Stores which conditions the operator has been alerted to, and the alerts that are still to be sent.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{
    Store, StoreError,
    redis::script::{Done, script},
};
use crate::model::id::Id;

const TRANSITIONS_PER_CALL: usize = 500;

/// A condition that has begun or ended.
#[derive(Serialize)]
pub struct Transition {
    pub condition: String,
    pub has_begun: bool,
    /// The alert in JSON, unless this change is not worth one.
    pub alert: Option<String>,
    /// The alert goes before others that are waiting.
    pub is_urgent: bool,
}

/// The names are those of the keys.
#[derive(Clone, Copy, Serialize)]
pub enum Outbox {
    #[serde(rename = "alerts_to_publish")]
    Topic,
    #[serde(rename = "alerts_to_post")]
    Url,
}

#[derive(Serialize)]
struct Read {}

#[derive(Deserialize)]
struct ReadReply {
    conditions: HashSet<String>,
    disabled_channels: Vec<String>,
}

script!("alerts/read.lua": Read => ReadReply);

#[derive(Serialize)]
struct Change<'a> {
    transitions: &'a [Transition],
    has_url: bool,
}

script!("alerts/change.lua": Change<'_> => Done, waits_for_replicas);

#[derive(Serialize)]
struct Next<'a> {
    outbox: Outbox,
    sent: Option<&'a str>,
}

#[derive(Deserialize)]
struct NextReply {
    alert: Option<String>,
}

script!("alerts/next.lua": Next<'_> => NextReply);

impl Store {
    /// The conditions that have an alert, and the channels that are disabled.
    pub async fn alert_state(&self) -> Result<(HashSet<String>, Vec<Id>), StoreError> {
        let ReadReply { conditions, disabled_channels } = self.home().run(&Read {}).await?;
        Ok((conditions, disabled_channels.iter().filter_map(|id| id.parse().ok()).collect()))
    }

    pub async fn record_transitions(&self, all: &[Transition], has_url: bool) -> Result<(), StoreError> {
        for transitions in all.chunks(TRANSITIONS_PER_CALL) {
            self.home().run(&Change { transitions, has_url }).await?;
        }
        Ok(())
    }

    /// Removes the alert that was `sent`, and returns the next one to send.
    pub async fn next_alert(&self, outbox: Outbox, sent: Option<&str>) -> Result<Option<String>, StoreError> {
        Ok(self.home().run(&Next { outbox, sent }).await?.alert)
    }
}
