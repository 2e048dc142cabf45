//! Erases an owner's settings and the alerts about them, which hold their URLs and credentials.

use std::convert::Infallible;

use serde::{Deserialize, Serialize};

use super::PAGE;
use crate::{
    model::{
        erasure::Removed,
        qstash::{Queue, signing::SigningKeys, url_group::UrlGroup},
    },
    store::{
        RecordRefusal, Store, StoreError, UserRecord,
        redis::script::{Done, script},
    },
};

#[derive(Serialize)]
struct ForgetLanes<'a> {
    owner: &'a str,
    is_in_rejections: bool,
    cursor: String,
}

#[derive(Deserialize)]
struct ForgetLanesReply {
    cursor: String,
}

script!("erase/lanes.lua": ForgetLanes<'_> => ForgetLanesReply);

#[derive(Serialize)]
struct ForgetAlerts<'a> {
    owner: &'a str,
}

script!("erase/alerts.lua": ForgetAlerts<'_> => Done);

/// Only the store can refuse a deletion.
fn deletion<T>(result: Result<T, RecordRefusal>) -> Result<(), StoreError> {
    if let Err(RecordRefusal::Store(error)) = result { Err(error) } else { Ok(()) }
}

impl Store {
    pub(super) async fn erase_settings(&self, owner: &str, removed: &mut Removed) -> Result<(), StoreError> {
        loop {
            let addresses = self.list_inbound(Some(owner), "", PAGE).await?;
            for (name, _) in &addresses {
                // The limit on an owner's addresses applies only to a new one, and this makes none.
                deletion(
                    self.change_inbound((name, 0), |old| {
                        Ok::<_, Infallible>(old.filter(|old| old.owner != owner).cloned())
                    })
                    .await,
                )?;
            }
            removed.inbound += addresses.len();
            if addresses.len() < PAGE {
                break;
            }
        }
        let channels: Vec<_> = self.catalog().channels().filter(|channel| channel.owner == owner).cloned().collect();
        for channel in channels {
            let statuses = self.channel_statuses(std::slice::from_ref(&channel)).await?;
            let is_deleted = self.set_channel(Some(&channel), None).await?;
            if is_deleted && channel.outlet.is_poll() {
                removed.buffered_events += statuses.iter().map(|status| status.depth as usize).sum::<usize>();
            }
            // A channel that has changed meanwhile is counted too, so that another pass follows and deletes it.
            removed.channels += 1;
        }
        removed.qstash_settings += self.erase_records::<Queue>(owner).await?
            + self.erase_records::<UrlGroup>(owner).await?
            + self.erase_records::<SigningKeys>(owner).await?;
        self.home().run(&ForgetAlerts { owner }).await?;
        self.forget_lanes_of(owner).await
    }

    async fn erase_records<T: UserRecord>(&self, owner: &str) -> Result<usize, StoreError> {
        let names: Vec<_> = self.records::<T>(owner).await?.into_iter().map(|(name, _)| name).collect();
        for name in &names {
            deletion(self.change_record::<T>((owner, name), |_| Ok(None)).await)?;
        }
        Ok(names.len())
    }

    async fn forget_lanes_of(&self, owner: &str) -> Result<(), StoreError> {
        for client in &self.0.clients {
            for is_in_rejections in [false, true] {
                let mut request = ForgetLanes { owner, is_in_rejections, cursor: "0".to_owned() };
                loop {
                    request.cursor = client.run(&request).await?.cursor;
                    if request.cursor == "0" {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}
