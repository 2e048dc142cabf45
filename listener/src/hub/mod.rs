//! Subscriptions that last as long as a connection. Every message comes by way of Redis, from this listener too,
//! so all subscribers everywhere see one order.

mod outbox;

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub use outbox::{Bundle, Outbox};
use relayer_shared::{
    pubsub::{FilterIndex, TopicFilter},
    store::{LiveFeed, Store, StoreError},
};
use tokio_util::task::AbortOnDropHandle;

const PAUSE_BEFORE_REOPENING: Duration = Duration::from_millis(100);

pub struct Hub {
    store: Store,
    subscribers: Arc<Subscribers>,
    /// Open only while someone subscribes, since Redis copies every message to it.
    feed: tokio::sync::Mutex<Weak<Feed>>,
}

#[derive(Default)]
struct Subscribers(Mutex<FilterIndex<Arc<Subscriber>>>);

struct Subscriber {
    outbox: Arc<Outbox>,
    tag: u64,
}

struct Feed {
    is_open: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

/// It ends when dropped.
pub struct Subscription {
    subscribers: Arc<Subscribers>,
    subscriber: Arc<Subscriber>,
    filters: Vec<TopicFilter>,
    _feed: Arc<Feed>,
}

impl Hub {
    pub fn new(store: Store) -> Self {
        Self { store, subscribers: Arc::default(), feed: Default::default() }
    }

    /// From its return, each message that matches any of `filters` goes into `outbox` once, marked with `tag`.
    pub async fn subscribe(
        &self,
        filters: Vec<TopicFilter>,
        outbox: Arc<Outbox>,
        tag: u64,
    ) -> Result<Subscription, StoreError> {
        let feed = self.open_feed().await?;
        let subscriber = Arc::new(Subscriber { outbox, tag });
        filters.iter().for_each(|filter| self.subscribers.lock().insert(filter, subscriber.clone()));
        Ok(Subscription { subscribers: self.subscribers.clone(), subscriber, filters, _feed: feed })
    }

    async fn open_feed(&self) -> Result<Arc<Feed>, StoreError> {
        let mut current = self.feed.lock().await;
        if let Some(feed) = current.upgrade() {
            let is_open = feed.is_open.load(Ordering::Acquire);
            return if is_open { Ok(feed) } else { Err(StoreError::Away("the live feed is reconnecting".to_owned())) };
        }
        let is_open = Arc::new(AtomicBool::new(true));
        let relaying =
            self.subscribers.clone().relay(self.store.clone(), self.store.live_feed().await?, is_open.clone());
        let feed = Arc::new(Feed { is_open, _task: AbortOnDropHandle::new(tokio::spawn(relaying)) });
        *current = Arc::downgrade(&feed);
        Ok(feed)
    }
}

impl Subscribers {
    fn lock(&self) -> MutexGuard<'_, FilterIndex<Arc<Subscriber>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn relay(self: Arc<Self>, store: Store, mut feed: LiveFeed, is_open: Arc<AtomicBool>) {
        loop {
            while let Some(messages) = feed.next().await {
                let index = self.lock();
                let mut found = Vec::new();
                for message in messages.into_iter().map(Arc::new) {
                    index.visit(&message.topic, &mut |subscriber| found.push(subscriber));
                    found.sort_unstable_by_key(|subscriber| Arc::as_ptr(subscriber));
                    found.dedup_by_key(|subscriber| Arc::as_ptr(subscriber));
                    found.drain(..).for_each(|subscriber| subscriber.outbox.push(subscriber.tag, message.clone()));
                }
            }
            is_open.store(false, Ordering::Release);
            feed = loop {
                match store.live_feed().await {
                    Ok(feed) => break feed,
                    Err(_) => tokio::time::sleep(PAUSE_BEFORE_REOPENING).await,
                }
            };
            is_open.store(true, Ordering::Release);
            self.lock().values(&mut |subscriber| subscriber.outbox.note_gap());
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut index = self.subscribers.lock();
        self.filters.iter().for_each(|filter| index.remove(filter, |other| Arc::ptr_eq(other, &self.subscriber)));
        self.subscriber.outbox.forget(self.subscriber.tag);
    }
}
