//! One HTTP connection. Whoever uses it also drives it, which spares each request two hand-overs between tasks.

use std::{
    pin::pin,
    task::{Context, Waker},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::poll_fn};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

const MOST_RESPONSE_HEADERS: usize = 256;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

type Driver = http1::Connection<TokioIo<Box<dyn Stream>>, Full<Bytes>>;

pub struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Gone once the connection has ended. What it had read by then is still there to be had.
    driver: Option<Box<Driver>>,
}

impl Connection {
    pub async fn over(stream: Box<dyn Stream>) -> hyper::Result<Self> {
        let (sender, driver) =
            http1::Builder::new().max_headers(MOST_RESPONSE_HEADERS).handshake(TokioIo::new(stream)).await?;
        Ok(Self { sender, driver: Some(Box::new(driver)) })
    }

    /// Whether it is still open, and has nothing left of its last exchange.
    pub fn is_fit(&mut self) -> bool {
        self.advance(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }

    pub async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        let response = self.sender.send_request(request);
        self.drive(response).await
    }

    /// `None` at the end of the body.
    pub async fn chunk(&mut self, body: &mut Incoming) -> hyper::Result<Option<Bytes>> {
        Ok(self.drive(body.frame()).await.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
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
