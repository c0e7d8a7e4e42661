//! Reservations that another process holds, and may settle through any instance.
//!
//! The instance that admitted a request keeps its slots and hold. Whichever instance is told of the
//! usage charges it, if it is the first to put the lease's number in the store.

mod claim;
mod claims;
mod mail;
mod once;
mod open;
mod token;
mod unheld;
mod unserved;

use std::sync::Arc;
use std::time::Duration;

use tokenweir_core::{Health, Length, OwnedSubjects, RefundTo, Refusal, Request, Subjects, Usage};

use super::{Reservation, Service, random};
use crate::pricing::Bill;
pub(super) use claims::Claims;
use open::OpenLease;
pub(super) use open::{Leases, Notice, Outgoing};
pub use token::Lease;
use token::NO_HOLDER;

/// The longest that a lease can be given or renewed for.
pub const MAX_LEASE: Duration = Duration::from_hours(24);
/// The document that holds the key by which every instance signs leases.
pub(super) const SECRET: &str = "lease_secret";
/// How long after a lease's end a settle can still be told from a repeated one.
const LATE_SETTLE_WINDOW: Length = Length::HOUR;
const TOO_MANY: Refusal = Refusal::Overloaded("too many reservations are open on this instance");

pub(super) fn new_secret() -> Arc<str> {
    [(); 5].map(|()| format!("{:013x}", random())).concat().into()
}

impl Service {
    /// Turns a reservation into a text that another process can hold, and that cannot be forged.
    /// Returns `None`, having released it, if it holds nothing and names neither a model nor tokens.
    ///
    /// A lease that ends unsettled is charged its input estimate. One that holds nothing takes no
    /// memory and never ends. `subjects` are those of the request.
    pub fn lease(
        &self,
        reservation: Reservation,
        subjects: Subjects<'_>,
        lasts: Duration,
    ) -> Result<Option<String>, Refusal> {
        self.lease_within(reservation, subjects, lasts, 0)
    }

    /// Like [`lease`](Self::lease), but one that holds nothing is kept open too, so that its call is
    /// one event. Such leases stop at half of `max_leases`, and so never crowd out the others.
    #[doc(hidden)]
    pub fn lease_as_one_event(
        &self,
        reservation: Reservation,
        subjects: Subjects<'_>,
        lasts: Duration,
    ) -> Result<Option<String>, Refusal> {
        self.lease_within(reservation, subjects, lasts, self.parts.engine.options.max_leases / 2)
    }

    /// A lease that holds nothing is kept open only while fewer than `room_for_unheld` are.
    fn lease_within(
        &self,
        mut reservation: Reservation,
        subjects: Subjects<'_>,
        lasts: Duration,
        room_for_unheld: usize,
    ) -> Result<Option<String>, Refusal> {
        if reservation.has_ended() {
            return Ok(None);
        }
        let estimate = *reservation.estimate();
        let has_usage_to_tell = !subjects.model.is_empty()
            || estimate.input_tokens > 0
            || estimate.max_output_tokens > 0;
        let issued = self.parts.engine.with_state(|state, now| {
            let ends_at = state.expiry_for(lasts, now)?;
            let has_room = state.leases.open_count() < room_for_unheld;
            if !(reservation.needs_settling() || (has_usage_to_tell && has_room)) {
                state.ledger.settle(&mut reservation.hold, &Usage::default(), now);
                let unheld = || state.unheld_lease(subjects, estimate.abandoned(), ends_at, now);
                return Ok(has_usage_to_tell.then(unheld));
            }
            if state.leases.open_count() >= self.parts.engine.options.max_leases {
                return Err(TOO_MANY);
            }
            let origin = reservation.origin(self.source, now);
            let hold = reservation.hand_over();
            let lease = Lease {
                number: state.leases.next_number(),
                holder: state.ledger.cluster(now).writer(),
                began_at: now,
                first_end: ends_at,
                abandoned: hold.abandoned(),
                subjects: OwnedSubjects::from(subjects),
            };
            state.leases.open(OpenLease { hold, lease: lease.clone(), origin, ends_at });
            self.parts.engine.set_timeout(state, ends_at);
            Ok(Some((lease, Arc::clone(&state.leases.signer))))
        });
        match issued {
            Ok(Some((lease, signer))) => {
                if lease.holder == NO_HOLDER {
                    reservation.release_unmetered();
                }
                Ok(Some(lease.sign(&signer)))
            }
            Ok(None) => {
                reservation.release_unmetered();
                Ok(None)
            }
            Err(refusal) => {
                reservation.refund_requests(RefundTo::EveryRule);
                let mut hold = reservation.hand_over();
                self.parts
                    .engine
                    .with_ledger(|ledger, now| ledger.settle(&mut hold, &Usage::default(), now));
                Err(self.refused(&Request { estimate, ..subjects.into() }, refusal))
            }
        }
    }

