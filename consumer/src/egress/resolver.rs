use std::{net::SocketAddr, sync::Arc};

use relayer_shared::job::Mode;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::Guard;

/// Gives the HTTP client only the addresses that the guard permits.
#[derive(Clone)]
pub struct GuardedResolver {
    pub guard: Arc<Guard>,
    pub mode: Mode,
    /// A resolver is not told the port, so a port that one of our stores uses gets a resolver of its own.
    pub store_port: Option<u16>,
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let Self { guard, mode, store_port } = self.clone();
        Box::pin(async move {
            let stores = guard.store_addresses(store_port).await;
            let mut permitted: Vec<SocketAddr> = Vec::new();
            let mut refusal = None;
            for address in tokio::net::lookup_host((name.as_str(), 0)).await? {
                match guard.check(mode, name.as_str(), address.ip(), &stores) {
                    Ok(()) => permitted.push(address),
                    Err(blocked) => refusal = Some(blocked),
                }
            }
            match refusal {
                Some(blocked) if permitted.is_empty() => Err(blocked.into()),
                _ => Ok(Box::new(permitted.into_iter()) as Addrs),
            }
        })
    }
}
