//! The 429s that one call has had from one target.
//!
//! A 429 is taken to be about the target, and pauses all of its calls. But some are about the call,
//! without saying so. Such a call must not be the probe for ever, or the target would never reopen.

use tokenweir_core::Length;

/// After so many 429s, a call lets another probe the target.
const SUSPECT_AFTER: u32 = 2;
/// Long enough for a call that waits to be sent first.
const HEAD_START: Length = Length::millis(50);
const DOUBLINGS_MAX: u32 = 3;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Refusals {
    count: u32,
    /// How many calls the target had served at the last of them.
    served_then: u64,
    are_its_own: bool,
}

impl Refusals {
    pub fn add(&mut self, served: u64) {
        self.are_its_own = self.is_next_its_own(served);
        self.count = self.count.saturating_add(1);
        self.served_then = served;
    }

    /// Whether another 429 would be about the call, since the target serves others.
    pub fn is_next_its_own(&self, served: u64) -> bool {
        self.are_its_own || (self.is_suspect() && served > self.served_then)
    }

    pub fn is_suspect(&self) -> bool {
        self.count >= SUSPECT_AFTER
    }

    /// How long a suspect call stays away from a target that pauses for so long yet.
    pub fn absence(&self, pause: Length) -> Length {
        let doublings = self.count.saturating_sub(SUSPECT_AFTER + 1).min(DOUBLINGS_MAX);
        let own_pause =
            if self.are_its_own { Length::SECOND * (1 << doublings) } else { Length::ZERO };
        own_pause.max(pause + HEAD_START)
    }
}
