//! A line of JSON for each call that ends, in the fields that `replay` reads.
//!
//! Requests only add to a buffer. A thread of its own talks to the disk.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokenweir::events::Charge;
use tokenweir::{SECOND, Subjects, Usage, dollars, to_timestamp};
use tokio::sync::oneshot;

use crate::call::DEFAULT_LEASE;
use crate::instance::Instance;

const MAX_PENDING_BYTES: usize = 16 << 20;
const WRITE_INTERVAL: Duration = Duration::from_millis(100);
/// How long a stop waits for a disk that does not answer.
const LAST_WRITE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct UsageRow<'a> {
    /// It comes first, by which replay knows the row for no request.
    #[serde(skip_serializing_if = "is_default")]
    refund: bool,
    time: Timestamp,
    duration: f64,
    source: &'static str,
    #[serde(skip_serializing_if = "is_default")]
    user_path: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    provider: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    model: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    category: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    caller: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    plan: &'a str,
    #[serde(skip_serializing_if = "is_default")]
    key_id: &'a str,
    /// How many requests the row counts as, unless that is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    counts_as: Option<i64>,
    input_tokens: i64,
    output_tokens: i64,
    #[serde(skip_serializing_if = "is_default")]
    max_output_tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    cache_read_tokens: i64,
    #[serde(skip_serializing_if = "is_default")]
    cache_write_tokens: i64,
    /// Left out for a model with no price, which replay must not take to be free.
    #[serde(skip_serializing_if = "is_default")]
    cost: f64,
    #[serde(skip_serializing_if = "is_default")]
    estimated: bool,
    #[serde(skip_serializing_if = "is_default")]
    price_guessed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    lease_seconds: Option<u64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl<'a> UsageRow<'a> {
    fn new(charge: &'a Charge, refund: bool) -> Self {
        let sign = if refund { -1 } else { 1 };
        let signed = |count: u64| sign * i64::try_from(count).unwrap_or(i64::MAX);
        let subjects = charge.subjects.get();
        let Subjects { user_path, provider, model, category, caller, key, .. } = subjects;
        // An earlier row has the estimate, so that the two add up to the call.
        let usage = charge.usage.beyond(charge.earlier_estimate);
        let Usage { input_tokens, output_tokens, cost, requests, .. } = usage;
        let duration = charge.ended_at.saturating_sub(charge.began_at);
        let (cache_read_tokens, cache_write_tokens) = charge.cached_input_within(input_tokens);
        Self {
            refund,
            time: to_timestamp(charge.began_at),
            duration: (duration / 1_000) as f64 / 1e6,
            source: charge.source,
            user_path,
            provider,
            model,
            category,
            caller,
            plan: subjects.plan_name(),
            key_id: key,
            counts_as: Some(signed(requests)).filter(|requests| *requests != 1),
            input_tokens: signed(input_tokens),
            output_tokens: signed(output_tokens),
            max_output_tokens: charge.max_output_tokens,
            cache_read_tokens: signed(cache_read_tokens),
            cache_write_tokens: signed(cache_write_tokens),
            cost: sign as f64 * dollars(cost),
            estimated: charge.is_estimated,
            price_guessed: charge.is_price_guessed,
            // Replay ends a longer call early, unless its row has a lease.
            lease_seconds: Some(duration / SECOND + 1)
                .filter(|seconds| *seconds > DEFAULT_LEASE.as_secs()),
        }
    }
}

#[derive(Debug)]
pub struct UsageLog {
    instance: Arc<Instance>,
    pending: Mutex<Vec<u8>>,
    pub dropped_rows: AtomicU64,
}

impl UsageLog {
    pub(super) fn new(instance: Arc<Instance>) -> Self {
        Self { instance, pending: Mutex::default(), dropped_rows: AtomicU64::default() }
    }

    pub(super) fn add(&self, charge: &Charge) {
        self.add_row(charge, false);
    }

    /// Adds a row of negative amounts, so that the log adds up to what was charged.
    pub(super) fn take_back(&self, charge: &Charge) {
        self.add_row(charge, true);
    }

    /// Adds a row, if the config asks for a log. The row is dropped if too much is still unwritten.
    fn add_row(&self, charge: &Charge, is_refund: bool) {
        if self.instance.peek_config().server.usage_log.is_none() {
            return;
        }
        let Ok(line) = serde_json::to_vec(&UsageRow::new(charge, is_refund)) else { return };
        let mut pending = self.pending.lock();
        if pending.len() < MAX_PENDING_BYTES {
            pending.extend_from_slice(&line);
            pending.push(b'\n');
        } else {
            self.dropped_rows.fetch_add(1, Relaxed);
        }
    }
}

/// The file is opened for each write, so it can be rotated with no signal.
pub fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o640);
    options.create(true).append(true).open(path)
}

/// The thread that writes the rows.
#[derive(Debug)]
pub struct UsageLogWriter {
    running: mpsc::Sender<()>,
    ended: oneshot::Receiver<()>,
}

impl UsageLogWriter {
    pub fn start(log: Arc<UsageLog>) -> Self {
        let (running, stopped) = mpsc::channel();
        let (end, ended) = oneshot::channel();
        std::thread::spawn(move || {
            let mut batch = Vec::new();
            let mut goes_on = true;
            let mut was_failing = false;
            let configured = || log.instance.peek_config().server.usage_log.clone();
            let mut path = configured();
            while goes_on {
                let wait = stopped.recv_timeout(WRITE_INTERVAL);
                goes_on = wait == Err(mpsc::RecvTimeoutError::Timeout);
                // A log that a reload turns off still gets its last rows.
                path = configured().or(path);
                let Some(path) = &path else { continue };
                let outcome = write_pending(&log, path, &mut batch);
                match &outcome {
                    Err(error) if !goes_on => tracing::error!("usage rows are lost: {error}"),
                    Err(error) if !was_failing => tracing::error!("usage rows must wait: {error}"),
                    _ => {}
                }
                was_failing = outcome.is_err();
            }
            let _ = end.send(());
        });
        Self { running, ended }
    }

    /// Writes what is left.
    pub async fn finish(self) {
        drop(self.running);
        if tokio::time::timeout(LAST_WRITE_PATIENCE, self.ended).await.is_err() {
            tracing::error!("usage rows are lost: the usage_log takes too long to write");
        }
    }
}

/// Rows that could not be written stay in `batch`, and go first the next time.
fn write_pending(log: &UsageLog, path: &Path, batch: &mut Vec<u8>) -> Result<(), String> {
    let write = |batch: &mut Vec<u8>| {
        append(path, batch).map_err(|error| format!("cannot write {}: {error}", path.display()))
    };
    write(batch)?;
    std::mem::swap(batch, &mut log.pending.lock());
    write(batch)
}

fn append(path: &Path, batch: &mut Vec<u8>) -> io::Result<()> {
    if !batch.is_empty() {
        let mut file = open(path)?;
        let length = file.metadata()?.len();
        // A full disk must not leave half a line.
        file.write_all(batch).inspect_err(|_| drop(file.set_len(length)))?;
        batch.clear();
    }
    Ok(())
}
