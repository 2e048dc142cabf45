//! Wake-ups over Redis pub/sub. One may be lost, so whoever waits for one also polls.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use futures_util::StreamExt;
use redis::{RedisResult, aio::PubSub};
use tokio::sync::watch;

use super::{Registration, Store};
use crate::id::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hint {
    /// There may be a job to claim, or a new timer.
    Work,
    /// Jobs that keep a result have ended, or requests have their reply. The message lists their ids.
    Ended,
    /// There are new events. Whoever listens for this counts as running its handlers.
    Events,
    /// These poll channels have events.
    News,
    /// This channel, which was full, has room.
    Room,
}

impl Hint {
    fn channel(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::Ended => "ended",
            Self::Events => "events",
            Self::News => "news",
            Self::Room => "room",
        }
    }
}

type Subject = (Hint, Option<Id>);

pub struct Hints {
    channels: HashMap<String, Hint>,
    /// Nothing is sent on these. Their subscribers show which handlers run, with no write to disk.
    presences: Vec<String>,
    watchers: Mutex<HashMap<Subject, watch::Sender<()>>>,
}

impl Hints {
    pub fn new(prefix: &str, wanted: &[Hint], handlers: &[Registration]) -> Self {
        let channels = wanted.iter().map(|hint| (format!("{prefix}{}", hint.channel()), *hint)).collect();
        let running = handlers.iter().filter(|_| wanted.contains(&Hint::Events));
        let presences = running.map(|handler| format!("{prefix}handler:{}", handler.name)).collect();
        Self { channels, presences, watchers: Mutex::default() }
    }

    pub fn runs_handlers(&self) -> bool {
        !self.presences.is_empty()
    }

    pub async fn subscribe(&self, subscriber: &mut PubSub) -> RedisResult<()> {
        for channel in self.channels.keys().chain(&self.presences) {
            subscriber.subscribe(channel).await?;
        }
        Ok(())
    }

    /// Passes hints on until the connection ends.
    pub async fn relay(&self, subscriber: PubSub) {
        // Anything may have happened while we were not subscribed.
        self.watchers().values().for_each(|watcher| watcher.send_replace(()));
        let mut messages = subscriber.into_on_message();
        while let Some(message) = messages.next().await {
            let Some(hint) = self.channels.get(message.get_channel_name()) else { continue };
            let ids = str::from_utf8(message.get_payload_bytes()).unwrap_or_default().split(' ');
            let watchers = self.watchers();
            ids.filter_map(|id| watchers.get(&(*hint, id.parse().ok()))).for_each(|watcher| watcher.send_replace(()));
        }
    }

    fn watchers(&self) -> MutexGuard<'_, HashMap<Subject, watch::Sender<()>>> {
        self.watchers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Remembers whether a hint came since it was made or last asked.
pub struct Watch {
    store: Store,
    subject: Subject,
    receiver: Option<watch::Receiver<()>>,
}

impl Store {
    /// `id` is for the hints that name one.
    pub fn watch(&self, hint: Hint, id: Option<Id>) -> Watch {
        let receiver = self.link.hints().watchers().entry((hint, id)).or_default().subscribe();
        Watch { store: self.clone(), subject: (hint, id), receiver: Some(receiver) }
    }
}

impl Watch {
    pub async fn hinted(&mut self) {
        if let Some(receiver) = &mut self.receiver {
            // The sender lives as long as any receiver does.
            let _ = receiver.changed().await;
        }
    }

    pub fn take_hint(&mut self) -> bool {
        self.receiver.as_mut().is_some_and(|receiver| receiver.borrow_and_update().has_changed())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = self.store.link.hints().watchers();
        self.receiver = None;
        if watchers.get(&self.subject).is_some_and(watch::Sender::is_closed) {
            watchers.remove(&self.subject);
        }
    }
}
