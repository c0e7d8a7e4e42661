//! The documents that all instances share, kept in the store as a log of changes.
//!
//! One entry is one atomic edit on every kind of store, and a reader fetches only what is new.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::aside::aside;
use super::calls::patiently;
use super::wire::digest;
use super::{Error, Inner, Service};
use crate::store::{LogEntry, LogHead, StoreError};

/// How often an edit is tried while other instances keep getting theirs in first.
const ATTEMPTS: usize = 200;
/// The log is compacted once it has grown by this many entries, and by its own size.
const ENTRIES_A_SNAPSHOT: usize = 128;
/// Keeps a merged log's revision clear of those that instances yet to hear of it are at.
const MERGE_GAP: u64 = 1_000;
/// The application's documents, apart from the service's own.
const APPLICATION: &str = "app/";

/// New texts by key, where `None` deletes.
pub(super) type Changes = BTreeMap<String, Option<Arc<str>>>;

/// A log entry. This is a stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Entry {
    /// Whether it replaces everything before it.
    snapshot: bool,
    changes: Changes,
}

#[derive(Debug, Default)]
pub(super) struct Journal {
    head: Option<LogHead>,
    /// Of the entry at the head, which a log that was restored from a backup may have another of.
    head_digest: u64,
    documents: BTreeMap<String, Arc<str>>,
    snapshot_revision: u64,
    snapshot_bytes: usize,
    entries_since: usize,
    bytes_since: usize,
}

impl Journal {
    pub fn get(&self, key: &str) -> Option<&Arc<str>> {
        self.documents.get(key)
    }

    pub fn with_prefix<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Arc<str>)> {
        let from = self.documents.range::<str, _>((Included(prefix), Unbounded));
        from.take_while(move |(key, _)| key.starts_with(prefix))
    }

    /// Returns what really changed.
    fn apply(&mut self, stored: &LogEntry, Entry { snapshot, mut changes }: Entry) -> Changes {
        let (head, bytes) = (stored.head, stored.data.len());
        self.head_digest = digest(&stored.data);
        if snapshot {
            (self.snapshot_revision, self.snapshot_bytes) = (head.revision, bytes);
            (self.entries_since, self.bytes_since) = (0, 0);
            for key in self.documents.keys() {
                changes.entry(key.clone()).or_default();
            }
        } else {
            (self.entries_since, self.bytes_since) =
                (self.entries_since + 1, self.bytes_since + bytes);
        }
        self.head = Some(head);
        changes.retain(|key, text| match text {
            Some(text) => {
                self.documents.insert(key.clone(), Arc::clone(text)).as_ref() != Some(text)
            }
            None => self.documents.remove(key).is_some(),
        });
        changes
    }

    fn snapshot(&self, changes: Changes) -> Entry {
        let kept = self.documents.iter().map(|(key, text)| (key.clone(), Some(Arc::clone(text))));
        let mut changes: Changes = kept.chain(changes).collect();
        changes.retain(|_, text| text.is_some());
        Entry { snapshot: true, changes }
    }

    fn next_entry(&self, changes: Changes, now_ms: u64) -> (LogHead, Entry) {
        let Some(head) = self.head else {
            return (LogHead { revision: 1, lineage: now_ms }, self.snapshot(changes));
        };
        let is_long =
            self.entries_since >= ENTRIES_A_SNAPSHOT && self.bytes_since > self.snapshot_bytes;
        let entry =
            if is_long { self.snapshot(changes) } else { Entry { snapshot: false, changes } };
        (LogHead { revision: head.revision + 1, ..head }, entry)
    }
}

impl Inner {
    /// Reads what is new in the log, if `head` says that there is any.
    pub(super) async fn follow_log(self: &Arc<Self>, head: Option<LogHead>) -> Result<(), Error> {
        if head == self.journal.read().head {
            return Ok(());
        }
        let inner = Arc::clone(self);
        aside(async move {
            let _editing = inner.editing.lock().await;
            Ok(inner.catch_up().await?)
        })
        .await
    }

    /// Writes the changes that `plan` makes of the latest documents, whole or not at all.
    pub(super) async fn edit(
        &self,
        mut plan: impl FnMut(&Journal) -> Result<Changes, Error>,
    ) -> Result<(), Error> {
        let editing = self.editing.lock().await;
        for _ in 0..ATTEMPTS {
            self.catch_up().await?;
            let ((head, entry), last_snapshot) = {
                let journal = self.journal.read();
                let mut changes = plan(&journal)?;
                changes.retain(|key, text| journal.get(key) != text.as_ref());
                if changes.is_empty() {
                    return Ok(());
                }
                (journal.next_entry(changes, self.now() / 1_000_000), journal.snapshot_revision)
            };
            let is_snapshot = entry.snapshot;
            if !self.append(head, entry).await? {
                continue;
            }
            drop(editing);
            // The last snapshot's entries stay, so that a slow writer's revision is still taken.
            if is_snapshot && let Err(error) = patiently(self.store.trim_log(last_snapshot)).await {
                tracing::warn!(%error, "could not trim the rule log");
            }
            return Ok(());
        }
        Err(StoreError::Unavailable("other instances kept changing the rules".into()).into())
    }

