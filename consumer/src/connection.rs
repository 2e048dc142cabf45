//! One HTTP connection. Whoever uses it also drives it, which spares each request two hand-overs between tasks.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::poll_fn};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1},
};
use hyper_util::rt::TokioIo;

use crate::stream::{Stream, Watched};

const MOST_RESPONSE_HEADERS: usize = 256;

type Driver = http1::Connection<TokioIo<Watched>, Full<Bytes>>;

pub struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Gone once the connection has ended. What it had read by then is still there to be had.
    driver: Option<Box<Driver>>,
    is_blocked: Arc<AtomicBool>,
}

impl Connection {
    pub async fn over(stream: Box<dyn Stream>) -> hyper::Result<Self> {
        let is_blocked = Arc::<AtomicBool>::default();
        let stream = Watched { stream, is_blocked: is_blocked.clone() };
        let (sender, driver) =
            http1::Builder::new().max_headers(MOST_RESPONSE_HEADERS).handshake(TokioIo::new(stream)).await?;
        Ok(Self { sender, driver: Some(Box::new(driver)), is_blocked })
    }

    /// Whether it is still open, and has nothing left of its last exchange.
    pub fn is_fit(&mut self) -> bool {
        self.advance(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready() && !self.is_sending()
    }

    pub async fn send(
        &mut self,
        request: Request<Full<Bytes>>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Full<Bytes>>>> {
        let response = self.sender.try_send_request(request);
        self.drive(response).await
    }

    /// `None` at the end of the body.
    pub async fn chunk(&mut self, body: &mut Incoming) -> hyper::Result<Option<Bytes>> {
        Ok(self.drive(body.frame()).await.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub fn is_sending(&self) -> bool {
        self.driver.is_some() && self.is_blocked.load(Relaxed)
    }

    /// A target may answer before it has read the whole request.
    pub async fn finish_sending(&mut self) {
        poll_fn(|context| {
            self.advance(context);
            if self.is_sending() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await
    }

    /// The driver goes first, so that its own progress wakes nobody.
    async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|context| {
            self.advance(context);
            work.as_mut().poll(context)
        })
        .await
    }

    /// An error reaches whoever waits for the response or its body.
    fn advance(&mut self, context: &mut Context<'_>) {
        self.driver.take_if(|driver| driver.poll_unpin(context).is_ready());
    }
}
