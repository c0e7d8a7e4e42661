//! A claim makes a charge count once, however often and wherever it is asked for.
//!
//! Each claim offers the store a mark under the id of its lease or idempotency key. The store keeps
//! the first, and the claim whose mark that is has won.

use tokenweir_core::{Health, LeaseEnd, Length, OwnedSubjects, Refusal, Time, Usage};
use tokio::sync::oneshot;

use super::{LATE_SETTLE_WINDOW, Lease, Notice};
use crate::events::{Charge, Ending, Event, Subscribers};
use crate::service::connection::BATCH;
use crate::service::engine::State;
use crate::service::wire;
use crate::store::Mark;

/// The most claims that wait for a store which is out of reach.
pub(super) const MAX_CLAIMS: usize = 1_000_000;

#[derive(Debug)]
pub(super) struct Claim {
    kind: Kind,
    /// Its value is odd if the lease lapsed, and is otherwise unique to this claim.
    pub mark: Mark,
    number: u64,
    holder: u64,
    abandoned: Usage,
    subjects: OwnedSubjects,
    usage: Usage,
    at: Time,
    /// When the request was admitted, if it is to be given back.
    unserved_since: Option<Time>,
    waiter: Option<ClaimWaiter>,
    /// What to tell the service's subscribers, if it has any.
    event: Option<Box<Charge>>,
    is_announced: bool,
}

/// A caller who waits for a claim. Dropping this tells it whether the claim counted.
#[derive(Debug)]
pub(super) struct ClaimWaiter {
    sender: Option<oneshot::Sender<bool>>,
    has_counted: bool,
}

