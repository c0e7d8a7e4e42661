//! Keeps an instance's time with the store's, without ever following a step of it.

use super::Sighting;
use crate::Nanos;

/// Time is corrected by at most one part in this many.
const SLEW: u64 = 100;

/// What to add to this instance's monotonic clock, so that all instances agree on windows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Skew {
    /// What to add to the clock.
    pub offset: i64,
    /// How far the corrected time is still ahead of the store's.
    pub ahead: i64,
    observed_at: Option<Nanos>,
}

impl Skew {
    /// Takes the store's time, which was read between `sent` and `received` on the local clock.
    ///
    /// The first reading is adopted whole, as running peers see it. Later ones are followed slowly.
    pub fn observe(&mut self, store: Nanos, sent: Nanos, received: Nanos, peers: &[Sighting]) {
        let wanted = store.wrapping_sub(sent.midpoint(received)).cast_signed();
        match self.observed_at.replace(received) {
            None => self.offset = wanted.saturating_add(running_peers_skew(peers)),
            Some(before) => {
                let error = wanted.saturating_sub(self.offset);
                // An error within the round trip may be the round trip's own.
                let certain =
                    error.unsigned_abs().saturating_sub(received.saturating_sub(sent) / 2);
                let step = certain.min(received.saturating_sub(before) / SLEW);
                self.offset = self.offset.saturating_add(step.cast_signed() * error.signum());
            }
        }
        self.ahead = self.offset.saturating_sub(wanted);
    }
}

fn running_peers_skew(peers: &[Sighting]) -> i64 {
    let is_silent = |peer: &Sighting| {
        peers.iter().any(|other| other.said.silent.contains(&(peer.writer, peer.beat)))
    };
    let running = peers.iter().find(|peer| !peer.said.closed && !is_silent(peer));
    running.map_or(0, |peer| peer.said.skew)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::HOUR;
    use crate::{Announcement, SECOND};

    #[test]
    fn adopts_the_stores_time_and_then_follows_a_step_slowly() {
        let mut skew = Skew::default();
        skew.observe(5 * HOUR, HOUR, HOUR, &[]);
        assert_eq!(skew.offset, 4 * HOUR as i64);
        skew.observe(2 * HOUR, HOUR + SECOND, HOUR + SECOND, &[]);
        assert_eq!(skew.offset, (4 * HOUR - SECOND / 100) as i64);
    }

    #[test]
    fn a_newcomer_agrees_with_peers_that_have_not_followed_a_step() {
        let said = Announcement { skew: 3 * HOUR as i64, ..Announcement::default() };
        let mut skew = Skew::default();
        skew.observe(2 * HOUR, HOUR, HOUR, &[Sighting { writer: 1, beat: 1, said }]);
        assert_eq!((skew.offset, skew.ahead), (4 * HOUR as i64, 3 * HOUR as i64));
    }
}
