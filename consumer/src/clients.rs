//! HTTP clients that reach only what the egress guard permits.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use relayer_shared::{job::Mode, tls};
use reqwest::Client;
use rustls::ClientConfig;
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
        let tls = tls::client_config(ca_file)?;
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
