//! The engine: rules and their counters, behind one admission.

mod admit;
mod handover;
mod judge;
mod links;
mod lookup;
mod pending;
mod queue;
mod refuse;
mod report;
mod retry;
mod rules;
mod settle;
mod sync;
mod together;
mod weigh;

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::books::{Books, CounterId, Place};
use crate::matching::{Purpose, Query, RuleIndex};
use crate::{Amounts, Hasher, Headers, InputError, Nanos, Policy, RecentRefusal, Stats, Usage};
pub use admit::Manner;
use handover::Handovers;
pub use handover::Proposal;
use queue::Waiters;
pub use rules::StoredRule;
use rules::{Census, Endings};
pub use sync::Exchange;
pub use together::Tab;

/// Rules and their counters.
///
/// Time is an argument, and nothing here blocks or performs I/O. A request that must wait gets a
/// [`Ticket`], whose answer comes from [`poll_decided`](Self::poll_decided) after some later call.
///
/// ```
/// use tokenweir_core::{Ledger, Period, Policy, Request, Rule, RuleSpec, Subjects, Usage};
///
/// let mut ledger = Ledger::new(Policy::default());
/// let rule = Rule::new(RuleSpec::user_path("/team").per(Period::MINUTE).max_tokens(100))?;
/// ledger.set_rule(rule.into(), 0, 0);
///
/// let request = Request::new(Subjects::user_path("/team/alice")).tokens(10, 50);
/// let grant = ledger.try_acquire(&request, 0)?;
/// assert!(ledger.try_acquire(&request, 0).is_err(), "60 of the 100 are held");
/// ledger.settle(grant, &Usage::tokens(10, 15), 0);
/// assert!(ledger.try_acquire(&request, 0).is_ok(), "25 are used");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct Ledger {
    books: Books,
    index: RuleIndex,
    census: Census,
    endings: Endings,
    handovers: Handovers,
    waiters: Waiters,
    stats: Stats,
    recent_refusals: VecDeque<RecentRefusal>,
}

/// A waiting request's place in the order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(u64);

/// An admitted request. It keeps its slots and holds until it is given to [`Ledger::settle`].
#[derive(Debug, Default)]
#[must_use]
pub struct Grant {
    counters: CounterIds,
    hold: Amounts,
    abandoned: Usage,
    headers: Headers,
    needs_settling: bool,
}

type CounterIds = SmallVec<[CounterId; 6]>;
type Places<'a> = SmallVec<[Place<'a>; 8]>;

impl Grant {
    /// What the matching rules had left once it was admitted.
    pub fn headers(&self) -> Headers {
        self.headers
    }

    /// Whether settling it would change nothing: no rule matched, or it has been settled.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.counters.is_empty()
    }

    /// Whether any matching rule caps tokens, cost or concurrency.
    pub fn needs_settling(&self) -> bool {
        self.needs_settling
    }

    /// Moves the duty to settle into a new grant, and leaves this one empty.
    #[inline]
    pub fn take(&mut self) -> Self {
        Self { counters: std::mem::take(&mut self.counters), ..*self }
    }

    /// What to settle it with if nobody says what it used.
    pub fn abandoned(&self) -> Usage {
        self.abandoned
    }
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
        let mut ledger = Self { books: Books::new(hasher), ..Self::default() };
        ledger.set_policy(policy);
        ledger
    }

    /// Changes the settings that apply to all rules.
    pub fn set_policy(&mut self, policy: Policy) {
        self.books.policy = policy;
        self.books.cluster.tolerance = policy.tolerance;
    }

    /// Takes one short step of dropping idle counters. Returns whether more is due.
    pub fn sweep(&mut self, now: Nanos) -> bool {
        self.advance(now);
        self.books.sweep()
    }

    /// Threads read the clock before they take their turn, so time may seem to go back a little.
    #[inline]
    fn advance(&mut self, now: Nanos) {
        if now >= self.endings.next {
            self.end_temporary_rules(now);
        }
        self.books.now = self.books.now.max(now);
        if self.books.cluster.is_out_of_touch(self.books.now) {
            self.store_failed();
        }
    }

    #[inline]
    fn check_plan(&self, query: &Query<'_>) -> Result<(), InputError> {
        match query.plan {
            Some(plan) if !self.has_plan(plan) => {
                Err(InputError::new("plan", format!("no rule names the plan {plan:.60?}")))
            }
            _ => Ok(()),
        }
    }

    /// Finds the counter of each rule that matches.
    #[inline(never)]
    fn locate<'a>(&mut self, query: &'a Query<'_>, purpose: Purpose, places: &mut Places<'a>) {
        self.index.find(
            query,
            purpose,
            |slot| &self.books.slots[slot].links,
            #[inline(always)]
            |slot, key| {
                places.push(self.books.locate(slot, key));
            },
        );
    }
}
