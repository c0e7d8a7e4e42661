//! Notices when PostgreSQL may have lost what it once held, as after a failover to a replica that lags.
//!
//! Nothing tells how far a replica had come by the time that we reach it. So any other server counts
//! as a loss, unless it is the same one after a clean restart. Saving everything again does no harm.

use parking_lot::Mutex;
use tokio_postgres::Client;

use crate::store::StoreError;

/// Which server has answered, and from which table.
#[derive(Clone, Copy)]
pub(super) struct Source {
    /// In Unix seconds, as is `answered_at`.
    started_at: f64,
    answered_at: f64,
    /// A restore into a running server gives the rows another file.
    file: Option<u32>,
}

/// A writer, and a beat that the store has held for it.
pub(super) type Beat = (u64, u64);

#[derive(Default)]
pub(super) struct Losses(Mutex<State>);

#[derive(Clone, Copy, Default)]
struct State {
    source: Option<Source>,
    last_beat: Option<Beat>,
    count: u64,
}

pub(super) async fn source(db: &Client) -> Result<Source, StoreError> {
    let sql = "SELECT extract(epoch FROM pg_postmaster_start_time())::float8,
        extract(epoch FROM now())::float8, pg_relation_filenode('tokenweir_rows')";
    let found = db.query_typed_one(sql, &[]).await?;
    Ok(Source {
        started_at: found.try_get(0)?,
        answered_at: found.try_get(1)?,
        file: found.try_get(2)?,
    })
}

/// A replica has replayed a log, and so has a server after a crash or a restore.
async fn has_started_cleanly(db: &Client) -> bool {
    // Some managed services lack this function.
    let found = db.query_typed_one("SELECT pg_last_wal_replay_lsn() IS NULL", &[]).await;
    found.and_then(|found| found.try_get(0)).unwrap_or(false)
}

impl Losses {
    pub fn count(&self) -> u64 {
        self.0.lock().count
    }

    pub fn note_beat(&self, beat: Beat) {
        self.0.lock().last_beat = Some(beat);
    }

    /// Takes in who has answered a call, which has shown whether that `holds` a beat.
    pub async fn check(&self, db: &Client, source: Source, holds: impl FnOnce(Beat) -> bool) {
        let before = *self.0.lock();
        let known = before.source.unwrap_or(source);
        let has_restarted_cleanly = async {
            source.started_at > known.answered_at
                && before.last_beat.is_none_or(holds)
                && has_started_cleanly(db).await
        };
        let is_same = source.file == known.file
            && (source.started_at == known.started_at || has_restarted_cleanly.await);
        let state = &mut *self.0.lock();
        state.source = Some(source);
        // Calls that overlap find the same loss.
        state.count = state.count.max(before.count + u64::from(!is_same));
    }
}
