//! The last quarter of an hour of this instance's traffic.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use tokenweir::{SECOND, Service, to_timestamp};
use tokio::time::{Instant, interval_at};

use super::Dashboard;

const STEP_SECONDS: u64 = 2;
const STEPS: usize = 450;

/// Requests in each step of time, from the oldest on.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Traffic {
    step_seconds: u64,
    /// When the last step ended. It is null until one has.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    end: Option<Timestamp>,
    admitted: VecDeque<u64>,
    refused: VecDeque<u64>,
}

#[derive(Debug)]
pub struct History(Mutex<Traffic>);

impl Default for History {
    fn default() -> Self {
        Self(Mutex::new(Traffic {
            step_seconds: STEP_SECONDS,
            end: None,
            admitted: VecDeque::new(),
            refused: VecDeque::new(),
        }))
    }
}

impl History {
    pub fn traffic(&self) -> Traffic {
        self.0.lock().clone()
    }

    fn push(&self, end: Timestamp, admitted: u64, refused: u64) {
        let mut traffic = self.0.lock();
        if traffic.admitted.len() == STEPS {
            traffic.admitted.pop_front();
            traffic.refused.pop_front();
        }
        traffic.end = Some(end);
        traffic.admitted.push_back(admitted);
        traffic.refused.push_back(refused);
    }
}

/// Samples the service's totals for as long as it is polled, which costs admission nothing.
pub async fn record_traffic(dashboard: Arc<Dashboard>, service: Service) {
    let step = Duration::from_secs(STEP_SECONDS);
    let mut ticks = interval_at(Instant::now() + step, step);
    let mut before = service.stats();
    loop {
        ticks.tick().await;
        let stats = service.stats();
        let end = to_timestamp(service.now() / SECOND * SECOND);
        let history = &dashboard.history;
        history.push(end, stats.admitted - before.admitted, stats.refused - before.refused);
        before = stats;
    }
}
