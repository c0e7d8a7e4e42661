//! Who listens to a service's events, and how each event reaches them.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, ReentrantMutex, RwLock};

use super::Event;

type Listener = dyn Fn(&Event) + Send + Sync;

/// A listener may call the service, so it never runs under one of the service's locks. Code that
/// holds none [publishes](Self::publish) an event, and other code [queues](Self::queue) it.
#[derive(Default)]
pub(crate) struct Subscribers {
    has_any: AtomicBool,
    listeners: RwLock<Arc<[Arc<Listener>]>>,
    queued: Mutex<Vec<Event>>,
    /// Keeps queued events in order.
    delivering: ReentrantMutex<()>,
}

impl Subscribers {
    pub fn add(self: &Arc<Self>, listener: Arc<Listener>) -> Subscription {
        self.edit(|listeners| listeners.push(Arc::clone(&listener)));
        Subscription { subscribers: Arc::downgrade(self), listener }
    }

    /// Whether it is worth making an event.
    #[inline]
    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// Tells the listeners now, on this thread. The event is made only if there are any.
    #[inline]
    pub fn publish(&self, event: impl FnOnce() -> Event) {
        if self.has_any() {
            self.tell(&event());
        }
    }

    /// Keeps an event for the next delivery, which the service's timer makes within a second. The
    /// event is made only if there are listeners.
    pub fn queue(&self, event: impl FnOnce() -> Event) {
        if self.has_any() {
            let event = event();
            self.queued.lock().push(event);
        }
    }

    /// Returns once all that was queued before has been told.
    pub fn deliver_queued(&self) {
        let _delivering = self.delivering.lock();
        let events = std::mem::take(&mut *self.queued.lock());
        events.iter().for_each(|event| self.tell(event));
    }

    fn tell(&self, event: &Event) {
        let listeners = Arc::clone(&self.listeners.read());
        listeners.iter().for_each(|listener| listener(event));
    }

    fn edit(&self, change: impl FnOnce(&mut Vec<Arc<Listener>>)) {
        let mut listeners = self.listeners.write();
        let mut edited = listeners.to_vec();
        change(&mut edited);
        self.has_any.store(!edited.is_empty(), Relaxed);
        *listeners = edited.into();
    }
}

impl fmt::Debug for Subscribers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscribers").finish_non_exhaustive()
    }
}

/// Keeps a listener subscribed until this is dropped.
#[must_use = "dropping a subscription ends it"]
pub struct Subscription {
    subscribers: Weak<Subscribers>,
    listener: Arc<Listener>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(subscribers) = self.subscribers.upgrade() {
            subscribers.edit(|all| all.retain(|other| !Arc::ptr_eq(other, &self.listener)));
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
