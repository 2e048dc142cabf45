//! Gathers calls into batches. While Redis works on one batch the next one grows, so one fsync serves many callers.

use serde::Serialize;
use tokio::sync::{mpsc, oneshot};

use crate::store::error::StoreError;

const MAX_ITEMS: usize = 512;
const MAX_BYTES: usize = 1 << 20;
/// How many items may wait for a batch. Further callers wait until the queue has room.
const MAX_WAITING: usize = 4096;

/// Identifies a batch, so that a script can recognise a repeat of it; see `include/repeats.lua`.
#[derive(Clone, Copy, Serialize)]
pub struct BatchId<'a> {
    /// Random text that names the sender.
    pub session: &'a str,
    /// The number rises with each new batch that the sender has for a partition.
    pub number: u64,
}

impl<'a> BatchId<'a> {
    /// The id for a single call. `token` must be new, and used for no other call.
    pub(crate) fn only(token: &'a str) -> Self {
        Self { session: token, number: 1 }
    }
}

pub type Responder<R> = oneshot::Sender<Result<R, StoreError>>;

/// Takes items of type `T`, and answers each with an `R`.
pub struct BatchSender<T, R>(mpsc::Sender<(T, Responder<R>)>);

pub struct BatchReceiver<T, R> {
    receiver: mpsc::Receiver<(T, Responder<R>)>,
    bytes_of: fn(&T) -> usize,
    /// Lets the other tasks that are ready add their items before a batch starts. That is for a queue that is often idle
    /// although the process is busy, and whose batches would otherwise have only their first item.
    pub yields_first: bool,
}

pub fn channel<T, R>(bytes_of: fn(&T) -> usize) -> (BatchSender<T, R>, BatchReceiver<T, R>) {
    let (sender, receiver) = mpsc::channel(MAX_WAITING);
    (BatchSender(sender), BatchReceiver { receiver, bytes_of, yields_first: false })
}

fn stopped<E>(_: E) -> StoreError {
    StoreError::Unavailable("this process is stopping".to_owned())
}

impl<T, R> BatchSender<T, R> {
    /// Returns once the item is queued, with a future for its answer. Items go to Redis in the order of queueing.
    pub async fn send(&self, item: T) -> Result<impl Future<Output = Result<R, StoreError>> + use<T, R>, StoreError> {
        let (responder, answer) = oneshot::channel();
        self.0.send((item, responder)).await.map_err(stopped)?;
        Ok(async { answer.await.map_err(stopped)? })
    }
}

impl<T, R> Clone for BatchSender<T, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T, R> BatchReceiver<T, R> {
    /// Waits for one item, and adds those that are queued behind it.
    pub async fn next(&mut self) -> Option<Vec<(T, Responder<R>)>> {
        let first = self.receiver.recv().await?;
        if self.yields_first {
            tokio::task::yield_now().await;
        }
        let mut bytes = (self.bytes_of)(&first.0);
        let mut batch = vec![first];
        while batch.len() < MAX_ITEMS
            && bytes < MAX_BYTES
            && let Ok(next) = self.receiver.try_recv()
        {
            bytes += (self.bytes_of)(&next.0);
            batch.push(next);
        }
        Some(batch)
    }
}
