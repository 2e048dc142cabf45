//! The connection to MongoDB, which the history's writer and reader both use.

use std::time::Duration;

use anyhow::anyhow;
use mongodb::{
    Client, Collection,
    bson::RawDocumentBuf,
    options::{Acknowledgment, ClientOptions, ConnectionString, ServerAddress},
};
use relayer_shared::{codec::units::Size, runtime::secret::check_url_password, store::Documents};
use tokio::{sync::OnceCell, time::timeout};

use crate::Settings;

/// By default, the driver would wait 30 seconds for a server that is unavailable.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const DEFAULT_PORT: u16 = 27017;

pub struct Database {
    url: ConnectionString,
    settings: Settings,
    /// The client is created on first use, since a `mongodb+srv://` URL needs a DNS look-up, and relaying must be able
    /// to start even if that fails.
    collections: OnceCell<Collections>,
}

pub(super) struct Collections {
    pub states: Collection<RawDocumentBuf>,
    pub errors: Collection<RawDocumentBuf>,
}

impl Database {
    /// Returns `None` if `--mongo-url` is not set.
    pub fn new(settings: &Settings) -> anyhow::Result<Option<Self>> {
        let Some(url) = &settings.mongo_url else { return Ok(None) };
        check_url_password(url.expose()).map_err(|hint| anyhow!("invalid --mongo-url: {hint}"))?;
        // The driver's error is discarded, because it may quote the password.
        let url = ConnectionString::parse(url.expose()).map_err(|_| {
            anyhow!(
                "--mongo-url must read mongodb://[user:password@]host[:port][/database][?options] or mongodb+srv://..., \
                 with special characters percent-encoded and only options that MongoDB knows"
            )
        })?;
        Ok(Some(Self { url, settings: settings.clone(), collections: OnceCell::new() }))
    }

    /// The overflow is in the same database. It has connections of its own, so that the history cannot hold it up.
    pub fn overflow(&self) -> Documents {
        Documents::new(self.url.clone(), self.settings.disk_reserve.clone())
    }

    /// Fails if a write could take disk space that Redis needs.
    pub(super) fn check_disk(&self) -> anyhow::Result<()> {
        self.settings.disk_reserve.as_ref().map_or(Ok(()), |reserve| reserve.check()).map_err(anyhow::Error::msg)
    }

    /// The hosts and ports that the URL leads to, or `None` if they cannot be looked up now. A Unix socket has none.
    pub async fn addresses(&self) -> Option<Vec<(String, u16)>> {
        let options = timeout(CONNECT_TIMEOUT, ClientOptions::parse(self.url.clone())).await;
        let hosts = options.ok()?.ok()?.hosts;
        let address = |host| match host {
            ServerAddress::Tcp { host, port } => Some((host, port.unwrap_or(DEFAULT_PORT))),
            _ => None,
        };
        Some(hosts.into_iter().filter_map(address).collect())
    }

    /// Asks the server for its version, which also shows that it answers and accepts our credentials.
    pub async fn version(&self) -> anyhow::Result<String> {
        let ask = async {
            let admin = self.collections().await?.states.client().database("admin");
            admin.run_command(mongodb::bson::doc! {"buildInfo": 1}).await
        };
        let info = ask
            .await
            .map_err(|error| anyhow!("{}", error.kind.to_string().split(". Topology").next().unwrap_or_default()))?;
        Ok(info.get_str("version")?.to_owned())
    }

    /// The free space on the server's disk, unless the server is unavailable or does not say.
    pub async fn free_disk(&self) -> Option<Size> {
        let states = &self.collections().await.ok()?.states;
        let database = states.client().database(&states.namespace().db);
        let stats =
            timeout(CONNECT_TIMEOUT, database.run_command(mongodb::bson::doc! {"dbStats": 1})).await.ok()?.ok()?;
        let bytes = |field| stats.get_f64(field).ok().or_else(|| Some(stats.get_i64(field).ok()? as f64));
        let total = bytes("fsTotalSize").filter(|total| *total > 0.0)?;
        Some(Size((total - bytes("fsUsedSize")?) as usize))
    }

    /// Drops the whole connection pool. If one connection has stalled, the others probably have too.
    pub(super) fn disconnect(&mut self) {
        self.collections.take();
    }

    pub(super) async fn collections(&self) -> mongodb::error::Result<&Collections> {
        let connect = async || {
            let mut options = ClientOptions::parse(self.url.clone()).await?;
            options.server_selection_timeout.get_or_insert(CONNECT_TIMEOUT);
            options.app_name.get_or_insert_with(|| "relayer".to_owned());
            // Redis forgets an event once we confirm it, so by then it must survive a crash or a failover of MongoDB.
            let concern = options.write_concern.get_or_insert_default();
            concern.journal.get_or_insert(true);
            concern.w.get_or_insert(Acknowledgment::Majority);
            let client = Client::with_options(options)?;
            let database = client.default_database().unwrap_or_else(|| client.database("relayer"));
            let Settings { mongo_states, mongo_errors, .. } = &self.settings;
            Ok(Collections { states: database.collection(mongo_states), errors: database.collection(mongo_errors) })
        };
        self.collections.get_or_try_init(connect).await
    }
}
