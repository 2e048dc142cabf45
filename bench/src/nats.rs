//! Just enough of the NATS protocol.

use std::io::Write;

use anyhow::{Context, bail, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{
    deployment::Deployment,
    servers::{Server, listening},
};

pub async fn server(config: &str) -> anyhow::Result<Deployment> {
    let mut deployment = Deployment::empty()?;
    let (folder, port) = (deployment.folder()?, deployment.port);
    let path = format!("{folder}/nats.conf");
    std::fs::write(
        &path,
        format!("listen: 127.0.0.1:{port}\nlog_file: '{folder}/log'\n{}", config.replace("FOLDER", folder)),
    )?;
    deployment.servers = vec![Server::spawn("nats-server", "nats-server", &["--config", &path])?];
    listening(port).await?;
    Ok(deployment)
}

/// A connection that is subscribed to its own inbox. It writes only when it has nothing left to read.
pub struct Nats {
    stream: BufReader<TcpStream>,
    inbox: String,
    unsent: Vec<u8>,
    line: String,
    payload: Vec<u8>,
}

impl Nats {
    pub async fn connect(port: u16, inbox: &str) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        let unsent = format!("CONNECT {{\"verbose\":false}}\r\nSUB {inbox} 1\r\n").into_bytes();
        Ok(Self {
            stream: BufReader::with_capacity(1 << 16, stream),
            inbox: inbox.to_owned(),
            unsent,
            line: String::new(),
            payload: Vec::new(),
        })
    }

    pub fn publish(&mut self, subject: &str, wants_answer: bool, payload: &[u8]) -> anyhow::Result<()> {
        write!(self.unsent, "PUB {subject} {} {}\r\n", if wants_answer { &self.inbox } else { "" }, payload.len())?;
        self.unsent.extend([payload, b"\r\n"].into_iter().flatten());
        Ok(())
    }

    /// The next message's reply subject, if it has one, and its payload.
    pub async fn next(&mut self) -> anyhow::Result<(Option<&str>, &[u8])> {
        loop {
            if self.stream.buffer().is_empty() {
                self.stream.write_all(&self.unsent).await?;
                self.unsent.clear();
            }
            self.line.clear();
            ensure!(self.stream.read_line(&mut self.line).await? > 0, "NATS closed the connection");
            match self.line.split_whitespace().next() {
                Some("MSG") => break,
                Some("PING") => self.unsent.extend(b"PONG\r\n"),
                Some("-ERR") => bail!("NATS: {}", self.line),
                _ => {}
            }
        }
        let words: Vec<&str> = self.line.split_whitespace().collect();
        let length: usize = words.last().context("an empty line")?.parse()?;
        self.payload.resize(length + 2, 0);
        self.stream.read_exact(&mut self.payload).await?;
        Ok(((words.len() == 5).then(|| words[3]), &self.payload[..length]))
    }

    /// Reads an answer of JetStream, which must be no error.
    pub async fn answer(&mut self) -> anyhow::Result<()> {
        let (_, answer) = self.next().await?;
        ensure!(memchr::memmem::find(answer, b"\"error\"").is_none(), "NATS: {}", answer.escape_ascii());
        Ok(())
    }
}
