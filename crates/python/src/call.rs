//! A call from the request for room to its end, wherever the limits are kept.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokenweir::{OwnedSubjects, Priority, Service, Usage};
use tokenweir_server::embedded::DirectCall;

use crate::answer::Answer;
use crate::remote::{Lease, Settling};
use crate::used::Used;

/// The fields of the API's `acquire`.
#[derive(Debug)]
pub struct Ask {
    pub subjects: OwnedSubjects,
    pub input_tokens: u64,
    pub max_output_tokens: u64,
    pub max_wait: Duration,
    pub max_wait_for_holds: Duration,
    pub lease: Duration,
    pub priority: Priority,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "the large one is the one that has to be quick")]
pub enum Hold {
    Local {
        reservation: tokenweir::Reservation,
        /// What it takes to ask for a price, if the request named no model.
        unpriced: Option<Box<(Service, OwnedSubjects)>>,
    },
    Remote(Option<Arc<Lease>>),
}

/// An admitted call. Dropping it charges what is known of it.
#[derive(Debug)]
pub struct Call {
    hold: Hold,
    pub input_estimate: u64,
    names_model: bool,
    /// Until the program has heard of its admission, it cannot have been sent.
    has_begun: bool,
    /// The meter of a wrapped client's call.
    pub direct: Option<Box<DirectCall>>,
}

impl Call {
    pub fn new(hold: Hold, ask: &Ask) -> Self {
        let names_model = !ask.subjects.get().model.is_empty();
        Self { hold, input_estimate: ask.input_tokens, names_model, has_begun: false, direct: None }
    }

    /// A call is priced by the model of its request, else by that of its settle, else by its answer's.
    pub fn choose_model(&self, used: &mut Used) {
        if self.names_model {
            used.model.clear();
        } else if used.model.is_empty() {
            used.model = used.report.model.clone().unwrap_or_default();
        }
    }

    pub fn begin(&mut self) {
        self.has_begun = true;
        if let Hold::Remote(Some(lease)) = &self.hold {
            lease.charge_if_dropped(Used::input(self.input_estimate));
        }
    }

    /// Charges what was used. Only the first time counts, unless that failed.
    pub fn settle(&mut self, used: &Used) -> Result<Option<Settling>, Answer> {
        self.direct = None;
        match &mut self.hold {
            Hold::Remote(lease) => return Ok(lease.as_ref().and_then(|lease| lease.settle(used))),
            Hold::Local { reservation, .. } if reservation.has_ended() => {}
            Hold::Local { reservation, unpriced: None } => reservation.settle(used.bill()),
            Hold::Local { reservation, unpriced: Some(unpriced) } => {
                let (service, subjects) = &**unpriced;
                reservation.settle(service.try_priced(subjects.get(), used.bill())?);
            }
        }
        Ok(None)
    }

    /// Ends a call that no provider has served. Budgets get its request back.
    pub fn release_unserved(&mut self) -> Result<Option<Settling>, Answer> {
        if let Hold::Local { reservation, .. } = &mut self.hold {
            reservation.release_unserved();
        }
        self.settle(&Used::unserved())
    }

    /// Meters a piece of the answer, and returns what the SDK is to get.
    pub fn pass(&mut self, data: Bytes) -> Bytes {
        let Some(direct) = &mut self.direct else { return data };
        let (data, so_far) = direct.pass(data);
        if let Hold::Local { reservation, .. } = &mut self.hold {
            reservation.grow_hold(Usage::tokens(so_far.input_tokens, so_far.output_tokens));
        }
        data
    }

    /// Charges an answer that has come whole.
    pub fn conclude(&mut self) -> Result<Option<Settling>, Answer> {
        self.metered(false).map_or(Ok(None), |used| self.settle(&used))
    }

    fn metered(&mut self, is_cut_off: bool) -> Option<Used> {
        let (report, model) = self.direct.take()?.conclude(is_cut_off);
        Some(Used { report, model, ..Used::default() })
    }
}

/// A hold that is left as it is charges the input estimate.
impl Drop for Call {
    fn drop(&mut self) {
        if !self.has_begun {
            if let Hold::Local { reservation, .. } = &mut self.hold {
                reservation.release_unserved();
            }
        } else if let Some(used) = self.metered(true) {
            match &mut self.hold {
                Hold::Local { reservation, .. } => reservation.settle(used.bill()),
                Hold::Remote(Some(lease)) => lease.charge_if_dropped(used),
                Hold::Remote(None) => {}
            }
        }
    }
}
