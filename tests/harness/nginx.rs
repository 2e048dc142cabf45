use tempfile::TempDir;
use tokio::net::TcpStream;

use super::{Process, until};

/// A reverse proxy for one test.
pub struct Nginx {
    _process: Process,
    _data: TempDir,
}

impl Nginx {
    /// `config` is what goes into the `http` block, and must listen on `address`.
    pub async fn start(address: &str, config: &str) -> Self {
        let data = TempDir::new().unwrap();
        let folder = data.path().to_str().unwrap();
        let paths =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path {kind};"));
        // As one process, it leaves no worker behind when it is killed.
        let whole = format!(
            "daemon off; master_process off; pid pid; error_log stderr; events {{}} http {{ access_log off; {} {config} }}",
            paths.concat()
        );
        std::fs::write(data.path().join("config"), whole).unwrap();
        let process = Process::spawn("nginx", &["-e", "stderr", "-p", folder, "-c", "config"]);
        until("nginx listens", async || TcpStream::connect(address).await.is_ok()).await;
        Self { _process: process, _data: data }
    }

    /// With the config in the manual, which serves the listener at `upstream` under `/relayer`.
    pub async fn as_documented(address: &str, upstream: &str) -> Self {
        let config = documented_config();
        Self::start(
            address,
            &config.replace("listen 80", &format!("listen {address}")).replace("127.0.0.1:3001", upstream),
        )
        .await
    }

    /// The same over TLS, with the listeners taking turns.
    pub async fn with_tls(address: &str, [first, second]: [&str; 2]) -> Self {
        // nginx reads these files once, before it listens.
        let folder = TempDir::new().unwrap();
        let [certificate, key] = super::Identity::new().write_to(folder.path());
        let files = format!("ssl_certificate {certificate}; ssl_certificate_key {key}");
        let config = documented_config()
            .replace("listen 80", &format!("listen {address} ssl; {files}"))
            .replace("127.0.0.1:3001", "listeners");
        Self::start(address, &format!("upstream listeners {{ server {first}; server {second}; }} {config}")).await
    }
}

fn documented_config() -> &'static str {
    let page = include_str!("../../docs/guides/production.md");
    page.split("```nginx").nth(1).unwrap().split("```").next().unwrap()
}
