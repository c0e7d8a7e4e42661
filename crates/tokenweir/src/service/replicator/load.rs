//! Reads rows by their writer: the new ones in each round, and the old ones between rounds.

use std::time::Duration;

use tokenweir_core::{FullLoad, Load, Part};
use tokio::task::yield_now;
use tokio::time::Instant;

use super::Replicator;
use super::rounds::Rounds;
use crate::service::connection::{GIVE_UP, within};
use crate::service::wire;
use crate::store::{Page, Row, StoreError};

/// Rows that one call reads, which takes about as long as writing a batch.
const PAGE: usize = 2_000;
/// Rows that one call looks at, where nearly all are left out.
const LONG_PAGE: usize = 5 * PAGE;
/// How many loaded rows are taken in while admission waits.
const STEP: usize = 16;
/// How many are taken in while the thread's other tasks wait.
const TURN: usize = 8 * STEP;

/// What a load is a part of.
#[derive(Clone, Copy)]
enum Occasion {
    Round,
    /// Old rows may be slow to read, which says nothing about the store's health.
    FullLoad {
        pause_at: Option<Instant>,
    },
}

impl Replicator {
    /// Loads all that a writer has saved since the last round.
    pub(super) async fn load(&self, rounds: &mut Rounds, load: &Load) -> Result<(), StoreError> {
        let mut part = Part { writer: load.writer, after: load.after, up_to: u64::MAX };
        self.load_part(rounds, &mut part, Occasion::Round).await
    }

    /// Goes on with the full load, if one is due, to its end or for about so long.
    pub(super) async fn continue_full_load(
        &self,
        rounds: &mut Rounds,
        longest: Option<Duration>,
    ) -> Result<(), StoreError> {
        let due = || self.engine.with_replica(|replica| replica.poll_full_load());
        let Some(mut load) = rounds.full_load.take().or_else(due) else { return Ok(()) };
        let pause_at = longest.map(|longest| Instant::now() + longest);
        let outcome = self.load_parts(rounds, &mut load, pause_at).await;
        // If every rule that it was for has outgrown memory, the rest is of no use.
        rounds.full_load = self.engine.with_replica(|replica| replica.is_loading()).then_some(load);
        outcome
    }

    /// Ends a full load that had no part left before this round's loads.
    pub(super) async fn finish_full_load(&self, rounds: &mut Rounds) {
        let Some(mut load) = rounds.full_load.take_if(|load| load.parts.is_empty()) else { return };
        while self.engine.with_replica(|replica| replica.finish_full_load(&mut load)) {
            yield_now().await;
        }
    }

    async fn load_parts(
        &self,
        rounds: &mut Rounds,
        load: &mut FullLoad,
        pause_at: Option<Instant>,
    ) -> Result<(), StoreError> {
        let occasion = Occasion::FullLoad { pause_at };
        while let Some(part) = load.parts.last_mut().filter(|_| self.goes_on(occasion)) {
            self.load_part(rounds, part, occasion).await?;
            load.parts.pop_if(|part| part.after >= part.up_to);
        }
        Ok(())
    }

    /// Loads a part, and moves its beginning along.
    async fn load_part(
        &self,
        rounds: &mut Rounds,
        part: &mut Part,
        occasion: Occasion,
    ) -> Result<(), StoreError> {
        let mut page = self.page(part, PAGE, occasion).await?;
        loop {
            part.after = page.next.unwrap_or(part.up_to);
            if part.after >= part.up_to || !self.goes_on(occasion) {
                self.take_in(page.rows).await;
                return Ok(());
            }
            let limit = if page.rows.len() < PAGE / 10 { LONG_PAGE } else { PAGE };
            let next_page = self.page(part, limit, occasion);
            page = tokio::join!(biased; next_page, self.take_in(page.rows)).0?;
            self.beat_if_due(rounds).await?;
        }
    }

    fn goes_on(&self, occasion: Occasion) -> bool {
        let Occasion::FullLoad { pause_at } = occasion else { return true };
        pause_at.is_none_or(|at| Instant::now() < at)
            && self.engine.with_replica(|replica| replica.is_loading())
    }

    async fn page(
        &self,
        part: &Part,
        limit: usize,
        occasion: Occasion,
    ) -> Result<Page, StoreError> {
        let left_out = self.engine.with_replica(|replica| replica.partial_rules());
        let left_out: Vec<_> = left_out.iter().map(ToString::to_string).collect();
        let page =
            self.connection.store.rows_after_except(part.writer, part.after, limit, &left_out);
        match occasion {
            Occasion::Round => self.connection.call(page).await,
            Occasion::FullLoad { .. } => within(GIVE_UP, page).await,
        }
    }

    async fn take_in(&self, page: Vec<Row>) {
        for turn in page.chunks(TURN) {
            yield_now().await;
            for step in turn.chunks(STEP) {
                let wire::Contents { rows, notices } = wire::read_rows(step);
                self.engine.with_state(|state, now| {
                    rows.into_iter().for_each(|row| state.ledger.replica(now).handle_row(row));
                    notices.into_iter().for_each(|notice| state.take_notice(notice, now));
                });
            }
        }
    }
}
