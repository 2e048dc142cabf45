use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Api, Headers, until};

/// Callers that keep relaying through any fault, and note what was accepted.
pub struct Load {
    accepted: Arc<Mutex<HashSet<String>>>,
    callers: JoinSet<()>,
    stop: CancellationToken,
}

impl Load {
    const MOST_PER_CALLER: usize = 20_000;

    pub fn start(api: &Api, headers: Headers) -> Self {
        let mut load = Self { accepted: Arc::default(), callers: JoinSet::new(), stop: Default::default() };
        for _ in 0..8 {
            let (api, accepted, stop) = (api.clone(), load.accepted.clone(), load.stop.clone());
            let headers: Vec<(String, String)> =
                headers.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
            load.callers.spawn(async move {
                let headers: Vec<_> = headers.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
                for _ in (0..Self::MOST_PER_CALLER).take_while(|_| !stop.is_cancelled()) {
                    match api.try_send("POST", "/", &headers, "load").await {
                        Ok(reply) if reply.status == 200 => drop(accepted.lock().unwrap().insert(reply.id())),
                        _ => tokio::time::sleep(Duration::from_millis(10)).await,
                    }
                }
            });
        }
        load
    }

    pub async fn accepts(&self, more: usize) {
        let goal = self.accepted.lock().unwrap().len() + more;
        until("more is accepted", async || self.accepted.lock().unwrap().len() >= goal).await;
    }

    pub async fn stop(self) -> HashSet<String> {
        self.stop.cancel();
        self.callers.join_all().await;
        self.accepted.lock().unwrap().clone()
    }
}
