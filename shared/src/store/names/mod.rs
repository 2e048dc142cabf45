//! The names that users give to jobs and schedules. `queue/enqueue_named.lua` gives a name, and replaces what had it in
//! the same partition. `replace.rs` does that in the other partitions, and `find.rs` looks a name up.

pub mod find;
pub mod replace;

use crate::model::name::NameKind;

/// A name as the field of the hash `names`.
pub(super) fn field_of(owner: &str, kind: NameKind, name: &str) -> String {
    match kind {
        NameKind::Job => format!("{owner}/jobs/{name}"),
        NameKind::Schedule => format!("{owner}/schedules/{name}"),
    }
}
