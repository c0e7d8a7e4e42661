//! Tells when more work comes in than the threads can do.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::sleep;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

/// The instance is behind when work waits longer than this for a thread.
const LAG_MAX: Duration = Duration::from_millis(100);
/// Fewer connections make no long queue, so their lag is the host's, and refusing would not cure it.
const CONNECTIONS_MIN: usize = 256;
/// Two seconds of being behind. A shorter burst is served late rather than refused.
const STRAIN_TOLERATED: u32 = 40;
const STRAIN_MAX: u32 = 60;

#[derive(Debug, Default)]
pub struct Overload {
    is_shedding: AtomicBool,
    pub shed_calls: AtomicU64,
}

impl Overload {
    /// Whether to turn a call away, which is then counted.
    pub fn sheds(&self) -> bool {
        let is_shedding = self.is_shedding.load(Relaxed);
        if is_shedding {
            self.shed_calls.fetch_add(1, Relaxed);
        }
        is_shedding
    }

    /// Never ends. It belongs in `block_on`, where it does not stand in the queues that it times.
    pub async fn watch(&self, connections: &TaskTracker) {
        let mut strain = Strain::default();
        let mut has_warned = false;
        loop {
            // It passes the runtime's queue, as a new connection does, and then a thread's own.
            let probe = tokio::spawn(yield_now());
            sleep(LAG_MAX).await;
            let is_crowded = connections.len() >= CONNECTIONS_MIN;
            let is_shedding = strain.calls_for_shedding(is_crowded && !probe.is_finished());
            self.is_shedding.store(is_shedding, Relaxed);
            if is_shedding && !has_warned {
                warn!("overloaded: some calls of the proxy get 503");
                has_warned = true;
            } else if has_warned && strain.0 == 0 {
                info!("no longer overloaded");
                has_warned = false;
            }
        }
    }
}

/// How much the instance has lately been behind.
#[derive(Debug, Default)]
struct Strain(u32);

impl Strain {
    /// It falls slower than it rises, or the calm that shedding brings would earn a new burst.
    fn calls_for_shedding(&mut self, is_behind: bool) -> bool {
        self.0 = if is_behind { STRAIN_MAX.min(self.0 + 2) } else { self.0.saturating_sub(1) };
        is_behind && self.0 >= STRAIN_TOLERATED
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lasting_lag_is_shed_and_only_while_it_lasts() {
        let mut strain = Strain::default();
        let mut shed = |ticks: usize, is_behind| {
            (0..ticks).filter(|_| strain.calls_for_shedding(is_behind)).count()
        };
        assert_eq!([shed(19, true), shed(100, false), shed(19, true)], [0; 3]);
        assert_eq!([shed(100, true), shed(5, false), shed(1, true)], [100, 0, 1]);
        assert_eq!([shed(60, false), shed(19, true)], [0; 2]);
    }
}
