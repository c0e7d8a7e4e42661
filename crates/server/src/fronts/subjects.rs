//! Checks the subjects that Envoy and forward auth are told.
//!
//! Both answer another proxy, whose config nobody checks against ours, so a mistake in it must
//! refuse and be seen rather than pass unlimited.

use tokenweir::{Category, InputError, Service, Subjects};

/// Whether adding this to a path leads below it. The parent itself escapes its per-child rules.
pub fn names_a_child(path: &str) -> bool {
    path.split('/').any(|segment| !segment.trim().is_empty())
}

/// Refuses a category that is neither a rule's nor one of the five that may be left unlimited.
pub fn check_category(service: &Service, subjects: &Subjects) -> Result<(), InputError> {
    let name = subjects.category.trim();
    let is_built_in = Category::ALL.iter().any(|known| known.as_str().eq_ignore_ascii_case(name));
    if name.is_empty() || is_built_in || service.has_category(name) {
        return Ok(());
    }
    Err(InputError::new("category", format!("no rule is for the category {name:.60?}")))
}
