//! Ends the lease of a call that no provider has served.
//!
//! Its request is given back by whichever instance wins the lease's claim, and so only once.

use tokenweir_core::{Refusal, Time};

use super::Lease;
use super::claim::Claim;
use super::token::NO_HOLDER;
use crate::pricing::Bill;
use crate::service::Service;
use crate::service::engine::State;

impl Service {
    /// Like [`settle_lease`](Self::settle_lease) with no usage, for a call that no provider has
    /// served. Rates still count its request, and the budgets of its path and its caller get one back.
    pub async fn release_lease_unserved(&self, lease: &Lease) -> Result<bool, Refusal> {
        if lease.holder != NO_HOLDER && self.is_too_old_to_claim(lease) {
            return self.settle_lease(lease, Bill::default()).await;
        }
        let receiver = self.parts.engine.with_state(|state, now| {
            state.check_running(now)?;
            let claim = state.claim_of_unserved(lease, self.source, now);
            state.push_deferred(claim.unserved(lease.began_at), now)
        })?;
        Ok(self.parts.claims.outcome(receiver).await)
    }
}

impl State {
    fn claim_of_unserved(&mut self, lease: &Lease, source: &'static str, now: Time) -> Claim {
        let nothing = Bill::default();
        if lease.holder == NO_HOLDER {
            return self.claim_of_unheld(lease, &nothing, source, now);
        }
        let of_open = self.close_lease(lease.number, Some(&nothing), now);
        of_open.unwrap_or_else(|| self.claim_of_settle(lease, &nothing, source, now))
    }
}
