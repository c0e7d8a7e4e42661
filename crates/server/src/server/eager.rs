//! Polls a future again at once when it wakes itself.
//!
//! Hyper does so for each piece of a body. Left to Tokio, the task would go to the back of the
//! queue, and another thread would be woken to steal it. Without this module, a stream whose events
//! come one at a time took 25% more CPU on two cores.

use std::future;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::{Context, Poll, Wake, Waker};

/// After this many polls in a row, other tasks have their turn.
const POLLS_MAX: usize = 8;

// The states of an `Alarm`.
const ASLEEP: u8 = 0;
const POLLING: u8 = 1;
const WOKEN: u8 = 2;

/// Wakes the task only if it is asleep.
struct Alarm {
    task: Waker,
    state: AtomicU8,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.state.swap(WOKEN, AcqRel) == ASLEEP {
            self.task.wake_by_ref();
        }
    }
}

/// Runs `work` to its end. The returned future must stay in one task from its first poll on.
pub async fn eagerly<F: Future + Unpin>(mut work: F) -> F::Output {
    let task = future::poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    let alarm = Arc::new(Alarm { task, state: AtomicU8::new(ASLEEP) });
    let waker = Waker::from(alarm.clone());
    let poll = |_: &mut Context<'_>| {
        for _ in 0..POLLS_MAX {
            alarm.state.swap(POLLING, AcqRel);
            let outcome = Pin::new(&mut work).poll(&mut Context::from_waker(&waker));
            if outcome.is_ready() {
                return outcome;
            }
            let was_woken = alarm.state.compare_exchange(POLLING, ASLEEP, AcqRel, Acquire).is_err();
            if !was_woken {
                return Poll::Pending;
            }
        }
        alarm.task.wake_by_ref();
        Poll::Pending
    };
    future::poll_fn(poll).await
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;

    /// The polls of a future that never ends and wakes itself so many times, and whether its task
    /// was woken.
    fn poll_once(self_wakes: usize) -> (usize, bool) {
        let task = Arc::new(Alarm { task: Waker::noop().clone(), state: AtomicU8::new(ASLEEP) });
        let mut polls = 0;
        let work = future::poll_fn(|cx| {
            polls += 1;
            if polls <= self_wakes {
                cx.waker().wake_by_ref();
            }
            Poll::<()>::Pending
        });
        let _ = pin!(eagerly(work)).poll(&mut Context::from_waker(&task.clone().into()));
        (polls, task.state.load(Acquire) == WOKEN)
    }

    #[test]
    fn a_future_that_wakes_itself_is_polled_again_without_its_task() {
        assert_eq!(poll_once(0), (1, false));
        assert_eq!(poll_once(2), (3, false));
    }

    #[test]
    fn a_future_that_keeps_waking_itself_lets_others_run() {
        assert_eq!(poll_once(usize::MAX), (POLLS_MAX, true));
    }
}
