//! Reservations that another process holds, and may settle through any instance.
//!
//! The instance that admitted a request keeps its slots and hold. Whichever instance is told of the
//! usage charges it, if it is the first to put the lease's number in the store.

mod claims;
mod token;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use hmac::KeyInit;
use serde::{Deserialize, Serialize};
use tokenweir_core::{
    Grant, HEARTBEAT, Health, InputError, Nanos, OwnedSubjects, Refusal, SECOND, Subjects, Usage,
    nanos,
};

use super::state::State;
use super::{Reservation, Service, random};
use crate::events::{Charge, Ending, Origin, Subscribers};
use crate::pricing::Bill;
use claims::{Claim, Kind, Listener};
pub use token::Lease;
use token::Signer;

/// The longest that a lease can be given or renewed for.
pub const MAX_LEASE: Duration = Duration::from_hours(24);
/// The document that holds the key by which every instance signs leases.
pub(super) const SECRET: &str = "lease_secret";
/// How long after a lease's end a settle can still be told from a repeated one.
const AFTERLIFE: Nanos = 3_600 * SECOND;
/// How many leases are ended while admission waits.
const STEP: usize = 16;
const TOO_MANY: Refusal = Refusal::Overloaded("too many reservations are open on this instance");

pub(super) fn new_secret() -> Arc<str> {
    [(); 5].map(|()| format!("{:013x}", random())).concat().into()
}

/// What one instance tells the one that holds a lease. This is a stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Notice {
    /// The usage has been charged.
    Settled {
        number: u64,
    },
    /// The usage is for the holder to charge, since only it can tell whether the lease is open.
    Settle {
        number: u64,
        usage: Usage,
    },
    Renew {
        number: u64,
        until: Nanos,
    },
}

#[derive(Debug)]
struct Open {
    grant: Grant,
    lease: Lease,
    origin: Origin,
    ends_at: Nanos,
}

#[derive(Debug)]
pub(super) struct Leases {
    signer: Arc<Signer>,
    /// Starts at random, so that no two processes give out the same number.
    last_number: u64,
    open: BTreeMap<u64, Box<Open>>,
    endings: BTreeSet<(Nanos, u64)>,
    claims: VecDeque<Claim>,
    has_urgent_claims: bool,
    /// The idempotency keys that were charged during an outage, until the store has been asked.
    charged_ahead: BTreeSet<String>,
    notices: Vec<Notice>,
    /// Callers who wait for the next early sync to save what their claims charged.
    listeners: Vec<Listener>,
    subscribers: Arc<Subscribers>,
}

impl Leases {
    pub fn new(subscribers: Arc<Subscribers>) -> Self {
        Self {
            signer: signer(&new_secret()),
            last_number: random(),
            open: BTreeMap::new(),
            endings: BTreeSet::new(),
            claims: VecDeque::new(),
            has_urgent_claims: false,
            charged_ahead: BTreeSet::new(),
            notices: Vec::new(),
            listeners: Vec::new(),
            subscribers,
        }
    }

    pub fn set_secret(&mut self, secret: &str) {
        self.signer = signer(secret);
    }

    pub fn next_end(&self) -> Option<Nanos> {
        self.endings.first().map(|(at, _)| *at)
    }

    pub fn unasked_claims(&self) -> usize {
        self.claims.len()
    }

    pub fn has_urgent_claims(&self) -> bool {
        self.has_urgent_claims
    }

    /// Dropping the listeners wakes them.
    pub fn take_outgoing(&mut self) -> (Vec<Notice>, Vec<Listener>) {
        (std::mem::take(&mut self.notices), std::mem::take(&mut self.listeners))
    }

    pub fn send_again(&mut self, notices: Vec<Notice>) {
        self.notices.extend(notices);
    }

