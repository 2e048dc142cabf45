//! Reads and validates the `[[handlers]]` tables of the config file, and builds the handlers that they describe.

use anyhow::{Context, anyhow, ensure};
use relayer_shared::{
    codec::units::one_or_many,
    model::{event::EventKind, pubsub::TopicFilter},
    runtime::settings,
    store::{Registration, Store},
};
use serde::Deserialize;

use crate::{Build, Event, Handler, Settings, Setup, TYPES, mongo};

/// One `[[handlers]]` table of the config file.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct HandlerEntry {
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    #[serde(default, deserialize_with = "one_or_many")]
    states: Vec<EventKind>,
    #[serde(default, deserialize_with = "one_or_many")]
    topics: Vec<String>,
    bodies: Option<bool>,
    max_backlog: Option<u64>,
    #[serde(flatten)]
    options: serde_json::Map<String, serde_json::Value>,
}

impl HandlerEntry {
    fn kind(&self) -> String {
        self.kind.trim().to_lowercase()
    }

    fn name(&self) -> String {
        self.name.as_ref().map_or_else(|| self.kind(), |name| name.trim().to_owned())
    }

    pub fn is_history(&self) -> bool {
        self.kind() == mongo::TYPE
    }
}

/// The entries of the config file, and the one that `--mongo-url` implies.
#[derive(Clone)]
pub struct Handlers {
    pub settings: Settings,
    entries: Vec<(String, Build, HandlerEntry)>,
}

impl Handlers {
    pub fn new(settings: Settings, mut given: Vec<HandlerEntry>) -> anyhow::Result<Self> {
        if settings.mongo_url.is_some() && !given.iter().any(HandlerEntry::is_history) {
            given.push(HandlerEntry { kind: mongo::TYPE.to_owned(), ..HandlerEntry::default() });
        }
        let mut entries: Vec<(String, Build, HandlerEntry)> = Vec::new();
        for entry in given {
            let kind = entry.kind();
            let (_, build) = TYPES.iter().find(|(known, _)| *known == kind).with_context(|| {
                let known: Vec<_> = TYPES.iter().map(|(known, _)| *known).collect();
                format!("unknown handler type {kind:?}; the types are {}", known.join(", "))
            })?;
            let name = entry.name();
            let name = settings::name(&name).map_err(|error| anyhow!("handler {name:?}: {error}"))?;
            ensure!(
                entries.iter().all(|(other, ..)| *other != name),
                "two handlers are named {name}; give each its own `name`"
            );
            ensure!(
                entry.max_backlog != Some(0),
                "handler {name}: max_backlog = 0 would drop every event; leave it out for no limit"
            );
            entries.push((name, *build, entry));
        }
        let handlers = Self { settings, entries };
        // Build each handler once as a check, so that an invalid entry is refused before its handler is registered in
        // Redis and starts to gather a backlog.
        handlers.build(None)?;
        Ok(handlers)
    }

    pub fn registrations(&self) -> Vec<Registration> {
        let registration = |(name, _, entry): &(String, _, HandlerEntry)| Registration {
            name: name.clone(),
            max_backlog: entry.max_backlog,
        };
        self.entries.iter().map(registration).collect()
    }

    /// Builds the handlers. This connects to no server, so it can also be used just to validate the entries.
    pub fn build(&self, store: Option<&Store>) -> anyhow::Result<Vec<Configured>> {
        let configured = self.entries.iter().map(|(name, build, entry)| {
            let setup = Setup { name, settings: &self.settings, store, options: &entry.options };
            Ok(Configured {
                name: name.clone(),
                handler: build(&setup).with_context(|| format!("handler {name}"))?,
                filter: EventFilter {
                    states: entry.states.clone(),
                    topics: entry.topics.iter().map(|topic| (topic.trim().to_owned(), topic.parse().ok())).collect(),
                    bodies: entry.bodies.unwrap_or(true),
                },
            })
        });
        configured.collect()
    }
}

/// A handler, and which events it gets.
pub struct Configured {
    pub name: String,
    pub handler: Box<dyn Handler>,
    pub filter: EventFilter,
}

pub struct EventFilter {
    pub bodies: bool,
    /// An empty list means all of them.
    pub states: Vec<EventKind>,
    /// Each configured topic as text, and as a filter if it is a valid one. A relay's topic may be any text, so an
    /// entry that is not a valid filter still matches exactly that text.
    topics: Vec<(String, Option<TopicFilter>)>,
}

impl EventFilter {
    pub fn wants(&self, event: &Event) -> bool {
        let matches = |(text, filter): &(String, Option<TopicFilter>)| {
            *text == event.topic || filter.as_ref().is_some_and(|filter| filter.matches(&event.topic))
        };
        (self.states.is_empty() || self.states.contains(&event.state))
            && (self.topics.is_empty() || self.topics.iter().any(matches))
    }
}
