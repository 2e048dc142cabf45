//! Finds the known name that a mistyped one was probably meant to be, for use in error messages.

/// The known name that takes the fewest edits to reach from `typed`.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Edit distance is quadratic, and no known name is this long.
    let typed: String = typed.chars().take(64).collect();
    known.into_iter().min_by_key(|name| strsim::osa_distance(&typed, &name.to_ascii_lowercase()))
}

/// The nearest name, if `typed` is close enough to be a typing mistake for it.
pub fn likely_meant<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    nearest(typed, known).filter(|name| strsim::osa_distance(typed, &name.to_ascii_lowercase()) <= 1 + name.len() / 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_names_capitals_do_not_count_as_mistakes() {
        assert_eq!(likely_meant("queuenam", ["queueName", "parallelism"]), Some("queueName"));
        assert_eq!(likely_meant("queue", ["queueName", "parallelism"]), None);
    }
}
