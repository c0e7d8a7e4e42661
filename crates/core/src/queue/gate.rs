//! Limits that no rule states, such as a provider's own.

use std::fmt::Debug;
use std::sync::Arc;

use crate::{Estimate, Length, Request, Time};

/// A limit that a ledger does not count, and at which requests wait in the fair order all the same.
///
/// It only delays. A request that cannot wait for it any longer passes, though it is closed. The
/// ledger calls these methods while it decides, so they must be quick.
pub trait Gate: Debug + Send + Sync {
    /// Names the gate's line. No other gate has it.
    fn id(&self) -> u64;

    /// How long such a request must wait at the least, or zero if the gate is open for it. If
    /// anything but time opens it sooner, call [`Ledger::wake_gate`](crate::Ledger::wake_gate).
    fn wait(&self, estimate: &Estimate, now: Time) -> Length;

    /// Takes in that a request has been admitted.
    fn pass(&self, estimate: &Estimate, now: Time);

    /// What a request counts for in the fair order.
    fn service(&self, estimate: &Estimate) -> u64;
}

/// One of the ways in which a call can be served, such as a target of a route.
#[derive(Clone, Copy, Debug)]
pub struct Way<'a> {
    /// What the call asks for if it goes this way.
    pub request: Request<'a>,
    /// What it must pass beside the rules.
    pub gate: Option<&'a Arc<dyn Gate>>,
}
