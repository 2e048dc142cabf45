//! Notices when a condition that needs an alert begins or ends.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use relayer_shared::{
    codec::{moment, units::Millis},
    model::{id::Id, lane::Lane, outcome::readable_error},
    store::{DeadFilter, Status, Store, StoreError, Transition},
};
use serde_json::{Value, json};

use super::{
    DiskGauge, INTERVAL,
    alert::{Alert, quoted},
};
use crate::Settings;

/// Redis refuses new work from three quarters of its memory, and backlogs move to MongoDB from half.
const HIGH_MEMORY_SHARE: f64 = 0.6;
/// A level that has passed its threshold must come back by this factor, so that it does not alert again and again.
const RECOVERY_FACTOR: f64 = 0.9;
/// Dead letters that follow each other within this time have one alert.
const DEAD_LETTER_GAP: Millis = Millis::seconds(600);
const LANES_PER_CALL: usize = 100;

const LANE: &str = "lane ";
const CHANNEL: &str = "channel ";
const HANDLER: &str = "handler ";

pub struct Watcher<'a> {
    store: &'a Store,
    settings: &'a Settings,
    disk: &'a mut DiskGauge,
    /// The conditions that have an alert, as Redis had them at the start of this round.
    active: HashSet<String>,
    transitions: Vec<Transition>,
    /// Since when each of these lanes has been in another state than its last alert says.
    changed_lanes: HashMap<String, Instant>,
}

impl<'a> Watcher<'a> {
    pub fn new(store: &'a Store, settings: &'a Settings, disk: &'a mut DiskGauge) -> Self {
        Self { store, settings, disk, active: HashSet::new(), transitions: Vec::new(), changed_lanes: HashMap::new() }
    }

