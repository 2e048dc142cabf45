use std::sync::{Arc, Mutex};

use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Line {
    Whole,
    Cut,
    /// Connections stay open, and never carry anything again.
    Stalled,
    /// The client reads the end of the stream, and may go on writing.
    HalfClosed,
    /// The server gets what the client sends, but its answers are lost.
    Deaf,
    /// The server gets what the client sends, and its answers wait until the line is whole again.
    Delayed,
}

/// Where proxies listen, each on the port of its server on 127.0.0.1.
pub const PROXIED: &str = "127.0.0.2";

/// A TCP link to a port on loopback.
pub struct Proxy {
    pub line: watch::Sender<Line>,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(port: u16) -> Self {
        Self::start(port, false).await
    }

    /// The sentinel then seems to name the proxies of the servers that it names.
    pub async fn to_sentinel(port: u16) -> Self {
        Self::start(port, true).await
    }

    /// Calls `meanwhile` and closes the connection, in place of passing on the first reply that holds `text`.
    pub async fn losing_one_reply(port: u16, text: &'static [u8], meanwhile: impl FnOnce() + Send + 'static) -> Self {
        let socket = TcpListener::bind((PROXIED, port)).await.unwrap();
        let meanwhile = Arc::new(Mutex::new(Some(meanwhile)));
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                connections.spawn(carry_until_reply(client, port, text, meanwhile.clone()));
            }
        };
        Self { line: watch::channel(Line::Whole).0, _server: AbortOnDropHandle::new(tokio::spawn(serve)) }
    }

    /// Passes on all that clients send, but no further reply on a connection that has sent `text`.
    pub async fn losing_replies_after(port: u16, text: &'static [u8]) -> Self {
        let socket = TcpListener::bind((PROXIED, port)).await.unwrap();
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                connections.spawn(carry_until_request(client, port, text));
            }
        };
        Self { line: watch::channel(Line::Whole).0, _server: AbortOnDropHandle::new(tokio::spawn(serve)) }
    }

    async fn start(port: u16, renames: bool) -> Self {
        let (socket, (line, state)) = (TcpListener::bind((PROXIED, port)).await.unwrap(), watch::channel(Line::Whole));
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                connections.spawn(carry(client, port, renames, state.clone()));
            }
        };
        Self { line, _server: AbortOnDropHandle::new(tokio::spawn(serve)) }
    }
}

async fn copy_both_ways(client: &mut TcpStream, server: &mut TcpStream, renames: bool) -> io::Result<()> {
    if !renames {
        return copy_bidirectional(client, server).await.map(drop);
    }
    let ((mut questions, mut to_client), (mut answers, mut to_server)) = (client.split(), server.split());
    let answer = async {
        let mut bytes = vec![0; 1 << 16];
        while let length @ 1.. = answers.read(&mut bytes).await? {
            to_client
                .write_all(String::from_utf8_lossy(&bytes[..length]).replace("127.0.0.1", PROXIED).as_bytes())
                .await?;
        }
        Ok(())
    };
    tokio::select! {
        asked = io::copy(&mut questions, &mut to_server) => asked.map(drop),
        answered = answer => answered,
    }
}

async fn carry(
    mut client: TcpStream,
    port: u16,
    renames: bool,
    mut state: watch::Receiver<Line>,
) -> anyhow::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let line = tokio::select! {
        biased;
        line = state.wait_for(|line| *line != Line::Whole) => *line?,
        _ = copy_both_ways(&mut client, &mut server, renames) => Line::Cut,
    };
    match line {
        Line::Stalled => _ = io::copy(&mut client, &mut io::sink()).await?,
        Line::HalfClosed => {
            client.shutdown().await?;
            io::copy(&mut client, &mut server).await?;
        }
        Line::Deaf => _ = io::copy(&mut client, &mut server).await?,
        Line::Delayed => {
            let ((mut questions, mut to_client), (mut answers, mut to_server)) = (client.split(), server.split());
            let answer = async {
                let _ = state.wait_for(|line| *line == Line::Whole).await;
                io::copy(&mut answers, &mut to_client).await
            };
            tokio::try_join!(io::copy(&mut questions, &mut to_server), answer)?;
        }
        Line::Cut | Line::Whole => {}
    }
    Ok(())
}

async fn carry_until_reply(
    mut client: TcpStream,
    port: u16,
    text: &[u8],
    meanwhile: Arc<Mutex<Option<impl FnOnce()>>>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let ((mut questions, mut to_client), (mut answers, mut to_server)) = (client.split(), server.split());
    let answer = async {
        let mut bytes = vec![0; 1 << 16];
        while let length @ 1.. = answers.read(&mut bytes).await? {
            if bytes[..length].windows(text.len()).any(|part| part == text)
                && let Some(meanwhile) = meanwhile.lock().unwrap().take()
            {
                meanwhile();
                break;
            }
            to_client.write_all(&bytes[..length]).await?;
        }
        Ok(())
    };
    tokio::select! {
        asked = io::copy(&mut questions, &mut to_server) => asked.map(drop),
        answered = answer => answered,
    }
}

async fn carry_until_request(mut client: TcpStream, port: u16, text: &[u8]) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    let ((mut questions, mut to_client), (mut answers, mut to_server)) = (client.split(), server.split());
    let mut bytes = vec![0; 1 << 16];
    let ask = async {
        while let length @ 1.. = questions.read(&mut bytes).await? {
            if bytes[..length].windows(text.len()).any(|part| part == text) {
                return Ok(length);
            }
            to_server.write_all(&bytes[..length]).await?;
        }
        io::Result::Ok(0)
    };
    let unsent = tokio::select! {
        unsent = ask => unsent?,
        answered = io::copy(&mut answers, &mut to_client) => return answered.map(drop),
    };
    to_server.write_all(&bytes[..unsent]).await?;
    io::copy(&mut questions, &mut to_server).await.map(drop)
}
