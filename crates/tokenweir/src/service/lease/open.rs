//! The leases that this instance holds, and how each one ends.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokenweir_core::{HEARTBEAT, Health, Hold, InputError, LeaseEnd, Length, Refusal, Time, Usage};

use super::claim::{Claim, ClaimWaiter, Kind};
use super::mail::Mail;
use super::token::{Signer, signer};
use super::{Lease, MAX_LEASE, new_secret};
use crate::events::{Charge, Ending, Origin, Subscribers};
use crate::pricing::Bill;
use crate::service::engine::State;
use crate::service::random;

/// How many leases are ended while admission waits.
const STEP: usize = 16;

/// What one instance tells the one that holds a lease. This is a stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::service) enum Notice {
    /// The usage has been charged.
    #[serde(rename = "settled")]
    AlreadyCharged {
        number: u64,
        #[serde(default)]
        output_tokens: u64,
        /// The cut of history that came just before, if one did.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        after_cut: Option<Time>,
    },
    /// The usage is for the holder to charge, since only it can tell whether the lease is open.
    #[serde(rename = "settle")]
    PleaseCharge {
        number: u64,
        usage: Usage,
    },
    Renew {
        number: u64,
        until: Time,
    },
}

#[derive(Debug)]
pub(super) struct OpenLease {
    pub hold: Hold,
    pub lease: Lease,
    pub origin: Origin,
    pub ends_at: Time,
}

/// What the leases have for one early sync.
pub(in crate::service) struct Outgoing {
    pub notices: Vec<Notice>,
    /// By holder, what its mailbox is to say.
    pub mail: Vec<(u64, Vec<Notice>)>,
    waiters: Vec<ClaimWaiter>,
}

impl Outgoing {
    pub fn is_empty(&self) -> bool {
        self.notices.is_empty() && self.mail.is_empty() && self.waiters.is_empty()
    }

    /// Wakes the callers who waited for the sync, and hands back the notices.
    pub fn finish(self) -> Vec<Notice> {
        drop(self.waiters);
        self.notices
    }
}

#[derive(Debug)]
pub(in crate::service) struct Leases {
    pub(super) signer: Arc<Signer>,
    /// Starts at random, so that no two processes give out the same number.
    last_number: u64,
    open: BTreeMap<u64, Box<OpenLease>>,
    endings: BTreeSet<(Time, u64)>,
    /// The charges that the store has yet to be asked about, from the oldest on.
    pub(super) claims: VecDeque<Claim>,
    pub(super) has_urgent_claims: bool,
    /// The idempotency keys that were charged during an outage, until the store has been asked.
    pub(super) charged_ahead: BTreeSet<String>,
    pub(super) notices: Vec<Notice>,
    pub(super) mail: Mail,
    /// Callers who wait for the next early sync to save what their claims charged.
    pub(super) waiters: Vec<ClaimWaiter>,
    pub(super) subscribers: Arc<Subscribers>,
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
            mail: Mail::default(),
            waiters: Vec::new(),
            subscribers,
        }
    }

    pub fn set_secret(&mut self, secret: &str) {
        self.signer = signer(secret);
    }

    pub fn next_end(&self) -> Option<Time> {
        self.endings.first().map(|(at, _)| *at)
    }

    pub fn unasked_claims(&self) -> usize {
        self.claims.len()
    }

    pub fn has_urgent_claims(&self) -> bool {
        self.has_urgent_claims
    }

    pub fn take_outgoing(&mut self) -> Outgoing {
        Outgoing {
            notices: std::mem::take(&mut self.notices),
            mail: self.mail.take_changed(),
            waiters: std::mem::take(&mut self.waiters),
        }
    }

    pub fn send_again(&mut self, notices: Vec<Notice>) {
        self.notices.extend(notices);
    }

    /// What to tell of a claim once it counts, if anybody listens.
    pub(super) fn event(&self, charge: impl FnOnce() -> Charge) -> Option<Box<Charge>> {
        self.subscribers.has_any().then(|| Box::new(charge()))
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub(super) fn is_open(&self, number: u64) -> bool {
        self.open.contains_key(&number)
    }

    pub(super) fn open(&mut self, open: OpenLease) {
        self.endings.insert((open.ends_at, open.lease.number));
        self.open.insert(open.lease.number, Box::new(open));
    }

    fn close(&mut self, number: u64) -> Option<Box<OpenLease>> {
        let open = self.open.remove(&number)?;
        self.endings.remove(&(open.ends_at, number));
        debug_assert_eq!(self.open.len(), self.endings.len(), "each open lease has one end");
        Some(open)
    }

    pub(super) fn move_end(&mut self, number: u64, ends_at: impl FnOnce(Time) -> Time) -> bool {
        let Some(open) = self.open.get_mut(&number) else { return false };
        self.endings.remove(&(open.ends_at, number));
        open.ends_at = ends_at(open.ends_at);
        self.endings.insert((open.ends_at, number))
    }
}

