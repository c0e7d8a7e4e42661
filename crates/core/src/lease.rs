//! What a lease is charged, by how it ends. A service and a replay both go by this.

use crate::Usage;

/// An end of a lease. One that outlasts its time has two: it lapses, and is then settled late.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseEnd {
    /// Its caller told this usage in time.
    Settled(Usage),
    /// Its time ran out, which frees its hold.
    Lapsed,
    /// Its caller told this usage after it had lapsed.
    SettledLate(Usage),
}

impl LeaseEnd {
    /// What this end adds to the counters of a lease whose input estimate is `abandoned`.
    #[inline]
    pub fn charge(self, abandoned: Usage) -> Usage {
        match self {
            Self::Settled(usage) => usage,
            Self::Lapsed => abandoned,
            Self::SettledLate(usage) => usage.beyond(abandoned),
        }
    }
}
