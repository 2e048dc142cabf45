//! A client's connection. It times out clients that read too slowly, and closes gently so that our last answer is not
//! lost.

use std::{
    io::{self, IoSlice},
    net::IpAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    net::{TcpStream, UnixStream},
    time::{Sleep, sleep},
};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::{half_close::HalfClose, limit::ConnectionPermit};
use crate::Settings;

/// How long we keep reading and discarding input when we close. Closing with unread input would reset the connection,
/// and a client that is still sending would lose our refusal.
const LINGER: Duration = Duration::from_secs(2);
/// We stop lingering early if the client has been silent this long, since it is then no longer sending.
const LINGER_SILENCE: Duration = Duration::from_millis(200);

const REFUSAL_TIMEOUT: Duration = Duration::from_millis(500);

pub type Plain = Either<TcpStream, UnixStream>;
pub type Stream = Either<Plain, Box<TlsStream<TcpStream>>>;

pub struct Socket {
    stream: Stream,
    write_timeout: Duration,
    /// The deadline runs from the first write that blocks until everything is flushed, so a client cannot extend it by
    /// reading a byte now and then.
    write_deadline: Option<Pin<Box<Sleep>>>,
    linger: Option<(tokio::time::Instant, Pin<Box<Sleep>>)>,
    /// This is set only on HTTP connections.
    pub half_close: Option<Arc<HalfClose>>,
    _permit: ConnectionPermit,
}

impl Socket {
    pub fn new(stream: Stream, permit: ConnectionPermit, settings: &Settings) -> Self {
        Self {
            stream,
            write_timeout: settings.body_timeout.duration(),
            write_deadline: None,
            linger: None,
            half_close: None,
            _permit: permit,
        }
    }

    /// The client's address, unless it came through a Unix socket.
    pub fn peer_ip(&self) -> Option<IpAddr> {
        let stream = match &self.stream {
            Either::Left(Either::Left(plain)) => plain,
            Either::Left(Either::Right(_)) => return None,
            Either::Right(secure) => secure.get_ref().0,
        };
        stream.peer_addr().ok().map(|address| address.ip().to_canonical())
    }

    /// Returns whether the connection still works.
    pub async fn send(&mut self, bytes: &[u8]) -> bool {
        self.write_all(bytes).await.is_ok() && self.flush().await.is_ok()
    }

    /// Answers without parsing what the client sends, and closes.
    pub async fn refuse(mut self, answer: Vec<u8>) {
        // Wait for the request to begin, because some clients treat an answer that comes before it as a broken
        // connection.
        let _ = tokio::time::timeout(REFUSAL_TIMEOUT, self.read_u8()).await;
        self.send(&answer).await;
        let _ = self.shutdown().await;
    }

    fn before_deadline<T>(&mut self, context: &mut Context<'_>, write: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if write.is_ready() {
            return write;
        }
        let deadline = self.write_deadline.get_or_insert_with(|| Box::pin(sleep(self.write_timeout)));
        deadline.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = into.remaining();
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, into));
        let is_end = match &read {
            Ok(()) => room > 0 && into.remaining() == room,
            // This is how a TLS connection that closes without `close_notify` ends.
            Err(error) => error.kind() == io::ErrorKind::UnexpectedEof,
        };
        let is_deferred = is_end && self.half_close.as_ref().is_some_and(|state| state.defers_end(context.waker()));
        if is_deferred { Poll::Pending } else { Poll::Ready(read) }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.before_deadline(context, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.before_deadline(context, write)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.stream).poll_flush(context);
        self.write_deadline.take_if(|_| flush.is_ready());
        self.before_deadline(context, flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.linger.is_none() {
            let shutdown = Pin::new(&mut self.stream).poll_shutdown(context);
            ready!(self.before_deadline(context, shutdown))?;
        }
        let Self { stream, linger, .. } = &mut *self;
        let now = tokio::time::Instant::now;
        let (end, silence) = linger.get_or_insert_with(|| (now() + LINGER, Box::pin(sleep(LINGER_SILENCE))));
        let mut discarded = [0; 16 * 1024];
        loop {
            let mut into = ReadBuf::new(&mut discarded);
            match Pin::new(&mut *stream).poll_read(context, &mut into) {
                Poll::Pending => return silence.as_mut().poll(context).map(Ok),
                Poll::Ready(Ok(())) if !into.filled().is_empty() && now() < *end => {
                    silence.as_mut().reset(now() + LINGER_SILENCE);
                }
                Poll::Ready(_) => return Poll::Ready(Ok(())),
            }
        }
    }
}
