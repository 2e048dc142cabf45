//! The catalog: each process's copy of every channel and link. Scripts do not decode events, so a message's channels
//! are chosen here. The script that publishes it then checks that this copy is still current.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use bytes::Bytes;

use crate::{
    codec::record,
    model::{
        id::Id,
        pubsub::{Channel, ChannelKey, FilterIndex, Message, Subject, Topic},
        user::directory::{Directory, Reason},
    },
};

pub type CatalogVersion = crate::store::redis::change_log::Version;

#[derive(Default)]
pub struct Catalog {
    pub(super) version: CatalogVersion,
    /// Each channel with its stored record. An update sends that record, so that Redis can detect a concurrent change.
    by_name: BTreeMap<String, (Arc<Channel>, Bytes)>,
    by_id: HashMap<Id, Arc<Channel>>,
    by_filter: FilterIndex<Arc<Channel>>,
    /// The names of the channels whose record cannot be read.
    unreadable: HashSet<String>,
    /// The links, by their source.
    links: HashMap<Topic, Vec<Link>>,
}

pub struct Link {
    pub destination: Topic,
    /// The link's maker could not write its source when making it.
    pub(super) is_best_effort: bool,
    /// The user whose permissions the link needs. Absent if it needs none, as in local mode.
    pub(super) maker: Option<String>,
}

impl Link {
    pub fn check(&self, source: &Topic, directory: &Directory) -> Result<(), Reason> {
        self.maker.as_ref().map_or(Ok(()), |maker| directory.check_link(maker, source, &self.destination))
    }

    /// Whether the link's maker lacks `write` on its source, or lacked it when the link was made.
    pub fn is_best_effort(&self, source: &Topic, directory: &Directory) -> bool {
        self.is_best_effort || self.maker.as_ref().is_some_and(|maker| !directory.may_write(maker, source))
    }
}

/// A resource that a write is copied to through links.
pub(crate) struct Reached<'a> {
    pub destination: &'a Topic,
    /// Every route to this resource includes a best-effort link.
    pub is_best_effort: bool,
}

pub(crate) fn name_of(key: &ChannelKey) -> String {
    format!("{}\n{}", key.topic, key.name)
}

impl Catalog {
    pub fn get(&self, key: &ChannelKey) -> Option<Arc<Channel>> {
        self.by_name.get(&name_of(key)).map(|(channel, _)| channel.clone())
    }

    pub fn by_id(&self, id: Id) -> Option<Arc<Channel>> {
        self.by_id.get(&id).cloned()
    }

    pub fn has_unreadable_channels(&self) -> bool {
        !self.unreadable.is_empty()
    }

    pub(crate) fn record_of(&self, channel: &Arc<Channel>) -> Option<Bytes> {
        let (known, record) = self.by_name.get(&name_of(&channel.key))?;
        Arc::ptr_eq(known, channel).then(|| record.clone())
    }

    /// All channels, sorted by topic and then by name.
    pub fn channels(&self) -> impl ExactSizeIterator<Item = &Arc<Channel>> {
        self.by_name.values().map(|(channel, _)| channel)
    }

    /// All links, each with its source.
    pub fn links(&self) -> impl Iterator<Item = (&Topic, &Link)> {
        self.links.iter().flat_map(|(source, links)| links.iter().map(move |link| (source, link)))
    }

    /// The channels that take `message`.
    pub fn channels_for(&self, message: &Message) -> Vec<&Arc<Channel>> {
        let (mut found, mut subject) = (Vec::new(), Subject::new(message));
        self.by_filter.visit(message.encoded.topic.as_str(), &mut |channel| found.push(channel));
        // Two filters of one channel may both match.
        found.sort_unstable_by_key(|channel| Arc::as_ptr(channel));
        found.dedup_by_key(|channel| channel.id);
        found.retain(|channel| Some(channel.id) != message.came_from && channel.conditions.holds(&mut subject));
        found
    }

    /// The ids of the channels whose filter matches any of these topics, whatever their conditions.
    pub fn channels_on<'a>(&self, topics: impl Iterator<Item = &'a Topic>) -> HashSet<Id> {
        let mut ids = HashSet::new();
        for topic in topics.collect::<HashSet<_>>() {
            self.by_filter.visit(topic.as_str(), &mut |channel| ids.extend([channel.id]));
        }
        ids
    }

    pub fn link(&self, source: &Topic, destination: &Topic) -> Option<&Link> {
        self.links.get(source)?.iter().find(|link| link.destination == *destination)
    }

    /// Every resource that links lead to from `source`, once each. Suspended links are not followed.
    pub(crate) fn linked_from<'a>(&'a self, source: &'a Topic, directory: &Directory) -> Vec<Reached<'a>> {
        if !self.links.contains_key(source) {
            return Vec::new();
        }
        let (mut found, mut seen) = (Vec::<Reached<'a>>::new(), HashSet::new());
        for is_best_effort in [false, true] {
            let (mut from, mut next) = (Some(source), 0);
            while let Some(topic) = from {
                let is_followed = |link: &&Link| {
                    link.check(topic, directory).is_ok() && (is_best_effort || !link.is_best_effort(topic, directory))
                };
                let links = self.links.get(topic).into_iter().flatten().filter(is_followed);
                let destinations = links.map(|link| &link.destination).filter(|destination| seen.insert(*destination));
                found.extend(destinations.map(|destination| Reached { destination, is_best_effort }));
                (from, next) = (found.get(next).map(|reached| reached.destination), next + 1);
            }
        }
        found
    }

    pub(super) fn add_link(&mut self, source: Topic, link: Link) {
        self.links.entry(source).or_default().push(link);
    }

    pub(super) fn remove_link(&mut self, source: &Topic, destination: &Topic) {
        let Some(links) = self.links.get_mut(source) else { return };
        links.retain(|link| link.destination != *destination);
        if links.is_empty() {
            self.links.remove(source);
        }
    }

    /// Adds or replaces a channel, or removes it if `record` is `None`.
    pub(super) fn set_channel(&mut self, name: String, record: Option<Bytes>) {
        if let Some((old, _)) = self.by_name.remove(&name) {
            self.by_id.remove(&old.id);
            old.filters.iter().for_each(|filter| self.by_filter.remove(filter, |channel| channel.id == old.id));
        }
        self.unreadable.remove(&name);
        let Some(record) = record else { return };
        let channel = match record::decode::<Channel>(&record) {
            Ok(channel) => Arc::new(channel),
            Err(error) => {
                tracing::error!(channel = name, %error, "passing over a channel");
                self.unreadable.insert(name);
                return;
            }
        };
        channel.filters.iter().for_each(|filter| self.by_filter.insert(filter, channel.clone()));
        self.by_id.insert(channel.id, channel.clone());
        self.by_name.insert(name, (channel, record));
    }
}
