//! The store's side of publish and subscribe.

mod catalog;
mod channels;
mod last_values;
mod live;
mod poll;
mod publish;

pub use catalog::{Catalog, CatalogVersion};
pub use channels::Depth;
pub use live::{LiveFeed, LiveMessage};
pub use poll::{PollTerms, Polled};
pub use publish::{Origin, Publication, PublishError, Publisher};

pub(super) use catalog::CatalogCache;
