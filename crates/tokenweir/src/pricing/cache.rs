//! The tariffs that this thread has used of late.
//!
//! A shared cache would put a lock and a contended reference count in every admission, which
//! together cost more than all the rest of pricing.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use foldhash::fast::FixedState;
use hashbrown::HashTable;
use tokenweir_core::{MAX_NAME_BYTES, Time, is_same_text};

use super::tariff::{Tariff, TariffKey};

/// Callers choose the names, so there is a bound. It also bounds what colliding names can cost.
const TARIFFS_MAX: usize = 1024;

thread_local! {
    static TARIFFS: RefCell<HashTable<Arc<Tariff>>> = const { RefCell::new(HashTable::new()) };
}

#[inline(always)]
pub(super) fn find(edition: u64, key: TariffKey<'_>, now: Time) -> Option<Arc<Tariff>> {
    let hash = hash(key);
    let is_sought = |tariff: &Arc<Tariff>| {
        tariff.edition == edition && tariff.period.contains(&now) && is_same(tariff.key(), key)
    };
    // A thread that is ending has no cache any more.
    TARIFFS.try_with(|tariffs| tariffs.borrow().find(hash, is_sought).cloned()).ok()?
}

pub(super) fn keep(tariff: &Arc<Tariff>, now: Time) {
    if tariff.key().names().iter().any(|name| name.len() > MAX_NAME_BYTES) {
        return;
    }
    let _ = TARIFFS.try_with(|tariffs| {
        let mut tariffs = tariffs.borrow_mut();
        let key = tariff.key();
        let has_ended = |old: &Arc<Tariff>| old.period.end <= now;
        let is_replaced = |old: &Arc<Tariff>| {
            old.edition == tariff.edition && is_same(old.key(), key) && has_ended(old)
        };
        // Old tariffs keep old prices alive, so they all go once one is found to have ended.
        if tariffs.find(hash(key), is_replaced).is_some() {
            tariffs.retain(|old| !has_ended(old));
        }
        if tariffs.len() == TARIFFS_MAX {
            tariffs.clear();
        }
        tariffs.insert_unique(hash(key), Arc::clone(tariff), |tariff| hash(tariff.key()));
    });
}

#[inline(always)]
fn hash(key: TariffKey<'_>) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    hasher.write(key.model.as_bytes());
    hasher.finish()
}

#[inline(always)]
fn is_same(ours: TariffKey<'_>, theirs: TariffKey<'_>) -> bool {
    is_same_text(ours.model, theirs.model)
        && is_same_text(ours.provider, theirs.provider)
        && is_same_text(ours.served, theirs.served)
        && is_same_text(ours.tier, theirs.tier)
}
