//! What a store keeps.

/// Names one counter of one rule.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CounterKey {
    /// The rule's id, in ASCII letters and digits.
    pub rule: String,
    /// The child or caller, or empty for a rule with one counter. It is at most 1,024 bytes of
    /// any text but control characters, and is compared byte by byte.
    pub partition: String,
}

/// What one writer has counted on one counter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// With `writer`, the row's key.
    pub counter: CounterKey,
    /// The process that counted.
    pub writer: u64,
    /// Grows with each row that the writer saves, so no two of its rows share one.
    pub seq: u64,
    /// When the row may be deleted, in Unix seconds.
    pub expires_at: u64,
    /// The counts, as JSON.
    pub data: String,
}

/// Some of one writer's rows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    /// In the order of their `seq`.
    pub rows: Vec<Row>,
    /// The last `seq` that was looked at, if more rows may follow it.
    pub next: Option<u64>,
}

/// What one step of a scan over a rule's counters has found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partitions {
    /// In any order. There may be none, although the scan goes on.
    pub found: Vec<String>,
    /// Where the scan goes on, in the store's own terms, unless it has ended.
    pub next: Option<String>,
}

impl Partitions {
    /// From the partitions of the next `limit` rows in order, for a scan that goes on above the last.
    pub(super) fn in_order(mut found: Vec<String>, limit: usize) -> Self {
        let next = found.last().filter(|_| found.len() == limit).cloned();
        found.dedup();
        Self { found, next }
    }
}

/// A process's sign of life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriterRecord {
    /// The record's key.
    pub writer: u64,
    /// Grows with each announcement.
    pub beat: u64,
    /// When the record may be deleted, in Unix seconds.
    pub expires_at: u64,
    /// What it tells its peers, as JSON.
    pub data: String,
}

/// Who uses a store, and how far its log has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Survey {
    /// Every writer's record, in any order.
    pub writers: Vec<WriterRecord>,
    /// The entry with the greatest revision, if the log has any.
    pub head: Option<LogHead>,
    /// The store's own time in Unix milliseconds, if it runs on a clock other than this host's.
    pub time_ms: Option<u64>,
}

/// Where an entry stands in which log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogHead {
    /// The entry's key. Revisions start at 1 and may skip numbers.
    pub revision: u64,
    /// Tells this log from one begun after the store lost its data.
    pub lineage: u64,
}

/// One change to the rules, or a snapshot of them all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogEntry {
    /// Its place in the log.
    pub head: LogHead,
    /// The change, as JSON. A snapshot of many rules can reach 100 MB.
    pub data: String,
}

/// Evidence that something which must happen once has happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The mark's key, at most 64 bytes of ASCII.
    pub id: String,
    /// Says who came first.
    pub value: u64,
    /// When the mark may be deleted, in Unix seconds.
    pub expires_at: u64,
}
