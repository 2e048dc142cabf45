//! Accepts connections up to the limit, and waits for them at shutdown.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use relayer_shared::open_files;
use tokio::{
    net::{TcpListener, TcpSocket},
    sync::Semaphore,
};
use tokio_util::task::TaskTracker;

use crate::{App, http, socket::Socket};

const BACKLOG: u32 = 4096;
/// How many connections past the limit are told so at once. Any more are only closed.
const MOST_REFUSALS: usize = 64;

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

pub async fn serve(socket: TcpListener, app: Arc<App>, drain_timeout: Duration) {
    let most = open_files::reserve(app.settings.max_connections as usize, "--max-connections");
    let (places, refusals) = (Arc::new(Semaphore::new(most)), Arc::new(Semaphore::new(MOST_REFUSALS)));
    let connections = TaskTracker::new();
    while let Some(accepted) = app.stopping.run_until_cancelled(socket.accept()).await {
        let stream = match accepted {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        if let Ok(place) = places.clone().try_acquire_owned() {
            connections.spawn(http::serve(Socket::new(stream, place, &app.settings), app.clone()));
        } else if let Ok(place) = refusals.clone().try_acquire_owned() {
            tokio::spawn(http::refuse(Socket::new(stream, place, &app.settings), most));
        }
    }
    drop(socket);
    connections.close();
    if tokio::time::timeout(drain_timeout, connections.wait()).await.is_err() {
        tracing::warn!(connections = connections.len(), "closing connections that did not finish in time");
    }
}
