//! Where rules and counts are kept, and how instances learn of each other.
//!
//! A store knows nothing of limits. It keeps four kinds of record whose contents are opaque to it:
//! [`Row`]s of counts, [`WriterRecord`]s, a log of [`LogEntry`]s and [`Mark`]s.

#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mongodb", feature = "redis"))]
mod format;
mod history;
mod memory;
mod memory_history;
#[cfg(feature = "mongodb")]
mod mongo;
#[cfg(any(feature = "postgres", feature = "mongodb", feature = "redis"))]
mod network;
mod open;
#[cfg(feature = "postgres")]
mod postgres;
mod records;
mod redact;
#[cfg(feature = "redis")]
mod redis;
mod scan;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::fmt::Debug;
use std::sync::Arc;

pub use async_trait::async_trait;
pub use history::{Batch, HistoryStore, Span};
pub use memory::MemoryStore;
#[cfg(feature = "mongodb")]
pub use mongo::MongoStore;
pub use open::{check_url, open};
#[cfg(feature = "postgres")]
pub use postgres::PostgresStore;
pub use records::{
    CounterKey, LogEntry, LogHead, Mark, Page, Partitions, Row, Survey, WriterRecord,
};
pub use redact::redact_url;
#[cfg(feature = "redis")]
pub use redis::RedisStore;
#[cfg(feature = "sqlite")]
pub use sqlite::{SqliteStore, close_sqlite_files};

/// Why a store could not do what was asked. No message holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The URL names no store that this build can open.
    #[error("invalid store URL: {0}")]
    InvalidUrl(String),
    /// The store could not be reached, or failed the call. Trying again may work.
    #[error("the store is unavailable: {0}")]
    Unavailable(String),
    /// What the store holds cannot be read. It was left as it is.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// A later release has written to the store. It was left as it is.
    #[error(
        "the store has format version {found}, and this release reads up to {supported}; upgrade tokenweir"
    )]
    TooNew {
        /// The version in the store.
        found: u64,
        /// The latest version that this release knows.
        supported: u64,
    },
}

/// A place to keep rules and counts, perhaps shared by many instances.
///
/// A read must see every write that finished before it began, from any instance. Calls may run
/// at the same time, be repeated, or be dropped midway. Every number is below 2^53.
#[async_trait]
pub trait Store: Debug + Send + Sync + 'static {
    /// Saves `rows`, and once they are visible to everyone, returns every writer's rows for `read`.
    ///
    /// A row replaces that of the same counter and writer only if its `seq` is greater. All of
    /// `rows` have one writer, and neither list repeats a counter. Either may be empty.
    async fn exchange(&self, rows: &[Row], read: &[CounterKey]) -> Result<Vec<Row>, StoreError>;

    /// Returns the first `limit` of one writer's rows whose `seq` is above `seq`, in that order.
    async fn rows_after(&self, writer: u64, seq: u64, limit: usize)
    -> Result<Vec<Row>, StoreError>;

    /// Looks at the rows that [`rows_after`](Self::rows_after) would return, and leaves out those
    /// of these rules. A store on a network should do that on its server.
    async fn rows_after_except(
        &self,
        writer: u64,
        seq: u64,
        limit: usize,
        rules: &[String],
    ) -> Result<Page, StoreError> {
        let mut rows = self.rows_after(writer, seq, limit).await?;
        let next = rows.last().filter(|_| rows.len() == limit).map(|row| row.seq);
        rows.retain(|row| !rules.contains(&row.counter.rule));
        Ok(Page { rows, next })
    }

    /// Takes one step of a scan over the partitions in which a rule has rows. It looks at about
    /// `limit` records, which is not zero. `from` is the `next` of the step before.
    ///
    /// A partition that has a row throughout the scan is found, and seldom more than once. The
    /// default goes through all rows of every writer that has a record, so a large store needs better.
    async fn partitions_of(
        &self,
        rule: &str,
        from: Option<&str>,
        limit: usize,
    ) -> Result<Partitions, StoreError> {
        scan::by_writer(self, rule, from, limit).await
    }

    /// Saves the record unless the stored one has the same or a greater `beat`, and returns the
    /// `beat` that was stored before. This is one atomic step.
    async fn announce(&self, record: &WriterRecord) -> Result<Option<u64>, StoreError>;

    /// Reads every writer's record, and then the head of the log.
    async fn survey(&self) -> Result<Survey, StoreError>;

    /// Adds an entry to the log, whole and durably, unless the log has reached its revision.
    /// Of several calls with one revision, at most one returns true.
    async fn append(&self, entry: &LogEntry) -> Result<bool, StoreError>;

    /// Returns the log's entries above `revision`, in order.
    async fn log_after(&self, revision: u64) -> Result<Vec<LogEntry>, StoreError>;

    /// Deletes the log's entries below `revision`.
    async fn trim_log(&self, revision: u64) -> Result<(), StoreError>;

    /// Inserts each mark whose id is absent, and returns the value now stored for each, in order.
    /// The list repeats no id.
    async fn claim(&self, marks: &[Mark]) -> Result<Vec<u64>, StoreError>;

    /// Returns the value of a mark.
    async fn mark(&self, id: &str) -> Result<Option<u64>, StoreError>;

    /// Deletes rows, writer records and marks whose `expires_at` is `now` (Unix seconds) or
    /// earlier, up to `limit` of each kind. Returns true if more may be left.
    async fn collect(&self, now: u64, limit: usize) -> Result<bool, StoreError>;

    /// How often this handle has found that the store may lack something that it had written or read,
    /// as after a failover. A store that cannot tell is still found out if it has lost a `beat`.
    fn losses(&self) -> u64 {
        0
    }

    /// Where this store keeps history, if it can. The five that come with this crate all can.
    fn history(&self) -> Option<Arc<dyn HistoryStore>> {
        None
    }

    /// Lets go of connections that the store opened itself.
    async fn close(&self) {}
}
