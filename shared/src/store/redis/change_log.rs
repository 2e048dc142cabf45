//! A position in the changes to records that every process keeps a copy of. See `include/change_log.lua`.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// The generation changes when a process can no longer catch up from its version, and must read everything again.
    pub(in crate::store) generation: u64,
    changes: u64,
}
