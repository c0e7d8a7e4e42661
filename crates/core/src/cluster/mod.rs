//! Which other instances there are, and whether this one is in step with them.
//!
//! ```text
//! Idle ─start─▶ Joining ─peers have seen it─▶ Healthy ◀─peers have seen it─ Recovering
//!                                                │                            ▲   │
//!                                                └─a call fails─▶ Degraded ───┘ ◀─┘
//! ```

mod roster;
mod set_back;
mod skew;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Nanos, SECOND, Tolerance};
use roster::Roster;
pub use roster::{Announcement, PeerStatus, Sighting};
use set_back::TimeAtStart;
pub use skew::{Reading, Skew};

/// Instances announce themselves this often, or at each flush if that is more often.
pub const HEARTBEAT: Nanos = SECOND;
/// An instance that has not heard from the store for this long may have been given up on, which
/// happens when its process was paused.
const OUT_OF_TOUCH: Nanos = 3 * SECOND;
/// A peer that is alive but cannot finish a round holds up nobody for longer than this.
const PATIENCE: Nanos = 10 * SECOND;
/// How often an instance looks whether its peers have seen it.
const POLL: Nanos = SECOND / 20;
/// How often an instance tries a store that is out of reach.
const RETRY: Nanos = SECOND / 5;

/// Counts the changes in what instances expect of each other.
const PROTOCOL: u32 = 1;

/// How an instance stands with its store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Health {
    /// Not started: it counts in memory and publishes nothing.
    #[default]
    Idle,
    /// Loading, and waiting for its peers to see it.
    Joining,
    /// In step with the store and its peers.
    Healthy,
    /// The store is out of reach. It admits from its share of each limit.
    Degraded,
    /// The store is back. It keeps to its share until its peers have saved what they counted.
    Recovering,
    /// Stopped for good.
    Closed,
}

impl Health {
    /// Whether the instance is running and can reach the store.
    #[inline]
    pub fn is_connected(self) -> bool {
        matches!(self, Self::Healthy | Self::Recovering)
    }
}

/// What an instance knows of the cluster.
#[derive(Clone, Debug)]
pub struct ClusterStatus {
    /// This instance's id.
    pub writer: u64,
    /// How it stands with the store.
    pub health: Health,
    /// When it last finished loading what its peers counted.
    pub last_sync: Option<Nanos>,
    /// How often it has lost the store.
    pub outages: u64,
    /// The other instances that have not closed.
    pub peers: Vec<PeerStatus>,
}

/// One pass of saving what changed here, then loading what changed elsewhere.
#[derive(Debug)]
pub struct Round {
    incarnation: u64,
    /// The peers that were known before the saving began, if there was any.
    seen: Option<Vec<(u64, u64)>>,
    saved_seq: u64,
    is_acknowledged: bool,
    loads: Vec<Load>,
}

impl Round {
    /// The rows to load.
    pub fn loads(&self) -> &[Load] {
        &self.loads
    }
}

/// One writer's rows that have not been read yet.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// Whose rows.
    pub writer: u64,
    /// Those above this sequence number.
    pub after: u64,
    /// Up to here no write was still under way, so the next load can begin here.
    complete: u64,
    planned_at: Nanos,
    /// The beat of a writer that is gone, and so will write no more.
    last_beat: Option<u64>,
}

/// The state machine of membership. [`Ledger`](crate::Ledger) owns one and acts on its verdicts.
#[derive(Debug, Default)]
pub struct Cluster {
    pub(crate) writer: u64,
    pub(crate) health: Health,
    pub(crate) roster: Roster,
    pub(crate) time_at_start: TimeAtStart,
    /// That of the rules that set none.
    pub(crate) tolerance: Tolerance,
    /// Whether rounds run by themselves. If not, nobody waits for anybody.
    is_periodic: bool,
    beat: u64,
    stored: Option<(u64, u64)>,
    /// The beat at which this instance last began to join or recover.
    incarnation: u64,
    waiting_since: Option<Nanos>,
    seen: Vec<(u64, u64)>,
    has_news: bool,
    last_seq: u64,
    /// The first sequence number of each write that is under way.
    open_writes: BTreeSet<u64>,
    /// Rows up to here were saved, and everybody else's were read after that.
    pub(crate) synced_seq: u64,
    last_contact: Nanos,
    last_sync: Option<Nanos>,
    outages: u64,
}

