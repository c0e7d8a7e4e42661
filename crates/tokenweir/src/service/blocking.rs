//! Keeps work that grows with the number of rules off the threads that answer requests.
//!
//! Both plainer ways lose something. Run on the caller's task, writing 100,000 rules made the
//! slowest `acquire` take 44 ms rather than 14. And `spawn_blocking` around `block_on` keeps its
//! thread while it waits, so 900 edits at once took every blocking thread, left none for SQLite, and
//! hung.

use std::sync::Arc;
use std::task::{Context, Poll, Wake};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::Error;

/// Tells [`run_blocking`] that its work can go on.
struct Resume(Notify);

impl Wake for Resume {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Polls `work` on Tokio's blocking threads, and holds no thread while the work waits.
///
/// One busy worker can hold up all the others, as it may be the one that watches their sockets. A
/// runtime of one thread keeps the work, so that its tasks stay in a repeatable order.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let mut work = Box::pin(work);
    let flavor = Handle::try_current().map(|runtime| runtime.runtime_flavor());
    if !matches!(flavor, Ok(RuntimeFlavor::MultiThread)) {
        return work.await;
    }
    let resume = Arc::new(Resume(Notify::new()));
    loop {
        let waker = Arc::clone(&resume).into();
        let step = move || {
            let progress = work.as_mut().poll(&mut Context::from_waker(&waker));
            (progress, work)
        };
        match spawn_blocking(step).await.map_err(|error| error.try_into_panic()) {
            Ok((Poll::Ready(outcome), _)) => return outcome,
            Ok((Poll::Pending, unfinished)) => work = unfinished,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            Err(Err(_runtime_has_ended)) => return Err(Error::Closed),
        }
        resume.0.notified().await;
    }
}

/// Runs work that must not be cut off midway when the caller stops waiting for it.
pub(super) async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => std::panic::resume_unwind(panic),
        Err(_) => Err(Error::Closed),
    })
}
