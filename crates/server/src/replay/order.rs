//! Puts rows in the order of their times, keeping only those that may yet be overtaken.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use slab::Slab;
use tokenweir::Nanos;

use super::row::{Batch, Row};

/// For each batch, the earliest time of those after it.
pub fn floors(earliest: &[Nanos]) -> Vec<Nanos> {
    let mut floors = vec![Nanos::MAX; earliest.len()];
    for batch in (1..earliest.len()).rev() {
        floors[batch - 1] = floors[batch].min(earliest[batch]);
    }
    floors
}

/// Merges sorted batches. Rows of one moment stay in the log's order.
#[derive(Default)]
pub struct Sorter {
    batches: Slab<Batch>,
    heads: BinaryHeap<Reverse<Head>>,
    released_until: Nanos,
}

/// The first row of a batch that is still to be released.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    time: Nanos,
    number: u64,
    batch: usize,
    place: usize,
}

impl Head {
    fn of(rows: &[Row], batch: usize, place: usize) -> Option<Reverse<Self>> {
        rows.get(place)
            .map(|row| Reverse(Self { time: row.time, number: row.number, batch, place }))
    }
}

impl Sorter {
    /// Whether the batch has a row that comes before one that is already released.
    pub fn is_too_late(&self, batch: &Batch) -> bool {
        batch.earliest() < self.released_until
    }

    pub fn add(&mut self, batch: Batch) {
        self.heads.extend(Head::of(&batch.rows, self.batches.vacant_key(), 0));
        self.batches.insert(batch);
    }

    /// Hands over the rows up to and at `floor`, each with its batch's text.
    pub fn release(
        &mut self,
        floor: Nanos,
        mut take: impl FnMut(&Row, &str) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        while let Some(mut first) = self.heads.peek_mut().filter(|first| first.0.time <= floor) {
            let Head { time, batch, place, .. } = first.0;
            let Batch { rows, text } = &self.batches[batch];
            self.released_until = time;
            take(&rows[place], text)?;
            match Head::of(rows, batch, place + 1) {
                Some(next) => *first = next,
                None => {
                    PeekMut::pop(first);
                    self.batches.remove(batch);
                }
            }
        }
        Ok(())
    }
}