    /// What to tell of a claim once it counts, if anybody listens.
    fn story(&self, charge: impl FnOnce() -> Charge) -> Option<Box<Charge>> {
        self.subscribers.has_any().then(|| Box::new(charge()))
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn close(&mut self, number: u64) -> Option<Box<Open>> {
        let open = self.open.remove(&number)?;
        self.endings.remove(&(open.ends_at, number));
        Some(open)
    }

    fn move_end(&mut self, number: u64, ends_at: impl FnOnce(Nanos) -> Nanos) -> bool {
        let Some(open) = self.open.get_mut(&number) else { return false };
        self.endings.remove(&(open.ends_at, number));
        open.ends_at = ends_at(open.ends_at);
        self.endings.insert((open.ends_at, number))
    }
}

fn signer(secret: &str) -> Arc<Signer> {
    Arc::new(Signer::new_from_slice(secret.as_bytes()).expect("HMAC takes a key of any length"))
}

impl State {
    /// Ends a few leases whose time is up, and returns whether that needs an early sync.
    pub(super) fn end_lapsed_leases(&mut self, now: Nanos) -> bool {
        for _ in 0..STEP {
            match self.leases.endings.first() {
                Some(&(at, number)) if at <= now => self.end_lease(number, None, now),
                _ => break,
            };
        }
        self.leases.has_urgent_claims
    }

    pub(super) fn end_all_leases(&mut self, now: Nanos) {
        while let Some(&number) = self.leases.open.keys().next() {
            self.end_lease(number, None, now);
        }
    }

    pub(super) fn take_notice(&mut self, notice: Notice, now: Nanos) {
        match notice {
            Notice::Settle { number, usage } => {
                self.end_lease(number, Some(&usage.into()), now);
            }
            Notice::Renew { number, until } => {
                self.leases.move_end(number, |end| end.max(until));
            }
            Notice::Settled { number } => {
                if let Some(open) = self.leases.close(number) {
                    self.ledger.settle(open.grant, &Usage::default(), now);
                }
            }
        }
    }

    /// Ends a lease, and returns false if it is not open here. With no bill it has lapsed, and is
    /// charged its input.
    fn end_lease(&mut self, number: u64, bill: Option<&Bill<'_>>, now: Nanos) -> bool {
        let Some(open) = self.leases.close(number) else { return false };
        let Open { grant, lease, origin, .. } = *open;
        let has_lapsed = bill.is_none();
        let ending = if has_lapsed { Ending::Lapsed } else { Ending::Settled };
        let bill = bill.copied().unwrap_or(lease.abandoned.into());
        self.ledger.settle(grant, &bill.usage, now);
        let story = self.leases.story(|| Charge::new(origin, lease.subjects(), &bill, ending, now));
        let kind = Kind::Charged { has_lapsed };
        self.push_claim(Claim::of_lease(lease, kind, bill.usage, story, now), now);
        true
    }

    /// The claim of a settle whose lease is not open here.
    fn claim_of_settle(
        &self,
        lease: &Lease,
        bill: &Bill<'_>,
        source: &'static str,
        now: Nanos,
    ) -> Claim {
        let origin = Origin { source, began_at: lease.began_at, requests: 1, max_output_tokens: 0 };
        let story =
            self.leases.story(|| Charge::new(origin, lease.subjects(), bill, Ending::Settled, now));
        Claim::of_lease(lease.clone(), Kind::Settle, bill.usage, story, now)
    }

    /// What a closed service took on would be lost, so the caller must turn to another instance.
    fn check_running(&mut self, now: Nanos) -> Result<(), Refusal> {
        if self.ledger.cluster(now).health() == Health::Closed {
            Err(Refusal::STOPPING)
        } else {
            Ok(())
        }
    }

