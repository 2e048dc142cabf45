//! Connections that wait for their next request.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::{connection::Connection, connector::Route};

/// Reusing a connection just as its server closes it fails a healthy request, and some close after two seconds.
const LONGEST_IDLE: Duration = Duration::from_secs(1);

/// The one that was used last comes last.
type Idle = HashMap<Route, Vec<(Connection, Instant)>>;

#[derive(Default)]
pub struct Pool(Mutex<Idle>);

impl Pool {
    pub fn take(&self, route: &Route) -> Option<Connection> {
        loop {
            let (mut connection, since) = self.idle().get_mut(route)?.pop()?;
            if since.elapsed() < LONGEST_IDLE && connection.is_fit() {
                return Some(connection);
            }
        }
    }

    pub fn put(&self, route: Route, connection: Connection) {
        self.idle().entry(route).or_default().push((connection, Instant::now()));
    }

    pub async fn close_stale_ones(&self) {
        loop {
            tokio::time::sleep(LONGEST_IDLE / 4).await;
            self.idle().retain(|_, connections| {
                connections.retain(|(_, since)| since.elapsed() < LONGEST_IDLE);
                !connections.is_empty()
            });
        }
    }

    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
