//! Makes the calls to the store that cannot wait for a round.
//!
//! Calls in one lane overlap. A request that had to wait for the call under way, and then for its
//! own, would wait two round trips.

use std::sync::Arc;
use std::time::Duration;

use tokenweir_core::{Exchange, Lane, Time};
use tokio::task::{JoinError, JoinSet};
use tokio::time::{Instant, sleep, timeout_at};

use super::Replicator;
use crate::service::engine::State;
use crate::service::lease::Outgoing;
use crate::service::wire;
use crate::store::{CounterKey, Row, StoreError};

/// So many calls of a lane begin as soon as they are wanted. Further ones are spread over a round trip.
const UNPACED_CALLS: usize = 2;
const CALLS_A_ROUND_TRIP: u32 = 4;
/// The pause between two calls of the watch.
const WATCH_PAUSE: Duration = Duration::from_millis(20);

/// One call of a lane.
struct Call {
    exchange: Exchange,
    /// The rows of notices, and the mailbox to read.
    rows: Vec<Row>,
    mailbox: Option<CounterKey>,
    outgoing: Option<Outgoing>,
}

impl Call {
    /// Returns `None` if there is nothing to do.
    fn begin(lane: Lane, state: &mut State, now: Time) -> Option<Self> {
        let cluster = state.ledger.cluster(now);
        let writer = cluster.writer();
        let mailbox = (lane == Lane::Watch && cluster.awaits_mail()).then(|| wire::mailbox(writer));
        let outgoing = (lane == Lane::EarlySync).then(|| state.leases.take_outgoing());
        let outgoing = outgoing.filter(|outgoing| !outgoing.is_empty());

        let mut replica = state.ledger.replica(now);
        let mut exchange = replica.poll_lane(lane);
        let mut rows = Vec::new();
        if let Some(Outgoing { notices, mail, .. }) = &outgoing {
            let mut next_seq = || replica.reserve_seq(&mut exchange);
            if !notices.is_empty() {
                rows.push(wire::notice_row(notices, writer, next_seq(), now));
            }
            for (holder, notices) in mail {
                rows.push(wire::mail_row(*holder, notices, writer, next_seq(), now));
            }
        }
        let has_work = !exchange.is_empty() || mailbox.is_some() || outgoing.is_some();
        has_work.then_some(Self { exchange, rows, mailbox, outgoing })
    }
}

impl Replicator {
    /// Makes a lane's calls, until the service closes.
    pub async fn run_lane(self: Arc<Self>, lane: Lane) {
        let most_calls = match lane {
            Lane::EarlySync => 6,
            Lane::Fetch => 4,
            Lane::Watch => 1,
        };
        let mut calls = JoinSet::new();
        let mut round_trip = Duration::ZERO;
        let mut last_began = Instant::now();
        loop {
            self.engine.call_requested(lane).await;
            while let Some(ended) = calls.try_join_next() {
                round_trip = time_taken(ended);
            }
            let ended = if calls.len() >= most_calls {
                calls.join_next().await
            } else if calls.len() >= UNPACED_CALLS {
                let due = last_began + round_trip / CALLS_A_ROUND_TRIP;
                timeout_at(due, calls.join_next()).await.unwrap_or(None)
            } else {
                None
            };
            round_trip = ended.map_or(round_trip, time_taken);
            if lane == Lane::Watch {
                sleep(WATCH_PAUSE).await;
            }

            let calling = Arc::clone(&self.calls).read_owned().await;
            let call = self.engine.with_state(|state, now| {
                let is_connected = state.ledger.cluster(now).health().is_connected();
                is_connected.then(|| Call::begin(lane, state, now)).flatten()
            });
            let Some(call) = call else { continue };
            last_began = Instant::now();
            let this = Arc::clone(&self);
            calls.spawn(async move {
                if let Err(error) = this.make(call).await {
                    tracing::debug!(%error, ?lane, "a call between rounds failed");
                }
                drop(calling);
                last_began.elapsed()
            });
        }
    }

    /// Asks the store about the claims that somebody waits for, until the service closes.
    pub async fn run_claims(self: Arc<Self>) {
        loop {
            self.engine.claims_requested().await;
            let _calling = self.calls.read().await;
            let is_due = self.engine.lock_without_timers().leases.has_urgent_claims();
            if is_due
                && self.engine.health().is_connected()
                && let Err(error) = self.claims.ask_store().await
            {
                tracing::debug!(%error, "claims could not be made");
            }
        }
    }

    /// Makes, one after the other, every call that a count or a settle still waits for.
    pub(super) async fn drain_lanes(&self) -> Result<(), StoreError> {
        loop {
            while self.engine.lock_without_timers().leases.has_urgent_claims() {
                self.claims.ask_store().await?;
            }
            if !(self.call_now(Lane::Fetch).await? | self.call_now(Lane::EarlySync).await?) {
                return Ok(());
            }
        }
    }

    /// Makes a lane's next call out of turn. Returns whether there was one.
    pub(super) async fn call_now(&self, lane: Lane) -> Result<bool, StoreError> {
        let call = self.engine.with_state(|state, now| Call::begin(lane, state, now));
        let Some(call) = call else { return Ok(self.engine.with_ledger(|it, _| it.wants(lane))) };
        self.make(call).await.map(|()| true)
    }

    async fn make(
        &self,
        Call { exchange, rows, mailbox, outgoing }: Call,
    ) -> Result<(), StoreError> {
        if exchange.is_only_looking() {
            sleep(Duration::from_millis(1)).await;
        }
        let outcome = self.exchange(exchange, rows, mailbox).await;
        let notices = outgoing.map(Outgoing::finish).unwrap_or_default();
        if outcome.is_err() {
            self.engine.lock_without_timers().leases.send_again(notices);
        }
        outcome
    }
}

/// How long a call took. A panic in it goes on here.
fn time_taken(ended: Result<Duration, JoinError>) -> Duration {
    match ended.map_err(JoinError::try_into_panic) {
        Ok(time) => time,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_cancelled)) => Duration::ZERO,
    }
}
