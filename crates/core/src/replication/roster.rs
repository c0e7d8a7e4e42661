//! The other writers: who is alive, and how far their rows have been read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::cluster::{Load, Stored};
use super::set_back::SetBack;
use super::tenure::{LostId, Tenure};
use crate::{Length, Nanos, Time};

/// A writer is dead once the store has answered for this long with no news of it.
const SILENCE: Length = Length::seconds(5);
/// After this long without a load, a row that freed a slot may have come and been collected.
pub(super) const LONG_ABSENCE: Length = Length::seconds(20);
/// A writer that fell silent may only be cut off, so for this long it keeps its outage share.
const MISSED_FOR: Length = Length::seconds(20);

/// What a writer tells its peers with each beat.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Announcement {
    /// Changes whenever it needs its peers to see it anew.
    pub(super) incarnation: u64,
    /// No write of its rows up to this sequence number is still under way.
    pub(super) seq: u64,
    pub(super) closed: bool,
    pub(super) periodic: bool,
    /// Its time, and how far that is ahead of the store's.
    pub(super) at: Time,
    pub(super) skew: i64,
    /// Whether it is healthy, and so need not be told that it has been seen.
    pub(super) in_step: bool,
    /// The writers and incarnations for which it has saved everything and made room, but for those
    /// that are in step. With them, the records would grow with the square of the instances.
    pub(super) seen: Vec<(u64, u64)>,
    /// The writers that it has found dead, each with its last beat.
    pub(super) silent: Vec<(u64, u64)>,
    /// Which ways of sharing it knows. It is zero for release 0.1.0.
    pub(super) protocol: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) set_back: Option<SetBack>,
    #[serde(skip_serializing_if = "Tenure::is_first")]
    pub(super) tenure: Tenure,
}

/// One writer's record, as it was read from the store.
#[derive(Clone, Debug)]
pub struct Sighting {
    /// Its id.
    pub writer: u64,
    /// Grows with each announcement.
    pub beat: u64,
    /// Its last announcement.
    pub said: Announcement,
}

impl Sighting {
    /// Whether the writer stopped cleanly, so that another process may carry on in its name.
    pub fn is_closed(&self) -> bool {
        self.said.closed
    }

    /// The same record, as its writer's last.
    #[must_use]
    pub fn into_closed(mut self) -> Self {
        self.said.closed = true;
        self
    }

    pub(super) fn stored(&self) -> Stored {
        Stored { beat: self.beat, seq: self.said.seq }
    }
}

/// Another instance, as this one knows it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PeerStatus {
    /// Its id.
    pub writer: u64,
    /// Whether its slots and holds count.
    pub alive: bool,
    /// When it last gave a sign of life, if it has since this instance started.
    pub last_heard: Option<Nanos>,
}

#[derive(Debug, Default)]
struct Peer {
    /// Its last announcement.
    said: Announcement,
    beat: u64,
    is_alive: bool,
    /// Whether it has yet to make room for this instance.
    must_see_me: bool,
    /// Since when the store has answered with no news of it.
    quiet_since: Option<Time>,
    last_heard: Option<Time>,
    /// The sequence number up to which its rows have been read.
    cursor: u64,
    /// It is gone, and all that it wrote has been read.
    is_read_out: bool,
    /// Slots and holds in rows that were read before this time may have been freed unseen.
    trusted_from: Time,
}

#[derive(Debug, Default)]
pub(crate) struct Roster {
    peers: BTreeMap<u64, Peer>,
    /// The writers that are alive, this one included.
    pub live: u64,
    /// Into how many shares a cap is split in an outage: one for each live writer, and for each that
    /// may only be cut off.
    pub shares: u64,
    /// This writer's place among those with a share.
    rank: u64,
    /// The deaths that other writers' records tell newcomers of.
    witnessed: BTreeSet<(u64, u64)>,
}

impl Roster {
    /// Takes in every writer's record. `me` is this writer's id and incarnation.
    pub(super) fn update(&mut self, sightings: &[Sighting], me: (u64, u64), now: Time) {
        let (own_id, _) = me;
        let found_dead: BTreeSet<_> = sightings.iter().flat_map(|seen| &seen.said.silent).collect();
        let others = || sightings.iter().filter(move |sighting| sighting.writer != own_id);
        for Sighting { writer, beat, said } in others() {
            let is_known = self.peers.contains_key(writer);
            let peer = self.peers.entry(*writer).or_default();
            if *beat > peer.beat {
                // A newcomer need not wait to see for itself that a writer is dead.
                let seems_alive = is_known || !found_dead.contains(&(*writer, *beat));
                peer.hear(*beat, said, seems_alive, now);
                peer.last_heard = is_known.then_some(now);
            }
            peer.must_see_me = said.periodic && !said.closed && !said.seen.contains(&me);
            if let Some(lost) = said.tenure.moved_from.filter(|_| !is_known) {
                self.load_again(&lost);
            }
        }

        let present: BTreeSet<_> = sightings.iter().map(|sighting| sighting.writer).collect();
        self.peers.retain(|writer, peer| {
            let quiet_for = now.since(*peer.quiet_since.get_or_insert(now));
            peer.is_alive &= quiet_for < SILENCE;
            // A store that has lost a peer's record has lost its counts too.
            peer.must_see_me |= !present.contains(writer);
            peer.has_share(now) || present.contains(writer)
        });
        // Each death needs one witness, or the records would grow with the square of past crashes.
        let is_witness = |other: &&Sighting| other.writer < own_id || !self.is_alive(other.writer);
        let witnessed = others().filter(is_witness).flat_map(|other| &other.said.silent);
        self.witnessed = witnessed.copied().collect();
        self.count(own_id, now);
    }

