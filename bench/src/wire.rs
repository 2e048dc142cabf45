//! Just enough HTTP/1.1, so that the benchmark leaves the cores to what it measures.

use std::ops::Range;

use anyhow::{Context, ensure};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

pub struct Wire<S = TcpStream> {
    stream: S,
    buffer: Vec<u8>,
    /// The body of the message that was read last.
    body: Range<usize>,
}

impl Wire {
    pub async fn connect(port: u16) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        Ok(Self::new(stream))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffer: Vec::with_capacity(4096), body: 0..0 }
    }

    pub async fn write(&mut self, message: &[u8]) -> anyhow::Result<()> {
        Ok(self.stream.write_all(message).await?)
    }

    /// Reads a request or response that has a `Content-Length`, and returns its first line and its body.
    pub async fn read(&mut self) -> anyhow::Result<(&[u8], &[u8])> {
        self.buffer.drain(..self.body.end);
        let (line_end, body) = loop {
            if let Some(found) = self.parse_head()? {
                break found;
            }
            self.fill().await?;
        };
        self.buffer.reserve(body.end.saturating_sub(self.buffer.len()));
        while self.buffer.len() < body.end {
            self.fill().await?;
        }
        self.body = body.clone();
        Ok((&self.buffer[..line_end], &self.buffer[body]))
    }

    /// Sends a request that must be answered 20x, and returns the answer's body.
    pub async fn call(&mut self, request: &[u8]) -> anyhow::Result<&[u8]> {
        self.write(request).await?;
        let (line, body) = self.read().await?;
        ensure!(line.starts_with(b"HTTP/1.1 20"), "{} {}", line.escape_ascii(), body.escape_ascii());
        Ok(body)
    }

    /// Sends a request, and returns the status of its answer.
    pub async fn status_of(&mut self, request: &[u8]) -> anyhow::Result<u16> {
        self.write(request).await?;
        let (line, _) = self.read().await?;
        Ok(str::from_utf8(line.split(|byte| *byte == b' ').nth(1).context("an answer has no status")?)?.parse()?)
    }

    async fn fill(&mut self) -> anyhow::Result<()> {
        ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "the connection closed");
        Ok(())
    }

    fn parse_head(&self) -> anyhow::Result<Option<(usize, Range<usize>)>> {
        let Some(line_end) = self.buffer.iter().position(|byte| *byte == b'\n') else { return Ok(None) };
        let mut headers = [httparse::EMPTY_HEADER; 16];
        let httparse::Status::Complete((length, headers)) =
            httparse::parse_headers(&self.buffer[line_end + 1..], &mut headers)?
        else {
            return Ok(None);
        };
        let header = headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
        let body_length: usize = str::from_utf8(header.context("a message has no length")?.value)?.parse()?;
        let start = line_end + 1 + length;
        Ok(Some((line_end, start..start + body_length)))
    }
}
