//! Makes a charge count once, however often and wherever it is asked for.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use tokenweir_core::{Health, Nanos, OwnedSubjects, Refusal, SECOND, Subjects, Usage};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{AFTERLIFE, Lease, Notice};
use crate::events::{Charge, Ending, Event, Subscribers};
use crate::pricing::Bill;
use crate::service::calls::{BATCH, SLOW};
use crate::service::state::State;
use crate::service::{Inner, Service, wire};
use crate::store::{Mark, StoreError};

/// The most claims that wait for a store which is out of reach.
const MAX_CLAIMS: usize = 1_000_000;
/// How long an idempotency key is remembered.
const KEY_LIFE: Nanos = 86_400 * SECOND;

#[derive(Debug)]
pub(super) struct Claim {
    kind: Kind,
    /// Its value is odd if the lease lapsed, and is otherwise unique to this claim.
    mark: Mark,
    number: u64,
    abandoned: Usage,
    subjects: OwnedSubjects,
    usage: Usage,
    at: Nanos,
    listener: Option<Listener>,
    /// What to tell the service's subscribers, if it has any.
    story: Option<Box<Charge>>,
    is_announced: bool,
}

/// A caller who waits for a claim. Dropping this tells it whether the claim counted.
#[derive(Debug)]
pub(in crate::service) struct Listener {
    sender: Option<oneshot::Sender<bool>>,
    has_counted: bool,
}

impl Drop for Listener {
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
        story: Option<Box<Charge>>,
        now: Nanos,
    ) -> Self {
        let expires_at =
            wire::seconds(lease.first_end.max(now).saturating_add(AFTERLIFE + 60 * SECOND));
        let mark = Mark { id: lease.mark_id(), value: 0, expires_at };
        let Lease { number, abandoned, subjects, .. } = lease;
        Self {
            kind,
            mark,
            number,
            abandoned,
            subjects,
            usage,
            at: now,
            listener: None,
            story,
            is_announced: false,
        }
    }

    /// For a settle whose lease has lapsed, and so has been charged its estimate already.
    fn late(mut self) -> Self {
        self.kind = Kind::Once;
        self.mark.id.push_str(":late");
        self.usage = self.usage.beyond(self.abandoned);
        if let Some(story) = &mut self.story {
            story.usage = self.usage;
            story.ending = Ending::SettledLate;
        }
        self
    }

    /// Tells of the charge, unless that has been done.
    fn announce(&mut self, subscribers: &Subscribers) {
        if let Some(story) = self.story.as_deref().filter(|_| !self.is_announced) {
            subscribers.queue(|| Event::Charged(story.clone()));
        }
        self.is_announced = true;
    }

    /// Takes back what has been told of the charge.
    fn retract(&self, subscribers: &Subscribers) {
        if let Some(story) = self.story.as_deref().filter(|_| self.is_announced) {
            subscribers.queue(|| Event::Refunded(story.clone()));
        }
    }

    fn is_charged(&self) -> bool {
        matches!(self.kind, Kind::Charged { .. })
    }
}

fn marks_a_lapse(value: u64) -> bool {
    value % 2 == 1
}

