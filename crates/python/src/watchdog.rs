//! Tells a frozen server from one that keeps a call waiting for room.

use std::time::Duration;

use tokenweir_server::embedded::ApiClient;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

/// A call that takes this long has the server probed, and again each time that this has passed.
const INTERVAL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(3);

/// All slow calls share its probes.
#[derive(Debug, Default)]
pub struct Watchdog(Mutex<Option<Probe>>);

#[derive(Clone, Copy, Debug)]
struct Probe {
    ended_at: Instant,
    was_silent: bool,
}

impl Watchdog {
    /// Ends once the server does not even answer a health check.
    pub async fn until_silent(&self, client: &ApiClient) {
        loop {
            let since = Instant::now();
            sleep(INTERVAL).await;
            let mut last = self.0.lock().await;
            if last.is_none_or(|probe| probe.ended_at <= since) {
                let was_silent = client.is_silent_for(PATIENCE).await;
                *last = Some(Probe { ended_at: Instant::now(), was_silent });
            }
            if last.is_some_and(|probe| probe.was_silent) {
                return;
            }
        }
    }
}