impl Cluster {
    /// Begins to join as `writer`, carrying on from the record of a closed one if there is one.
    pub fn join(&mut self, writer: u64, taken_over: Option<&Sighting>, is_periodic: bool) {
        (self.writer, self.is_periodic, self.health) = (writer, is_periodic, Health::Joining);
        self.stored = taken_over.map(|old| (old.beat, old.said.seq));
        (self.beat, self.last_seq) = self.stored.unwrap_or_default();
        self.incarnation = self.beat + 1;
        self.roster.forget(writer);
    }

    /// Compares this instance's time with the last that the store has seen. Returns that time if
    /// the clock is far behind it.
    pub fn compare_time(&mut self, sightings: &[Sighting], now: Nanos) -> Option<Nanos> {
        self.time_at_start = TimeAtStart::new(sightings, now);
        self.time_at_start.not_before(now)
    }

    /// This instance's id.
    pub fn writer(&self) -> u64 {
        self.writer
    }

    /// How this instance stands with the store.
    pub fn health(&self) -> Health {
        self.health
    }

    /// Forgets what it has heard of other writers, whose times no longer fit this instance's.
    pub fn forget_peers(&mut self) {
        self.roster = Roster::default();
    }

    /// Whether another writer is alive.
    pub fn is_alive(&self, writer: u64) -> bool {
        self.roster.vouches_for(writer, Nanos::MAX)
    }

    /// Whether a writer has closed or died since the given beat. `None` if there is no news of it.
    pub fn has_left(&self, writer: u64, beat: u64) -> Option<bool> {
        self.roster.has_left(writer, beat)
    }

    /// The last records of the writers that have closed or died.
    pub fn departed(&self) -> Vec<Sighting> {
        self.roster.departed()
    }

    /// Whether an instance of release 0.1.0 is alive.
    pub fn has_older_peers(&self) -> bool {
        self.roster.oldest_protocol().is_some_and(|protocol| protocol < PROTOCOL)
    }

    /// Whether other instances may be admitting too.
    #[inline]
    pub fn has_company(&self) -> bool {
        self.roster.sharers > 1
    }

    /// A summary for operators.
    pub fn status(&self) -> ClusterStatus {
        let Self { writer, health, last_sync, outages, .. } = *self;
        ClusterStatus { writer, health, last_sync, outages, peers: self.roster.statuses() }
    }

    /// The next record for the peers to see.
    pub fn announce(&mut self, now: Nanos, skew: i64) -> Sighting {
        self.beat += 1;
        self.has_news = false;
        let said = Announcement {
            incarnation: self.incarnation,
            seq: self.complete_seq(),
            closed: self.health == Health::Closed,
            periodic: self.is_periodic,
            at: now,
            skew,
            seen: self.seen.clone(),
            silent: self.roster.silent(),
            protocol: PROTOCOL,
            set_back: self.time_at_start.set_back,
        };
        Sighting { writer: self.writer, beat: self.beat, said }
    }

    /// Takes in that the store has this instance's record.
    pub fn announced(&mut self, sighting: &Sighting) {
        self.stored = Some((sighting.beat, sighting.said.seq));
    }

    /// The beat of the last record that the store is known to have had, and the last row before it.
    pub fn stored(&self) -> Option<(u64, u64)> {
        self.stored
    }

    /// Takes in every writer's record.
    pub fn surveyed(&mut self, sightings: &[Sighting], now: Nanos) {
        if self.health == Health::Degraded {
            self.health = Health::Recovering;
        }
        self.last_contact = now;
        self.roster.update(sightings, (self.writer, self.incarnation), now);
    }

    /// Whether the next round must save, even if no flush is due.
    pub fn owes_a_save(&self) -> bool {
        self.health != Health::Healthy || self.roster.incarnations() != self.seen
    }

