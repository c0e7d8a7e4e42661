//! The engine's face. It owns the parts, and passes each call to those that it concerns.

mod admit;
mod backfill;
mod batch;
mod credits;
mod lookup;
mod reading;
mod report;
mod rules;
mod settle;
mod stored_children;
mod waiting;
mod ways;

use crate::activity::Activity;
use crate::counters::Counters;
use crate::queue::Queue;
use crate::rule_set::RuleSet;
use crate::{Cluster, Hasher, Lane, Policy, Replica, Time};
pub use admit::Manner;
pub use backfill::{Backfill, Compare, Overlap, Spent};
pub use batch::BatchCharges;
pub use credits::CreditTarget;
pub use settle::RefundTo;

/// Rules and their counters.
///
/// Time is an argument, and nothing here blocks or performs I/O. The methods are of five kinds:
///
/// | To | Call |
/// |---|---|
/// | Change the rules | [`set_rule`](Self::set_rule) or [`install`](Self::install), and then hand over what overrides have counted |
/// | Serve a request | [`admit`](Self::admit), and later [`settle`](Self::settle) with the [`Hold`](crate::Hold) |
/// | Let requests wait | After any other call, [`poll_decided`](Self::poll_decided) until it gives nothing. At the time of [`poll_timeout`](Self::poll_timeout), [`handle_timeout`](Self::handle_timeout) |
/// | Share counts through a store | [`replica`](Self::replica) and [`cluster`](Self::cluster), whose docs give the order |
/// | Read counts | [`status`](Self::status) and its kin, which change nothing |
///
/// Call [`sweep`](Self::sweep) now and then, to drop idle counters.
///
/// ```
/// use tokenweir_core::{Hold, Ledger, Manner, Period, Policy, Request, Rule, RuleSpec};
/// use tokenweir_core::{Subjects, Time, Usage};
///
/// let now = Time::EPOCH;
/// let mut ledger = Ledger::new(Policy::default());
/// let rule = Rule::new(RuleSpec::user_path("/team").per(Period::MINUTE).max_tokens(100))?;
/// ledger.set_rule(rule.into(), 0, now);
///
/// let request = Request::new(Subjects::user_path("/team/alice")).tokens(10, 50);
/// let mut hold = Hold::default();
/// ledger.admit(&request, Manner::AtOnce, &mut hold, now)?;
/// assert!(ledger.check(&request, now).is_err(), "60 of the 100 are held");
/// ledger.settle(&mut hold, &Usage::tokens(10, 15), now);
/// assert!(ledger.check(&request, now).is_ok(), "25 are used");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct Ledger {
    pub(crate) rules: RuleSet,
    pub(crate) counters: Counters,
    pub(crate) queue: Queue,
    activity: Activity,
}

impl Ledger {
    /// A ledger with no rules.
    pub fn new(policy: Policy) -> Self {
        Self::with_hasher(policy, Hasher::default())
    }

    /// A ledger that sweeps and evicts in the same order in every run. Whoever knows its keys'
    /// hashes can slow it down, so it is not for keys from strangers.
    pub fn repeatable(policy: Policy) -> Self {
        Self::with_hasher(policy, Hasher::fixed())
    }

    fn with_hasher(policy: Policy, hasher: Hasher) -> Self {
        let mut ledger = Self { counters: Counters::new(hasher), ..Self::default() };
        ledger.set_policy(policy);
        ledger
    }

    /// Changes the settings that apply to all rules.
    pub fn set_policy(&mut self, policy: Policy) {
        self.counters.policy = policy;
        self.counters.cluster.tolerance = policy.tolerance;
    }

    /// Sets the time, even back. An instance does so once, when it has agreed on it with its peers.
    pub fn set_time(&mut self, now: Time) {
        self.counters.now = now;
    }

    /// Takes one short step of dropping idle counters. Returns whether more is due.
    pub fn sweep(&mut self, now: Time) -> bool {
        self.advance(now);
        self.counters.sweep()
    }

    /// Which other instances there are, and whether this one is in step with them.
    pub fn cluster(&mut self, now: Time) -> &mut Cluster {
        self.advance(now);
        &mut self.counters.cluster
    }

    /// What to write to the store, and what to do with what is read from it.
    pub fn replica(&mut self, now: Time) -> Replica<'_> {
        self.advance(now);
        Replica(self)
    }

    /// Whether it [wants](Self::wants) a call in any lane, or has peers. This is quicker to ask.
    #[inline]
    pub fn may_want_store(&self) -> bool {
        let outbox = &self.counters.outbox;
        self.counters.cluster.has_peers()
            || !self.queue.is_idle()
            || !(outbox.urgent.is_empty() && outbox.fetches.is_empty() && outbox.watched.is_empty())
    }

    /// Whether anything waits for a call in this lane.
    #[inline]
    pub fn wants(&self, lane: Lane) -> bool {
        let outbox = &self.counters.outbox;
        let has_work = match lane {
            Lane::EarlySync => !outbox.urgent.is_empty() || self.queue.has_unsent(),
            Lane::Fetch => !outbox.fetches.is_empty(),
            Lane::Watch => !outbox.watched.is_empty(),
        };
        has_work || self.queue.has_readers(lane)
    }

    /// Threads read the clock before they take their turn, so time may seem to go back a little.
    #[inline]
    fn advance(&mut self, now: Time) {
        if now >= self.rules.next_ending() {
            self.rules.end_temporary_rules(now, &mut self.counters);
            self.queue.mark_all_ready();
        }
        self.counters.now = self.counters.now.max(now);
        if self.counters.cluster.is_out_of_touch(self.counters.now) {
            self.go_on_without_store();
        }
    }
}
