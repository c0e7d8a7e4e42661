//! What admission touches, behind the one lock that makes it all or nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::MutexGuard;
use tokenweir_core::{Cluster, Grant, Ledger, Nanos, Refusal, SECOND, Ticket, Usage};
use tokio::sync::oneshot;

use super::lease::Leases;
use super::{Inner, Options};
use crate::backoff;
use crate::events::Subscribers;

#[derive(Debug)]
pub(super) struct State {
    pub ledger: Ledger,
    pub leases: Leases,
    pub listeners: BTreeMap<Ticket, oneshot::Sender<Result<Grant, Refusal>>>,
    /// When a waiting request or a lease next needs attention.
    due_at: Nanos,
    /// When the timer task wakes by itself.
    timer_at: Nanos,
}

impl State {
    pub fn new(options: &Options, subscribers: Arc<Subscribers>) -> Self {
        let new = if options.writer_id.is_some() { Ledger::repeatable } else { Ledger::new };
        Self {
            ledger: new(options.policy),
            leases: Leases::new(subscribers),
            listeners: BTreeMap::new(),
            due_at: Nanos::MAX,
            timer_at: 0,
        }
    }
}

impl Inner {
    #[inline]
    pub(super) fn now(&self) -> Nanos {
        self.options.clock.now().saturating_add_signed(self.offset.load(Relaxed))
    }

    /// Runs `act` under the lock, after what has fallen due, and then passes on what follows from it.
    #[inline]
    pub(super) fn with_state<R>(&self, act: impl FnOnce(&mut State, Nanos) -> R) -> R {
        self.with_state_at(self.now(), act)
    }

    /// Like [`with_state`](Self::with_state), for a caller that has just read the clock.
    #[inline]
    pub(super) fn with_state_at<R>(
        &self,
        now: Nanos,
        act: impl FnOnce(&mut State, Nanos) -> R,
    ) -> R {
        let mut state = self.state.try_lock().unwrap_or_else(|| self.wait_for_state());
        if now >= state.due_at {
            self.attend(&mut state, now);
        }
        let outcome = act(&mut state, now);
        if !state.listeners.is_empty() {
            self.answer_listeners(&mut state, now);
        }
        if state.ledger.wants_early_sync() {
            self.early_sync_wanted.notify_one();
        }
        outcome
    }

    /// Each handover moves the counters to another core's cache, which costs more than an
    /// admission. So the first pause is long enough for the holder to do several.
    #[cold]
    fn wait_for_state(&self) -> MutexGuard<'_, State> {
        backoff::retry(backoff::LONG, || self.state.try_lock()).unwrap_or_else(|| self.state.lock())
    }

    #[inline]
    pub(super) fn with_ledger<R>(&self, act: impl FnOnce(&mut Ledger, Nanos) -> R) -> R {
        self.with_state(|state, now| act(&mut state.ledger, now))
    }

    pub(super) fn with_cluster<R>(&self, act: impl FnOnce(&mut Cluster, Nanos) -> R) -> R {
        self.with_ledger(|ledger, now| act(ledger.cluster(now), now))
    }

    /// Has `attend` run at this time or before.
    pub(super) fn attend_by(&self, state: &mut State, at: Nanos) {
        state.due_at = state.due_at.min(at);
        if at < state.timer_at {
            state.timer_at = at;
            self.timer_wanted.notify_one();
        }
    }

    #[inline(never)]
    fn attend(&self, state: &mut State, now: Nanos) {
        if state.end_lapsed_leases(now) {
            self.early_sync_wanted.notify_one();
        }
        state.ledger.wake(now);
        state.due_at = state.leases.next_end().unwrap_or(Nanos::MAX);
        self.answer_listeners(state, now);
    }

    #[inline(never)]
    fn answer_listeners(&self, state: &mut State, now: Nanos) {
        while let Some((ticket, decision)) = state.ledger.poll_decided() {
            let unheard = match state.listeners.remove(&ticket) {
                Some(listener) => listener.send(decision).err(),
                None => Some(decision),
            };
            if let Some(Ok(grant)) = unheard {
                state.ledger.settle(grant, &Usage::default(), now);
            }
        }
        if let Some(at) = state.ledger.next_wake() {
            self.attend_by(state, at);
        }
    }

    /// Wakes waiting requests, ends leases and temporary rules, and drops idle counters.
    pub(super) async fn run_timers(self: Arc<Self>) {
        loop {
            self.sweep().await;
            self.expire_rules();
            let wait = self.with_state(|state, now| {
                state.timer_at = state.due_at.min(now.saturating_add(SECOND));
                state.timer_at.saturating_sub(now)
            });
            self.subscribers.deliver_queued();
            let _ = tokio::time::timeout(Duration::from_nanos(wait), self.timer_wanted.notified())
                .await;
            tokio::task::yield_now().await;
        }
    }

    pub(super) async fn sweep(&self) {
        while self.with_ledger(Ledger::sweep) {
            tokio::task::yield_now().await;
        }
    }
}
