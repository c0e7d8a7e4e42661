//! Things that are due later.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use slab::Slab;
use tokenweir_core::Time;

pub struct Agenda<T> {
    items: Slab<T>,
    /// A time above a place in `items`, as one number that compares without a branch.
    due: BinaryHeap<Reverse<u128>>,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { items: Slab::new(), due: BinaryHeap::new() }
    }
}

impl<T> Agenda<T> {
    #[inline]
    pub fn add(&mut self, at: Time, item: T) {
        self.due.push(Reverse(u128::from(at.as_nanos()) << 64 | self.items.insert(item) as u128));
    }

    #[inline]
    pub fn next_at(&self) -> Option<Time> {
        self.due.peek().map(|first| Time::from_nanos((first.0 >> 64) as u64))
    }

    #[inline]
    pub fn take_due(&mut self, now: Time) -> Option<T> {
        self.next_at().filter(|at| *at <= now)?;
        self.due.pop().map(|first| self.items.remove(first.0 as u64 as usize))
    }
}
