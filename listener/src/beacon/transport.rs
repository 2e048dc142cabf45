//! The two ways that Beacon's messages travel.

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use relayer_shared::msgpack::{self, Head, ScanError, Scanner};
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        protocol::{Role, WebSocketConfig},
    },
};

use crate::{
    frames::{Frames, Framing, LARGEST_MESSAGE, too_large},
    metered::Metered,
    socket::Socket,
};

const CONTROL_HEAD_BYTES: usize = 6;

pub enum Incoming {
    Message(Bytes),
    /// It is answered, and the connection goes on.
    Unreadable(String),
    /// It is answered, but nobody knows where the next message starts.
    Broken(String),
    Closed,
}

pub trait Transport: Send {
    fn socket(&mut self) -> &mut Metered<Socket>;
    /// It may be cancelled at any time and loses nothing.
    fn receive(&mut self) -> impl Future<Output = Incoming> + Send;
    /// Returns whether the connection still works.
    fn send(&mut self, messages: Vec<Vec<u8>>) -> impl Future<Output = bool> + Send;
    fn close(self) -> impl Future<Output = ()> + Send;
}

pub struct WebSocket(WebSocketStream<Metered<Socket>>);

impl WebSocket {
    pub async fn new(socket: Metered<Socket>, early: Vec<u8>) -> Self {
        let limit = Some(LARGEST_MESSAGE.0);
        // The default buffers are 128 KiB each, for every connection.
        let config = WebSocketConfig::default()
            .read_buffer_size(2048)
            .write_buffer_size(16 * 1024)
            .max_message_size(limit)
            .max_frame_size(limit);
        Self(WebSocketStream::from_partially_read(socket, early, Role::Server, Some(config)).await)
    }
}

impl Transport for WebSocket {
    fn socket(&mut self) -> &mut Metered<Socket> {
        self.0.get_mut()
    }

    async fn receive(&mut self) -> Incoming {
        loop {
            let received = self.0.next().await;
            let socket = self.0.get_mut();
            match &received {
                // These may come between the parts of a message.
                Some(Ok(Message::Ping(data) | Message::Pong(data))) => {
                    socket.set_unfinished(socket.unfinished().saturating_sub(data.len() + CONTROL_HEAD_BYTES))
                }
                _ => socket.set_unfinished(0),
            }
            return match received {
                Some(Ok(Message::Binary(message))) => Incoming::Message(message),
                Some(Ok(Message::Text(_))) => {
                    Incoming::Unreadable("a request is MessagePack in a binary frame, not text".to_owned())
                }
                Some(Err(Error::Capacity(_))) => Incoming::Broken(too_large()),
                Some(Err(Error::Io(error))) if error.kind() == std::io::ErrorKind::TimedOut => {
                    Incoming::Broken(socket.too_slow())
                }
                Some(Ok(Message::Close(_)) | Err(_)) | None => Incoming::Closed,
                // Or the answers to pings that are never read would pile up.
                Some(Ok(_)) if self.0.flush().await.is_ok() => continue,
                Some(Ok(_)) => Incoming::Closed,
            };
        }
    }

    async fn send(&mut self, messages: Vec<Vec<u8>>) -> bool {
        for message in messages {
            if self.0.feed(Message::Binary(message.into())).await.is_err() {
                return false;
            }
        }
        self.0.flush().await.is_ok()
    }

    async fn close(mut self) {
        // The client may be gone already.
        let _ = self.0.close(None).await;
        let _ = self.0.flush().await;
        let _ = self.0.get_mut().shutdown().await;
    }
}

pub struct ByteStream {
    socket: Metered<Socket>,
    frames: Frames<BackToBack>,
}

struct BackToBack(Scanner);

impl Framing for BackToBack {
    fn measure(&mut self, bytes: &[u8]) -> Result<Option<usize>, String> {
        // Text is valid MessagePack, so without this a web page could hide a request in an HTTP body.
        if msgpack::head(bytes).is_ok_and(|(head, _)| !matches!(head, Head::Map(_))) {
            return Err("a request is a MessagePack map".to_owned());
        }
        match self.0.scan(bytes) {
            Ok(length) => Ok(Some(length)),
            Err(ScanError::Short(least)) if least > LARGEST_MESSAGE.0 => Err(too_large()),
            Err(ScanError::Short(_)) => Ok(None),
            Err(fault) => Err(format!("the request is not MessagePack: {fault}")),
        }
    }
}

impl ByteStream {
    /// Deeper than a request may be, so that one which is too deep still has an end, and can be answered.
    const DEEPEST: usize = 1024;

    pub fn new(socket: Metered<Socket>) -> Self {
        Self { socket, frames: Frames::new(BackToBack(Scanner::new(Self::DEEPEST))) }
    }
}

impl Transport for ByteStream {
    fn socket(&mut self) -> &mut Metered<Socket> {
        &mut self.socket
    }

    async fn receive(&mut self) -> Incoming {
        self.frames
            .next(&mut self.socket)
            .await
            .map_or_else(Incoming::Broken, |message| message.map_or(Incoming::Closed, Incoming::Message))
    }

    async fn send(&mut self, messages: Vec<Vec<u8>>) -> bool {
        self.socket.stream.send(&messages.concat()).await
    }

    async fn close(mut self) {
        // The client may be gone already.
        let _ = self.socket.shutdown().await;
    }
}
