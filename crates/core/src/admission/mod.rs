//! Deciding on one request: every matching rule is charged, or none.
//!
//! An [`Attempt`] is first [evaluated](evaluate()), which changes no count. If no counter stands in
//! its way it is [committed](commit()), which gives a [`Hold`]. Otherwise it is
//! [refused](refusal()), unless the queue has a place for it.

mod commit;
mod endings;
mod evaluate;
mod hold;
mod refuse;

pub(crate) use commit::{commit, large_hold};
pub(crate) use endings::allow_for_endings;
pub(crate) use evaluate::{Attempt, Evaluation, Sharing, check_counters, check_policy};
pub use hold::Hold;
pub(crate) use refuse::{headers_now, refusal};
