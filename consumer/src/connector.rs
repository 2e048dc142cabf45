//! Opens connections, to nothing that the egress guard forbids.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{
    Request, Uri,
    header::{HOST, PROXY_AUTHORIZATION},
};
use http_body_util::Empty;
use hyper::client::conn::http1;
use hyper_util::{
    client::legacy::connect::{HttpConnector, dns::Name},
    rt::TokioIo,
};
use relayer_shared::{
    job::{Job, Mode},
    store::CorruptRecord,
    tls::Trust,
};
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use tower_service::Service;
use url::Url;

use crate::{
    connection::{Connection, Stream},
    egress::{Blocked, Guard},
    failure::Failure,
    outgoing::basic_credentials,
};

pub struct Connector {
    guard: Guard,
    trust: Trust,
    tls: TlsConnector,
    /// The operator's, for all jobs.
    proxy: Option<Url>,
}

/// All that a connection was opened under. A job shares one only with jobs that agree on it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    /// A scheme, a host and maybe a port.
    origin: String,
    mode: Mode,
    pub proxy: Option<Box<Proxy>>,
    server_cert: Option<Bytes>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Proxy {
    pub url: Url,
    is_operators: bool,
}

fn parse(url: &str) -> Result<Url, Failure> {
    Ok(url.parse().map_err(|_| CorruptRecord)?)
}

impl Connector {
    pub fn new(guard: Guard, trust: Trust, proxy: Option<Url>) -> anyhow::Result<Self> {
        Ok(Self { guard, tls: Arc::new(trust.clone().client_config(None)?).into(), trust, proxy })
    }

    pub async fn route(&self, job: &Job, origin: String) -> Result<Route, Failure> {
        let extras = job.policy.extras();
        let proxy = match (&extras.proxy, &self.proxy) {
            (Some(_), Some(_)) if !job.signer.is_admin => return Err(Blocked::OtherProxy.into()),
            (Some(named), _) => Some(Proxy { url: parse(named)?, is_operators: false }),
            (None, proxy) => proxy.clone().map(|url| Proxy { url, is_operators: true }),
        };
        // For each job, since a proxy may look the name up again on the same connection.
        if proxy.is_some() {
            Box::pin(self.guard.check_behind_proxy(job.mode, &parse(&origin)?)).await?;
        }
        Ok(Route { origin, mode: job.mode, proxy: proxy.map(Box::new), server_cert: extras.server_cert.clone() })
    }

    pub async fn connect(&self, route: &Route) -> Result<Connection, Failure> {
        let target = parse(&route.origin)?;
        let stream = match route.proxy.as_deref() {
            None => dial(self.guard.resolve(route.mode, &target).await?).await?,
            Some(Proxy { url, is_operators }) => {
                let addresses =
                    if *is_operators { Guard::look_up(url).await } else { self.guard.resolve(route.mode, url).await };
                let stream = secure(&self.tls, url, dial(addresses?).await?).await?;
                if target.scheme() == "https" { tunnel(stream, url, &target).await? } else { stream }
            }
        };
        let tls = match &route.server_cert {
            None => self.tls.clone(),
            Some(pem) => {
                let config = self.trust.clone().and(pem).and_then(|trust| trust.client_config(None));
                Arc::new(config.map_err(|_| CorruptRecord)?).into()
            }
        };
        Ok(Connection::over(secure(&tls, &target, stream).await?).await?)
    }
}

/// Answers any name with addresses that have been checked, so that the connector can race them.
#[derive(Clone)]
struct Resolved(Vec<SocketAddr>);

impl Service<Name> for Resolved {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Name) -> Self::Future {
        ready(Ok(self.0.clone().into_iter()))
    }
}

async fn dial(addresses: Vec<SocketAddr>) -> Result<Box<dyn Stream>, Failure> {
    let port = addresses.first().map_or(0, SocketAddr::port);
    let mut connector = HttpConnector::new_with_resolver(Resolved(addresses));
    connector.set_nodelay(true);
    let stream = connector.call(format!("http://resolved:{port}").parse::<Uri>().map_err(|_| CorruptRecord)?).await;
    Ok(Box::new(stream.map_err(|error| Failure::at("connect", &error))?.into_inner()))
}

/// Adds TLS if the URL has it.
async fn secure(tls: &TlsConnector, url: &Url, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>, Failure> {
    if url.scheme() != "https" {
        return Ok(stream);
    }
    let name = ServerName::try_from(url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned());
    let name = name.map_err(|_| Failure::Final("CERT_WRONG_HOST(tls)".to_owned()))?;
    Ok(Box::new(tls.connect(name, stream).await.map_err(|error| Failure::at("connect", &error))?))
}

async fn tunnel(stream: Box<dyn Stream>, proxy: &Url, target: &Url) -> Result<Box<dyn Stream>, Failure> {
    let address =
        format!("{}:{}", target.host_str().unwrap_or_default(), target.port_or_known_default().unwrap_or(443));
    let mut request = Request::connect(&address).header(HOST, &address);
    if let Some(credentials) = basic_credentials(proxy.as_str()) {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(|_| CorruptRecord)?;
    let (mut sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
    let opening = async {
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(Failure::Transport("ECONNREFUSED(proxy)".to_owned()));
        }
        Ok(hyper::upgrade::on(response).await?)
    };
    let (opened, ()) = tokio::try_join!(biased; opening, async { Ok(driver.with_upgrades().await?) })?;
    Ok(Box::new(TokioIo::new(opened)))
}
