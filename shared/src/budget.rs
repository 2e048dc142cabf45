//! Bounds the memory that large bodies take in one process.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A body up to this size needs no reservation: the number of connections already bounds those.
pub const SMALL_BODY: usize = 64 * 1024;

#[derive(Clone)]
pub struct Budget {
    free: Arc<Semaphore>,
    total: usize,
}

/// Part of a budget, given back when dropped.
pub struct Reservation(OwnedSemaphorePermit);

impl Budget {
    pub fn new(total: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(total)), total }
    }

    /// Waits its turn. Asking for more than the total takes all of it.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let bytes = u32::try_from(bytes.min(self.total)).unwrap_or(u32::MAX);
        Reservation(self.free.clone().acquire_many_owned(bytes).await.expect("the semaphore is never closed"))
    }
}

impl Reservation {
    /// Gives back what `data` does not need, and the rest when the last reference to it is dropped.
    pub fn attach(mut self, mut data: Vec<u8>) -> Bytes {
        struct Reserved {
            data: Vec<u8>,
            _reservation: Reservation,
        }
        impl AsRef<[u8]> for Reserved {
            fn as_ref(&self) -> &[u8] {
                &self.data
            }
        }
        data.shrink_to_fit();
        drop(self.0.split(self.0.num_permits().saturating_sub(data.len())));
        Bytes::from_owner(Reserved { data, _reservation: self })
    }
}

/// A body on its way in. It reserves once, for all that it may grow to, so that two bodies never each hold half
/// of what both need; and only when it has outgrown [`SMALL_BODY`], so that an announced length alone takes nothing.
pub struct Buffer {
    data: Vec<u8>,
    most: usize,
    reservation: Option<Reservation>,
}

impl Buffer {
    pub fn new(most: usize) -> Self {
        Self { data: Vec::new(), most, reservation: None }
    }

    /// Whether `chunk` can be added only after [`Self::reserve`].
    pub fn must_reserve_for(&self, chunk: &[u8]) -> bool {
        self.reservation.is_none() && self.most > SMALL_BODY && self.data.len() + chunk.len() > SMALL_BODY
    }

    pub async fn reserve(&mut self, budget: &Budget) {
        self.reservation = Some(budget.reserve(self.most).await);
        self.data.reserve_exact(self.most - self.data.len());
    }

    /// Adds what fits, and tells whether all of `chunk` did.
    pub fn push(&mut self, chunk: &[u8]) -> bool {
        let room = self.most - self.data.len();
        self.data.extend_from_slice(&chunk[..chunk.len().min(room)]);
        chunk.len() <= room
    }

    pub fn finish(self) -> Bytes {
        match self.reservation {
            Some(reservation) => reservation.attach(self.data),
            None => self.data.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_large_body_holds_its_own_size_until_dropped() {
        let budget = Budget::new(1 << 20);
        let chunk = vec![0; SMALL_BODY + 1];
        let mut buffer = Buffer::new(1 << 19);
        assert!(!buffer.must_reserve_for(&chunk[1..]) && buffer.must_reserve_for(&chunk));
        buffer.reserve(&budget).await;
        assert_eq!(budget.free.available_permits(), 1 << 19);
        assert!(buffer.push(&chunk));
        let body = buffer.finish();
        assert_eq!(budget.free.available_permits(), (1 << 20) - chunk.len());
        drop(body);
        assert_eq!(budget.free.available_permits(), 1 << 20);
    }
}
