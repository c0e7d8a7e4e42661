//! The order in which the calls that wait for one key are served.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::future;
use std::hash::Hash;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// A first-in, first-out queue for each key that has calls waiting.
#[derive(Debug)]
pub(super) struct Queues<K>(Mutex<HashMap<K, Queue>>);

/// The waker of each waiting call, by its number. The lowest number is the front.
type Queue = BTreeMap<u64, Waker>;

impl<K: Hash + Eq> Queues<K> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn has_waiters<Q>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ?Sized,
    {
        self.0.lock().contains_key(key)
    }

    /// Takes a place at the back of the key's queue.
    pub fn join<'a, Q>(&'a self, key: &'a Q) -> Place<'a, K, Q>
    where
        K: Borrow<Q>,
        Q: Hash + Eq + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let mut queues = self.0.lock();
        let queue = queues.entry(key.to_owned().into()).or_default();
        let number = queue.last_key_value().map_or(0, |(last, _)| last + 1);
        queue.insert(number, Waker::noop().clone());
        Place { queues: self, key, number }
    }
}

/// A call's place in a queue. Dropping it leaves the queue.
pub(super) struct Place<'a, K: Hash + Eq + Borrow<Q>, Q: Hash + Eq + ?Sized> {
    queues: &'a Queues<K>,
    key: &'a Q,
    number: u64,
}

impl<K: Hash + Eq + Borrow<Q>, Q: Hash + Eq + ?Sized> Place<'_, K, Q> {
    /// Waits until every earlier call has left.
    pub async fn reach_front(&self) {
        future::poll_fn(|cx| {
            let mut queues = self.queues.0.lock();
            match queues.get_mut(self.key) {
                Some(queue) if !self.is_front_of(queue) => {
                    queue.insert(self.number, cx.waker().clone());
                    Poll::Pending
                }
                _ => Poll::Ready(()),
            }
        })
        .await;
    }

    fn is_front_of(&self, queue: &Queue) -> bool {
        queue.keys().next() == Some(&self.number)
    }

    /// Returns the waker of the call that comes to the front because this one leaves.
    fn leave(&self) -> Option<Waker> {
        let mut queues = self.queues.0.lock();
        let queue = queues.get_mut(self.key)?;
        let was_front = self.is_front_of(queue);
        queue.remove(&self.number);
        match queue.values().next() {
            Some(next) => was_front.then(|| next.clone()),
            None => {
                queues.remove(self.key);
                None
            }
        }
    }
}

impl<K: Hash + Eq + Borrow<Q>, Q: Hash + Eq + ?Sized> Drop for Place<'_, K, Q> {
    fn drop(&mut self) {
        if let Some(next) = self.leave() {
            next.wake();
        }
    }
}