impl State {
    pub(super) fn push_claim(&mut self, mut claim: Claim, now: Nanos) {
        let has_lapsed = claim.kind == Kind::Charged { has_lapsed: true };
        claim.mark.value = self.leases.next_number() % (1 << 52) * 2 + u64::from(has_lapsed);
        let can_ask_peers = self.ledger.cluster(now).can_sync_early();
        self.leases.has_urgent_claims |=
            !claim.is_charged() || self.leases.claims.len() >= BATCH || can_ask_peers;
        // Where the store will soon say whether a peer was first, the event waits for that.
        if claim.is_charged() && !can_ask_peers {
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
        now: Nanos,
    ) -> Result<Option<oneshot::Receiver<bool>>, Refusal> {
        self.check_running(now)?;
        if self.leases.claims.len() >= MAX_CLAIMS {
            return Err(Refusal::StoreOutage);
        }
        self.push_claim(claim, now);
        Ok(self.listen(now))
    }

    /// Listens for the outcome of the latest claim, unless the store is out of reach.
    pub(super) fn listen(&mut self, now: Nanos) -> Option<oneshot::Receiver<bool>> {
        let claim = self.leases.claims.back_mut().filter(|claim| claim.listener.is_none())?;
        self.ledger.cluster(now).health().is_connected().then(|| {
            let (sender, saved) = oneshot::channel();
            claim.listener = Some(Listener { sender: Some(sender), has_counted: true });
            saved
        })
    }

    pub(super) fn notify(&mut self, notice: Notice, now: Nanos) {
        if self.ledger.cluster(now).has_company() && self.leases.notices.len() < MAX_CLAIMS {
            self.leases.notices.push(notice);
        }
    }

    /// Acts on whose claim the store took.
    fn resolve(&mut self, mut claim: Claim, winner: u64, now: Nanos) {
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
        // Also if it lost: the winner may have died before it could tell the holder.
        if claim.kind == Kind::Settle {
            self.notify(Notice::Settled { number: claim.number }, now);
        }
        claim.listener.iter_mut().for_each(|listener| listener.has_counted = has_won);
        // A repeat will not charge it now, so it must not be lost with this process.
        if claim.listener.is_some() && (has_won || claim.kind != Kind::Settle) {
            let _ = self.ledger.hurry(&subjects, now);
            self.leases.listeners.extend(claim.listener);
        }
    }
}

impl Inner {
    /// Asks the store about one batch of the oldest claims.
    pub(in crate::service) async fn settle_claims(&self) -> Result<(), StoreError> {
        let _claiming = self.claiming.lock().await;
        let claims: Vec<_> = {
            let leases = &mut self.state.lock().leases;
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
            self.call(self.store.claim(&marks)).await
        };
        let winners: BTreeMap<_, _> = match winners {
            Ok(winners) => marks.into_iter().map(|mark| mark.id).zip(winners).collect(),
            Err(error) => {
                let leases = &mut self.state.lock().leases;
                for mut claim in claims.into_iter().rev() {
                    // The outage may be long, and these charges count meanwhile.
                    if claim.is_charged() {
                        claim.announce(&self.subscribers);
                    }
                    leases.claims.push_front(claim);
                }
                return Err(error);
            }
        };

        for claim in claims {
            let winner = winners.get(&claim.mark.id).copied().unwrap_or(claim.mark.value);
            self.with_state(|state, now| state.resolve(claim, winner, now));
        }
        self.subscribers.deliver_queued();
        let leases = &self.state.lock().leases;
        if leases.has_urgent_claims || !leases.notices.is_empty() || !leases.listeners.is_empty() {
            self.early_sync_wanted.notify_one();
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
        self.with_state(State::check_running)?;
        let ending =
            timeout(SLOW, self.find_mark(&lease.mark_id())).await.ok().and_then(Result::ok);
        match ending {
            Some(Some(value)) if marks_a_lapse(value) => {
                let saved = self.with_state(|state, now| {
                    let claim = state.claim_of_settle(lease, bill, source, now);
                    state.push_deferred(claim.late(), now)
                })?;
                Ok(self.await_claim(saved).await)
            }
            Some(Some(_)) => Ok(false),
            Some(None) | None => {
                let has_holder = self.with_state(|state, now| {
                    state.notify(Notice::Settle { number: lease.number, usage: bill.usage }, now);
                    state.ledger.cluster(now).is_alive(lease.holder)
                });
                self.early_sync_wanted.notify_one();
                ending.map(|_| has_holder).ok_or(Refusal::StoreOutage)
            }
        }
    }

    /// The value of a mark that is in the store, or on its way there from here.
    async fn find_mark(&self, id: &str) -> Result<Option<u64>, StoreError> {
        // In an outage, too many claims wait to look through them.
        if self.health() == Health::Degraded {
            return Err(StoreError::Unavailable("it is out of reach".into()));
        }
        let unasked = {
            let _claiming = self.claiming.lock().await;
            let claims = &self.state.lock().leases.claims;
            claims.iter().find(|claim| claim.mark.id == id).map(|claim| claim.mark.value)
        };
        if unasked.is_some() { Ok(unasked) } else { self.store.mark(id).await }
    }

    /// Lets the caller see its charge, unless the store is slow. The claim goes on in any case.
    /// Returns false if it is known to have lost.
    pub(super) async fn await_claim(&self, saved: Option<oneshot::Receiver<bool>>) -> bool {
        self.subscribers.deliver_queued();
        let Some(saved) = saved else { return true };
        self.early_sync_wanted.notify_one();
        timeout(SLOW, saved).await != Ok(Ok(false))
    }
}

impl Service {
    /// Like [`record`](Self::record), but of all calls within a day that have this key, user path and
    /// caller, on whichever instances, only the first counts. The service must have been started.
    ///
    /// Returns false if another call is known to have been first.
    pub async fn record_once<'a>(
        &self,
        idempotency_key: &str,
        subjects: Subjects<'_>,
        used: impl Into<Bill<'a>>,
    ) -> Result<bool, Refusal> {
        let bill = self.priced(subjects, used.into());
        let usage = bill.usage;
        // With the subjects in the id, one tenant's key cannot cancel another's charge.
        let path = tokenweir_core::normalize_user_path(subjects.user_path)?;
        let digest = Sha256::digest([&path, subjects.caller, idempotency_key].join("\n"));
        let id =
            digest.iter().take(20).fold("once:".to_owned(), |id, byte| format!("{id}{byte:02x}"));
        let saved = self.inner.with_state(|state, now| {
            // This charges nothing, and refuses wrong subjects while the caller can be told.
            state.ledger.record(&subjects, &Usage::default(), now, now)?;
            let story = state.leases.story(|| self.unreserved(subjects, &bill));
            let mark =
                Mark { id, value: 0, expires_at: wire::seconds(now.saturating_add(KEY_LIFE)) };
            // A limit must hold through an outage too, so then the charge goes ahead of the store's word.
            let is_cut_off = state.ledger.cluster(now).health() == Health::Degraded;
            let goes_ahead = is_cut_off
                && state.leases.claims.len() < MAX_CLAIMS
                && state.leases.charged_ahead.insert(mark.id.clone());
            if goes_ahead {
                state.ledger.record(&subjects, &usage, now, now)?;
            }
            let claim = Claim {
                kind: if goes_ahead { Kind::Charged { has_lapsed: false } } else { Kind::Once },
                mark,
                number: 0,
                abandoned: Usage::default(),
                subjects: subjects.into(),
                usage,
                at: now,
                listener: None,
                story,
                is_announced: false,
            };
            state.push_deferred(claim, now)
        })?;
        Ok(self.inner.await_claim(saved).await)
    }
}
