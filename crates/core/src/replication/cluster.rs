//! Which other instances there are, and whether this one is in step with them.
//!
//! ```text
//! Idle ─start─▶ Joining ─peers have seen it─▶ Healthy ◀─peers have seen it─ Recovering
//!                                                │                            ▲   │
//!                                                └─a call fails─▶ Degraded ───┘ ◀─┘
//! ```

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::roster::{Announcement, LONG_ABSENCE, PeerStatus, Roster, Sighting};
use super::set_back::TimeAtStart;
use super::tenure::{LostId, Tenure};
use crate::counters::CounterId;
use crate::{Length, Nanos, Time, Tolerance};

/// Instances announce themselves this often, or at each flush if that is more often.
pub const HEARTBEAT: Length = Length::SECOND;
/// An instance that has not heard from the store for this long may have been given up on, which
/// happens when its process was paused.
const OUT_OF_TOUCH: Length = Length::seconds(3);
/// A peer that is alive but cannot finish a round holds up nobody for longer than this.
const PATIENCE: Length = Length::seconds(10);
/// How often an instance looks whether its peers have seen it.
const POLL: Length = Length::millis(50);
/// How often an instance tries a store that is out of reach.
const RETRY: Length = Length::millis(200);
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
#[non_exhaustive]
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
    pub(super) complete: u64,
    pub(super) planned_at: Time,
    /// The beat of a writer that is gone, and so will write no more.
    pub(super) last_beat: Option<u64>,
}

/// An announcement of this writer that reached the store.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stored {
    /// Its beat.
    pub beat: u64,
    /// The sequence number of the last row before it.
    pub seq: u64,
}

/// The state machine of membership. [`Ledger`](crate::Ledger) owns one and acts on its verdicts.
///
/// An instance calls [`join`](Self::join) once, and then goes through *rounds* until it calls
/// [`close`](Self::close). [`poll_timeout`](Self::poll_timeout) says when the next is due.
///
/// | Step of a round | Call |
/// |---|---|
/// | 1. Begin | [`begin_round`](Self::begin_round) |
/// | 2. Save the changed rows, if a flush is due or it [`owes_a_save`](Self::owes_a_save) | See [`Replica`](crate::Replica) |
/// | 3. Give a sign of life | [`poll_announcement`](Self::poll_announcement); store it; [`handle_announced`](Self::handle_announced) |
/// | 4. Read everybody's sign of life | [`handle_survey`](Self::handle_survey) |
/// | 5. Load the peers' new rows | [`plan_loads`](Self::plan_loads); see [`Replica`](crate::Replica) |
/// | 6. End, if every call succeeded | [`finish_round`](Self::finish_round) |
#[derive(Debug, Default)]
pub struct Cluster {
    writer: u64,
    health: Health,
    pub(super) roster: Roster,
    pub(super) time_at_start: TimeAtStart,
    pub(super) tenure: Tenure,
    /// While it moves to a new id, the counters that still include what the old id's rows count.
    pub(super) to_move: Option<Vec<CounterId>>,
    /// That of the rules that set none.
    pub(crate) tolerance: Tolerance,
    /// Whether rounds run by themselves. If not, nobody waits for anybody.
    is_periodic: bool,
    /// Counts this writer's announcements.
    beat: u64,
    /// How far its time was ahead of the store's at the last of them.
    skew: i64,
    /// The last announcement that the store is known to have had.
    stored: Option<Stored>,
    /// The beat at which this instance last began to join or recover.
    incarnation: u64,
    /// Since when it has waited for its peers to see that incarnation.
    waiting_since: Option<Time>,
    /// The peers, each with its incarnation, for which it has saved everything and made room.
    seen: Vec<(u64, u64)>,
    /// Whether `seen` has changed since it was announced.
    has_news: bool,
    last_seq: u64,
    /// The first sequence number of each write that is under way.
    open_writes: BTreeSet<u64>,
    /// Rows up to here were saved, and everybody else's were read after that.
    pub(super) synced_seq: u64,
    /// Changes when a writer may have left counts that no round loads and no slack allows for.
    pub(crate) turnover: u16,
    /// Whether some of this instance's holds are leases, which a peer may settle.
    pub has_leases: bool,
    last_contact: Time,
    last_sync: Option<Time>,
    outages: u64,
}

