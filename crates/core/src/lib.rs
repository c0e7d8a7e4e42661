//! The engine of [tokenweir](https://docs.rs/tokenweir), which is the crate that most programs want.
//!
//! Nothing here performs I/O or reads a clock. A [`Ledger`] holds [`Rule`]s and their counters, and
//! answers [`Request`]s at a time that it is given. Its [`Cluster`] and [`Exchange`]s say what to
//! write to a store and read from it, so that several ledgers enforce one limit.

#![warn(missing_docs)]

mod amounts;
mod answer;
mod books;
mod cluster;
mod counter;
mod ledger;
mod matching;
mod policy;
mod request;
mod rule;
#[cfg(feature = "schema")]
mod schema;
mod status;
mod subjects;
mod table;
mod text;
mod time;

pub use amounts::{Amounts, Dimension, NANOS_PER_DOLLAR, Usage, dollars, nano_dollars};
pub use answer::{Cause, Exceeded, Headers, Headroom, Refusal};
pub use books::{Basis, Carryover, Cursor, RowData, SavedRow, Unsaved};
pub use cluster::{
    Announcement, Cluster, ClusterStatus, HEARTBEAT, Health, Load, PeerStatus, Reading, Round,
    Sighting, Skew,
};
pub use counter::{Refill, Span, Ticks, Windows};
pub use ledger::{Exchange, Grant, Ledger, Manner, Proposal, StoredRule, Tab, Ticket};
pub use matching::ModelName;
pub use policy::{OnStoreOutage, Policy, Unmatched};
pub use request::{Estimate, Request};
pub use rule::{Caps, Period, Rule, RuleId, RuleSpec, Scope, Source, Tolerance, UNLIMITED, Window};
pub use status::{RecentRefusal, RuleStats, Stats, Status};
pub use subjects::{
    InputError, MAX_COUNT, MAX_NAME_BYTES, MAX_PATH_BYTES, OwnedSubjects, Subjects, address_key,
    normalize_subject, normalize_user_path, user_key,
};
pub use table::{DEFAULT_MAX_KEYS, Hasher, KeyHash, Sought, Table, Worth};
use text::Text;
pub use text::packed;
pub use time::{Nanos, SECOND, from_timestamp, nanos, retry_after_seconds, to_timestamp};