    /// Has the rounds load the rows that may have landed behind the cursor.
    fn load_again(&mut self, lost: &LostId) {
        if let Some(peer) = self.peers.get_mut(&lost.writer) {
            peer.cursor = peer.cursor.min(lost.after);
            peer.is_read_out = false;
        }
    }

    fn count(&mut self, me: u64, now: Time) {
        let with_share = || self.peers.iter().filter(|(_, peer)| peer.has_share(now));
        self.live = 1 + self.alive().count() as u64;
        self.shares = 1 + with_share().count() as u64;
        self.rank = with_share().filter(|(writer, _)| **writer < me).count() as u64;
    }

    /// Whether any other writer, alive or not, may have rows in the store.
    pub(super) fn knows_other_writers(&self) -> bool {
        !self.peers.is_empty()
    }

    pub(super) fn forget(&mut self, writer: u64) {
        self.peers.remove(&writer);
    }

    pub(super) fn forget_silences(&mut self) {
        self.peers.values_mut().for_each(|peer| peer.quiet_since = None);
    }

    /// Has the rounds load only what is written from now on.
    pub(super) fn skip_to_present(&mut self) {
        self.peers.values_mut().for_each(|peer| peer.cursor = peer.said.seq);
    }

    /// Each writer, with the sequence number above which the rounds load its rows.
    pub(super) fn cursors(&self) -> impl Iterator<Item = (u64, u64)> {
        self.peers.iter().map(|(writer, peer)| (*writer, peer.cursor))
    }

    /// Takes in that every row which still exists has been read since this time.
    pub(super) fn distrust_reads_before(&mut self, time: Time) {
        self.peers.values_mut().for_each(|peer| peer.trusted_from = peer.trusted_from.max(time));
    }

    /// A live writer is always read, since its early writes come ahead of its announcements.
    pub(super) fn plan_loads(&mut self, from_scratch: bool, now: Time) -> Vec<Load> {
        let unread = self.peers.iter().filter(|(_, peer)| !peer.is_read_out);
        unread
            .map(|(writer, peer)| Load {
                writer: *writer,
                after: if from_scratch { 0 } else { peer.cursor },
                complete: peer.said.seq,
                planned_at: now,
                last_beat: (peer.said.closed || !peer.is_alive).then_some(peer.beat),
            })
            .collect()
    }

    pub(super) fn loaded(&mut self, loads: &[Load], me: u64, now: Time) {
        for load in loads {
            let Some(peer) = self.peers.get_mut(&load.writer) else { continue };
            if load.after == 0 {
                peer.trusted_from = load.planned_at;
            }
            // A cursor that was put back during the load stays there.
            if peer.cursor >= load.after {
                peer.cursor = load.complete;
            }
            peer.is_read_out = load.last_beat == Some(peer.beat);
            peer.is_alive &= !peer.is_read_out;
        }
        self.count(me, now);
    }

    /// Whether the slots and holds in a row of this writer count.
    #[inline]
    pub fn vouches_for(&self, writer: u64, seq: u64, read_at: Time) -> bool {
        self.peers.get(&writer).is_some_and(|peer| {
            peer.is_alive && read_at >= peer.trusted_from && seq > peer.said.tenure.began_after
        })
    }

    pub(super) fn is_alive(&self, writer: u64) -> bool {
        self.peers.get(&writer).is_some_and(|peer| peer.is_alive)
    }

    /// This writer's part of `amount` during an outage. Remainders go by rank.
    pub fn share_of(&self, amount: u64) -> u64 {
        let shares = self.shares.max(1);
        amount / shares + u64::from(self.rank < amount % shares)
    }

    pub(super) fn has_left(&self, writer: u64, beat: u64) -> Option<bool> {
        let peer = self.peers.get(&writer).filter(|peer| peer.beat >= beat)?;
        Some(peer.said.closed || !peer.is_alive)
    }

    pub(super) fn departed(&self) -> Vec<Sighting> {
        let departed = self.peers.iter().filter(|(_, peer)| !peer.is_alive);
        let last = |(writer, peer): (&u64, &Peer)| Sighting {
            writer: *writer,
            beat: peer.beat,
            said: peer.said.clone(),
        };
        departed.map(last).collect()
    }

