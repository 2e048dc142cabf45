//! HTTP clients that reach only what the egress guard permits.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use bytes::Bytes;
use relayer_shared::{
    job::{Job, Mode},
    store::CorruptRecord,
    tls::Trust,
};
use reqwest::Client;
use url::Url;

use crate::{
    egress::{Blocked, Guard, GuardedResolver},
    failure::Failure,
};

/// Reusing a connection just as its server closes it fails a healthy request, and some close after two seconds.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MOST_RESPONSE_HEADERS: usize = 256;
/// Each proxy and certificate that a caller names needs a client. Past this many, all are made anew.
const MOST_CLIENTS: usize = 128;

pub struct Clients {
    guard: Arc<Guard>,
    trust: Trust,
    /// The operator's, for all jobs.
    proxy: Option<Url>,
    /// Each has its own pool, so a job never gets a connection that was opened under other rules.
    by_rules: Mutex<HashMap<Rules, Client>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Rules {
    mode: Mode,
    route: Route,
    /// The port that it connects to, if one of our stores uses that.
    store_port: Option<u16>,
    server_cert: Option<Bytes>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Route {
    Direct,
    CallersProxy(Url),
    OperatorsProxy(Url),
}

impl Clients {
    pub fn new(guard: Guard, trust: Trust, proxy: Option<Url>) -> Self {
        Self { guard: Arc::new(guard), trust, proxy, by_rules: Mutex::default() }
    }

    pub async fn for_job(&self, job: &Job, target: &Url) -> Result<Client, Failure> {
        let extras = job.policy.extras();
        let route = match (&extras.proxy, &self.proxy) {
            (Some(_), Some(_)) if !job.signer.is_admin => return Err(Blocked::OtherProxy.into()),
            (Some(named), _) => {
                Route::CallersProxy(named.parse().map_err(|_| Failure::Final(CorruptRecord.to_string()))?)
            }
            (None, Some(proxy)) => Route::OperatorsProxy(proxy.clone()),
            (None, None) => Route::Direct,
        };
        if route != Route::Direct {
            Box::pin(self.guard.check_behind_proxy(job.mode, target)).await?;
        }
        let store_port = match &route {
            Route::Direct => self.guard.check_literal(job.mode, target).await?,
            Route::CallersProxy(proxy) => self.guard.check_literal(job.mode, proxy).await?,
            Route::OperatorsProxy(_) => None,
        };

        let rules = Rules { mode: job.mode, route, store_port, server_cert: extras.server_cert.clone() };
        let mut by_rules = self.by_rules.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = by_rules.get(&rules) {
            return Ok(client.clone());
        }
        if by_rules.len() >= MOST_CLIENTS {
            by_rules.clear();
        }
        let client = self.build(&rules).map_err(|_| Failure::Final("EINVAL(request)".to_owned()))?;
        by_rules.insert(rules, client.clone());
        Ok(client)
    }

    fn build(&self, Rules { mode, route, store_port, server_cert }: &Rules) -> anyhow::Result<Client> {
        let trust = server_cert.iter().try_fold(self.trust.clone(), |trust, pem| trust.and(pem))?;
        let builder = Client::builder()
            .tls_backend_preconfigured(trust.client_config(None)?)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .no_proxy()
            .no_decompression()
            .http1_only()
            .http1_max_headers(MOST_RESPONSE_HEADERS)
            .pool_idle_timeout(IDLE_TIMEOUT);
        let resolver = GuardedResolver { guard: self.guard.clone(), mode: *mode, store_port: *store_port };
        let builder = match route {
            Route::Direct => builder.dns_resolver(resolver),
            Route::CallersProxy(proxy) => builder.dns_resolver(resolver).proxy(reqwest::Proxy::all(proxy.as_str())?),
            Route::OperatorsProxy(proxy) => builder.proxy(reqwest::Proxy::all(proxy.as_str())?),
        };
        Ok(builder.build()?)
    }
}