    /// When a lease that is asked to last so long ends. A renewal through a peer takes a heartbeat
    /// to arrive, so with peers it gets that much longer.
    fn end_of_lease(&mut self, lasts: Duration, now: Nanos) -> Result<Nanos, Refusal> {
        self.check_running(now)?;
        if lasts > MAX_LEASE {
            return Err(
                InputError::new("lease_seconds", "is at most a day; renew it to go on").into()
            );
        }
        let grace = if self.ledger.cluster(now).can_sync_early() { HEARTBEAT * 5 / 4 } else { 0 };
        Ok(now.saturating_add(nanos(lasts) + grace))
    }
}

impl Service {
    /// Turns a reservation into a text that another process can hold, and that cannot be forged.
    /// Returns `None`, having released it, if there is nothing to settle.
    ///
    /// A lease that ends unsettled is charged its input estimate. `subjects` are those of the request.
    pub fn lease(
        &self,
        mut reservation: Reservation,
        subjects: Subjects<'_>,
        lasts: Duration,
    ) -> Result<Option<String>, Refusal> {
        if reservation.has_ended() {
            return Ok(None);
        }
        let issued = self.inner.with_state(|state, now| {
            let ends_at = state.end_of_lease(lasts, now)?;
            if !reservation.needs_settling() {
                state.ledger.settle_in_place(&mut reservation.grant, &Usage::default(), now);
                return Ok(None);
            }
            if state.leases.open.len() >= self.inner.options.max_leases {
                return Err(TOO_MANY);
            }
            let origin = reservation.origin(self.source, now);
            let grant = reservation.hand_over();
            let lease = Lease {
                number: state.leases.next_number(),
                holder: state.ledger.cluster(now).writer(),
                began_at: now,
                first_end: ends_at,
                abandoned: grant.abandoned(),
                subjects: OwnedSubjects::from(subjects),
            };
            let open = Open { grant, lease: lease.clone(), origin, ends_at };
            state.leases.open.insert(lease.number, Box::new(open));
            state.leases.endings.insert((ends_at, lease.number));
            self.inner.attend_by(state, ends_at);
            Ok(Some((lease, Arc::clone(&state.leases.signer))))
        });
        match issued {
            Ok(Some((lease, signer))) => Ok(Some(lease.sign(&signer))),
            Ok(None) => {
                reservation.release_unmetered();
                Ok(None)
            }
            Err(refusal) => {
                let grant = reservation.hand_over();
                self.inner.with_ledger(|ledger, now| ledger.settle(grant, &Usage::default(), now));
                Err(self.refused(subjects, refusal))
            }
        }
    }

    /// Reads a text that some instance on this store gave out, whether or not its lease has ended.
    pub fn find_lease(&self, token: &str) -> Option<Lease> {
        let signer = Arc::clone(&self.inner.state.lock().leases.signer);
        Lease::verify(token, &signer)
    }

    /// Frees a lease's slots and hold, and charges the usage. Of several calls, on whichever
    /// instances, only the first counts. Returns false if this one is known not to count.
    ///
    /// If the lease has lapsed, what goes beyond its input estimate is added, for up to an hour.
    pub async fn settle_lease<'a>(
        &self,
        lease: &Lease,
        used: impl Into<Bill<'a>>,
    ) -> Result<bool, Refusal> {
        let bill = self.priced(lease.subjects(), used.into());
        if self.now() >= lease.first_end.saturating_add(AFTERLIFE)
            && !self.inner.state.lock().leases.open.contains_key(&lease.number)
        {
            return self.inner.settle_old_lease(lease, &bill, self.source).await;
        }
        let saved = self.inner.with_state(|state, now| {
            state.check_running(now)?;
            if state.end_lease(lease.number, Some(&bill), now) {
                return Ok(state.leases.has_urgent_claims.then(|| state.listen(now)).flatten());
            }
            state.push_deferred(state.claim_of_settle(lease, &bill, self.source, now), now)
        })?;
        Ok(self.inner.await_claim(saved).await)
    }

    /// Has a lease end this long from now. Returns false if it has ended already.
    pub async fn renew_lease(&self, lease: &Lease, lasts: Duration) -> Result<bool, Refusal> {
        let (until, is_here, is_elsewhere) = self.inner.with_state(|state, now| {
            let until = state.end_of_lease(lasts, now)?;
            self.inner.attend_by(state, until);
            let is_here = state.leases.move_end(lease.number, |_| until);
            Ok::<_, Refusal>((until, is_here, state.ledger.cluster(now).is_alive(lease.holder)))
        })?;
        let cluster = self.cluster();
        let has_peers = cluster.peers.iter().any(|peer| peer.alive);
        // Alone or cut off, this instance knows of its own leases all that can be known.
        match (is_here, is_elsewhere) {
            (false, false) => return Ok(false),
            (true, _) if !has_peers || !cluster.health.is_connected() => return Ok(true),
            _ if cluster.health == Health::Degraded => return Err(Refusal::StoreOutage),
            _ => {}
        }
        let id = lease.mark_id();
        let ended = tokio::time::timeout(super::calls::SLOW, self.inner.store.mark(&id)).await;
        match ended {
            Ok(Ok(Some(_))) => Ok(false),
            _ if is_here => Ok(true),
            Ok(Ok(None)) => {
                self.inner.with_state(|state, now| {
                    state.notify(Notice::Renew { number: lease.number, until }, now)
                });
                self.inner.early_sync_wanted.notify_one();
                Ok(true)
            }
            _ => Err(Refusal::StoreOutage),
        }
    }
}
