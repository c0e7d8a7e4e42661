//! Shares counts with the other instances on the store.
//!
//! A round saves what has changed here and loads what has changed elsewhere, about once a second.
//! An early sync does the same between rounds, for the few counters that a request is waiting for.

mod early_sync;
mod join;
mod leave;
mod restore;
mod rounds;
mod transfer;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokenweir_core::Health;
use tokio::sync::Mutex as AsyncMutex;

use super::{Claims, Connection, Engine, Error, Rules};
use rounds::Rounds;

pub(super) struct Replicator {
    engine: Arc<Engine>,
    connection: Connection,
    rules: Arc<Rules>,
    claims: Arc<Claims>,
    /// Held during a round, so that there is one at a time.
    rounds: AsyncMutex<Rounds>,
    /// Held during an early sync, which may run beside a round.
    early_syncs: AsyncMutex<()>,
    /// When the last of this writer's rows expires, in Unix seconds.
    rows_expire_at: AtomicU64,
}

impl Replicator {
    pub fn new(
        engine: Arc<Engine>,
        connection: Connection,
        rules: Arc<Rules>,
        claims: Arc<Claims>,
    ) -> Self {
        Self {
            engine,
            connection,
            rules,
            claims,
            rounds: AsyncMutex::default(),
            early_syncs: AsyncMutex::default(),
            rows_expire_at: AtomicU64::default(),
        }
    }

    /// Joins the cluster and then calls `spawn_tasks`, unless it has done so before.
    pub async fn start(&self, spawn_tasks: impl FnOnce()) -> Result<(), Error> {
        let mut rounds = self.rounds.lock().await;
        if self.engine.health() == Health::Closed {
            return Err(Error::Closed);
        }
        if !rounds.is_started {
            self.join(&mut rounds).await?;
            rounds.is_started = true;
            spawn_tasks();
        }
        Ok(())
    }

    /// Makes a round now, and drops what has expired.
    pub async fn flush(&self) -> Result<(), Error> {
        let mut rounds = self.rounds.lock().await;
        if self.engine.health() == Health::Closed {
            return Err(Error::Closed);
        }
        if rounds.is_started {
            rounds.collect_soon();
            self.round(&mut rounds, true).await?;
            self.engine.sweep().await;
        }
        Ok(())
    }
}
