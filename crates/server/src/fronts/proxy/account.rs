//! Meters an answer's bytes, and charges its call however the answer ends.

use bytes::Bytes;
use tokenweir_usage::Meter;
use tokio::task::JoinHandle;

use super::call::{AnswerEnd, Call};
use super::stored::{Creation, UnchargedResponse};

/// What the usage in an answer is for.
#[derive(Debug)]
pub enum Billing {
    /// This call.
    Plain,
    /// This call, which creates a response that can be fetched later.
    Creates(Creation),
    /// An earlier call, which may still owe some of it.
    Repeats(Option<UnchargedResponse>),
}

/// A call whose answer is being metered.
pub struct Account {
    pub call: Call,
    pub meter: Meter,
    pub billing: Billing,
}

impl Account {
    /// Meters bytes, and returns those for the client.
    pub fn pass(&mut self, data: Bytes, is_last: bool) -> Bytes {
        let Self { call, meter, billing } = self;
        let data = meter.forward(data);
        if is_last {
            let held = meter.finish();
            return if held.is_empty() { data } else { [data, held].concat().into() };
        }
        if !matches!(billing, Billing::Repeats(_)) {
            call.note(meter.progress());
            call.grow_hold_to(meter.usage());
        }
        if let Billing::Creates(creation) = billing {
            creation.watch(call, meter);
        }
        data
    }

    /// Whether the provider has done its work, and has only its usage left to tell.
    pub fn awaits_only_usage(&self) -> bool {
        let progress = self.meter.progress();
        let is_written =
            progress.has_content_ended || (!self.call.estimate.is_streamed && progress.has_begun);
        is_written && !matches!(self.billing, Billing::Repeats(_)) && self.meter.report().estimated
    }

    /// Returns the task that tells the store of a response, if there is one.
    pub fn close(self, end: AnswerEnd) -> Option<JoinHandle<()>> {
        let Self { mut call, mut meter, billing } = self;
        meter.finish();
        call.note(meter.progress());
        let report = meter.report();
        match billing {
            Billing::Plain => {
                call.settle(report, end);
                None
            }
            Billing::Creates(creation) => creation.finish(call, report, end),
            Billing::Repeats(uncharged) => {
                call.release();
                uncharged?.fetched(&call.context.proxy, report, end)
            }
        }
    }
}
