//! Rate limits and budgets for AI traffic, on one instance or many.
//!
//! | To limit | Use | Needs |
//! |---|---|---|
//! | Calls by any key, in one process | [`Limiter`] | Nothing |
//! | Each caller's API, database, AI and upload calls, and AI tokens by the day | [`CallerLimiter`] | Nothing |
//! | Requests, tokens, concurrency and spend by team, user, provider and model, across restarts and instances | `Service` | Tokio, and a store's feature |
//!
//! ```
//! use tokenweir::{Limiter, Quota};
//!
//! let limiter = Limiter::<String>::new(Quota::per_minute(2));
//! assert!(limiter.allow("alice").is_ok());
//! assert!(limiter.allow("alice").is_ok());
//! let refused = limiter.allow("alice").unwrap_err();
//! assert_eq!(refused.to_string(), "rate limit exceeded; retry in 30s");
//! ```
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `service` | `Service` with its `pricing`, `events` and `history`, the `Store` trait and a store in memory |
//! | `sqlite`, `postgres`, `mongodb`, `redis` | That store, and `service` |
//! | `schema` | JSON Schemas of rules and settings, for `schemars` |
//! | `tower` | `tower::LimitLayer` for axum, hyper and tonic, and `http`. It needs no Tokio by itself |
//! | `http` | `limit_headers`, which writes `x-ratelimit-*` and `retry-after` |

#![warn(missing_docs)]

#[cfg(feature = "service")]
mod backoff;
mod brief_lock;
mod caller;
mod clock;
#[cfg(feature = "service")]
pub mod events;
#[cfg(feature = "service")]
pub mod history;
mod key;
#[cfg(feature = "http")]
pub mod limit_headers;
mod limiter;
#[cfg(feature = "service")]
pub mod pricing;
#[cfg(feature = "service")]
pub mod route;
#[cfg(feature = "service")]
mod service;
mod sharded;
#[cfg(feature = "service")]
pub mod store;
#[cfg(feature = "tower")]
pub mod tower;

pub use caller::{CallerLimiter, CallerLimits, Category, caller_key};
pub use clock::{Clock, ManualClock};
pub use limiter::{Limiter, LimiterOptions, Quota, Throttled};
#[cfg(feature = "service")]
pub use service::{
    Census, ChildCursor, ChildOrder, ChildPage, ConfigFile, Credit, Error, Expected, Fetched,
    Lease, MAX_LEASE, MAX_RULES, Options, Reservation, Revision, Service, UsageEntry, UsageLogger,
    UsageTap, check_config_rules, check_rules,
};
#[doc(hidden)]
pub use tokenweir_core::managers_plan;
pub use tokenweir_core::{
    Amounts, BillingDay, Caps, Cause, ClusterStatus, DEFAULT_MAX_KEYS, Dimension, Estimate,
    Exceeded, Headers, Headroom, Health, InputError, MAX_COUNT, MAX_NAME_BYTES, MAX_PATH_BYTES,
    NANOS_PER_DOLLAR, Nanos, OnStoreOutage, OwnedSubjects, PeerStatus, Period, Policy, Priority,
    RATE_HOLD, RecentRefusal, Refusal, Request, Rule, RuleId, RuleSpec, RuleStats, SECOND, Scope,
    Source, Stats, Status, Subjects, Threshold, Tolerance, UNLIMITED, Unmatched, Unpriced, Usage,
    WaitEnd, WaitTimes, WaitingFlow, WaitingRequests, Waits, Weight, Window, address_key, dollars,
    from_timestamp, nano_dollars, nanos, normalize_subject, normalize_user_path,
    retry_after_seconds, to_timestamp, user_key,
};

/// Runs the guide's examples. The file is a link to the manual, so a package gets a copy.
#[cfg(all(doctest, feature = "sqlite"))]
#[doc = include_str!("../guide.md")]
struct Guide;
