//! A store in PostgreSQL.

mod history;
mod losses;
mod pool;
mod queries;
mod schema;
mod tls;

use std::fmt;
use std::sync::Arc;

use deadpool_postgres::Pool;
use futures_util::future::try_join;
use tokio_postgres::Client;

use super::network::{CONNECTIONS, HISTORY_CONNECTIONS, full_page};
use super::{
    CounterKey, HistoryStore, LogEntry, Mark, Page, Partitions, Row, Store, StoreError, Survey,
    WriterRecord, async_trait,
};
use history::PostgresHistory;
use losses::Losses;
use pool::Connections;

/// Keeps everything in PostgreSQL, in tables whose names start with `tokenweir_`.
pub struct PostgresStore {
    connections: Connections,
    history: Arc<PostgresHistory>,
    losses: Losses,
}

impl PostgresStore {
    /// Connects to a `postgres://` or `postgresql://` URL.
    pub async fn open(url: &str) -> Result<Self, StoreError> {
        let connect = |count| Connections::from_url(url, count);
        Self::on(connect(CONNECTIONS)?, connect(HISTORY_CONNECTIONS)?).await
    }

    /// Uses the application's pool, which must lead to the primary.
    pub async fn on_pool(pool: Pool) -> Result<Self, StoreError> {
        let connections = Connections::of_application(pool);
        Self::on(connections.clone(), connections).await
    }

    async fn on(connections: Connections, for_history: Connections) -> Result<Self, StoreError> {
        let history = Arc::new(PostgresHistory(for_history));
        let store = Self { connections, history, losses: Losses::default() };
        store.migrate().await?;
        Ok(store)
    }

    async fn migrate(&self) -> Result<(), StoreError> {
        self.connections.run(async |db| schema::migrate(db).await).await
    }

    async fn run<T>(
        &self,
        work: impl AsyncFnOnce(&mut Client) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let outcome = self.connections.run(work).await;
        // The database may have come back empty, and the next call then finds its tables again.
        if matches!(outcome, Err(StoreError::Damaged(_))) {
            self.migrate().await?;
        }
        outcome
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").finish_non_exhaustive()
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn exchange(&self, rows: &[Row], read: &[CounterKey]) -> Result<Vec<Row>, StoreError> {
        self.run(async |db| queries::exchange(db, rows, read).await).await
    }

    async fn rows_after(
        &self,
        writer: u64,
        seq: u64,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let fetch =
            |count| self.run(async move |db| queries::rows_after(db, writer, seq, count).await);
        full_page(limit, fetch).await
    }

    async fn rows_after_except(
        &self,
        writer: u64,
        seq: u64,
        limit: usize,
        rules: &[String],
    ) -> Result<Page, StoreError> {
        self.run(async |db| queries::rows_after_except(db, writer, seq, limit, rules).await).await
    }

    async fn partitions_of(
        &self,
        rule: &str,
        from: Option<&str>,
        limit: usize,
    ) -> Result<Partitions, StoreError> {
        self.run(async |db| queries::partitions_of(db, rule, from, limit).await).await
    }

    async fn announce(&self, record: &WriterRecord) -> Result<Option<u64>, StoreError> {
        self.run(async |db| {
            let (before, source) =
                try_join(queries::announce(db, record), losses::source(db)).await?;
            let holds = |(writer, beat)| writer == record.writer && before == Some(beat);
            self.losses.check(db, source, holds).await;
            self.losses.note_beat((record.writer, record.beat.max(before.unwrap_or(0))));
            Ok(before)
        })
        .await
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        self.run(async |db| {
            let (survey, source) = try_join(queries::survey(db), losses::source(db)).await?;
            let holds = |beat| survey.writers.iter().any(|it| (it.writer, it.beat) == beat);
            self.losses.check(db, source, holds).await;
            Ok(survey)
        })
        .await
    }

    async fn append(&self, entry: &LogEntry) -> Result<bool, StoreError> {
        self.run(async |db| queries::append(db, entry).await).await
    }

    async fn log_after(&self, revision: u64) -> Result<Vec<LogEntry>, StoreError> {
        self.run(async |db| queries::log_after(db, revision).await).await
    }

    async fn trim_log(&self, revision: u64) -> Result<(), StoreError> {
        self.run(async |db| queries::trim_log(db, revision).await).await
    }

    async fn claim(&self, marks: &[Mark]) -> Result<Vec<u64>, StoreError> {
        self.run(async |db| queries::claim(db, marks).await).await
    }

    async fn mark(&self, id: &str) -> Result<Option<u64>, StoreError> {
        self.run(async |db| Ok(queries::values_of(db, &[id]).await?.remove(id))).await
    }

    async fn collect(&self, now: u64, limit: usize) -> Result<bool, StoreError> {
        self.run(async |db| queries::collect(db, now, limit).await).await
    }

    fn losses(&self) -> u64 {
        self.losses.count()
    }

    fn history(&self) -> Option<Arc<dyn HistoryStore>> {
        Some(self.history.clone())
    }

    async fn close(&self) {
        self.connections.disconnect();
        self.history.0.disconnect();
    }
}
