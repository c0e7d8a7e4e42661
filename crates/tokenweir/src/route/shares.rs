//! Whose turn it is among a route's targets: by tier, and then by smooth weighted round robin.

use std::cmp::Reverse;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// The share of each target, by its place in the route.
#[derive(Debug, Default)]
pub(super) struct Shares(Vec<Share>);

#[derive(Debug)]
struct Share {
    tier: usize,
    weight: i64,
    /// How far it is behind its share.
    credit: AtomicI64,
}

/// A request that counts in the shares until this is dropped.
pub(super) struct Expected<'a> {
    shares: &'a Shares,
    order: &'a [usize],
}

impl Shares {
    pub fn push(&mut self, tier: usize, weight: u32) {
        self.0.push(Share { tier, weight: weight.into(), credit: AtomicI64::new(0) });
    }

    /// The target with the lowest rank has the next turn.
    pub fn rank(&self, place: usize) -> (usize, Reverse<i64>) {
        let share = &self.0[place];
        (share.tier, Reverse(share.credit.load(Relaxed) + share.weight))
    }

    /// Counts a request for the target at `place`. The `contenders` could have taken it as well.
    pub fn count(&self, place: usize, contenders: impl Iterator<Item = usize>) {
        self.add(1, place, contenders);
    }

    /// Counts a request for the first target of each tier in `order`, until it is known where the
    /// request goes. Otherwise all requests that wait would prefer the same target.
    pub fn expect<'a>(&'a self, order: &'a [usize]) -> Expected<'a> {
        self.add_to_each_tier(1, order);
        Expected { shares: self, order }
    }

    fn add_to_each_tier(&self, requests: i64, order: &[usize]) {
        for tier in order.chunk_by(|one, next| self.0[*one].tier == self.0[*next].tier) {
            self.add(requests, tier[0], tier.iter().copied());
        }
    }

    fn add(&self, requests: i64, place: usize, contenders: impl Iterator<Item = usize>) {
        let taker = &self.0[place];
        let others = contenders.filter(|other| *other != place).map(|other| &self.0[other]);
        for other in others.filter(|other| other.tier == taker.tier) {
            other.credit.fetch_add(requests * other.weight, Relaxed);
            taker.credit.fetch_sub(requests * other.weight, Relaxed);
        }
    }
}

impl Drop for Expected<'_> {
    fn drop(&mut self) {
        self.shares.add_to_each_tier(-1, self.order);
    }
}
