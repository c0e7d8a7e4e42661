//! The background responses whose slots and holds this instance keeps.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;
use tokenweir_usage::Report;

use crate::fronts::proxy::call::Call;

/// Their calls, by response id. What each still owes is in its record.
#[derive(Debug, Default)]
pub struct RunningResponses(Mutex<HashMap<String, Running>>);

#[derive(Debug)]
struct Running {
    call: Call,
    /// When it was seen to have stopped without telling its usage.
    stopped_at: Option<Instant>,
}

impl RunningResponses {
    pub(super) fn add(&self, id: String, call: Call) {
        let replaced = self.0.lock().insert(id, Running { call, stopped_at: None });
        if let Some(mut replaced) = replaced {
            replaced.call.release();
        }
    }

    pub(super) fn has(&self, id: &str) -> bool {
        self.0.lock().contains_key(id)
    }

    /// Frees the slot and the hold of a response whose usage may yet be told.
    pub(super) fn stop(&self, id: &str) {
        if let Some(running) = self.0.lock().get_mut(id) {
            running.call.release();
            running.stopped_at.get_or_insert_with(Instant::now);
        }
    }

    /// Learns from a response's last report, or fills in what it leaves out.
    pub(super) fn conclude(&self, id: &str, report: &mut Report) {
        if let Some(Running { call, stopped_at }) = self.0.lock().get_mut(id) {
            call.conclude_background(report, stopped_at.unwrap_or_else(Instant::now));
        }
    }

    pub(super) fn remove_all(&self) {
        let removed = std::mem::take(&mut *self.0.lock());
        removed.into_values().for_each(|mut removed| removed.call.release());
    }

    pub(super) fn remove(&self, id: &str) {
        let removed = self.0.lock().remove(id);
        if let Some(mut removed) = removed {
            removed.call.release();
        }
    }
}
