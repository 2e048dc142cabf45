use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use relayer_listener::Listener;
use relayer_shared::{job::Mode, mask::Mask, settings::Settings, units::Size};
use tokio_util::sync::CancellationToken;

use crate::{
    Process,
    config::{self, Tables},
    private_server::{DataDir, redis},
    signals,
    terminal::{self, quoted},
};

#[derive(clap::Args)]
pub struct Up {
    /// The folder that holds the private Redis's data
    #[arg(long, default_value = "relayer-data", value_name = "PATH")]
    data_dir: PathBuf,

    /// The private Redis's memory limit. Relays are refused from three quarters of it
    #[arg(long, default_value = "1GiB", value_name = "SIZE", value_parser = Size::between(Size::mib(8), Size(usize::MAX)))]
    max_memory: Size,

    #[command(flatten)]
    shared: Settings,
    #[command(flatten)]
    listener: relayer_listener::Settings,
    #[command(flatten)]
    consumer: relayer_consumer::Settings,
    #[command(flatten)]
    pub process: Process,
}

impl Up {
    pub async fn run(&self, tables: Tables) -> anyhow::Result<()> {
        let stopping = signals::stopping()?;
        // Before the port, so that a second `relayer up` is told about the folder, the graver clash.
        let folder = self.shared.redis_url.is_none().then(|| DataDir::lock(&self.data_dir)).transpose()?;
        let listener = Listener::bind(self.listener.clone(), tables.users)?;
        let Some(folder) = folder else { return self.serve(listener, &self.shared, stopping).await };

        let Some(started) = stopping.run_until_cancelled(redis::start(&folder, self.max_memory)).await else {
            return Ok(());
        };
        let (redis, url) = started?;
        let shared = Settings { redis_url: Some(url.into()), ..self.shared.clone() };
        let served = self.serve(listener, &shared, stopping).await;
        redis.stop().await;
        served
    }

    async fn serve(&self, listener: Listener, shared: &Settings, stopping: CancellationToken) -> anyhow::Result<()> {
        let welcome = self.welcome(listener.address()?, listener.mode(), shared);
        // The consumer takes its share of open files first.
        let consuming = relayer_consumer::start(self.consumer.clone(), shared, stopping.clone()).await?;
        let listening = listener.start(shared, stopping).await?;
        terminal::print(&welcome);
        tokio::try_join!(tokio::spawn(consuming), tokio::spawn(listening))?;
        Ok(())
    }

    fn welcome(&self, mut address: SocketAddr, mode: Mode, shared: &Settings) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let url = format!("http://{address}");
        // Shared mode keeps jobs away from this machine.
        let target = if mode == Mode::Local { format!("{url}/healthz") } else { "https://example.com/".to_owned() };
        let (condition, token) = match mode {
            Mode::Shared if !self.listener.allow_anonymous => {
                (", with your token in RELAYER_TOKEN", r#" -H "X-Relayer-Token: $RELAYER_TOKEN""#)
            }
            _ => ("", ""),
        };
        format!(
            "\nRelayer is up at {url}\n\n\
             Relay a request{condition}:\n  \
             curl{token} -H 'X-Relayer-Host: {target}' -H 'X-Relayer-Persistence: BODY' {}\n\
             Read its result:\n  curl{token} '{url}/response/<id>?wait=10s'\n\
             Add a consumer:\n  {}\n",
            quoted(&url),
            consumer_command(shared),
        )
    }
}

/// A consumer with this one's settings, since one with another lease or allow list would treat jobs differently.
fn consumer_command(shared: &Settings) -> String {
    let beside_us = std::env::current_exe().ok().map(|program| program.with_file_name("relayer-consumer"));
    let program =
        beside_us.filter(|path| path.exists()).map_or("relayer-consumer".into(), |path| path.display().to_string());
    let mut words = vec![program, "--redis-url".to_owned(), Mask::default().url(shared.redis_url()).into_owned()];
    words.extend(config::typed_flags::<super::consumer::Consumer>(&["redis_url"]));
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}
