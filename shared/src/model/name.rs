//! The names that users give to jobs and schedules.

const MAX_LEN: usize = 200;

/// Jobs and schedules have separate names, so one of each may be called the same.
#[derive(Clone, Copy, PartialEq)]
pub enum NameKind {
    Job,
    Schedule,
}

/// A name takes the place of an id in paths. So it cannot be one that clients drop from a path, or that is a path itself.
pub fn check(name: &str, kind: NameKind) -> Result<String, String> {
    if name.is_empty() || name.len() > MAX_LEN || name.contains(char::is_control) {
        return Err(format!("a name has 1 to {MAX_LEN} bytes, and no control character"));
    }
    match (name, kind) {
        ("." | "..", _) | ("cancel" | "causes" | "purge" | "replay", NameKind::Job) => {
            Err(format!("{name} cannot be a name, because it has a meaning in paths"))
        }
        _ => Ok(name.to_owned()),
    }
}
