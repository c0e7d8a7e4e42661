//! Suggestions for misspelt names.

/// The valid name that is most like `written`.
pub fn nearest<'a>(written: &str, names: &[&'a str]) -> Option<&'a str> {
    let written: String = written.chars().take(64).flat_map(char::to_lowercase).collect();
    let likeness = |name: &str| {
        strsim::normalized_damerau_levenshtein(&written, name)
            + strsim::sorensen_dice(&written, name)
    };
    names.iter().rev().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}
