//! Takes back use that another instance has charged.
//!
//! Only its writer may change a row, and that may be long gone. So an instance takes a refund off its
//! own count as far as that goes, and saves the rest in its row, for everyone to subtract. For a
//! bucket that is a second running total, by whose growth the peers refill theirs.
//!
//! During a backfill it keeps all of a refund apart in that way, since a lower count would seem to
//! lack what history has.
//!
//! No count goes below zero. A refund may come before the row with its charge does, so what finds
//! nothing to take back waits for the peers' next rows.

use super::{HEARTBEAT, Peers, RowData};
use crate::counters::{CounterMut, Flags};
use crate::windows::{Moment, Tally};
use crate::{Amounts, Length, Time};

/// A peer that is in touch has saved a charge within so many heartbeats.
const HEARTBEATS_TO_SAVE: u64 = 3;

#[derive(Debug, Default)]
pub(crate) struct Refunds {
    /// What this writer has taken off the others' counts, in windows.
    pub of_others: Tally,
    early: Vec<EarlyRefund>,
}

/// A refund whose charge has yet to be heard of.
#[derive(Debug)]
struct EarlyRefund {
    amounts: Amounts,
    charged_at: Time,
    /// Rows that are saved later than this have other charges.
    until: Time,
    /// Whether a peer has made it, and so tells the others itself.
    is_heard: bool,
}

impl Refunds {
    /// When nothing of it counts any more.
    pub fn empty_at(&self, moment: Moment<'_>) -> Time {
        let mut of_others = self.of_others;
        of_others.advance(moment);
        self.early.iter().map(|early| early.until).fold(of_others.empty_at(moment), Time::max)
    }
}

impl Peers {
    /// This writer's part of what [`refunded`](Self::refunded) adds up.
    pub fn own_refunds(&self) -> Option<Tally> {
        Some(self.refunds.as_ref()?.of_others).filter(|tally| *tally != Tally::Nothing)
    }

    pub(super) fn add_own_refunds(&mut self, more: Tally, moment: Moment<'_>) {
        let mut total = Tally::new(moment);
        self.own_refunds().into_iter().chain([more]).for_each(|part| total.add(part, moment));
        self.refunds.get_or_insert_default().of_others = total;
    }

    /// What all writers have taken off each other's counts.
    #[cold]
    pub(super) fn refunded(&self, moment: Moment<'_>) -> Tally {
        let of_peers = self.current_rows().filter_map(|data| data.refunded.as_deref().copied());
        let mut total = Tally::new(moment);
        of_peers.chain(self.own_refunds()).for_each(|part| total.add(part, moment));
        total
    }

    /// Leaves out the refunds that a row of this instance's lost id goes on telling of.
    pub(super) fn disown_refunds(&mut self, row: &RowData, moment: Moment<'_>) {
        self.run.refunded -= row.run.as_ref().map_or(Amounts::ZERO, |run| run.refunded);
        if let (Some(own), Some(&(mut told))) = (&mut self.refunds, row.refunded.as_deref()) {
            own.of_others.advance(moment);
            told.advance(moment);
            own.of_others = own.of_others.without(told);
        }
    }
}

