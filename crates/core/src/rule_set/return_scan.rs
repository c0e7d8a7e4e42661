//! Leaves it to a scan of the store to return an override's counts, if memory lacks some of them.
//!
//! A basis has no room for so many children. So one instance moves each count in its own rows: it
//! charges the template and refunds the override. No handover is made meanwhile, or a count could
//! move both ways.

use super::{Pair, Proposal};
use crate::counters::{Counters, ReturnScan};
use crate::rules::matching::RuleHandle;

/// Asks for a scan if the override `has_to_return` counts that memory lacks. Returns whether its
/// handover must wait for that.
pub(super) fn propose(
    own: RuleHandle,
    has_to_return: bool,
    pairs: &[Pair],
    counters: &mut Counters,
    proposal: &mut Proposal,
) -> bool {
    let entry = counters.entry(own);
    let (id, carryover) = (entry.written.id(), &entry.state.basis.carryover);
    let is_past_memory = entry.written.is_keyed() && !counters.is_whole(own);
    match carryover.return_scan {
        Some(_) if !has_to_return => {
            proposal.basis_of(own, counters).carryover.return_scan = None;
            return false;
        }
        Some(ReturnScan::Due) if carryover.awaits_backfill => return true,
        // The last scan broke off.
        Some(ReturnScan::Due) => {}
        None if has_to_return && is_past_memory => return_known(pairs, counters, proposal),
        Some(ReturnScan::Done) | None => return false,
    }
    proposal.basis_of(own, counters).carryover.return_scan = Some(ReturnScan::Due);
    proposal.with_stored_children.push(id);
    true
}

/// The children that are in memory need not wait.
fn return_known(pairs: &[Pair], counters: &mut Counters, proposal: &mut Proposal) {
    for pair in pairs {
        if pair.is_own_known(counters) && pair.return_counts(counters, proposal).is_some() {
            pair.reset_own(counters, proposal);
        }
    }
}
