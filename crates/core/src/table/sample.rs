//! The entries that have been compared to find one to drop.

use super::{Position, Worth};

/// If so many entries share the least worth, as in a flood, looking further is unlikely to find less.
const TIES_ENOUGH: usize = 6;

#[derive(Debug)]
pub(super) struct Sample {
    len: usize,
    least: Worth,
    /// The first entry of that worth.
    position: Position,
    /// How many have it.
    ties: usize,
}

impl Sample {
    pub fn new() -> Self {
        Self { len: 0, least: Worth::Kept, position: Position::default(), ties: 0 }
    }

    #[inline]
    pub fn add(&mut self, position: Position, worth: Worth) {
        self.len += 1;
        if worth < self.least {
            *self = Self { least: worth, position, ties: 0, ..*self };
        }
        self.ties += usize::from(worth == self.least);
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_enough(&self) -> bool {
        match self.least {
            Worth::Idle => true,
            Worth::Spent(_) => self.ties >= TIES_ENOUGH,
            Worth::Kept => false,
        }
    }

    /// The entry to drop, unless all must stay.
    pub fn least(&self) -> Option<(Position, Worth)> {
        (self.least != Worth::Kept).then_some((self.position, self.least))
    }
}
