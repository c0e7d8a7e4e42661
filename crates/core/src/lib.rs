//! The engine of [tokenweir](https://docs.rs/tokenweir), which is the crate that most programs want.
//!
//! Nothing here performs I/O or reads a clock. A [`Ledger`] holds [`Rule`]s and their counters, and
//! answers [`Request`]s at a time that it is given. Its [`Cluster`] and [`Replica`] say what to write
//! to a store and read from it, so that several ledgers enforce one limit.
//!
//! Rely only on what `tokenweir` exports too. The rest of this crate changes freely.

#![warn(missing_docs)]

mod activity;
mod admission;
mod amounts;
mod answer;
mod counters;
mod lease;
mod ledger;
mod money;
mod policy;
mod queue;
mod replication;
mod request;
mod rule_set;
mod rules;
#[cfg(feature = "schema")]
mod schema;
mod status;
mod subjects;
mod table;
mod text;
mod time;
mod waits;
mod windows;
mod wording;

pub use admission::Hold;
pub use amounts::{Amounts, Dimension, Usage};
pub use answer::{Cause, Exceeded, Headers, Headroom, Refusal, Unpriced};
pub use counters::{Basis, Carryover, Crossing, Cursor, Grant, RATE_HOLD, ReturnScan, Unsaved};
pub use lease::LeaseEnd;
pub use ledger::{
    Backfill, BatchCharges, Compare, CreditTarget, Ledger, Manner, Overlap, RefundTo, Spent,
};
pub use money::{Money, NANOS_PER_DOLLAR, dollars, nano_dollars};
pub use policy::{OnStoreOutage, Policy, Unmatched};
pub use queue::{Comeback, Gate, Ticket, Way};
pub use replication::{
    Announcement, Cluster, ClusterStatus, Exchange, FullLoad, HEARTBEAT, Health, Lane, Load,
    LostId, Part, PeerStatus, Reading, Replica, Round, RowData, SavedRow, Sighting, Skew, Stored,
};
pub use request::{Estimate, Priority, Request};
pub use rule_set::{Proposal, StoredRule};
pub use rules::matching::ModelName;
pub use rules::{
    BillingDay, Caps, Period, Rule, RuleId, RuleSpec, Scope, Source, Threshold, Tolerance,
    UNLIMITED, Weight, Window, managers_plan,
};
pub use status::{RecentRefusal, RuleStats, Stats, Status};
pub use subjects::{
    InputError, MAX_COUNT, MAX_NAME_BYTES, MAX_PATH_BYTES, OwnedSubjects, Subjects, address_key,
    normalize_caller, normalize_subject, normalize_user_path, user_key,
};
pub use table::{DEFAULT_MAX_KEYS, Hasher, KeyHash, Sought, Table, Worth};
pub use text::{is_same_text, packed};
pub use time::{
    Length, Nanos, SECOND, Time, from_timestamp, nanos, retry_after_seconds, to_timestamp,
};
pub use waits::{WaitEnd, WaitTimes, WaitingFlow, WaitingRequests, Waits};
pub use windows::{Refill, Span, Ticks, Windows};
