//! What every back end does about format versions and records that it cannot read.

use std::fmt::Display;

use super::StoreError;

/// Returns the migrations that a store at version `found` lacks. Version 0 is an empty store.
pub(super) fn pending<T>(migrations: &[T], found: u64) -> Result<&[T], StoreError> {
    let pending = usize::try_from(found).ok().and_then(|applied| migrations.get(applied..));
    pending.ok_or(StoreError::TooNew { found, supported: migrations.len() as u64 })
}

/// Reports a record that could not be decoded, so that the caller can go on without it.
pub(super) fn readable<T>(kind: &str, decoded: Result<T, impl Display>) -> Option<T> {
    decoded.inspect_err(|cause| tracing::warn!(%cause, "skipped an unreadable {kind}")).ok()
}

/// The log is the exception to skipping: without one of its entries, rules would silently vanish.
pub(super) fn damaged_log(cause: impl Display) -> StoreError {
    StoreError::Damaged(format!("an entry of the rule log cannot be read: {cause}"))
}

pub(super) fn damaged_version(cause: impl Display) -> StoreError {
    StoreError::Damaged(format!("its format version cannot be read: {cause}"))
}
