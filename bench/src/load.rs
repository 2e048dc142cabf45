//! The callers.

use std::io::Write;

use tokio::task::JoinSet;

use crate::wire::Wire;

pub const NUMBER_DIGITS: usize = 10;

/// A POST whose body starts with a number.
#[derive(Clone)]
pub struct Request {
    bytes: Vec<u8>,
    body_start: usize,
}

impl Request {
    /// `headers` are whole lines.
    pub fn relay(target_port: u16, headers: &str, body_bytes: usize) -> Self {
        let head = format!(
            "POST / HTTP/1.1\r\nhost: localhost\r\nx-relayer-host: http://127.0.0.1:{target_port}/\r\n{headers}\
             content-length: {body_bytes}\r\n\r\n"
        );
        Self { body_start: head.len(), bytes: [head.into_bytes(), vec![b'x'; body_bytes]].concat() }
    }

    pub fn numbered(&mut self, number: usize) -> anyhow::Result<&[u8]> {
        write!(&mut self.bytes[self.body_start..], "{number:0NUMBER_DIGITS$}")?;
        Ok(&self.bytes)
    }
}

/// Each connection sends its next request as soon as the last is answered.
pub async fn send_all(port: u16, request: &Request, connections: usize, requests: usize) -> anyhow::Result<()> {
    let mut callers = JoinSet::new();
    for first in 0..connections {
        let mut request = request.clone();
        callers.spawn(async move {
            let mut wire = Wire::connect(port).await?;
            for number in (first..requests).step_by(connections) {
                wire.call(request.numbered(number)?).await?;
            }
            anyhow::Ok(())
        });
    }
    callers.join_all().await.into_iter().collect()
}
