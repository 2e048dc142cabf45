use tokio::{
    io::{AsyncWriteExt, copy_bidirectional},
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
}

/// A TCP link to a port on loopback.
pub struct Proxy {
    pub port: u16,
    pub line: watch::Sender<Line>,
    _server: AbortOnDropHandle<()>,
}

impl Proxy {
    pub async fn to(upstream: u16) -> Self {
        let (socket, (line, state)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::channel(Line::Whole));
        let port = socket.local_addr().unwrap().port();
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                connections.spawn(carry(client, upstream, state.clone()));
            }
        };
        Self { port, line, _server: AbortOnDropHandle::new(tokio::spawn(serve)) }
    }
}

async fn carry(mut client: TcpStream, upstream: u16, mut state: watch::Receiver<Line>) -> anyhow::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", upstream)).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let line = tokio::select! {
        biased;
        line = state.wait_for(|line| *line != Line::Whole) => *line?,
        _ = copy_bidirectional(&mut client, &mut server) => Line::Cut,
    };
    match line {
        Line::Stalled => _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await?,
        Line::HalfClosed => {
            client.shutdown().await?;
            tokio::io::copy(&mut client, &mut server).await?;
        }
        Line::Cut | Line::Whole => {}
    }
    Ok(())
}
