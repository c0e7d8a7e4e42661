//! Notices when Redis has lost something that it once held, as after a failover to a replica that lags.
//!
//! Each call adds one to a number in Redis that is this handle's own, and returns it as a *receipt*.
//! Redis replicates in order. So a server that has the highest receipt also has all that was written
//! or read here, and a server that has a lower one does not.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use redis::ScriptInvocation;
use tokio::time::Instant;

/// How long Redis keeps the number after the last call.
const LIFE: Duration = Duration::from_secs(3_600);
/// What `lua/receipt.lua` returns if the server's number is too low.
const BEHIND: i64 = -1;

pub(super) struct Receipts {
    /// Names the number in Redis. After a loss, counting starts again under another.
    series: u64,
    highest: i64,
    received_at: Instant,
    pub losses: u64,
}

impl Receipts {
    pub(super) fn new() -> Self {
        let series = RandomState::new().hash_one(());
        Self { series, highest: 0, received_at: Instant::now(), losses: 0 }
    }

    /// Has `script` check and return a receipt, and returns the series that it will be of.
    pub(super) fn ask(&mut self, script: &mut ScriptInvocation<'_>) -> u64 {
        // A number that has expired is no loss.
        if self.received_at.elapsed() > LIFE / 2 {
            self.start_again();
        }
        script.key(format!("tokenweir_{{store}}:receipts:{:x}", self.series));
        script.arg(self.highest).arg(LIFE.as_secs());
        self.series
    }

    /// Takes in a receipt, which is zero if the server could not write one.
    pub(super) fn receive(&mut self, series: u64, receipt: i64) {
        if series != self.series || receipt == 0 {
            return;
        }
        // A call that was asked before the highest receipt came can bring the number back up to it.
        if receipt == BEHIND || receipt == self.highest {
            self.losses += 1;
            self.start_again();
        } else {
            self.highest = self.highest.max(receipt);
            self.received_at = Instant::now();
        }
    }

    fn start_again(&mut self) {
        *self = Self { losses: self.losses, ..Self::new() };
    }
}
