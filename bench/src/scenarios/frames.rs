use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use memchr::memmem;
use tokio::{task::JoinSet, time::timeout};

use crate::{
    Options,
    deployment::Deployment,
    figures::{Round, Samples, print_rounds},
    nats,
    servers::free_port,
    websocket::{self, Reader, Writer},
};

const PLAYERS: u32 = 400;
const FRAME_BYTES: usize = 1176;
const GAP: Duration = Duration::from_micros(16_667);
const FRAMES_EACH: u32 = 360;
const IDLE_CONNECTIONS: usize = 5000;
/// A frame starts with this, and then has the time at which it was sent.
const MARK: &[u8] = b"FRAME@";

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Beacon,
    Nats,
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    println!("\n{PLAYERS} players, each sending {FRAME_BYTES} bytes 60 times a second to one viewer, over WebSocket");
    let mut results: [(Vec<Round>, Vec<Samples>); 3] = Default::default();
    for _ in 0..options.rounds {
        for (index, (rounds, delays)) in results.iter_mut().enumerate() {
            let (protocol, deployment, ports) = contender(index).await?;
            let (round, delay) = play(protocol, &deployment, ports).await?;
            rounds.push(round);
            delays.push(delay);
        }
    }
    for (name, (rounds, delays)) in ["nats-server", "Relayer, one listener", "Relayer, across two"].iter().zip(&results)
    {
        print_rounds(name, rounds);
        let ([median, p99], of_nats) =
            ([50, 99].map(|percent| over_rounds(delays, percent)), over_rounds(&results[0].1, 99).median());
        let (median, least, most, p99) = (median.median(), p99.percentile(0), p99.percentile(100), p99.median());
        println!(
            "    none lost; delay: median {median:.2} ms, p99 {p99:.2} ms ({least:.2} to {most:.2}), {:.1} times NATS's",
            p99 / of_nats
        );
    }
    for (index, name) in ["nats-server", "Relayer"].iter().enumerate() {
        let (protocol, deployment, (port, _)) = contender(index).await?;
        let (before, mut connections) = (deployment.servers[0].used()?.megabytes, Vec::new());
        for _ in 0..IDLE_CONNECTIONS {
            connections.push(protocol.viewer(port, 0).await?);
        }
        let grown = deployment.servers[0].used()?.megabytes - before;
        println!("  {name}: {:.1} KB for an idle viewer", grown * 1000.0 / IDLE_CONNECTIONS as f64);
    }
    Ok(())
}

pub async fn on_one_listener() -> anyhow::Result<Round> {
    let (protocol, deployment, ports) = contender(1).await?;
    Ok(play(protocol, &deployment, ports).await?.0)
}

fn over_rounds(delays: &[Samples], percent: usize) -> Samples {
    delays.iter().map(|delay| delay.percentile(percent)).collect()
}

/// With the ports for players and for viewers.
async fn contender(index: usize) -> anyhow::Result<(Protocol, Deployment, (u16, u16))> {
    if index == 0 {
        let port = free_port()?;
        let deployment = nats::server(&format!("websocket {{ listen: '127.0.0.1:{port}', no_tls: true }}")).await?;
        return crate::servers::listening(port).await.map(|()| (Protocol::Nats, deployment, (port, port)));
    }
    let deployment = Deployment::relayer(&[]).await?;
    let for_players = deployment.port;
    let deployment = if index == 1 { deployment } else { deployment.with_listener(&[]).await? };
    let ports = (for_players, deployment.port);
    Ok((Protocol::Beacon, deployment, ports))
}

