//! Migrates a partition from format 1, which Relayer 0.1.0 wrote, to format 2.
//! Elsewhere, only a schedule's runs allow for format 1 (`schedules/include/runs.lua`).
//!
//! Every listener and consumer runs this on each new connection, before it uses the partition. First `lock_out.rs`
//! disconnects any 0.1.0 process. Then the data is converted in place, in small steps. Each step is safe to repeat, and
//! does nothing once the migration is over. So several processes may migrate at once, and after a crash the next one
//! skips what is done. The key `migration` exists for as long as this lasts.
//!
//! Format 2 differs from format 1 in these ways:
//!
//! - Records have numbered fields, where they had positions. `records.rs` converts them.
//! - No key has a TTL. Deadlines are in the sorted set `expiries`.
//! - The hash `attempts` counts the attempts of each job that waits for a retry.
//! - Bytes are counted for each user and lane. Last values and idempotency keys of format 1 name no user, and count for none.
//! - `once:<key>` is `idempotency:<key>`, and `guest_links` is `best_effort_links`.

mod convert;
mod lock_out;
mod records;

use serde::{Deserialize, Serialize};

use super::{
    error::StoreError,
    redis::{
        deployment::Deployment,
        runner::ScriptRunner,
        script::{Done, script},
    },
};

#[derive(Serialize)]
struct Begin {
    partitions: u8,
}

#[derive(Deserialize)]
struct BeginReply {
    is_migrating: bool,
    /// No 0.1.0 process can still be using the partition.
    is_locked_out: bool,
}

script!("migrate/begin.lua": Begin => BeginReply);

#[derive(Serialize)]
struct Finish {}

script!("migrate/finish.lua": Finish => Done);

/// Returns at once if the partition is new, or in format 2 already.
pub async fn run(scripts: &mut ScriptRunner, deployment: &Deployment) -> Result<(), StoreError> {
    let state = scripts.run(&Begin { partitions: deployment.partitions.count }).await?;
    if !state.is_migrating {
        return Ok(());
    }
    let prefix = scripts.prefix.clone();
    tracing::info!(keys = &*prefix, "migrating stored data from format 1 to format 2");
    if !state.is_locked_out {
        lock_out::run(scripts, deployment.timeout).await?;
    }
    let records = convert::keys(scripts).await? + convert::events(scripts).await?;
    scripts.run(&Finish {}).await?;
    tracing::info!(keys = &*prefix, records, "migrated to format 2");
    Ok(())
}
