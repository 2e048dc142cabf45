//! HTTP clients that reach only what the egress guard permits.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, ensure};
use relayer_shared::job::Mode;
use reqwest::Client;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use url::{Host, Url};

use crate::{
    egress::{Guard, GuardedResolver},
    failure::Failure,
};

/// Reusing a connection just as its server closes it fails a healthy request, and some close after two seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MOST_RESPONSE_HEADERS: usize = 256;

pub struct Clients {
    guard: Arc<Guard>,
    tls: ClientConfig,
    /// Each has its own pool, so a job never gets a connection that was opened under other rules.
    by_rules: Mutex<HashMap<(Mode, Option<u16>), Client>>,
}

impl Clients {
    pub fn new(guard: Guard, ca_file: Option<&Path>) -> anyhow::Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if let Some(path) = ca_file {
            add_roots(&mut roots, path).with_context(|| format!("cannot use --ca-file {}", path.display()))?;
        }
        if roots.is_empty() {
            tracing::warn!(
                "this system has no CA certificates, so HTTPS targets will fail; install them or set --ca-file"
            );
        }
        let tls = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let tls = tls.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth();
        Ok(Self { guard: Arc::new(guard), tls, by_rules: Mutex::default() })
    }

    pub async fn for_target(&self, mode: Mode, url: &Url) -> Result<Client, Failure> {
        let store_port = url.port_or_known_default().filter(|port| self.guard.is_store_port(*port));
        // The client does not ask its resolver about a literal address.
        let literal = match url.host() {
            Some(Host::Ipv4(address)) => Some(address.into()),
            Some(Host::Ipv6(address)) => Some(address.into()),
            _ => None,
        };
        if let Some(address) = literal {
            let stores = self.guard.store_addresses(store_port).await;
            self.guard.check(mode, url.host_str().unwrap_or_default(), address, &stores)?;
        }

        let mut by_rules = self.by_rules.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = by_rules.get(&(mode, store_port)) {
            return Ok(client.clone());
        }
        let client = self.build(GuardedResolver { guard: self.guard.clone(), mode, store_port })?;
        by_rules.insert((mode, store_port), client.clone());
        Ok(client)
    }

    fn build(&self, resolver: GuardedResolver) -> reqwest::Result<Client> {
        Client::builder()
            .tls_backend_preconfigured(self.tls.clone())
            .dns_resolver(resolver)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .no_proxy()
            .no_decompression()
            .http1_only()
            .http1_max_headers(MOST_RESPONSE_HEADERS)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build()
    }
}

fn add_roots(roots: &mut RootCertStore, path: &Path) -> anyhow::Result<()> {
    let before = roots.len();
    for certificate in CertificateDer::pem_file_iter(path)? {
        roots.add(certificate?)?;
    }
    ensure!(roots.len() > before, "it holds no PEM certificate");
    Ok(())
}
