//! What a [`Service`](crate::Service) tells of its work: each charge, refusal, alert and change of a rule.
//!
//! ```
//! use std::sync::mpsc;
//! use tokenweir::events::{Ending, Event};
//! # use tokenweir::{Options, Request, Service, Subjects, Usage, store};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let service = Service::new(store::open("memory").await?, Options::default()).await?;
//! let (sender, charges) = mpsc::channel();
//! let _subscription = service.subscribe(move |event| {
//!     if let Event::Charged(charge) = event {
//!         let _ = sender.send(charge.clone());
//!     }
//! });
//!
//! let request = Request::new(Subjects::user_path("/team/alice").model("gpt-4o"));
//! service.acquire(&request).await?.settle(Usage::tokens(1_180, 312));
//!
//! let charge = charges.recv()?;
//! assert_eq!(charge.subjects.get().user_path, "/team/alice");
//! assert_eq!(charge.ending, Ending::Settled);
//! assert!(charge.usage.cost > 0);
//! # Ok(()) }
//! ```
//!
//! Each instance tells of what it charges itself, so the sum over all instances of the charges,
//! less the refunds, is what was used.

mod subscribers;

use std::sync::Arc;

pub use tokenweir_core::Crossing;
use tokenweir_core::{Estimate, Nanos, OwnedSubjects, Refusal, Rule, Time, Usage};

use crate::pricing::Bill;
pub(crate) use subscribers::Subscribers;
pub use subscribers::Subscription;

/// Something that a service has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A call has ended, or a part of one has been charged.
    Charged(Charge),
    /// A charge has been taken back, on request or because another instance had made it first.
    Refunded(Charge),
    /// A request was not admitted.
    Refused(RefusedCall),
    /// A rule has come, gone or changed, on this instance or another.
    RuleChanged(RuleChange),
    /// A counter has reached one of its rule's `alert_at`. Only a started service tells of that.
    Alert(Alert),
}

/// What one call was charged.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Charge {
    /// The name that was given to [`Service::with_source`](crate::Service::with_source), if any.
    pub source: &'static str,
    /// As the caller spelled them, with the model that the call was priced by.
    pub subjects: OwnedSubjects,
    /// The tokens and their cost. Its `requests` include those that admission counted.
    pub usage: Usage,
    /// The estimate that an `Unmetered` event has told of this call before.
    pub earlier_estimate: Usage,
    /// The part of the input that was written to a cache.
    pub cache_write_tokens: u64,
    /// The output that was held at first, where this instance knows that.
    pub max_output_tokens: u64,
    /// Whether the tokens are an estimate, for lack of reported usage.
    pub is_estimated: bool,
    /// Whether the cost rests on a [guessed price](crate::pricing::PriceGuess).
    pub is_price_guessed: bool,
    /// When the call was admitted. For a charge that had no reservation, it is `ended_at`.
    pub began_at: Nanos,
    /// When the charge was made.
    pub ended_at: Nanos,
    /// How the charge came about.
    pub ending: Ending,
}

/// How a charge came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// A reservation or a lease was settled or released.
    Settled,
    /// A reservation was dropped, and charged its input estimate.
    Dropped,
    /// A lease ran out, and was charged its input estimate.
    Lapsed,
    /// A lease was settled after it had lapsed. This is what went beyond the estimate.
    SettledLate,
    /// The call was admitted, and nobody has to tell what it used. Rules counted only its request.
    Unmetered,
    /// A lease that held nothing was settled. Its request has been told of as `Unmetered`.
    SettledUnheld,
    /// This is a part of a session that goes on.
    Partial,
    /// The usage had no reservation.
    Recorded,
}

/// A request that was not admitted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RefusedCall {
    /// The name that was given to [`Service::with_source`](crate::Service::with_source), if any.
    pub source: &'static str,
    /// As the caller spelled them.
    pub subjects: OwnedSubjects,
    /// What it asked for, before that was priced.
    pub estimate: Estimate,
    /// Why. It is never [`Refusal::Invalid`], as a wrong request is nobody's call.
    pub refusal: Refusal,
    /// When.
    pub at: Nanos,
}

/// A threshold that has been reached.
///
/// Each instance that learns of it tells of it, and may do so again after a restart.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Alert {
    /// Stands for the rule, child, window, cap and threshold. It is the same on every instance.
    pub id: String,
    /// The counter, and what it has reached.
    pub crossing: Crossing,
    /// When this instance saw it.
    pub at: Nanos,
}

/// A change of the rule in force under one id.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RuleChange {
    /// `None` if the rule is new.
    pub before: Option<Arc<Rule>>,
    /// `None` if the rule has gone.
    pub after: Option<Arc<Rule>>,
    /// When this instance put the change in force.
    pub at: Nanos,
}

/// How a call began, as far as its [`Charge`] tells.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub source: &'static str,
    pub began_at: Time,
    /// The requests that admission counted.
    pub requests: u64,
    pub max_output_tokens: u64,
    /// Whether the estimate's cost rests on a guessed price.
    pub is_price_guessed: bool,
}

impl Origin {
    /// Of usage that no admission has counted.
    pub fn unreserved(source: &'static str, now: Time) -> Self {
        Self { source, began_at: now, requests: 0, max_output_tokens: 0, is_price_guessed: false }
    }
}

impl Charge {
    /// How much of so much of its input was read from a cache, and how much was written to one.
    pub fn cached_input_within(&self, input_tokens: u64) -> (u64, u64) {
        // A charge may be only the rest of a call, whose cache counts are those of the whole.
        let read = self.usage.cached_tokens.min(input_tokens);
        (read, self.cache_write_tokens.min(input_tokens - read))
    }

    /// `bill` has been priced.
    pub(crate) fn new(
        origin: Origin,
        subjects: impl Into<OwnedSubjects>,
        bill: &Bill<'_>,
        ending: Ending,
        now: Time,
    ) -> Self {
        let requests = origin.requests.saturating_add(bill.usage.requests);
        let is_unreported = matches!(ending, Ending::Dropped | Ending::Lapsed | Ending::Unmetered);
        Self {
            source: origin.source,
            subjects: bill.subjects(subjects.into()),
            usage: Usage { requests, ..bill.usage },
            earlier_estimate: Usage::default(),
            cache_write_tokens: bill.report.map_or(0, |report| report.usage.cache_write_tokens),
            max_output_tokens: origin.max_output_tokens,
            is_estimated: is_unreported || bill.report.is_some_and(|report| report.estimated),
            is_price_guessed: if is_unreported { origin.is_price_guessed } else { bill.is_guess },
            began_at: origin.began_at.as_nanos(),
            ended_at: now.as_nanos(),
            ending,
        }
    }
}