    /// The caller holds `editing`.
    pub(super) async fn catch_up(&self) -> Result<(), StoreError> {
        let (theirs, ours) = (patiently(self.store.survey()).await?.head, self.journal.read().head);
        match (theirs, ours) {
            _ if theirs == ours => Ok(()),
            (Some(theirs), Some(ours)) if theirs.lineage > ours.lineage => {
                self.merge(theirs, ours).await
            }
            (Some(theirs), Some(ours)) if theirs.lineage < ours.lineage => self.read_log(0).await,
            (Some(theirs), Some(ours)) if theirs.revision > ours.revision => {
                self.read_log(ours.revision).await
            }
            (_, None) => self.read_log(0).await,
            (_, Some(ours)) => {
                tracing::warn!("the store has lost its latest rules; writing them back");
                let snapshot = self.journal.read().snapshot(Changes::new());
                self.append(ours, snapshot).await.map(drop)
            }
        }
    }

    /// The store lost its data, and a newcomer began a log before this instance could restore its
    /// own. The older log goes on, with the documents that only the newer one has.
    async fn merge(&self, theirs: LogHead, ours: LogHead) -> Result<(), StoreError> {
        let mut newer = Journal::default();
        for entry in patiently(self.store.log_after(0)).await? {
            newer.apply(&entry, decode(&entry)?);
        }
        let snapshot = newer.snapshot(self.journal.read().snapshot(Changes::new()).changes);
        let revision = theirs.revision.max(ours.revision) + MERGE_GAP;
        self.append(LogHead { revision, ..ours }, snapshot).await.map(drop)
    }

    /// A store that went back to a backup may have been given other entries since, under the
    /// revisions that this instance already has. This instance's log then goes on in their place.
    pub(super) async fn restore_log_if_forked(&self) -> Result<(), StoreError> {
        let _editing = self.editing.lock().await;
        let (head, head_digest) = {
            let journal = self.journal.read();
            (journal.head, journal.head_digest)
        };
        let Some(ours) = head else { return Ok(()) };
        let stored = patiently(self.store.log_after(ours.revision - 1)).await?;
        let (Some(first), Some(last)) = (stored.first(), stored.last()) else { return Ok(()) };
        // Another instance may have written our log back already, as a snapshot.
        if first.head == ours && digest(&first.data) != head_digest && !has_snapshot(&stored)? {
            let snapshot = self.journal.read().snapshot(Changes::new());
            let revision = last.head.revision + MERGE_GAP;
            self.append(LogHead { revision, ..ours }, snapshot).await?;
        }
        Ok(())
    }

    async fn read_log(&self, after: u64) -> Result<(), StoreError> {
        let mut changed = Changes::new();
        let stored = patiently(self.store.log_after(after)).await?;
        let entries = stored.iter().map(decode).collect::<Result<Vec<_>, _>>()?;
        for (stored, entry) in stored.iter().zip(entries) {
            changed.extend(self.journal.write().apply(stored, entry));
        }
        self.install(changed);
        Ok(())
    }

    async fn append(&self, head: LogHead, entry: Entry) -> Result<bool, StoreError> {
        let stored = LogEntry { head, data: super::wire::to_json(&entry) };
        let is_appended = patiently(self.store.append(&stored)).await?;
        if is_appended {
            let changed = self.journal.write().apply(&stored, entry);
            self.install(changed);
        }
        Ok(is_appended)
    }
}

fn has_snapshot(entries: &[LogEntry]) -> Result<bool, StoreError> {
    entries.iter().try_fold(false, |found, entry| Ok(found || decode(entry)?.snapshot))
}

fn decode(entry: &LogEntry) -> Result<Entry, StoreError> {
    // The parser's message could quote the secret that the log holds.
    let damaged = |_| {
        StoreError::Damaged(format!("entry {} of the rule log cannot be read", entry.head.revision))
    };
    serde_json::from_str(&entry.data).map_err(damaged)
}

/// Small texts that an application shares between its instances, as the server does its keys.
impl Service {
    /// One text, from memory.
    pub fn document(&self, key: &str) -> Option<Arc<str>> {
        self.inner.journal.read().get(&format!("{APPLICATION}{key}")).cloned()
    }

    /// The texts whose keys begin with `prefix`, in the order of their keys.
    pub fn documents(&self, prefix: &str) -> Vec<(String, Arc<str>)> {
        let (journal, prefix) = (self.inner.journal.read(), format!("{APPLICATION}{prefix}"));
        let documents = journal.with_prefix(&prefix);
        documents
            .map(|(key, text)| (key[APPLICATION.len()..].to_owned(), Arc::clone(text)))
            .collect()
    }

    /// Saves a text, or with `None` deletes it. Every instance has it after its next load.
    pub async fn put_document(&self, key: &str, text: Option<&str>) -> Result<(), Error> {
        let changes = Changes::from([(format!("{APPLICATION}{key}"), text.map(Arc::from))]);
        self.inner.edit(|_| Ok(changes.clone())).await
    }
}
