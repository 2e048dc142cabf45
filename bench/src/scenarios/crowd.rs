//! What callers that never finish cost a listener.

use std::time::{Duration, Instant};

use tokio::{task::JoinSet, time::timeout};

use crate::{deployment::Deployment, load::Request, servers::free_port, sink::Sink, wire::Wire};

const HANDSHAKE: &[u8] = b"GET /websocket HTTP/1.1\r\nhost: localhost\r\nupgrade: websocket\r\nconnection: upgrade\r\n\
                           sec-websocket-version: 13\r\nsec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

pub async fn run() -> anyhow::Result<()> {
    println!(
        "\nConnections that stop in the middle of a message, a quarter each on HTTP, WebSocket, Beacon's TCP and MPSS"
    );
    for (connections, announced, sent) in
        [(10_000, 1000, 10), (1000, 1_000_000, 900_000), (1000, 20_000_000, 2_000_000)]
    {
        let (beacon, mpss) = (free_port()?, free_port()?);
        let deployment = Deployment::empty()?.with_redis().await?;
        let deployment =
            deployment.with_listener(&["--beacon-tcp", &beacon.to_string(), "--mpss", &mpss.to_string()]).await?;
        let http = format!("POST /pub HTTP/1.1\r\nhost: localhost\r\ncontent-length: {announced}\r\n\r\n");
        let beginnings = [
            (deployment.port, http.into_bytes()),
            (deployment.port, [HANDSHAKE, &[0x82, 0xff], &u64::from(announced).to_be_bytes(), &[0; 4]].concat()),
            (beacon, [&b"\x81\xa4PAYL\xc6"[..], &u32::to_be_bytes(announced)].concat()),
            (mpss, b"{\"".to_vec()),
        ];
        let (mut callers, rest): (_, &'static [u8]) = (JoinSet::new(), vec![b'x'; sent].leak());
        for (port, beginning) in beginnings.iter().cycle().take(connections) {
            let mut wire = Wire::connect(*port).await?;
            wire.write(beginning).await?;
            callers.spawn(async move {
                // The listener may stop reading, or refuse.
                let _ = timeout(Duration::from_secs(3), wire.write(rest)).await;
                wire
            });
        }
        let _held = callers.join_all().await;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let (sink, asked) = (Sink::start(1)?, Instant::now());
        Wire::connect(deployment.port).await?.call(Request::relay(sink.port, "", 100).numbered(0)?).await?;
        let (took, peak) = (asked.elapsed(), deployment.servers[0].used()?.peak_megabytes);
        println!(
            "  {connections} after {sent} of {announced} bytes: {peak:.0} MB at most, and a relay is accepted in {took:.1?}"
        );
    }
    Ok(())
}