impl CounterMut<'_> {
    /// Takes back use that any instance charged at `at`, as far as it still counts.
    pub fn refund_anyones(&mut self, amounts: Amounts, at: Time) {
        let is_alone = self.counter.peers.is_none() && !self.cluster.has_peers();
        let needs_no_record = is_alone && !self.is_being_backfilled();
        // An unread counter comes back here with the rest, once it has been read.
        if needs_no_record || self.has(Flags::UNREAD) || self.counter.tally == Tally::Nothing {
            return self.take_back(amounts, at);
        }
        let found = amounts.zip(charged(self.all_charges(), at, self.moment()), u64::min);
        self.take_off_total(found, at);
        if found != amounts && self.cluster.has_peers() {
            self.await_charge(amounts - found, at, false);
        }
    }

    /// What writers have taken back in this window, other than off their own counts.
    pub fn refunds_kept_apart(&self) -> Amounts {
        let moment = self.moment();
        let refunded = |peers: &Peers| peers.refunded(moment).all_used(moment);
        self.counter.peers.as_deref().map_or(Amounts::ZERO, refunded)
    }

    /// Refills a bucket by what a peer has taken back.
    pub(super) fn hear_of_refund(&mut self, amounts: Amounts) {
        if amounts.is_zero() {
            return;
        }
        let moment = self.moment();
        let missing = amounts - self.counter.tally.all_used(moment);
        self.counter.tally.refund(amounts, moment.now, moment);
        if !missing.is_zero() && self.is_in_step() {
            self.await_charge(missing, moment.now, true);
        }
    }

    /// Has `take_in` read a peer's row, and sets the early refunds against what that adds.
    pub(super) fn with_early_refunds(&mut self, saved_at: Time, take_in: impl FnOnce(&mut Self)) {
        let refunds = self.counter.peers.as_mut().and_then(|peers| peers.refunds.as_mut());
        let mut early = refunds.map(|it| std::mem::take(&mut it.early)).unwrap_or_default();
        if early.is_empty() {
            return take_in(self);
        }
        let before = self.all_charges();
        take_in(self);
        for refund in early.iter_mut().filter(|refund| saved_at <= refund.until) {
            let news =
                charged(self.all_charges().without(before), refund.charged_at, self.moment());
            let found = refund.amounts.zip(news, u64::min);
            refund.amounts -= found;
            if refund.is_heard {
                self.hear_of_refund(found);
            } else {
                self.take_off_total(found, refund.charged_at);
            }
        }
        early.retain(|refund| !refund.amounts.is_zero());
        self.peers().refunds.get_or_insert_default().early.append(&mut early);
    }

    fn all_charges(&self) -> Tally {
        self.counter.charges(self.terms, self.cluster).tally
    }

    /// All writers together have counted at least so much.
    fn take_off_total(&mut self, amounts: Amounts, at: Time) {
        if amounts.is_zero() {
            return;
        }
        let moment = self.moment();
        let own = self.counter.tally;
        let is_all_apart = self.is_being_backfilled();
        if let Tally::Bucket { .. } = own {
            let run = &mut self.peers().run;
            run.unreported_refunds += amounts - run.unreported;
        } else if is_all_apart {
            self.keep_apart(amounts, at);
        } else {
            self.keep_apart(amounts - charged(own, at, moment), at);
        }
        self.take_back(amounts, at);
        if is_all_apart {
            self.counter.tally = own;
        }
    }

    fn keep_apart(&mut self, refund: Amounts, at: Time) {
        if refund.is_zero() {
            return;
        }
        let moment = self.moment();
        let mut tally = Tally::new(moment);
        tally.charge(refund, at, moment);
        self.peers().add_own_refunds(tally, moment);
        self.backdate(refund, at);
    }

    fn await_charge(&mut self, amounts: Amounts, charged_at: Time, is_heard: bool) {
        let now = self.terms.now;
        let until = now + HEARTBEAT * HEARTBEATS_TO_SAVE;
        let window_start = self.terms.span.start;
        let early = &mut self.peers().refunds.get_or_insert_default().early;
        early.retain(|refund| now <= refund.until);
        // Those of one second and window are kept as one, which bounds their number.
        let is_alike = |other: &&mut EarlyRefund| {
            until.since(other.until) < Length::SECOND
                && other.is_heard == is_heard
                && (other.charged_at < window_start) == (charged_at < window_start)
        };
        match early.iter_mut().find(is_alike) {
            Some(other) => other.amounts += amounts,
            None => early.push(EarlyRefund { amounts, charged_at, until, is_heard }),
        }
    }
}

/// What a tally has in the window of `at`.
fn charged(tally: Tally, at: Time, moment: Moment<'_>) -> Amounts {
    match tally {
        Tally::Window(windows) if at >= moment.span.start => windows.current,
        Tally::Window(windows) if at >= moment.span.previous_start => windows.previous,
        Tally::Window(_) | Tally::Nothing => Amounts::ZERO,
        Tally::Bucket { .. } => tally.all_used(moment),
    }
}
