//! Works out where a publication's messages go: down which links, and into which channels.

use std::{collections::HashSet, sync::Arc};

use super::{
    catalog::{Catalog, Reached},
    plan::Plan,
    publication::{MAX_CHANNELS, MAX_COPIED_BYTES, MAX_COPIES, MAX_LINKED_BYTES, Publication},
};
use crate::model::{
    id::{Id, Partition},
    pubsub::{Channel, Message, Overflow},
    user::directory::Directory,
};

/// No further work is added to a call once it has this cost or these bytes. Such a call takes Redis 5 to 10 ms.
pub const MAX_CALL_COST: usize = 4000;
pub const MAX_CALL_BYTES: usize = 4 << 20;

/// A job, and a visit to a further channel, cost Redis far more than an event in a poll channel.
pub fn cost_of_copy(is_poll: bool) -> usize {
    if is_poll { 1 } else { 16 }
}

/// A message, and the channels that take it.
pub struct Addressed {
    pub message: Message,
    pub channels: Vec<Arc<Channel>>,
}

pub struct FanOut {
    pub publication: Arc<Publication>,
    /// Each message, followed by its copies down the links.
    pub messages: Vec<Addressed>,
    /// Channels that miss the message when they are full: webhook channels, which keep it as a dead letter, and those
    /// that are set to block publishers but whose owner has lost the permission to do so.
    pub non_blocking: HashSet<Id>,
    pub copies: usize,
    pub bytes: usize,
    channel_ids: HashSet<Id>,
    cost: usize,
    /// Present if the copies are too much for one call.
    pub plan: Option<(Id, Arc<Plan>)>,
    linked_bytes: usize,
    /// The copies down best-effort links were left out, because they would have made the publication too large.
    pub skips_best_effort: bool,
}

impl FanOut {
    pub fn new(catalog: &Catalog, directory: &Directory, publication: &Arc<Publication>) -> Self {
        let whole = Self::down_links(catalog, directory, publication, false);
        let may_shrink = whole.is_too_large() && whole.messages.iter().any(|each| each.message.is_best_effort);
        let mut fan_out = if may_shrink { Self::down_links(catalog, directory, publication, true) } else { whole };
        let needs_steps = fan_out.cost > 2 * MAX_CALL_COST || fan_out.bytes > 2 * MAX_CALL_BYTES;
        if needs_steps && fan_out.channel_ids.len() > 1 && !fan_out.is_too_large() {
            fan_out.plan = Some((Id::new(Partition(0)), Arc::new(Plan::new(&fan_out))));
        }
        fan_out
    }

    /// What this publication adds to the cost of a call.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// The publisher, and the owners of the channels.
    pub fn users(&self) -> impl Iterator<Item = &str> {
        let owners = self.messages.iter().flat_map(|each| &each.channels).map(|channel| &*channel.owner);
        owners.chain([&*self.publication.owner])
    }

    fn down_links(
        catalog: &Catalog,
        directory: &Directory,
        publication: &Arc<Publication>,
        skips_best_effort: bool,
    ) -> Self {
        let mut fan_out = Self {
            publication: publication.clone(),
            messages: Vec::new(),
            non_blocking: HashSet::new(),
            copies: 0,
            bytes: 0,
            channel_ids: HashSet::new(),
            cost: 0,
            plan: None,
            linked_bytes: 0,
            skips_best_effort,
        };
        for message in &publication.messages {
            fan_out.add(catalog, directory, message.clone());
            for Reached { destination, is_best_effort } in catalog.linked_from(&message.encoded.topic, directory) {
                if fan_out.is_too_large() || is_best_effort && skips_best_effort {
                    continue;
                }
                fan_out.copies += 1;
                fan_out.cost += cost_of_copy(false);
                fan_out.bytes += message.encoded.bytes.len();
                fan_out.linked_bytes += message.encoded.bytes.len();
                // Nothing looks a message up by its id, so any partition will do.
                let encoded = Arc::new(message.encoded.copied_to(Id::new(Partition(0)), destination.clone()));
                fan_out.add(
                    catalog,
                    directory,
                    Message { encoded, came_from: None, is_best_effort, ..message.clone() },
                );
            }
            if fan_out.is_too_large() {
                break;
            }
        }
        fan_out
    }

    fn add(&mut self, catalog: &Catalog, directory: &Directory, message: Message) {
        let channels: Vec<_> = catalog.channels_for(&message).into_iter().cloned().collect();
        if !channels.is_empty() {
            self.copies += channels.len();
            self.bytes += channels.len() * message.encoded.json().len();
        }
        for channel in &channels {
            let is_new = self.channel_ids.insert(channel.id);
            self.cost += cost_of_copy(channel.outlet.is_poll() && !is_new);
        }
        let may_block =
            |channel: &Channel| directory.check_blocking(channel).and(directory.check_channel(channel)).is_ok();
        let non_blocking = channels.iter().filter(|channel| match channel.overflow {
            Overflow::Block => !may_block(channel),
            Overflow::DropOldest => false,
            Overflow::DeadLetter => true,
        });
        self.non_blocking.extend(non_blocking.map(|channel| channel.id));
        self.messages.push(Addressed { message, channels });
    }

    pub fn is_too_large(&self) -> bool {
        self.copies > MAX_COPIES
            || self.channel_ids.len() > MAX_CHANNELS
            || self.bytes > MAX_COPIED_BYTES.0
            || self.linked_bytes > MAX_LINKED_BYTES.0
    }

    /// Whether the publication has more for this channel than the channel could ever hold.
    pub fn exceeds_capacity_of(&self, channel: &Channel) -> bool {
        let needs_it = |each: &&Addressed| {
            !each.message.is_best_effort && each.channels.iter().any(|other| other.id == channel.id)
        };
        let sizes: Vec<_> =
            self.messages.iter().filter(needs_it).map(|each| each.message.encoded.json().len() as u64).collect();
        sizes.len() as u64 > channel.capacity || sizes.len() > 1 && sizes.iter().sum::<u64>() > channel.max_bytes
    }

    pub fn channel(&self, id: Id) -> Option<Arc<Channel>> {
        self.messages.iter().flat_map(|each| &each.channels).find(|channel| channel.id == id).cloned()
    }
}