    pub async fn run(mut self, has_url: bool) {
        loop {
            // The store logs its own outages. What was noticed before an error is still recorded.
            let _ = self.look().await;
            let _ = self.store.record_transitions(&std::mem::take(&mut self.transitions), has_url).await;
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn look(&mut self) -> Result<(), StoreError> {
        let disabled;
        (self.active, disabled) = self.store.alert_state().await?;
        self.look_at_disk().await;
        self.look_at_channels(disabled).await?;
        let status = self.store.status().await?;
        self.look_at_memory(status.redis_memory_share);
        self.look_at_handlers().await?;
        self.look_at_lanes(status.failing_lanes > 0).await?;
        self.look_at_dead_letters(&status).await
    }

    /// Notes whether a condition holds. `alert` is used only if that has changed.
    fn note(&mut self, condition: &str, holds: bool, alert: impl FnOnce() -> Option<Alert>) {
        if holds != self.active.contains(condition) {
            let alert = alert().map(|alert| alert.into_json(self.store.new_id()));
            let is_urgent = !condition.starts_with(LANE) && !condition.starts_with(CHANNEL);
            self.transitions.push(Transition { condition: condition.to_owned(), has_begun: holds, alert, is_urgent });
        }
    }

    fn is_over(&self, condition: &str, level: f64, threshold: f64) -> bool {
        level >= threshold * if self.active.contains(condition) { RECOVERY_FACTOR } else { 1.0 }
    }

    /// What follows `prefix` in each active condition that starts with it.
    fn active_names(&self, prefix: &str) -> HashSet<String> {
        self.active.iter().filter_map(|condition| condition.strip_prefix(prefix)).map(str::to_owned).collect()
    }

    fn look_at_memory(&mut self, share: f64) {
        let (is_high, percent) = (self.is_over("memory", share, HIGH_MEMORY_SHARE), (share * 100.0).round());
        let (kind, text) = match is_high {
            true => (
                "memory_high",
                format!(
                    "Redis is {percent}% full, and refuses new work at 75%. `relayer usage` shows what takes the room."
                ),
            ),
            false => ("memory_ok", format!("Redis is down to {percent}% full.")),
        };
        self.note("memory", is_high, || Some(Alert::new(kind, text, json!({"share": share}))));
    }

    async fn look_at_disk(&mut self) {
        let Some(free) = self.disk.free().await else { return };
        let threshold = self.settings.alert_disk_free.0;
        let is_low = threshold > 0 && self.is_over("disk", threshold as f64, free.0 as f64);
        let (kind, text) = match is_low {
            true => ("disk_low", format!("MongoDB's disk has only {free} left.")),
            false => ("disk_ok", format!("MongoDB's disk has {free} left again.")),
        };
        self.note("disk", is_low, || Some(Alert::new(kind, text, json!({"free_bytes": free.0}))));
    }

    async fn look_at_handlers(&mut self) -> Result<(), StoreError> {
        let mut retired = self.active_names(HANDLER);
        for handler in self.store.trim_and_list_handlers().await? {
            retired.remove(&handler.name);
            let (condition, name, lag) =
                (format!("{HANDLER}{}", handler.name), quoted(&handler.name), Millis::seconds(handler.lag.0 / 1000));
            let is_behind = self.is_over(&condition, handler.lag.0 as f64, self.settings.alert_lag.0 as f64);
            let (kind, text) = match is_behind {
                true => (
                    "handler_behind",
                    format!("handler {name} is {lag} behind, and {} events wait in Redis.", handler.backlog),
                ),
                false => ("handler_caught_up", format!("handler {name} has caught up.")),
            };
            let details = json!({"handler": handler.name, "lag_ms": handler.lag.0, "backlog": handler.backlog});
            self.note(&condition, is_behind, || Some(Alert::new(kind, text, details)));
        }
        retired.iter().for_each(|name| self.note(&format!("{HANDLER}{name}"), false, || None));
        Ok(())
    }

    async fn look_at_channels(&mut self, disabled: Vec<Id>) -> Result<(), StoreError> {
        let (disabled, alerted): (HashSet<_>, _) =
            (disabled.iter().map(Id::to_string).collect(), self.active_names(CHANNEL));
        if disabled != alerted {
            self.store.refresh_catalog().await?;
        }
        for id in disabled.symmetric_difference(&alerted) {
            let (channel, mut alert) = (id.parse().ok().and_then(|id| self.store.catalog().by_id(id)), None);
            if let Some(channel) = channel.filter(|_| disabled.contains(id)) {
                let reason = self
                    .store
                    .channel_statuses(std::slice::from_ref(&channel))
                    .await?
                    .pop()
                    .and_then(|status| status.disabled);
                alert = reason.zip(self.describe(&channel.lane())).map(|(reason, (name, mut details))| {
                    details["reason"] = json!(reason);
                    Alert::new(
                        "channel_disabled",
                        format!(
                            "{name} is disabled, since {reason}. It keeps its backlog until `relayer channels resume`."
                        ),
                        details,
                    )
                });
            }
            self.note(&format!("{CHANNEL}{id}"), disabled.contains(id), || alert);
        }
        Ok(())
    }

    async fn look_at_lanes(&mut self, has_failing: bool) -> Result<(), StoreError> {
        let failing = if has_failing { self.store.lane_names(None, true).await? } else { Default::default() };
        let (failing, alerted, now) = (HashSet::from_iter(failing), self.active_names(LANE), Instant::now());
        let since = |lane: &String| (lane.clone(), self.changed_lanes.get(lane).copied().unwrap_or(now));
        self.changed_lanes = failing.symmetric_difference(&alerted).map(since).collect();
        let has_lasted = |(_, since): &(&String, &Instant)| now - **since >= self.settings.alert_after.duration();
        let lanes: Vec<Lane> =
            self.changed_lanes.iter().filter(has_lasted).map(|(lane, _)| lane.as_str().into()).collect();
        if !lanes.is_empty() {
            self.store.refresh_catalog().await?;
        }
        for lanes in lanes.chunks(LANES_PER_CALL) {
            let statuses = self.store.lanes(lanes.to_vec()).await?;
            for lane in lanes {
                let (is_failing, status) =
                    (failing.contains(lane.as_str()), statuses.iter().find(|status| status.lane == *lane));
                let alert = self.describe(lane).map(|(name, mut details)| {
                    if !is_failing {
                        return Alert::new("lane_recovered", format!("{name} has no failing jobs any more."), details);
                    }
                    let error = status
                        .and_then(|status| status.last_error.as_ref())
                        .map_or("".into(), |(_, error)| readable_error(error));
                    (details["error"], details["depth"]) =
                        (json!(error), json!(status.map_or(0, |status| status.depth)));
                    Alert::new(
                        "lane_failing",
                        format!("{name} is failing with {}. Its backlog is {}.", quoted(&error), details["depth"]),
                        details,
                    )
                });
                self.changed_lanes.remove(lane.as_str());
                self.note(&format!("{LANE}{lane}"), is_failing, || alert);
            }
        }
        Ok(())
    }

    async fn look_at_dead_letters(&mut self, status: &Status) -> Result<(), StoreError> {
        let span = (DeadFilter::END_OF_TIME, (moment::now() - DEAD_LETTER_GAP.0 as i64) * 1000);
        let newest = match status.dead_letters {
            0 => None,
            _ => self.store.dead_letters(&DeadFilter { span, ..DeadFilter::default() }, 1).await?.letters.pop(),
        };
        if newest.is_some() && !self.active.contains("dead letters") {
            self.store.refresh_catalog().await?;
        }
        let alert = newest.map(|letter| {
            let (name, mut details) =
                self.describe(&letter.ticket.lane).unwrap_or_else(|| ("a deleted channel".to_owned(), json!({})));
            let error = readable_error(&letter.outcome.cause().unwrap_or_default()).into_owned();
            (details["error"], details["count"]) = (json!(error), json!(status.dead_letters));
            let text = format!(
                "a job of {name} has failed for good with {}. `relayer dead` shows all dead letters: {} so far.",
                quoted(&error),
                status.dead_letters
            );
            Alert::new("dead_letters", text, details)
        });
        self.note("dead letters", alert.is_some(), || alert);
        Ok(())
    }

    /// Names a lane for an alert's text and details. Returns `None` for the lane of a channel that was deleted.
    fn describe(&self, lane: &Lane) -> Option<(String, Value)> {
        let Some(id) = lane.channel() else {
            return Some((
                format!("lane {}", quoted(lane.as_str())),
                json!({"owner": lane.owner(), "lane": lane.as_str()}),
            ));
        };
        let channel = self.store.catalog().by_id(id)?;
        let (topic, name) = (channel.key.topic.as_str(), &channel.key.name);
        let text = format!("channel {} of topic {}", quoted(name), quoted(topic));
        Some((text, json!({"owner": channel.owner, "topic": topic, "channel": name})))
    }
}
