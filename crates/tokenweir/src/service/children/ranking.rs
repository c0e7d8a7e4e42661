//! Puts children in order, and keeps only as many as a bounded memory holds.

use std::cmp::Reverse;
use std::collections::HashSet;

use tokenweir_core::{Nanos, Status};

use super::{ChildCursor, ChildOrder, Fingerprint, Query};
use crate::service::random;

/// A ranking has room for so many pages of the size that was asked for,
const PAGES: usize = 250;
/// unless they take more memory than this.
pub(super) const BYTES_MAX: usize = 16 << 20;

/// Where a child stands. Heavier ones come first, and equal ones go by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    /// The bits of its utilisation. Those of numbers that are not negative are in the same order.
    /// In a listing by name it is zero.
    pub weight: Reverse<u64>,
    pub child: Box<str>,
}

impl Place {
    /// With what the allocator adds to the name.
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.child.len() + 16
    }
}

/// The children that follow the start of a query, in order.
#[derive(Debug)]
pub(super) struct Ranking {
    pub id: u64,
    pub query: Query,
    pub made_at: Nanos,
    /// The children up to the start, in a ranking by use.
    skipped: Fingerprint,
    places: Vec<Place>,
    /// False if lighter children were left out for lack of room.
    pub is_complete: bool,
    /// All the rule's children, whether they match or not.
    pub total: usize,
    pub bytes: usize,
}

impl Ranking {
    pub fn after(&self, start: Option<&Place>) -> &[Place] {
        &self.places[self.places.partition_point(|place| Some(place) <= start)..]
    }

    /// Whether the children that a listing has had are just those that this has before its cursor.
    pub fn goes_on_from(&self, cursor: &ChildCursor) -> bool {
        let before = self.places.iter().take_while(|place| **place <= cursor.last);
        cursor.order == ChildOrder::Name
            || cursor.ranking == self.id
            || before.fold(self.skipped, Fingerprint::with) == cursor.listed
    }

    /// Whether it has the whole page that a query asks for.
    pub fn covers(&self, query: &Query) -> bool {
        self.query.rule == query.rule
            && self.query.top == query.top
            && self.query.search == query.search
            && self.query.order == query.order
            && self.query.start() <= query.start()
            && (self.is_complete || self.after(query.start()).len() >= query.limit)
    }

    pub fn has_several_pages(&self) -> bool {
        self.places.len() > self.query.limit
    }
}

/// A ranking that is being made. It grows to twice its final size between sortings.
pub(super) struct Ranker {
    ranking: Ranking,
    places_max: usize,
    /// The first place that did not fit.
    cutoff: Option<Place>,
}

impl Ranker {
    pub fn new(query: Query, made_at: Nanos) -> Self {
        let places_max = query.limit.max(1).saturating_mul(PAGES);
        let ranking = Ranking {
            id: random(),
            query,
            made_at,
            skipped: Fingerprint::default(),
            places: Vec::new(),
            is_complete: true,
            total: 0,
            bytes: 0,
        };
        Self { ranking, places_max, cutoff: None }
    }

    pub fn query(&self) -> &Query {
        &self.ranking.query
    }

    /// Counts children that do not match the search.
    pub fn pass_over(&mut self, count: usize) {
        self.ranking.total += count;
    }

    pub fn add(&mut self, status: Status) {
        let ranking = &mut self.ranking;
        let is_by_use = ranking.query.order == ChildOrder::Fullest;
        let weight = Reverse(if is_by_use { status.utilisation().to_bits() } else { 0 });
        let Some(child) = status.child.filter(|child| ranking.query.includes(child)) else {
            return;
        };
        ranking.total += 1;
        if !child.contains(&ranking.query.search) {
            return;
        }
        let place = Place { weight, child: child.into() };
        if Some(&place) <= ranking.query.start() {
            if is_by_use {
                ranking.skipped = ranking.skipped.with(&place);
            }
            return;
        }
        if self.cutoff.as_ref().is_some_and(|cutoff| place >= *cutoff) {
            return;
        }
        ranking.bytes += place.bytes();
        ranking.places.push(place);
        if ranking.places.len() / 2 > self.places_max || ranking.bytes / 2 > BYTES_MAX {
            self.keep_heaviest();
        }
    }

    pub fn finish(mut self) -> Ranking {
        self.keep_heaviest();
        let places = &mut self.ranking.places;
        // A child that moved in its table meanwhile was seen twice, perhaps with two weights.
        let mut seen = HashSet::with_capacity(places.len());
        let is_first: Vec<_> = places.iter().map(|place| seen.insert(&*place.child)).collect();
        let mut is_first = is_first.into_iter();
        places.retain(|_| is_first.next() == Some(true));
        places.shrink_to_fit();
        Ranking { is_complete: self.cutoff.is_none(), ..self.ranking }
    }

    fn keep_heaviest(&mut self) {
        let Ranking { places, bytes, .. } = &mut self.ranking;
        places.sort();
        while (places.len() > self.places_max || *bytes > BYTES_MAX)
            && let Some(lightest) = places.pop()
        {
            *bytes -= lightest.bytes();
            self.cutoff = Some(lightest);
        }
    }
}
