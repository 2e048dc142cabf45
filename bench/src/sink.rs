//! The target. Each body has its request's number, which shows that everything arrived. The answer repeats it.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use memchr::memmem::Finder;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpSocket,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    load::{NUMBER_DIGITS, Request},
    wire::Wire,
};

const TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub struct Arrivals {
    /// When each request came first, and when last.
    pub times: Vec<Option<(Instant, Instant)>>,
    distinct: usize,
    all: usize,
}

pub struct Sink {
    pub port: u16,
    arrivals: Arc<Mutex<Arrivals>>,
    manner: Manner,
    /// If this is set, the ports that are added afterwards speak HTTPS.
    pub tls: Option<TlsAcceptor>,
    servers: JoinSet<()>,
}

#[derive(Clone, Copy)]
pub struct Manner {
    pub status: u16,
    pub delay: Duration,
    /// What comes before the number in a body.
    pub before_number: &'static [u8],
}

impl Manner {
    pub const PROMPT: Self = Self { status: 200, delay: Duration::ZERO, before_number: b"" };
}

impl Sink {
    pub fn start(requests: usize) -> anyhow::Result<Self> {
        Self::with(requests, Manner::PROMPT)
    }

    pub fn with(requests: usize, manner: Manner) -> anyhow::Result<Self> {
        let arrivals = Arc::new(Mutex::new(Arrivals { times: vec![None; requests], ..Arrivals::default() }));
        let mut sink = Self { port: 0, arrivals, manner, tls: None, servers: JoinSet::new() };
        sink.port = sink.add_port()?;
        Ok(sink)
    }

    /// To Relayer, each port is another target.
    pub fn add_port(&mut self) -> anyhow::Result<u16> {
        self.listen_on(closed_socket()?)
    }

    /// Adds this many targets, and returns a relay for each.
    pub fn add_targets(&mut self, count: usize, headers: &str, body_bytes: usize) -> anyhow::Result<Vec<Request>> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let url = |port| format!("{scheme}://127.0.0.1:{port}/");
        (0..count).map(|_| Ok(Request::relay_to(&url(self.add_port()?), headers, body_bytes))).collect()
    }

    pub fn listen_on(&mut self, socket: TcpSocket) -> anyhow::Result<u16> {
        let (socket, arrivals, manner) = (socket.listen(4096)?, self.arrivals.clone(), self.manner);
        let (port, tls) = (socket.local_addr()?.port(), self.tls.clone());
        self.servers.spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let (arrivals, tls) = (arrivals.clone(), tls.clone());
                tokio::spawn(async move {
                    stream.set_nodelay(true)?;
                    match tls {
                        Some(tls) => serve(Wire::new(tls.accept(stream).await?), &arrivals, manner).await,
                        None => serve(Wire::new(stream), &arrivals, manner).await,
                    }
                });
            }
        });
        Ok(port)
    }

    pub fn arrivals(&self) -> MutexGuard<'_, Arrivals> {
        self.arrivals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Timing from here leaves a consumer's start out.
    pub fn first_arrival(&self) -> anyhow::Result<Instant> {
        self.arrivals().times.iter().flatten().map(|(first, _)| *first).min().context("nothing has arrived")
    }

    /// Waits until every request has come exactly `times` times.
    pub async fn has_all(&self, times: usize) -> anyhow::Result<()> {
        let expected = self.arrivals().times.len();
        self.has(expected, times).await
    }

    /// Waits until exactly `expected` of the requests have come, each exactly `times` times.
    pub async fn has(&self, expected: usize, times: usize) -> anyhow::Result<()> {
        let asked = Instant::now();
        while self.arrivals().all < expected * times && asked.elapsed() < TIMEOUT {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let Arrivals { distinct, all, .. } = *self.arrivals();
        ensure!(
            (distinct, all) == (expected, expected * times),
            "{distinct} of {expected} requests arrived, in {all} deliveries"
        );
        Ok(())
    }
}

/// Holds a port, and refuses connections to it.
pub fn closed_socket() -> anyhow::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    Ok(socket)
}

async fn serve(
    mut wire: Wire<impl AsyncRead + AsyncWrite + Unpin>,
    arrivals: &Mutex<Arrivals>,
    Manner { status, delay, before_number }: Manner,
) -> anyhow::Result<()> {
    let mut answer = format!("HTTP/1.1 {status} Fine\r\ncontent-length: {NUMBER_DIGITS}\r\n\r\n").into_bytes();
    let (head_bytes, finder) = (answer.len(), Finder::new(before_number));
    loop {
        let (_, body) = wire.read().await?;
        {
            let (mut arrivals, now) = (arrivals.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
            let digits = finder.find(body).and_then(|at| body[at + before_number.len()..].get(..NUMBER_DIGITS));
            answer.splice(head_bytes.., digits.context("a body has no number")?.iter().copied());
            let number: usize = str::from_utf8(&answer[head_bytes..])?.parse()?;
            let times = arrivals.times.get_mut(number).context("an unknown number")?;
            let earlier = times.replace((times.map_or(now, |(first, _)| first), now));
            arrivals.distinct += usize::from(earlier.is_none());
            arrivals.all += 1;
        }
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        wire.write(&answer).await?;
    }
}