impl State {
    /// Ends a few leases whose time is up.
    pub(in crate::service) fn end_lapsed_leases(&mut self, now: Time) {
        for _ in 0..STEP {
            match self.leases.endings.first() {
                Some(&(at, number)) if at <= now => self.end_lease(number, None, now),
                _ => break,
            };
        }
    }

    pub(in crate::service) fn end_all_leases(&mut self, now: Time) {
        while let Some(&number) = self.leases.open.keys().next() {
            self.end_lease(number, None, now);
        }
    }

    pub(in crate::service) fn take_notice(&mut self, notice: Notice, now: Time) {
        match notice {
            Notice::PleaseCharge { number, usage } => {
                self.end_lease(number, Some(&usage.into()), now);
            }
            Notice::Renew { number, until } => {
                self.leases.move_end(number, |end| end.max(until));
            }
            Notice::AlreadyCharged { number, output_tokens, after_cut } => {
                if let Some(mut open) = self.leases.close(number) {
                    self.ledger.note_told_by_peer(&open.hold, after_cut);
                    self.ledger.note_output(&open.hold, output_tokens, now);
                    self.ledger.settle(&mut open.hold, &Usage::default(), now);
                }
            }
        }
    }

    /// Ends a lease, and returns false if it is not open here. With no bill it has lapsed, and is
    /// charged its input.
    pub(super) fn end_lease(&mut self, number: u64, bill: Option<&Bill<'_>>, now: Time) -> bool {
        let Some(claim) = self.close_lease(number, bill, now) else { return false };
        self.push_claim(claim, now);
        true
    }

    /// Charges a lease that is open here, and returns the claim that must follow.
    #[inline]
    pub(super) fn close_lease(
        &mut self,
        number: u64,
        bill: Option<&Bill<'_>>,
        now: Time,
    ) -> Option<Claim> {
        let OpenLease { mut hold, lease, origin, .. } = *self.leases.close(number)?;
        let has_lapsed = bill.is_none();
        let ending = if has_lapsed { Ending::Lapsed } else { Ending::Settled };
        let end = bill.map_or(LeaseEnd::Lapsed, |bill| LeaseEnd::Settled(bill.usage));
        let bill = bill.copied().unwrap_or_default().usage(end.charge(lease.abandoned));
        self.ledger.settle(&mut hold, &bill.usage, now);
        let event = self.leases.event(|| Charge::new(origin, lease.subjects(), &bill, ending, now));
        let kind = Kind::Charged { has_lapsed };
        Some(Claim::of_lease(lease, kind, bill.usage, event, now))
    }

    /// The claim of a settle whose lease is not open here.
    pub(super) fn claim_of_settle(
        &self,
        lease: &Lease,
        bill: &Bill<'_>,
        source: &'static str,
        now: Time,
    ) -> Claim {
        let origin = Origin { requests: 1, ..Origin::unreserved(source, lease.began_at) };
        let event =
            self.leases.event(|| Charge::new(origin, lease.subjects(), bill, Ending::Settled, now));
        Claim::of_lease(lease.clone(), Kind::Settle, bill.usage, event, now)
    }

    /// What a closed service took on would be lost, so the caller must turn to another instance.
    pub(super) fn check_running(&mut self, now: Time) -> Result<(), Refusal> {
        if self.ledger.cluster(now).health() == Health::Closed {
            Err(Refusal::STOPPING)
        } else {
            Ok(())
        }
    }

    /// When a lease that is asked to last so long ends. A renewal through a peer takes a heartbeat
    /// to arrive, so with peers it gets that much longer.
    pub(super) fn expiry_for(&mut self, lasts: Duration, now: Time) -> Result<Time, Refusal> {
        self.check_running(now)?;
        if lasts > MAX_LEASE {
            return Err(
                InputError::new("lease_seconds", "is at most a day; renew it to go on").into()
            );
        }
        let grace = if self.ledger.cluster(now).can_sync_early() {
            HEARTBEAT * 5 / 4
        } else {
            Length::ZERO
        };
        Ok(now + lasts.into() + grace)
    }
}