impl Cluster {
    /// Begins to join as `writer`, carrying on from its claim if it has taken that id over.
    pub fn join(&mut self, writer: u64, taken_over: Option<&Sighting>, is_periodic: bool) {
        self.writer = writer;
        self.is_periodic = is_periodic;
        self.health = Health::Joining;
        self.stored = taken_over.map(Sighting::stored);
        self.beat = self.stored.unwrap_or_default().beat;
        self.tenure = taken_over.map(|claim| claim.said.tenure.clone()).unwrap_or_default();
        self.to_move = None;
        self.last_seq = self.tenure.began_after;
        self.incarnation = self.beat + 1;
        self.roster.forget(writer);
    }

    /// Compares this instance's time with the last that the store has seen. Returns that time if
    /// the clock is far behind it.
    pub fn compare_time(&mut self, sightings: &[Sighting], now: Time) -> Option<Time> {
        self.time_at_start = TimeAtStart::new(sightings, now);
        self.time_at_start.not_before(now)
    }

    /// This instance's id.
    #[inline]
    pub fn writer(&self) -> u64 {
        self.writer
    }

    /// How this instance stands with the store.
    #[inline]
    pub fn health(&self) -> Health {
        self.health
    }

    /// Forgets what it has heard of other writers, whose times no longer fit this instance's.
    pub fn forget_peers(&mut self) {
        self.roster = Roster::default();
    }

