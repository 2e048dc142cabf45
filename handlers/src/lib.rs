//! Event handlers, which receive job events: the `Handler` trait and the built-in types `exec`, `mongodb` and `topic`.
//! `docs/guides/handlers.md` shows how to add a type.

mod builder;
mod entry;
mod event;
mod exec;
pub mod mongo;
mod settings;
mod topic;

pub use anyhow;
pub use async_trait::async_trait;
pub use builder::EventBuilder;
pub use entry::{Configured, EventFilter, HandlerEntry, Handlers};
pub use event::{Event, Task};
use relayer_shared::store::Store;
pub use settings::Settings;

/// Each handler's `type` in the config file, and the function that builds it.
const TYPES: &[(&str, Build)] = &[("exec", exec::build), (mongo::TYPE, mongo::build), ("topic", topic::build)];

const COMMON_KEYS: &str = "type, name, states, topics, bodies, max_backlog";

type Build = fn(&Setup) -> anyhow::Result<Box<dyn Handler>>;

#[async_trait]
pub trait Handler: Send {
    /// Handles a batch of events. Return `Ok` only when the events need never be sent again. After an error or a crash,
    /// the same events are sent again. The first batch is empty, so that a handler can get ready or fail early.
    async fn handle(&mut self, events: &[Event]) -> anyhow::Result<()>;
}

/// What a handler is built from.
pub struct Setup<'a> {
    pub name: &'a str,
    pub settings: &'a Settings,
    /// This is `None` when the handler is built only to validate its entry.
    pub store: Option<&'a Store>,
    options: &'a serde_json::Map<String, serde_json::Value>,
}

impl Setup<'_> {
    /// Parses the keys of the handler's entry that are specific to its type.
    pub fn options<T: serde::de::DeserializeOwned>(&self) -> anyhow::Result<T> {
        serde_json::from_value(self.options.clone().into()).map_err(|error| match error.to_string() {
            text if text.starts_with("unknown field") => {
                anyhow::anyhow!("{text}, beside the keys of every handler: {COMMON_KEYS}")
            }
            text => anyhow::anyhow!(text),
        })
    }

    pub fn no_options(&self) -> anyhow::Result<()> {
        self.options
            .keys()
            .next()
            .map_or(Ok(()), |key| anyhow::bail!("unknown field `{key}`; the keys are {COMMON_KEYS}"))
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/guides/handlers.md")]
struct Manual;