impl Drop for ClaimWaiter {
    fn drop(&mut self) {
        if let Some(sender) = self.sender.take() {
            let _ = sender.send(self.has_counted);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// It has been charged here, which is taken back if another claim was first.
    Charged { has_lapsed: bool },
    /// A settle of a lease that is not open here.
    Settle,
    /// A charge to make if nobody has.
    Once,
}

impl Claim {
    pub fn of_lease(
        lease: Lease,
        kind: Kind,
        usage: Usage,
        event: Option<Box<Charge>>,
        now: Time,
    ) -> Self {
        let expires_at =
            wire::seconds(lease.first_end.max(now) + LATE_SETTLE_WINDOW + Length::MINUTE);
        let mark = Mark { id: lease.mark_id(), value: 0, expires_at };
        let Lease { number, holder, abandoned, subjects, .. } = lease;
        Self { number, holder, abandoned, ..Self::of_key(mark, kind, subjects, usage, event, now) }
    }

    /// The claim of usage that had no lease, under the mark of its idempotency key.
    pub fn of_key(
        mark: Mark,
        kind: Kind,
        subjects: OwnedSubjects,
        usage: Usage,
        event: Option<Box<Charge>>,
        now: Time,
    ) -> Self {
        Self {
            kind,
            mark,
            number: 0,
            holder: 0,
            abandoned: Usage::default(),
            subjects,
            usage,
            at: now,
            unserved_since: None,
            waiter: None,
            event,
            is_announced: false,
        }
    }

    /// For a settle whose lease has lapsed, and so has been charged its estimate already.
    pub fn late(mut self) -> Self {
        self.kind = Kind::Once;
        self.mark.id.push_str(":late");
        self.usage = LeaseEnd::SettledLate(self.usage).charge(self.abandoned);
        if let Some(event) = &mut self.event {
            event.usage = self.usage;
            event.ending = Ending::SettledLate;
        }
        self
    }

    /// For a call that no provider has served, whose event then counts no request.
    pub fn unserved(mut self, admitted_at: Time) -> Self {
        self.unserved_since = Some(admitted_at);
        self.event.iter_mut().for_each(|event| event.usage.requests = 0);
        self
    }

    /// Takes back the request that an earlier event has told of, at admission or at the lapse.
    fn retract_request(&self, subscribers: &Subscribers) {
        if let Some(event) = self.event.as_deref().filter(|_| self.kind == Kind::Once) {
            let usage = Usage { requests: 1, ..Usage::default() };
            let earlier_estimate = Usage::default();
            subscribers
                .queue(|| Event::Refunded(Charge { usage, earlier_estimate, ..event.clone() }));
        }
    }

    /// Tells of the charge, unless that has been done.
    pub fn announce(&mut self, subscribers: &Subscribers) {
        if let Some(event) = self.event.as_deref().filter(|_| !self.is_announced) {
            subscribers.queue(|| Event::Charged(event.clone()));
        }
        self.is_announced = true;
    }

    /// Takes back what has been told of the charge.
    fn retract(&self, subscribers: &Subscribers) {
        if let Some(event) = self.event.as_deref().filter(|_| self.is_announced) {
            subscribers.queue(|| Event::Refunded(event.clone()));
        }
    }

    pub fn is_charged(&self) -> bool {
        matches!(self.kind, Kind::Charged { .. })
    }
}

/// The lowest bit tells of a lapse. The value stays within 53 bits, which every store holds exactly.
fn mark_value(number: u64, has_lapsed: bool) -> u64 {
    number % (1 << 52) * 2 + u64::from(has_lapsed)
}

pub(super) fn marks_a_lapse(value: u64) -> bool {
    value % 2 == 1
}

impl State {
    pub(super) fn push_claim(&mut self, mut claim: Claim, now: Time) {
        let has_lapsed = claim.kind == Kind::Charged { has_lapsed: true };
        claim.mark.value = mark_value(self.leases.next_number(), has_lapsed);
        let can_ask_peers = self.ledger.cluster(now).can_sync_early();
        self.leases.has_urgent_claims |= !claim.is_charged()
            || claim.unserved_since.is_some()
            || self.leases.claims.len() >= BATCH
            || can_ask_peers;
        // Where the store will soon say whether a peer was first, the event waits for that.
        let is_leaving = self.ledger.cluster(now).health() == Health::Closed;
        if claim.is_charged() && !can_ask_peers && !is_leaving {
            claim.announce(&self.leases.subscribers);
        }
        if self.leases.claims.len() < MAX_CLAIMS {
            self.leases.claims.push_back(claim);
        }
    }

    /// Queues a charge that must wait for the store's word, and returns what tells of its outcome.
    pub(super) fn push_deferred(
        &mut self,
        claim: Claim,
        now: Time,
    ) -> Result<Option<oneshot::Receiver<bool>>, Refusal> {
        self.check_running(now)?;
        if self.leases.claims.len() >= MAX_CLAIMS {
            return Err(Refusal::StoreOutage);
        }
        self.push_claim(claim, now);
        Ok(self.watch_last_claim(now))
    }

    /// Waits for the outcome of the latest claim, unless the store is out of reach.
    pub(super) fn watch_last_claim(&mut self, now: Time) -> Option<oneshot::Receiver<bool>> {
        let claim = self.leases.claims.back_mut().filter(|claim| claim.waiter.is_none())?;
        self.ledger.cluster(now).health().is_connected().then(|| {
            let (sender, receiver) = oneshot::channel();
            claim.waiter = Some(ClaimWaiter { sender: Some(sender), has_counted: true });
            receiver
        })
    }

    pub(super) fn notify(&mut self, notice: Notice, now: Time) {
        if self.ledger.cluster(now).has_peers() && self.leases.notices.len() < MAX_CLAIMS {
            self.leases.notices.push(notice);
        }
    }

    /// Acts on whose claim the store took.
    pub(super) fn resolve(&mut self, mut claim: Claim, winner: u64, now: Time) {
        let has_won = winner == claim.mark.value;
        if has_won {
            claim.announce(&self.leases.subscribers);
        } else {
            claim.retract(&self.leases.subscribers);
        }
        let subjects = claim.subjects.get();
        self.leases.charged_ahead.remove(&claim.mark.id);
        // The subjects were checked when the claim was made, so no error is dropped here.
        let _ = match claim.kind {
            Kind::Charged { .. } if !has_won => {
                self.ledger.refund(&subjects, &claim.usage, claim.at, now)
            }
            Kind::Settle | Kind::Once if has_won => {
                self.ledger.record(&subjects, &claim.usage, claim.at, now)
            }
            Kind::Settle if marks_a_lapse(winner) => return self.push_claim(claim.late(), now),
            _ => Ok(()),
        };
        if let Some(admitted_at) = claim.unserved_since.filter(|_| has_won) {
            let _ = self.ledger.refund_unserved(&subjects, admitted_at, now);
            claim.retract_request(&self.leases.subscribers);
        }
        // Also if it lost: the winner may have died before it could tell the holder.
        if claim.kind == Kind::Settle {
            let output_tokens = claim.usage.output_tokens;
            let after_cut = self.ledger.cut_at().filter(|_| has_won);
            let notice = Notice::AlreadyCharged { number: claim.number, output_tokens, after_cut };
            self.notify(notice, now);
            if self.ledger.cluster(now).is_alive(claim.holder) {
                self.leases.mail.post(claim.holder, notice, now);
            }
        }
        claim.waiter.iter_mut().for_each(|waiter| waiter.has_counted = has_won);
        // The charge is saved before the caller is answered, since a retry would lose its claim.
        if claim.waiter.is_some() && (has_won || claim.kind != Kind::Settle) {
            let _ = self.ledger.request_sync(&subjects, now);
            self.leases.waiters.extend(claim.waiter);
        }
    }
}