    pub(super) fn oldest_protocol(&self) -> Option<u32> {
        self.alive().map(|(_, peer)| peer.said.protocol).min()
    }

    pub(super) fn live_skews(&self) -> impl Iterator<Item = i64> {
        self.alive().map(|(_, peer)| peer.said.skew)
    }

    pub(super) fn all_have_seen_me(&self) -> bool {
        self.alive().all(|(_, peer)| !peer.must_see_me)
    }

    pub(super) fn is_in_step(&self, writer: u64) -> bool {
        self.peers.get(&writer).is_some_and(|peer| peer.said.in_step)
    }

    pub(super) fn is_waited_for(&self, writer: u64) -> bool {
        self.peers.get(&writer).is_some_and(|peer| peer.is_alive && peer.must_see_me)
    }

    /// The ids that live writers have moved from.
    pub(super) fn lost_ids(&self) -> impl Iterator<Item = LostId> {
        self.alive().filter_map(|(_, peer)| peer.said.tenure.moved_from)
    }

    /// The dead writers whose ids may be taken over, from the best on. `None` until every writer
    /// has been heard or found dead.
    pub(super) fn vacant_ids(&self) -> Option<Vec<u64>> {
        let candidates = || self.peers.iter().filter(|(_, peer)| peer.said.may_be_fenced());
        if candidates().any(|(_, peer)| peer.is_alive && peer.last_heard.is_none()) {
            return None;
        }
        let mut dead: Vec<_> = candidates().filter(|(_, peer)| !peer.is_alive).collect();
        // The last to fall silent is most likely the process that this one replaces.
        dead.sort_by_key(|(_, peer)| Reverse((peer.said.seq > 0, peer.said.at)));
        Some(dead.into_iter().map(|(writer, _)| *writer).collect())
    }

    pub(super) fn incarnations(&self) -> Vec<(u64, u64)> {
        self.alive().map(|(writer, peer)| (*writer, peer.said.incarnation)).collect()
    }

    pub(super) fn silent(&self) -> Vec<(u64, u64)> {
        let silent = self.peers.iter().filter(|(_, peer)| !peer.is_alive && !peer.said.closed);
        let silent = silent.map(|(writer, peer)| (*writer, peer.beat));
        silent.filter(|death| !self.witnessed.contains(death)).collect()
    }

    /// When the next writer will be found dead, unless there is news of it.
    pub(super) fn next_verdict(&self) -> Option<Time> {
        self.alive().filter_map(|(_, peer)| peer.quiet_since).min().map(|since| since + SILENCE)
    }

    pub(super) fn statuses(&self) -> Vec<PeerStatus> {
        let known = self
            .peers
            .iter()
            .filter(|(_, peer)| peer.is_alive || (!peer.said.closed && peer.last_heard.is_some()));
        known
            .map(|(writer, peer)| PeerStatus {
                writer: *writer,
                alive: peer.is_alive,
                last_heard: peer.last_heard.map(Time::as_nanos),
            })
            .collect()
    }

    fn alive(&self) -> impl Iterator<Item = (&u64, &Peer)> {
        self.peers.iter().filter(|(_, peer)| peer.is_alive)
    }
}

impl Peer {
    /// Takes in a newer announcement.
    fn hear(&mut self, beat: u64, said: &Announcement, seems_alive: bool, now: Time) {
        let is_same_holder = said.tenure.began_after == self.said.tenure.began_after;
        if !self.is_alive && !self.said.closed && is_same_holder {
            // It was taken for dead, and its rows were dropped here if they held nothing but slots.
            self.cursor = 0;
        }
        // One that has closed stays alive until its last rows have been read.
        if !said.closed {
            self.is_alive = seems_alive;
        }
        self.said.clone_from(said);
        self.beat = beat;
        self.is_read_out = false;
        self.quiet_since = Some(now);
    }

    fn has_share(&self, now: Time) -> bool {
        let is_missed = |heard: Time| now.since(heard) < MISSED_FOR;
        self.is_alive || (!self.said.closed && self.last_heard.is_some_and(is_missed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_an_emptied_store_lacks_is_waited_for() {
        let peer = |beat, seen| {
            let said = Announcement { periodic: true, seen: vec![seen], ..Announcement::default() };
            [Sighting { writer: 2, beat, said }]
        };
        let (before, after) = ((1, 1), (1, 9));
        let at = |seconds| Time::EPOCH + Length::seconds(seconds);
        let mut roster = Roster::default();
        roster.update(&peer(1, before), before, at(0));
        assert!(roster.all_have_seen_me());
        roster.update(&[], after, at(1));
        assert!(!roster.all_have_seen_me());
        roster.update(&peer(2, after), after, at(2));
        assert!(roster.all_have_seen_me());
    }
}
