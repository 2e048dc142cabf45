//! The target. Each body starts with its request's number, which shows that everything arrived.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use tokio::{net::TcpSocket, task::JoinSet};

use crate::{load::NUMBER_DIGITS, wire::Wire};

const PATIENCE: Duration = Duration::from_secs(120);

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
    _server: JoinSet<()>,
}

impl Sink {
    pub fn start(requests: usize, status: u16) -> anyhow::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let socket = socket.listen(4096)?;
        let arrivals = Arc::new(Mutex::new(Arrivals { times: vec![None; requests], ..Arrivals::default() }));
        let mut sink = Self { port: socket.local_addr()?.port(), arrivals: arrivals.clone(), _server: JoinSet::new() };
        sink._server.spawn(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let arrivals = arrivals.clone();
                tokio::spawn(async move { serve(Wire::new(stream)?, &arrivals, status).await });
            }
        });
        Ok(sink)
    }

    pub fn arrivals(&self) -> MutexGuard<'_, Arrivals> {
        self.arrivals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits until every request has come exactly `times` times.
    pub async fn has_all(&self, times: usize) -> anyhow::Result<()> {
        let (asked, expected) = (Instant::now(), self.arrivals().times.len());
        while self.arrivals().all < expected * times && asked.elapsed() < PATIENCE {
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

async fn serve(mut wire: Wire, arrivals: &Mutex<Arrivals>, status: u16) -> anyhow::Result<()> {
    let answer = format!("HTTP/1.1 {status} Fine\r\ncontent-length: 2\r\n\r\nok");
    loop {
        let (_, body) = wire.read().await?;
        let number: usize = str::from_utf8(body.get(..NUMBER_DIGITS).context("a short body")?)?.parse()?;
        {
            let (mut arrivals, now) = (arrivals.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
            let times = arrivals.times.get_mut(number).context("an unknown number")?;
            let earlier = times.replace((times.map_or(now, |(first, _)| first), now));
            arrivals.distinct += usize::from(earlier.is_none());
            arrivals.all += 1;
        }
        wire.write(answer.as_bytes()).await?;
    }
}
