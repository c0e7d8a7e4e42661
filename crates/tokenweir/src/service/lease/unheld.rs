//! Leases that hold nothing. No instance keeps them, and they exist so that history hears of the usage.

use std::sync::Arc;

use tokenweir_core::{Refusal, Subjects, Time, Usage};

use super::Lease;
use super::claim::{Claim, Kind, MAX_CLAIMS};
use super::token::{NO_HOLDER, Signer};
use crate::events::{Charge, Ending, Origin};
use crate::pricing::Bill;
use crate::service::Service;
use crate::service::engine::State;

impl State {
    pub(super) fn unheld_lease(
        &mut self,
        subjects: Subjects<'_>,
        estimate: Usage,
        ends_at: Time,
        now: Time,
    ) -> (Lease, Arc<Signer>) {
        let lease = Lease {
            number: self.leases.next_number(),
            holder: NO_HOLDER,
            began_at: now,
            first_end: ends_at,
            abandoned: estimate,
            subjects: subjects.into(),
        };
        (lease, Arc::clone(&self.leases.signer))
    }

    pub(super) fn claim_of_unheld(
        &self,
        lease: &Lease,
        bill: &Bill<'_>,
        source: &'static str,
        now: Time,
    ) -> Claim {
        let origin = Origin::unreserved(source, lease.began_at);
        let event = self.leases.event(|| Charge {
            earlier_estimate: lease.abandoned,
            ..Charge::new(origin, lease.subjects(), bill, Ending::SettledUnheld, now)
        });
        Claim::of_lease(lease.clone(), Kind::Once, bill.usage, event, now)
    }
}

impl Service {
    /// No cap waits for this usage, so the caller does not wait for the store's word on it.
    pub(super) fn settle_unheld(&self, lease: &Lease, bill: &Bill<'_>) -> Result<bool, Refusal> {
        self.parts.engine.with_state(|state, now| {
            state.check_running(now)?;
            if state.leases.claims.len() >= MAX_CLAIMS {
                return Err(Refusal::StoreOutage);
            }
            state.push_claim(state.claim_of_unheld(lease, bill, self.source, now), now);
            Ok(true)
        })
    }
}
