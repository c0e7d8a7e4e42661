//! What a sliding window has counted beyond its cap, and later windows must pay for.

use serde::{Deserialize, Serialize};

use super::{Moment, Span, Tally};
use crate::rules::Cap;
use crate::{Amounts, Dimension, Length, Time};

/// One window's account, over all instances. What it counts beyond `pace` moves on into the next
/// window, and so on until nothing is left. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Debt {
    /// When the window began.
    start: Time,
    /// What each window pays for. A dimension with none has no debt.
    pace: Amounts,
    /// What was charged to the window.
    charged: Amounts,
    /// What moved into it from the window before.
    brought: Amounts,
    /// What moved into that one.
    brought_before: Amounts,
}

impl Debt {
    /// Opens the account of the present window.
    pub fn new(span: &Span, pace: Amounts) -> Self {
        let none = Amounts::ZERO;
        Self { start: span.start, pace, charged: none, brought: none, brought_before: none }
    }

    /// Takes in all instances' charges, for as long as their tally shows this window.
    pub fn follow(&mut self, charges: &Tally, span: &Span) {
        let Tally::Window(windows) = charges else { return };
        if self.start == span.start {
            self.charged = windows.current;
        } else if self.start == span.previous_start {
            self.charged = windows.previous;
        }
    }

    /// The account of the later window, with all that either knows. Each is the whole of the debt,
    /// so nothing is added up.
    pub fn merged(self, other: Self, period: Length) -> Self {
        let start = self.start.max(other.start);
        let most = |one: Amounts, another: Amounts| one.zip(another, u64::max);
        let owed_at = |start| most(self.owed_at(start, period), other.owed_at(start, period));
        let mut merged = if self.start == start { self } else { other };
        merged.brought = owed_at(start);
        merged.brought_before = owed_at(start - period);
        if self.start == other.start {
            merged.pace = most(self.pace, other.pace);
            merged.charged = most(self.charged, other.charged);
        }
        merged
    }

    /// Whether it can still change a count. One from a clock that was far ahead cannot.
    pub fn matters_in(&self, span: &Span) -> bool {
        self.start <= span.end && span.start < self.paid_at(span.len())
    }

    /// Whether any of it moves on into the next window.
    pub fn outlasts_its_window(&self, period: Length) -> bool {
        !self.owed_at(self.start + period, period).is_zero()
    }

    /// When the last window that pays for it has slid out.
    pub fn paid_at(&self, period: Length) -> Time {
        let total = self.brought + self.charged;
        let capped = Dimension::COUNTED.into_iter().filter(|dimension| self.pace[*dimension] > 0);
        let windows = capped.map(|dimension| total[dimension].div_ceil(self.pace[dimension]));
        self.start + period + period * windows.fold(1, u64::max)
    }

    /// Moves what is owed into the present window of a tally of charges.
    pub fn add_to(&self, tally: &mut Tally, span: &Span) {
        let Tally::Window(windows) = tally else { return };
        let owed = self.owed_at(span.start, span.len());
        windows.current += owed;
        windows.previous += self.owed_at(span.previous_start, span.len());
        windows.previous -= owed;
    }

    /// Like [`Tally::wait`], for a tally that this has been added to, and an amount within the cap.
    pub fn wait(&self, tally: &Tally, amount: u64, cap: Cap, moment: Moment<'_>) -> Length {
        let Cap { dimension, capacity } = cap;
        let Moment { now, span, .. } = moment;
        let period = span.len();
        let owed_at = |start| self.owed_at(start, period)[dimension];
        let allowed = capacity.saturating_sub(amount);
        let current = match tally {
            Tally::Window(windows) => windows.current[dimension],
            _ => 0,
        };
        if current <= allowed || owed_at(span.end) == 0 {
            return tally.wait(amount, cap, moment);
        }
        let too_much = owed_at(span.end).saturating_sub(allowed);
        let full_windows = too_much.div_ceil(self.pace[dimension].max(1));
        let last = Span::aligned(span.end + period * full_windows, period);
        let before = if full_windows == 0 { current } else { owed_at(last.previous_start) };
        let left = owed_at(last.start);
        last.slides_to(allowed, before.saturating_sub(left), left).since(now)
    }

    /// What moves into the window that begins then.
    fn owed_at(&self, start: Time, period: Length) -> Amounts {
        if start > self.start {
            let windows = start.since(self.start).as_nanos() / period.as_nanos().max(1);
            let unpaid = |total: u64, pace: u64| match pace {
                0 => 0,
                _ => total.saturating_sub(pace.saturating_mul(windows)),
            };
            (self.brought + self.charged).zip(self.pace, unpaid)
        } else if start == self.start {
            self.brought
        } else if start + period == self.start {
            self.brought_before
        } else {
            Amounts::ZERO
        }
    }
}
