//! One process's time as the holder of a writer's id.
//!
//! A newcomer carries on in the rows of a writer that has closed or died, so that neither restarts
//! nor crashes multiply rows. But a writer that seems dead may only be cut off. So the newcomer sets
//! a *fence*: it counts its beats and rows on from a number so high that the store prefers them to
//! any of the old holder's. An old holder that comes back sees this, and [moves](super::moving).

use serde::{Deserialize, Serialize};

use super::{Announcement, Sighting};
use crate::{Length, SECOND, Time};

/// Fences stand at multiples of this, which is more beats or rows than a writer makes unannounced.
const SPACING: u64 = 1 << 32;
/// Stores keep numbers below 2^53, so an id is retired after half a million crashes.
const LAST_FENCE: u64 = 1 << 52;
/// For how many earlier holders a row says what it has from them. Each makes the row longer.
const MAX_FENCES: usize = 3;
/// A fence that is older than this is forgotten when the id next changes hands.
const FENCE_LIFE: Length = Length::DAY;

/// This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tenure {
    /// The rows up to this sequence number are of earlier holders, whose slots and holds have ended.
    pub(super) began_after: u64,
    /// The fences of the earlier holders that may yet come back, from the oldest on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) fences: Vec<Fence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) moved_from: Option<LostId>,
}

/// The end of one holder's tenure. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Fence {
    pub number: u64,
    at: Time,
    /// For how many seconds the holder had the id, or zero if that is not known.
    held_for: u64,
}

/// An id that was taken from a running process. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LostId {
    /// The id.
    pub writer: u64,
    /// The process's rows above this sequence number may have landed after the id was taken.
    pub after: u64,
    /// The last sequence number that the process used under the id.
    pub up_to: u64,
}

impl Fence {
    /// Whether the row with this sequence number is from before the fence.
    pub fn is_after(&self, seq: u64) -> bool {
        seq / SPACING < self.number
    }

    /// Whether this is the fence that ended a process's tenure, and not a later one.
    pub fn ended(&self, lost: &LostId) -> bool {
        self.is_after(lost.up_to) && self.number <= number_after(lost.up_to)
    }
}

/// The number of the first fence that leaves a whole spacing free above `count`.
fn number_after(count: u64) -> u64 {
    count / SPACING + 2
}

impl Tenure {
    pub(super) fn is_first(&self) -> bool {
        *self == Self::default()
    }

    fn next(&self, began_after: u64, now: Time) -> Self {
        let fences = self.fences.iter().filter(|fence| now.since(fence.at) < FENCE_LIFE);
        Self { began_after, fences: fences.copied().collect(), moved_from: None }
    }

    /// Keeps the first fence, the last, and those of the holders between that lasted longest. The
    /// holders that die young, one after the other, are a crash loop.
    fn add_fence(&mut self, number: u64, now: Time) {
        let held_for = self.fences.last().map_or(Length::ZERO, |last| now.since(last.at));
        if self.fences.len() >= MAX_FENCES {
            let places = 1..self.fences.len();
            let briefest = places.min_by_key(|place| self.fences[*place].held_for);
            self.fences.remove(briefest.unwrap_or_default());
        }
        self.fences.push(Fence { number, at: now, held_for: held_for.as_nanos() / SECOND });
    }
}

impl Sighting {
    /// The record with which a process claims this closed writer's id.
    #[must_use]
    pub fn reopened(&self, now: Time) -> Self {
        self.claim(self.beat + 1, self.said.tenure.next(self.said.seq, now))
    }

    /// The record with which a process claims this dead writer's id.
    #[must_use]
    pub fn fenced(&self, now: Time, skew: i64) -> Self {
        let number = number_after(self.said.seq.max(self.beat));
        let mut tenure = self.said.tenure.next(number * SPACING, now);
        tenure.add_fence(number, now);
        let mut claim = self.claim(number * SPACING, tenure);
        // Other newcomers may set their time by it.
        claim.said.at = now;
        claim.said.skew = skew;
        claim
    }

    fn claim(&self, beat: u64, tenure: Tenure) -> Self {
        let said = Announcement { closed: false, incarnation: beat, tenure, ..self.said.clone() };
        Self { writer: self.writer, beat, said }
    }
}

impl Announcement {
    /// Whether its writer's silence means something, and it would notice a fence.
    pub(super) fn may_be_fenced(&self) -> bool {
        self.periodic && !self.closed && self.protocol > 0 && self.seq < LAST_FENCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken_at(seconds: &[u64]) -> Sighting {
        let first = Sighting { writer: 1, beat: 9, said: Announcement::default() };
        seconds.iter().fold(first, |old, at| old.fenced(Time::EPOCH + Length::seconds(*at), 0))
    }

    fn numbers(sighting: &Sighting) -> Vec<u64> {
        sighting.said.tenure.fences.iter().map(|fence| fence.number).collect()
    }

    #[test]
    fn the_first_the_last_and_the_longest_tenure_are_remembered_for_a_day() {
        assert_eq!(numbers(&taken_at(&[0, 6, 600, 606, 612, 618])), [2, 6, 12]);
        assert_eq!(numbers(&taken_at(&[0, 6, 86_403])), [4, 6]);
    }

    #[test]
    fn a_process_finds_its_own_fence_even_if_its_rows_have_passed_a_multiple_since() {
        let fences = taken_at(&[0, 6, 12]).said.tenure.fences;
        for up_to in [2 * SPACING, 3 * SPACING - 1, 3 * SPACING + 1] {
            let lost = LostId { writer: 1, after: 0, up_to };
            let ended: Vec<_> = fences.iter().map(|fence| fence.ended(&lost)).collect();
            assert_eq!(ended, [false, true, false]);
        }
    }
}
