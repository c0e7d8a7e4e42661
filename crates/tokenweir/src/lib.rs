//! Rate limits and budgets for AI traffic.

#[cfg(feature = "service")]
pub mod store;
