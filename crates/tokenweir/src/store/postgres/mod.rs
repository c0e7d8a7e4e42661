//! A store in PostgreSQL.

mod pool;
mod queries;
mod schema;
mod tls;

use std::fmt;

use deadpool_postgres::Pool;

use super::network::full_page;
use super::{
    CounterKey, LogEntry, Mark, Row, Store, StoreError, Survey, WriterRecord, async_trait,
};
use pool::with_client;

/// Keeps everything in PostgreSQL, in tables whose names start with `tokenweir_`.
pub struct PostgresStore {
    pool: Pool,
    owns_pool: bool,
}

impl PostgresStore {
    /// Connects to a `postgres://` or `postgresql://` URL.
    pub async fn open(url: &str) -> Result<Self, StoreError> {
        Ok(Self { owns_pool: true, ..Self::on_pool(pool::from_url(url)?).await? })
    }

    /// Uses the application's pool, which must lead to the primary.
    pub async fn on_pool(pool: Pool) -> Result<Self, StoreError> {
        with_client(&pool, async |db| schema::migrate(db).await).await?;
        Ok(Self { pool, owns_pool: false })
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
        with_client(&self.pool, async |db| queries::exchange(db, rows, read).await).await
    }

    async fn rows_after(
        &self,
        writer: u64,
        seq: u64,
        limit: usize,
    ) -> Result<Vec<Row>, StoreError> {
        let fetch = |count| {
            with_client(&self.pool, async move |db| {
                queries::rows_after(db, writer, seq, count).await
            })
        };
        full_page(limit, fetch).await
    }

    async fn announce(&self, record: &WriterRecord) -> Result<Option<u64>, StoreError> {
        with_client(&self.pool, async |db| queries::announce(db, record).await).await
    }

    async fn survey(&self) -> Result<Survey, StoreError> {
        with_client(&self.pool, async |db| queries::survey(db).await).await
    }

    async fn append(&self, entry: &LogEntry) -> Result<bool, StoreError> {
        with_client(&self.pool, async |db| queries::append(db, entry).await).await
    }

    async fn log_after(&self, revision: u64) -> Result<Vec<LogEntry>, StoreError> {
        with_client(&self.pool, async |db| queries::log_after(db, revision).await).await
    }

    async fn trim_log(&self, revision: u64) -> Result<(), StoreError> {
        with_client(&self.pool, async |db| queries::trim_log(db, revision).await).await
    }

    async fn claim(&self, marks: &[Mark]) -> Result<Vec<u64>, StoreError> {
        with_client(&self.pool, async |db| queries::claim(db, marks).await).await
    }

    async fn mark(&self, id: &str) -> Result<Option<u64>, StoreError> {
        with_client(&self.pool, async |db| Ok(queries::values_of(db, &[id]).await?.remove(id)))
            .await
    }

    async fn collect(&self, now: u64, limit: usize) -> Result<bool, StoreError> {
        with_client(&self.pool, async |db| queries::collect(db, now, limit).await).await
    }

    async fn close(&self) {
        if self.owns_pool {
            self.pool.retain(|_, _| false);
        }
    }
}