async fn play(
    protocol: Protocol,
    deployment: &Deployment,
    (for_players, for_viewers): (u16, u16),
) -> anyhow::Result<(Round, Samples)> {
    let mut pairs = Vec::new();
    for player in 0..PLAYERS {
        pairs.push((protocol.viewer(for_viewers, player).await?, protocol.connect(for_players).await?));
    }
    let (before, start) = (deployment.used()?, Instant::now());
    let (mut viewers, mut players) = (JoinSet::new(), JoinSet::new());
    for (player, (viewer, (mut answers, mut writer))) in (0..).zip(pairs) {
        viewers.spawn(view(viewer, start));
        players.spawn(async move {
            let mut frame = [MARK, &[0; FRAME_BYTES][MARK.len()..]].concat();
            let sending = async {
                for number in 0..FRAMES_EACH {
                    tokio::time::sleep_until((start + GAP * number + GAP * player / PLAYERS).into()).await;
                    frame[MARK.len()..][..8].copy_from_slice(&start.elapsed().as_secs_f64().to_be_bytes());
                    writer.send(&protocol.publish(player, &frame)).await?;
                }
                anyhow::Ok(())
            };
            let reading = async {
                for _ in (0..FRAMES_EACH).filter(|_| protocol == Protocol::Beacon) {
                    answers.receive().await?;
                }
                Ok(())
            };
            tokio::try_join!(sending, reading).map(drop)?;
            anyhow::Ok((answers, writer))
        });
    }
    let delays = timeout(GAP * FRAMES_EACH * 5, viewers.join_all()).await.context("frames were lost")?;
    let delays: Samples = delays.into_iter().collect::<anyhow::Result<Vec<_>>>()?.into_iter().flatten().collect();
    Ok((Round::since(start, (PLAYERS * FRAMES_EACH) as usize, &before, deployment)?, delays))
}

/// The delay of each frame, in milliseconds.
async fn view((mut reader, _writer): (Reader, Writer), start: Instant) -> anyhow::Result<Vec<f64>> {
    let mut delays = Vec::new();
    while delays.len() < FRAMES_EACH as usize {
        let message = reader.receive().await?;
        for at in memmem::find_iter(message, MARK) {
            let sent = f64::from_be_bytes(*message[at + MARK.len()..].first_chunk().context("a frame was cut")?);
            delays.push((start.elapsed().as_secs_f64() - sent) * 1000.0);
        }
    }
    Ok(delays)
}

impl Protocol {
    async fn connect(self, port: u16) -> anyhow::Result<(Reader, Writer)> {
        let (reader, mut writer) = websocket::connect(port).await?;
        if self == Self::Nats {
            writer.send(b"CONNECT {\"verbose\":false}\r\n").await?;
        }
        Ok((reader, writer))
    }

    /// Returns once its subscription is in force.
    async fn viewer(self, port: u16, player: u32) -> anyhow::Result<(Reader, Writer)> {
        let (mut reader, mut writer) = self.connect(port).await?;
        if self == Self::Nats {
            writer.send(format!("SUB user.{player:03}.model 1\r\nPING\r\n").as_bytes()).await?;
            while memmem::find(reader.receive().await?, b"PONG").is_none() {}
            return Ok((reader, writer));
        }
        for verb in ["POST", "STREAM"] {
            writer.send(&beacon(verb, player, b"")).await?;
            ensure!(memmem::find(reader.receive().await?, b"WARNINGS\x90").is_some(), "{verb} was refused");
        }
        Ok((reader, writer))
    }

    fn publish(self, player: u32, frame: &[u8]) -> Vec<u8> {
        match self {
            Self::Beacon => beacon("PUT", player, frame),
            Self::Nats => {
                [format!("PUB user.{player:03}.model {}\r\n", frame.len()).as_bytes(), frame, b"\r\n"].concat()
            }
        }
    }
}

fn beacon(verb: &str, player: u32, payload: &[u8]) -> Vec<u8> {
    let (name, length) = (format!("{player:03}"), (payload.len() as u16).to_be_bytes());
    let head = [
        &b"\x84\xa4REID\x01\xa4VERB"[..],
        &[0xa0 + verb.len() as u8],
        verb.as_bytes(),
        b"\xa4PATH\x93\xa4user\xa3",
        name.as_bytes(),
    ];
    [&head.concat()[..], b"\xa5model\xa4PAYL\xc5", &length, payload].concat()
}
