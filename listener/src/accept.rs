//! Accepts connections, on every port together up to one limit.

use std::{io, net::SocketAddr, os::unix::fs::FileTypeExt, path::Path, sync::Arc, time::Duration};

use anyhow::Context;
use relayer_shared::open_files;
use tokio::{
    net::{TcpListener, TcpSocket, UnixListener},
    sync::Semaphore,
};
use tokio_util::either::Either;

use crate::{App, beacon, http, mpss, socket::Socket};

const BACKLOG: u32 = 4096;
/// How many connections past the limit are told so at once. Any more are only closed.
const MOST_REFUSALS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Beacon,
    Mpss,
}

pub struct Port {
    pub protocol: Protocol,
    /// Its address or path.
    pub place: String,
    socket: Either<TcpListener, UnixListener>,
}

pub struct Places {
    most: usize,
    for_serving: Arc<Semaphore>,
    for_refusing: Arc<Semaphore>,
}

impl Places {
    pub fn new(wanted: usize) -> Self {
        let most = open_files::reserve(wanted, "--max-connections");
        Self {
            most,
            for_serving: Arc::new(Semaphore::new(most)),
            for_refusing: Arc::new(Semaphore::new(MOST_REFUSALS)),
        }
    }
}

impl Port {
    pub fn tcp(protocol: Protocol, address: SocketAddr, flag: &str) -> anyhow::Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            // Connections inherit it, and it finds subscribers that have vanished without a word.
            socket.set_keepalive(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket =
            bind().with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))?;
        Ok(Self { protocol, place: socket.local_addr()?.to_string(), socket: Either::Left(socket) })
    }

    pub fn unix(protocol: Protocol, path: &Path, flag: &str) -> anyhow::Result<Self> {
        let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
        let is_abandoned = || {
            std::os::unix::net::UnixStream::connect(path)
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        let cleared = if is_socket && is_abandoned() { std::fs::remove_file(path) } else { Ok(()) };
        let socket = cleared.and_then(|()| UnixListener::bind(path));
        let socket =
            socket.with_context(|| format!("cannot listen on {}; choose another path with {flag}", path.display()))?;
        Ok(Self { protocol, place: path.display().to_string(), socket: Either::Right(socket) })
    }

    pub fn address(&self) -> Option<SocketAddr> {
        match &self.socket {
            Either::Left(socket) => socket.local_addr().ok(),
            Either::Right(_) => None,
        }
    }

    async fn accept(&self) -> io::Result<crate::socket::Stream> {
        Ok(match &self.socket {
            Either::Left(socket) => {
                let (stream, _) = socket.accept().await?;
                // It fails only on a connection that is already gone.
                let _ = stream.set_nodelay(true);
                Either::Left(stream)
            }
            Either::Right(socket) => Either::Right(socket.accept().await?.0),
        })
    }

    pub async fn serve(self, app: Arc<App>) {
        let Places { most, for_serving, for_refusing } = &app.places;
        while let Some(accepted) = app.stopping.run_until_cancelled(self.accept()).await {
            let stream = match accepted {
                Ok(stream) => stream,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            if let Ok(place) = for_serving.clone().try_acquire_owned() {
                let (socket, serving) = (Socket::new(stream, place, &app.settings), app.clone());
                match self.protocol {
                    Protocol::Http => app.connections.spawn(http::serve(socket, serving)),
                    Protocol::Beacon => app.connections.spawn(beacon::serve_stream(socket, serving)),
                    Protocol::Mpss => app.connections.spawn(mpss::serve(socket, serving)),
                };
            } else if let Ok(place) = for_refusing.clone().try_acquire_owned() {
                let reason = format!("this listener has its limit of {most} connections (--max-connections)");
                let refusal = match self.protocol {
                    Protocol::Http => http::refusal(reason),
                    Protocol::Beacon => beacon::refusal(reason),
                    Protocol::Mpss => mpss::refusal(&reason),
                };
                tokio::spawn(Socket::new(stream, place, &app.settings).refuse(refusal));
            }
        }
    }
}