    /// Begins a round, before anything is saved in it.
    pub fn begin_round(&self, saves: bool) -> Round {
        Round {
            incarnation: self.incarnation,
            seen: saves.then(|| self.roster.incarnations()),
            saved_seq: 0,
            is_acknowledged: false,
            loads: Vec::new(),
        }
    }

    /// Decides what the round loads, after its saving and its survey.
    pub fn plan_loads(&mut self, round: &mut Round, now: Nanos) {
        let waited = now.saturating_sub(*self.waiting_since.get_or_insert(now));
        round.is_acknowledged =
            !self.is_periodic || self.roster.all_have_seen_me() || waited >= PATIENCE;
        round.saved_seq = self.complete_seq();
        let was_away =
            self.last_sync.is_some_and(|at| now.saturating_sub(at) > roster::LONG_ABSENCE);
        round.loads = self.roster.plan_loads(was_away && self.health != Health::Healthy, now);
    }

    /// Ends a round whose every call succeeded.
    pub fn finish_round(&mut self, round: Round, now: Nanos) {
        self.roster.loaded(&round.loads, self.writer, now);
        self.last_sync = Some(now);
        let is_complete = round.seen.is_some() && round.incarnation == self.incarnation;
        if let Some(seen) = round.seen.filter(|seen| *seen != self.seen) {
            (self.seen, self.has_news) = (seen, true);
        }
        let is_waiting = matches!(self.health, Health::Joining | Health::Recovering);
        if is_waiting && is_complete && round.is_acknowledged {
            self.health = Health::Healthy;
        }
        if self.health == Health::Healthy {
            self.synced_seq = round.saved_seq;
        }
    }

    /// How soon the next round is needed, if sooner than the next heartbeat.
    pub fn next_round_in(&self, now: Nanos) -> Option<Nanos> {
        match self.health {
            Health::Degraded => Some(RETRY),
            Health::Idle | Health::Closed => None,
            Health::Healthy if !self.is_periodic => None,
            _ if self.has_news || self.roster.incarnations() != self.seen => Some(0),
            Health::Joining | Health::Recovering => Some(POLL),
            Health::Healthy => self.roster.next_verdict().map(|at| at.saturating_sub(now)),
        }
    }

    /// Ends admission, and makes the next announcement the last.
    pub fn close(&mut self) {
        self.health = Health::Closed;
    }

    pub(crate) fn degrade(&mut self) {
        // Nobody can be heard while the store is away, so that silence means nothing.
        self.roster.forget_silences();
        if self.health.is_connected() {
            self.outages += u64::from(self.health == Health::Healthy);
            (self.health, self.incarnation) = (Health::Degraded, self.beat + 1);
            self.waiting_since = None;
        }
    }

    /// Whether this instance's picture of its peers is too old to admit by.
    #[inline]
    pub(crate) fn is_out_of_touch(&self, now: Nanos) -> bool {
        self.can_sync_early() && now.saturating_sub(self.last_contact) > OUT_OF_TOUCH
    }

    /// Whether there are peers, and a store through which to reach them.
    #[inline]
    pub fn can_sync_early(&self) -> bool {
        self.roster.live > 1 && self.is_periodic && self.health.is_connected()
    }

    /// Whether this instance must keep to its share of each limit.
    #[inline]
    pub(crate) fn is_rationed(&self) -> bool {
        self.has_company()
            && self.is_periodic
            && matches!(self.health, Health::Degraded | Health::Recovering)
    }

    /// The sequence number for the next row of a write, which is under way from its first row.
    pub(crate) fn next_seq(&mut self, first_seq: &mut Option<u64>) -> u64 {
        self.last_seq += 1;
        if first_seq.is_none() {
            *first_seq = Some(self.last_seq);
            self.open_writes.insert(self.last_seq);
        }
        self.last_seq
    }

    pub(crate) fn end_write(&mut self, first_seq: Option<u64>) {
        self.open_writes.retain(|open| Some(*open) != first_seq);
    }

    fn complete_seq(&self) -> u64 {
        self.open_writes.first().map_or(self.last_seq, |first| first - 1)
    }
}
