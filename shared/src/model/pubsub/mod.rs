//! Topics, the messages that are published on them, and the channels that keep those messages.

mod channel;
mod encoded;
mod filter_index;
mod matching;
mod message;
mod push;
mod topic;

pub use channel::{Channel, ChannelKey, DEFAULT_CAPACITY, DEFAULT_MAX_BYTES, Delivery, Outlet, Overflow};
pub use encoded::{EncodedMessage, Envelope, id_of_event};
pub use filter_index::FilterIndex;
pub use matching::{Match, Subject};
pub use message::{Content, Encoding, MAX_DATA_DEPTH, MAX_EVENT_SIZE, Message, Trail, check_data};
pub use push::Push;
pub use topic::{Topic, TopicFilter};
