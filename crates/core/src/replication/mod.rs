//! How several ledgers enforce one limit, through a store that knows nothing of limits.
//!
//! Each instance is a *writer*, and saves only what it has counted itself: one *row* for each
//! counter, with absolute values and a sequence number. So a write can be repeated, or arrive late.
//! A counter's count is the sum of its rows, and the instance keeps its *peers'* rows beside its own.
//!
//! An instance may take a little of each cap, its *slack*, before its peers hear of it. A request
//! that does not fit the slack is *pending*: it waits for an *early sync*, which first writes what it
//! asks for and then reads what the peers ask for.
//!
//! | File | Says |
//! |---|---|
//! | `replica`, `exchange` | What to write and read, and in which order to call for it |
//! | `loading` | How all rows come into memory, while requests are served |
//! | `cluster`, `roster` | Who else is there, and how far their rows have been read |
//! | `tenure`, `inherited`, `moving` | How an id passes to another process, and what its last holder does if it is still alive |
//! | `row` | What a row holds |
//! | `peers`, `slack` | What one counter knows of the peers, and what they do not know of it |
//! | `refunds` | How one instance takes back what another has charged |
//! | `skew`, `set_back` | How instances agree on the time |

mod cluster;
mod exchange;
mod inherited;
mod lines;
mod loading;
mod moving;
mod peers;
mod refunds;
mod replica;
mod roster;
mod row;
mod set_back;
mod skew;
mod slack;
mod tenure;

pub use cluster::{Cluster, ClusterStatus, HEARTBEAT, Health, Load, Round, Stored};
pub use exchange::{Exchange, Lane};
pub use loading::{FullLoad, Part};
pub(crate) use peers::Peers;
pub use replica::Replica;
pub use roster::{Announcement, PeerStatus, Sighting};
pub(crate) use row::run_life;
pub use row::{RowData, SavedRow};
pub use skew::{Reading, Skew};
pub(crate) use slack::SlackFit;
pub use tenure::LostId;
