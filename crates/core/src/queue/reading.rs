//! Requests that cannot be judged until their counters have been read from the store.
//!
//! One kind needs a counter that memory lacks. The other is about to be refused for slots or holds
//! that may have been freed on another instance. Both wait outside every line, and hold up nobody.

use std::collections::BTreeSet;

use super::waiter::State;
use super::{Queue, Ticket, Waiter};
use crate::counters::Block;
use crate::{Lane, Length, OwnedSubjects, Time};

/// The most requests that may wait for a fetch. The rest of the queue's room is for known keys.
const MAX_FETCHING: usize = 50_000;
/// How often holds are read before they are believed: once at once, and then by the watch. That is
/// long enough for a settle to go from a third instance to the holder, and from there to the store.
const LOOKS: u8 = 5;
/// A slow store is given no longer than this for them.
const LONGEST_DOUBT: Length = Length::SECOND;

/// The requests that wait for a read.
#[derive(Debug, Default)]
pub(super) struct Readers {
    all: BTreeSet<Ticket>,
    /// By lane, those whose read has not been sent yet.
    unsent: [BTreeSet<Ticket>; Lane::ALL.len()],
}

impl Readers {
    pub(super) fn remove(&mut self, ticket: Ticket, lane: Lane) {
        self.all.remove(&ticket);
        self.unsent[lane as usize].remove(&ticket);
    }
}

impl Waiter {
    /// Whether it would be refused for this block, and has yet to make sure of it.
    pub fn may_look_again(&self, block: &Block, now: Time) -> bool {
        self.deadline_for(block, now).is_none()
            && !self.has_given_up
            && self.looks < LOOKS
            && now < self.wait.since + LONGEST_DOUBT
    }
}

impl Queue {
    #[inline]
    pub fn has_readers(&self, lane: Lane) -> bool {
        !self.readers.unsent[lane as usize].is_empty()
    }

    pub fn is_reader(&self, ticket: Ticket) -> bool {
        self.readers.all.contains(&ticket)
    }

    pub fn first_reader(&self) -> Option<Ticket> {
        self.readers.all.first().copied()
    }

    /// Whether another request may wait for a fetch.
    pub fn may_fetch(&self) -> bool {
        self.readers.unsent[Lane::Fetch as usize].len() < MAX_FETCHING
    }

    /// Has a request wait for counters that memory lacks.
    pub fn wait_for_fetch(&mut self, waiter: Box<Waiter>) {
        // It needs no time of its own, since every call to the store ends or is given up.
        self.wait_for_read(waiter, Lane::Fetch, Time::NEVER);
    }

    /// Has a request wait until the holds in its way have been read once more.
    pub fn look_again(&mut self, mut waiter: Box<Waiter>) {
        let lane = if waiter.looks == 0 { Lane::EarlySync } else { Lane::Watch };
        let deadline = waiter.wait.since + LONGEST_DOUBT;
        waiter.looks += 1;
        self.wait_for_read(waiter, lane, deadline);
    }

    /// The oldest request whose read has not been sent. It is taken to be sent from now on.
    pub fn next_reader(&mut self, lane: Lane) -> Option<(Ticket, OwnedSubjects)> {
        let ticket = self.readers.unsent[lane as usize].pop_first()?;
        Some((ticket, self.waiters.get(&ticket)?.way().subjects.clone()))
    }

    fn wait_for_read(&mut self, mut waiter: Box<Waiter>, lane: Lane, wake_at: Time) {
        self.leave_convoy(&mut waiter);
        waiter.left_lines.clear();
        waiter.state = State::Reading(lane);
        self.readers.all.insert(waiter.turn.ticket);
        self.readers.unsent[lane as usize].insert(waiter.turn.ticket);
        self.insert(waiter, wake_at);
    }
}
