//! Keeps an instance's time with its peers' and the store's, without ever following a step.

use super::{HEARTBEAT, Sighting};
use crate::Time;

/// Time is corrected by at most one part in this many.
const SLEW: u64 = 100;

/// What to add to this instance's monotonic clock, so that all instances agree on windows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skew {
    /// What to add to the clock.
    pub offset: i64,
    /// How far the corrected time is still ahead of the store's.
    pub ahead: i64,
    observed_at: Time,
}

/// The store's time, and when on the local clock the call for it was sent and answered.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The store's time.
    pub store: Time,
    /// When the call was sent.
    pub sent: Time,
    /// When it was answered.
    pub received: Time,
}

impl Reading {
    fn offset_to(&self, time: Time) -> i64 {
        let local = self.sent.midpoint(self.received);
        time.as_nanos().wrapping_sub(local.as_nanos()).cast_signed()
    }
}

impl Skew {
    /// Sets a newcomer's time to its running peers', or with none to the store's.
    ///
    /// Returns false if that is only a guess: their records do not fit the store's time, so either
    /// they are dead or its clock has just stepped. `earlier` are the records as they first were,
    /// and one that has changed since settles it.
    pub fn adopt(&mut self, reading: Reading, peers: &[Sighting], earlier: &[Sighting]) -> bool {
        let is_running = |peer: &&Sighting| {
            let is_silent =
                |other: &Sighting| other.said.silent.contains(&(peer.writer, peer.beat));
            peer.said.periodic && !peer.said.closed && !peers.iter().any(is_silent)
        };
        let running = || peers.iter().filter(is_running);
        let by_skew = |peer: &Sighting| reading.store.shifted(peer.said.skew);
        let fits = |peer: &&Sighting| {
            // Its record is half a heartbeat old on average.
            let expected = peer.said.at + HEARTBEAT / 2;
            (expected - HEARTBEAT..=expected + HEARTBEAT).contains(&by_skew(peer))
        };
        let is_new = |peer: &&Sighting| {
            !earlier.iter().any(|old| (old.writer, old.beat) == (peer.writer, peer.beat))
        };
        let agreed = running().find(fits).map(by_skew);
        let agreed = agreed.or_else(|| running().find(is_new).map(|peer| peer.said.at));

        self.offset = reading.offset_to(agreed.unwrap_or(reading.store));
        self.ahead = self.offset.saturating_sub(reading.offset_to(reading.store));
        self.observed_at = reading.received;
        agreed.is_some() || running().next().is_none()
    }

    /// Moves a little towards the store's time.
    pub fn follow(&mut self, reading: Reading) {
        let elapsed = reading.received.since(self.observed_at).as_nanos();
        let wanted = reading.offset_to(reading.store);
        let error = wanted.saturating_sub(self.offset);
        // An error within the round trip may be the round trip's own.
        let doubt = reading.received.since(reading.sent).as_nanos() / 2;
        let step = error.unsigned_abs().saturating_sub(doubt).min(elapsed / SLEW);
        self.offset = self.offset.saturating_add(step.cast_signed() * error.signum());
        self.ahead = self.offset.saturating_sub(wanted);
        self.observed_at = reading.received;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Announcement, Nanos, SECOND};

    const HOUR: Nanos = 3_600 * SECOND;

    fn reading(store: Nanos, local: Nanos) -> Reading {
        let [store, local] = [store, local].map(Time::from_nanos);
        Reading { store, sent: local, received: local }
    }

    fn peer(beat: u64, at: Nanos, skew: Nanos) -> [Sighting; 1] {
        let at = Time::from_nanos(at);
        let said = Announcement { at, skew: skew as i64, periodic: true, ..Default::default() };
        [Sighting { writer: 1, beat, said }]
    }

    #[test]
    fn adopts_the_stores_time_and_then_follows_a_step_slowly() {
        let mut skew = Skew::default();
        assert!(skew.adopt(reading(5 * HOUR, HOUR), &[], &[]));
        assert_eq!(skew.offset, 4 * HOUR as i64);
        skew.follow(reading(2 * HOUR, HOUR + SECOND));
        assert_eq!(skew.offset, (4 * HOUR - SECOND / 100) as i64);
    }

    #[test]
    fn a_newcomer_agrees_with_peers_that_have_not_followed_a_step() {
        let (mut skew, peers) = (Skew::default(), peer(1, 5 * HOUR, 3 * HOUR));
        assert!(skew.adopt(reading(2 * HOUR, HOUR), &peers, &peers));
        assert_eq!((skew.offset, skew.ahead), (4 * HOUR as i64, 3 * HOUR as i64));
    }

    #[test]
    fn a_newcomer_waits_to_hear_from_peers_that_have_not_noticed_a_step() {
        let (mut skew, first) = (Skew::default(), peer(1, 5 * HOUR, 0));
        assert!(!skew.adopt(reading(2 * HOUR, HOUR), &first, &first));
        assert!(skew.adopt(reading(2 * HOUR, HOUR), &peer(2, 5 * HOUR, 0), &first));
        assert_eq!(skew.offset, 4 * HOUR as i64);
    }
}
