//! The later passes, which are exact although calls go on.
//!
//! History and the counters are saved at different times, so under traffic they never agree. At a
//! *cut*, every instance saves its history, notes its own counts, and saves no history for a moment.
//! What history has in that moment is then compared with the sum of the notes.

use std::sync::Arc;
use std::time::Duration;

use tokenweir_core::{Cursor, Length, RuleId, SECOND, Time};
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::reading::Reading;
use super::{Backfiller, Compare, PEERS_SAVE, Targets};
use crate::service::blocking::run_blocking;
use crate::service::rules::DueBackfill;
use crate::service::{Error, History};

/// The seconds from a backfill's last renewal to each of its passes.
const LATER_PASSES: [u64; 6] = [5, 10, 30, 90, 300, 900];
/// Cuts fall on multiples of this, so instances agree on them, and many new rules share one.
const CUTS_APART: Length = Length::seconds(5);
/// By then, after a cut, the peers' history has reached the store.
const SAVED_AFTER: Duration = Duration::from_millis(250);
/// A read that ends later may have found calls from after the cut.
const READ_BY: Duration = Duration::from_millis(750);
/// It is shorter than the time between two saves, so history is no less fresh for it.
const QUIET_FOR: Duration = Duration::from_millis(850);

/// A backfill that has cuts ahead, whichever instance has taken it on.
pub(super) struct Watched {
    due: DueBackfill,
    last_cut: Time,
    /// Empty unless this instance makes its passes.
    targets: Targets,
}

impl Watched {
    fn next_pass(&self) -> Option<Time> {
        let times = LATER_PASSES.map(|seconds| self.due.renewed_at + Length::seconds(seconds));
        times.into_iter().find(|time| *time > self.last_cut)
    }
}

impl Backfiller {
    /// Has this instance make the later passes of a backfill.
    pub(super) fn repeat_later(&self, id: RuleId, due: DueBackfill, targets: Targets) {
        self.watched.lock().insert(id, Watched { due, last_cut: Time::EPOCH, targets });
    }

    pub(super) async fn keep_cutting(self: Arc<Self>, history: Arc<History>) {
        loop {
            let now = self.engine.now();
            let cut =
                Time::from_nanos((now.as_nanos() + 1).next_multiple_of(CUTS_APART.as_nanos()));
            while self.engine.now() < cut {
                self.watch_backfills();
                sleep(Duration::from(cut.since(self.engine.now())).min(PEERS_SAVE / 3)).await;
            }
            let (this, history) = (Arc::clone(&self), Arc::clone(&history));
            // The next pass makes up for one that fails.
            let _ = run_blocking(async move { this.pass_at(cut, &history).await }).await;
        }
    }

    fn watch_backfills(&self) {
        let all = self.rules.backfills();
        let mut watched = self.watched.lock();
        for (id, due) in all {
            let new = || Watched { due, last_cut: Time::EPOCH, targets: Targets::new() };
            let known = watched.entry(id).or_insert_with(new);
            if !known.due.is_same_as(&due) {
                *known = new();
            }
            known.due = due;
        }
    }

    /// The rules that have a pass at this cut, and what this instance is to fill in.
    fn take_due(&self, cut: Time) -> (Vec<RuleId>, Targets) {
        let (mut rules, mut targets) = (Vec::new(), Targets::new());
        self.watched.lock().retain(|id, watched| {
            if watched.next_pass().is_some_and(|time| time <= cut) {
                watched.last_cut = cut;
                rules.push(*id);
                targets.extend_from_slice(&watched.targets);
            }
            watched.next_pass().is_some()
        });
        (rules, targets)
    }

    async fn pass_at(&self, cut: Time, history: &History) -> Result<(), Error> {
        drop(self.engine.with_ledger(|ledger, _| ledger.end_cut()));
        let (rules, targets) = self.take_due(cut);
        if rules.is_empty() {
            return Ok(());
        }
        let Some(mut readings) = self.read_at(cut, &rules, &targets, history).await? else {
            return if targets.is_empty() { Ok(()) } else { self.pass_among_peers(&targets).await };
        };
        // The hours that have ended can be read at leisure.
        for reading in &mut readings {
            reading.add(history, 0..first_open_hour(cut, history)).await?;
        }
        let spending = self.spending(readings).await;
        self.await_peers_counts().await;
        self.raise(spending, Compare::AtCut).await
    }

    /// Makes the cut, and reads the latest hours. Returns `None` if it is not known that they had
    /// nothing from after the cut.
    async fn read_at(
        &self,
        cut: Time,
        rules: &[RuleId],
        targets: &Targets,
        history: &History,
    ) -> Result<Option<Vec<Reading>>, Error> {
        let late_by = Duration::from(self.engine.now().since(cut));
        let begun = Instant::now();
        let after_cut = |time: Duration| begun + time.saturating_sub(late_by);
        let has_peers = || self.engine.with_cluster(|cluster, _| cluster.has_peers());
        let quiet_until = has_peers().then(|| after_cut(QUIET_FOR));
        let _saves_nothing = history.cut(quiet_until, self.note_counts(cut, rules)).await?;
        if targets.is_empty() {
            return Ok(None);
        }
        if has_peers() {
            sleep_until(after_cut(SAVED_AFTER)).await;
        }
        // A peer whose clock is ahead saves again that much sooner.
        let apart = Duration::from(self.engine.with_cluster(|cluster, _| cluster.clocks_apart()));
        let deadline = after_cut(READ_BY.saturating_sub(apart));
        let mut readings = Reading::all_for(targets);
        let read = async {
            for reading in &mut readings {
                reading.add(history, first_open_hour(cut, history)..u64::MAX).await?;
            }
            Ok::<_, Error>(Instant::now() < deadline)
        };
        let is_in_time = timeout_at(deadline, read).await.unwrap_or(Ok(false))?;
        Ok(is_in_time.then_some(readings))
    }

    async fn note_counts(&self, cut: Time, rules: &[RuleId]) {
        self.engine.with_ledger(|ledger, _| ledger.begin_cut(cut));
        for id in rules {
            let mut cursor = Cursor::default();
            while self.engine.with_ledger(|ledger, now| ledger.add_to_cut(*id, &mut cursor, now)) {
                consume_budget().await;
            }
            consume_budget().await;
        }
    }
}

/// No call that is told of after the cut counts in an earlier hour.
fn first_open_hour(cut: Time, history: &History) -> u64 {
    history.start_of_hour((cut - Length::MINUTE).as_nanos() / SECOND)
}
