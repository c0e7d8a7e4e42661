//! Asks the store which claims have won.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokenweir_core::{Health, InputError, Refusal};
use tokio::sync::{Mutex as AsyncMutex, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::claim::marks_a_lapse;
use super::{Lease, Notice};
use crate::pricing::Bill;
use crate::service::connection::{BATCH, SLOW};
use crate::service::engine::State;
use crate::service::{Connection, Engine};
use crate::store::StoreError;

/// A holder that is in touch reads a notice and answers it within a few rounds.
const HOLDER_PATIENCE: Duration = Duration::from_secs(4);

pub(in crate::service) struct Claims {
    engine: Arc<Engine>,
    connection: Connection,
    /// Held while claims are out of their queue, on their way to the store.
    claiming: AsyncMutex<()>,
}

impl Claims {
    pub fn new(engine: Arc<Engine>, connection: Connection) -> Self {
        Self { engine, connection, claiming: AsyncMutex::default() }
    }

    /// Asks the store about one batch of the oldest claims.
    pub async fn ask_store(&self) -> Result<(), StoreError> {
        let _claiming = self.claiming.lock().await;
        let claims: Vec<_> = {
            let leases = &mut self.engine.lock_without_timers().leases;
            leases.has_urgent_claims &= leases.claims.len() > BATCH;
            leases.claims.drain(..leases.claims.len().min(BATCH)).collect()
        };
        // Of several claims on one id, the store hears of the first.
        let first_marks: BTreeMap<_, _> =
            claims.iter().rev().map(|claim| (&claim.mark.id, &claim.mark)).collect();
        let marks: Vec<_> = first_marks.into_values().cloned().collect();
        let winners = if marks.is_empty() {
            Ok(Vec::new())
        } else {
            self.connection.call(self.connection.store.claim(&marks)).await
        };
        let winners: BTreeMap<_, _> = match winners {
            Ok(winners) => marks.into_iter().map(|mark| mark.id).zip(winners).collect(),
            Err(error) => {
                let leases = &mut self.engine.lock_without_timers().leases;
                for mut claim in claims.into_iter().rev() {
                    // The outage may be long, and these charges count meanwhile.
                    if claim.is_charged() {
                        claim.announce(&self.engine.subscribers);
                    }
                    leases.claims.push_front(claim);
                }
                return Err(error);
            }
        };

        for claim in claims {
            let winner = winners.get(&claim.mark.id).copied().unwrap_or(claim.mark.value);
            self.engine.with_state(|state, now| state.resolve(claim, winner, now));
        }
        self.engine.subscribers.deliver_queued();
        let leases = &self.engine.lock_without_timers().leases;
        if leases.has_urgent_claims || !leases.notices.is_empty() || !leases.waiters.is_empty() {
            self.engine.request_early_sync();
        }
        Ok(())
    }

    /// Settles a lease whose mark may have come and expired, so that claiming it proves nothing.
    /// It may also have been renewed, and be open elsewhere or have ended only now.
    pub(super) async fn settle_old_lease(
        &self,
        lease: &Lease,
        bill: &Bill<'_>,
        source: &'static str,
    ) -> Result<bool, Refusal> {
        self.engine.with_state(State::check_running)?;
        let id = lease.mark_id();
        let ending = timeout(SLOW, self.find_mark(&id)).await.ok().and_then(Result::ok);
        match ending {
            Some(Some(value)) if marks_a_lapse(value) => {
                let receiver = self.engine.with_state(|state, now| {
                    let claim = state.claim_of_settle(lease, bill, source, now);
                    state.push_deferred(claim.late(), now)
                })?;
                Ok(self.outcome(receiver).await)
            }
            Some(Some(_)) => Ok(false),
            Some(None) => self.ask_holder_to_charge(lease, bill).await.map(|()| true),
            None => Err(Refusal::StoreOutage),
        }
    }

    /// Only its holder can tell whether an old lease is still open. It then marks the lease as ended.
    async fn ask_holder_to_charge(&self, lease: &Lease, bill: &Bill<'_>) -> Result<(), Refusal> {
        let has_holder = self.engine.with_state(|state, now| {
            state.notify(Notice::PleaseCharge { number: lease.number, usage: bill.usage }, now);
            state.ledger.cluster(now).is_alive(lease.holder)
        });
        self.engine.request_early_sync();
        let deadline = Instant::now() + HOLDER_PATIENCE;
        while has_holder && Instant::now() < deadline {
            sleep(SLOW).await;
            if self.has_ended(lease).await.ok_or(Refusal::StoreOutage)? {
                return Ok(());
            }
        }
        let problem = "ended over an hour ago, so nothing was charged now; record what it used \
                       beyond its input estimate, unless it has been settled";
        Err(InputError::new("reservation", problem).into())
    }

    /// Whether a lease has been settled or has lapsed. `None` if the store does not say in time.
    pub(super) async fn has_ended(&self, lease: &Lease) -> Option<bool> {
        let id = lease.mark_id();
        let mark = timeout(SLOW, self.connection.store.mark(&id)).await.ok()?.ok()?;
        Some(mark.is_some())
    }

    /// The value of a mark that is in the store, or on its way there from here.
    async fn find_mark(&self, id: &str) -> Result<Option<u64>, StoreError> {
        // In an outage, too many claims wait to look through them.
        if self.engine.health() == Health::Degraded {
            return Err(StoreError::Unavailable("it is out of reach".into()));
        }
        let unasked = {
            let _claiming = self.claiming.lock().await;
            let claims = &self.engine.lock_without_timers().leases.claims;
            claims.iter().find(|claim| claim.mark.id == id).map(|claim| claim.mark.value)
        };
        if unasked.is_some() { Ok(unasked) } else { self.connection.store.mark(id).await }
    }

    /// Lets the caller see its charge, unless the store is slow. The claim goes on in any case.
    /// Returns false if it is known to have lost.
    pub(super) async fn outcome(&self, receiver: Option<oneshot::Receiver<bool>>) -> bool {
        self.engine.subscribers.deliver_queued();
        let Some(receiver) = receiver else { return true };
        self.engine.request_early_sync();
        timeout(SLOW, receiver).await != Ok(Ok(false))
    }
}