    /// Whether another writer is alive.
    pub fn is_alive(&self, writer: u64) -> bool {
        self.roster.is_alive(writer)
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

    /// How far from this instance's time any live peer's is, going by the store's.
    pub fn clocks_apart(&self) -> Length {
        let each = self.roster.live_skews().map(|skew| skew.abs_diff(self.skew));
        Length::from_nanos(each.max().unwrap_or(0))
    }

    /// Whether other instances may be admitting too.
    #[inline]
    pub fn has_peers(&self) -> bool {
        self.roster.shares > 1
    }

    /// A summary for operators.
    pub fn status(&self) -> ClusterStatus {
        let Self { writer, health, outages, .. } = *self;
        let last_sync = self.last_sync.map(Time::as_nanos);
        ClusterStatus { writer, health, last_sync, outages, peers: self.roster.statuses() }
    }

    /// The next record for the peers to see.
    pub fn poll_announcement(&mut self, now: Time, skew: i64) -> Sighting {
        self.beat += 1;
        self.skew = skew;
        self.has_news = false;
        let is_waiting = |(writer, _): &(u64, u64)| !self.roster.is_in_step(*writer);
        let said = Announcement {
            incarnation: self.incarnation,
            seq: self.complete_seq(),
            closed: self.health == Health::Closed && !self.is_moving(),
            periodic: self.is_periodic,
            at: now,
            skew,
            in_step: self.health == Health::Healthy,
            seen: self.seen.iter().copied().filter(is_waiting).collect(),
            silent: self.roster.silent(),
            protocol: PROTOCOL,
            set_back: self.time_at_start.set_back,
            tenure: self.tenure.clone(),
        };
        Sighting { writer: self.writer, beat: self.beat, said }
    }

    /// Takes in that the store has this instance's record.
    pub fn handle_announced(&mut self, sighting: &Sighting) {
        self.stored = Some(sighting.stored());
    }

    /// The last record of this writer that the store is known to have had.
    pub fn stored(&self) -> Option<Stored> {
        self.stored
    }

    /// Takes in every writer's record.
    pub fn handle_survey(&mut self, sightings: &[Sighting], now: Time) {
        if self.health == Health::Degraded && !self.is_moving() {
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
    pub fn plan_loads(&mut self, round: &mut Round, now: Time) {
        let waited = now.since(*self.waiting_since.get_or_insert(now));
        round.is_acknowledged =
            !self.is_periodic || self.roster.all_have_seen_me() || waited >= PATIENCE;
        round.saved_seq = self.complete_seq();
        let was_away = self.last_sync.is_some_and(|at| now.since(at) > LONG_ABSENCE);
        round.loads = self.roster.plan_loads(was_away && self.health != Health::Healthy, now);
    }

    /// Ends a round whose every call succeeded.
    pub fn finish_round(&mut self, round: Round, now: Time) {
        self.roster.loaded(&round.loads, self.writer, now);
        self.last_sync = Some(now);
        let is_complete = round.seen.is_some() && round.incarnation == self.incarnation;
        if let Some(seen) = round.seen.filter(|seen| *seen != self.seen) {
            self.seen = seen;
            self.has_news = true;
        }
        let is_waiting = matches!(self.health, Health::Joining | Health::Recovering);
        let may_have_missed = is_waiting || !self.is_periodic;
        if round.loads.iter().any(|load| load.last_beat.is_some() || may_have_missed) {
            self.turnover = self.turnover.wrapping_add(1);
        }
        if is_waiting && is_complete && round.is_acknowledged {
            self.health = Health::Healthy;
        }
        if self.health == Health::Healthy {
            self.synced_seq = round.saved_seq;
        }
    }

    /// How soon the next round is needed, if sooner than the next heartbeat.
    pub fn poll_timeout(&self, now: Time) -> Option<Length> {
        match self.health {
            Health::Degraded => Some(RETRY),
            Health::Idle | Health::Closed => None,
            Health::Healthy if !self.is_periodic => None,
            _ if self.has_news || self.roster.incarnations() != self.seen => Some(Length::ZERO),
            Health::Joining | Health::Recovering => Some(POLL),
            Health::Healthy => self.roster.next_verdict().map(|at| at.since(now)),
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
            self.health = Health::Degraded;
            self.incarnation = self.beat + 1;
            self.waiting_since = None;
        }
    }

    /// Whether this instance's picture of its peers is too old to admit by.
    #[inline]
    pub(crate) fn is_out_of_touch(&self, now: Time) -> bool {
        self.can_sync_early() && now.since(self.last_contact) > OUT_OF_TOUCH
    }

    /// Whether there are peers, and a store through which to reach them.
    #[inline]
    pub fn can_sync_early(&self) -> bool {
        self.roster.live > 1 && self.is_periodic && self.health.is_connected()
    }

    /// Whether a peer may settle one of this instance's leases at any moment.
    #[inline]
    pub fn awaits_mail(&self) -> bool {
        self.has_leases && self.can_sync_early()
    }

    /// Whether this instance must keep to its share of each limit.
    #[inline]
    pub(crate) fn uses_outage_share(&self) -> bool {
        self.has_peers()
            && self.is_periodic
            && matches!(self.health, Health::Degraded | Health::Recovering)
    }

    /// This writer's part of `amount` during an outage.
    pub(crate) fn outage_share(&self, amount: u64) -> u64 {
        self.roster.share_of(amount)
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
        let was_open = first_seq.is_none_or(|first| self.open_writes.remove(&first));
        debug_assert!(was_open, "a write ended twice");
    }

    pub(super) fn complete_seq(&self) -> u64 {
        self.open_writes.first().map_or(self.last_seq, |first| first - 1)
    }
}

/// Taking over an id, and losing one.
impl Cluster {
    /// The dead writers whose ids may be taken over, from the best on. `None` until every writer
    /// has been heard or found dead.
    pub fn vacant_ids(&self) -> Option<Vec<u64>> {
        self.roster.vacant_ids()
    }

    /// Whether this instance has been silent for so long that a newcomer may have taken its id.
    pub fn may_seem_dead(&self, now: Time) -> bool {
        self.is_periodic && now.since(self.last_contact) > OUT_OF_TOUCH
    }

    /// Whether a store that holds this beat under this instance's id has it from another process.
    pub fn has_lost_its_id(&self, stored_beat: Option<u64>) -> bool {
        stored_beat > Some(self.beat)
    }

    /// How many announcements have been made under its id.
    pub fn beat(&self) -> u64 {
        self.beat
    }

    /// Whether it has lost its id, and must not save until its [move](crate::Replica::begin_move) ends.
    pub fn is_moving(&self) -> bool {
        self.to_move.is_some()
    }

    /// Whether the holder of the id that it has lost has seen it since, or is not worth waiting for.
    pub fn may_move(&mut self, now: Time) -> bool {
        let waited = now.since(*self.waiting_since.get_or_insert(now));
        let lost = self.tenure.moved_from;
        waited >= PATIENCE || lost.is_none_or(|lost| !self.roster.is_waited_for(lost.writer))
    }

    /// Whether a row has this instance's id, but is from a process that has taken that over.
    pub(super) fn is_of_a_later_holder(&self, writer: u64, seq: u64) -> bool {
        writer == self.writer && seq > self.last_seq
    }

    pub(super) fn leave_id(&mut self, to_move: Vec<CounterId>) {
        let after = self.stored.unwrap_or_default().seq;
        let moved_from = Some(LostId { writer: self.writer, after, up_to: self.last_seq });
        self.tenure = Tenure { moved_from, ..Tenure::default() };
        self.to_move = Some(to_move);
    }

    pub(super) fn take_new_id(&mut self, writer: u64) {
        self.writer = writer;
        self.stored = None;
        self.waiting_since = None;
    }
}