    /// Reads a text that some instance on this store gave out, whether or not its lease has ended.
    pub fn find_lease(&self, token: &str) -> Option<Lease> {
        let signer = Arc::clone(&self.parts.engine.lock_without_timers().leases.signer);
        Lease::verify(token, &signer)
    }

    /// Frees a lease's slots and hold, and charges the usage. Of several calls, on whichever
    /// instances, only the first counts. Returns false if this one is known not to count.
    ///
    /// If the lease has lapsed, what goes beyond its input estimate is added, for up to an hour.
    /// A later settle is refused.
    pub async fn settle_lease<'a>(
        &self,
        lease: &Lease,
        used: impl Into<Bill<'a>>,
    ) -> Result<bool, Refusal> {
        let bill = self.priced(lease.subjects(), used.into());
        if lease.holder == NO_HOLDER {
            return self.settle_unheld(lease, &bill);
        }
        if self.is_too_old_to_claim(lease) {
            return self.parts.claims.settle_old_lease(lease, &bill, self.source).await;
        }
        let receiver = self.parts.engine.with_state(|state, now| {
            state.check_running(now)?;
            if state.end_lease(lease.number, Some(&bill), now) {
                return Ok(state
                    .leases
                    .has_urgent_claims()
                    .then(|| state.watch_last_claim(now))
                    .flatten());
            }
            state.push_deferred(state.claim_of_settle(lease, &bill, self.source, now), now)
        })?;
        Ok(self.parts.claims.outcome(receiver).await)
    }

    /// Whether its mark may have come and expired.
    fn is_too_old_to_claim(&self, lease: &Lease) -> bool {
        self.parts.engine.now() >= lease.first_end + LATE_SETTLE_WINDOW
            && !self.parts.engine.lock_without_timers().leases.is_open(lease.number)
    }

    /// Has a lease end this long from now. Returns false if it has ended already.
    pub async fn renew_lease(&self, lease: &Lease, lasts: Duration) -> Result<bool, Refusal> {
        let engine = &self.parts.engine;
        let until = engine.with_state(|state, now| state.expiry_for(lasts, now))?;
        if lease.holder == NO_HOLDER {
            return Ok(self.parts.claims.has_ended(lease).await != Some(true));
        }
        let is_here = engine.with_state(|state, _| {
            engine.set_timeout(state, until);
            state.leases.move_end(lease.number, |_| until)
        });
        let is_elsewhere = engine.with_cluster(|cluster, _| cluster.is_alive(lease.holder));
        let cluster = self.cluster();
        let has_peers = cluster.peers.iter().any(|peer| peer.alive);
        // Alone or cut off, this instance knows of its own leases all that can be known.
        match (is_here, is_elsewhere) {
            (false, false) => return Ok(false),
            (true, _) if !has_peers || !cluster.health.is_connected() => return Ok(true),
            _ if cluster.health == Health::Degraded => return Err(Refusal::StoreOutage),
            _ => {}
        }
        match self.parts.claims.has_ended(lease).await {
            Some(true) => Ok(false),
            _ if is_here => Ok(true),
            Some(false) => {
                let notice = Notice::Renew { number: lease.number, until };
                engine.with_state(|state, now| state.notify(notice, now));
                engine.request_early_sync();
                Ok(true)
            }
            None => Err(Refusal::StoreOutage),
        }
    }
}
