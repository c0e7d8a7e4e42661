//! Keeps rankings for the pages that are still to come.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Query;
use super::ranking::{self, Ranking};

/// How long a ranking waits for its next page.
const LIFE: Duration = Duration::from_secs(60);
const RANKINGS_MAX: usize = 64;
const BYTES_MAX: usize = 2 * ranking::BYTES_MAX;
/// A ranking that took longer than this serves first pages too, for some time.
const LONG_SCAN: Duration = Duration::from_secs(5);
/// That time, in lengths of its scan. So whoever polls keeps the store busy for a tenth of the time.
pub(super) const REST_PER_SCAN: u32 = 10;

/// The one that was used longest ago comes first.
#[derive(Default)]
pub(super) struct Shelf(Vec<Kept>);

struct Kept {
    ranking: Arc<Ranking>,
    used_at: Instant,
    serves_first_pages_until: Instant,
}

impl Shelf {
    /// A listing stays with the ranking of its last page, or else with the next that was made.
    pub fn find(&mut self, query: &Query) -> Option<Arc<Ranking>> {
        let now = Instant::now();
        let is_recent_enough = |kept: &Kept| match &query.after {
            Some(cursor) => kept.ranking.made_at >= cursor.began_at,
            None => now < kept.serves_first_pages_until,
        };
        // Of two that were made at one time, the later is found.
        let all = self.0.iter().enumerate().rev();
        let useful = all.filter(|(_, kept)| is_recent_enough(kept) && kept.ranking.covers(query));
        let own = query.after.as_ref().map(|cursor| cursor.ranking);
        let (index, _) =
            useful.min_by_key(|(_, kept)| (Some(kept.ranking.id) != own, kept.ranking.made_at))?;
        let kept = self.0.remove(index);
        let ranking = Arc::clone(&kept.ranking);
        self.0.push(Kept { used_at: now, ..kept });
        Some(ranking)
    }

    /// Keeps a ranking that may be asked for again, in place of those that were used longest ago.
    pub fn keep(&mut self, ranking: &Arc<Ranking>, took: Duration) {
        let is_costly = took > LONG_SCAN;
        if !is_costly && !ranking.has_several_pages() {
            return;
        }
        let now = Instant::now();
        self.0.push(Kept {
            ranking: Arc::clone(ranking),
            used_at: now,
            serves_first_pages_until: if is_costly { now + took * REST_PER_SCAN } else { now },
        });
        while self.0.len() > RANKINGS_MAX || self.bytes() > BYTES_MAX {
            self.0.remove(0);
        }
    }

    pub fn drop_old(&mut self) {
        let now = Instant::now();
        self.0.retain(|kept| now < kept.serves_first_pages_until.max(kept.used_at + LIFE));
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|kept| kept.ranking.bytes).sum()
    }
}
