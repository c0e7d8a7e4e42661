//! Tells every instance, now and after a restart, whose a response is.
//!
//! Each response leaves one mark in the store, which is read only when memory does not know the id.
//! A mark holds one number: a hash of the response's id, its owner and its provider. So a caller
//! owns the response if one of the providers gives that number.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokenweir::store::Mark;
use tokenweir::{Health, SECOND};
use tokio::sync::Mutex as AsyncMutex;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::fronts::proxy::ProxyState;
use crate::fronts::proxy::call::Call;
use crate::fronts::proxy::context::RequestContext;
use crate::fronts::proxy::failure::Failure;

/// As long as OpenAI keeps a response.
const LIFE_SECONDS: u64 = 30 * 24 * 3600;
const UNSAVED_MAX: usize = 100_000;
const BATCH_MAX: usize = 500;
const STORE_WAIT_MAX: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Whose the store says that a response is.
pub enum Owner<'a> {
    Caller { provider: &'a str },
    Another,
    Unknown,
}

/// The marks that the store does not have yet.
#[derive(Debug, Default)]
pub struct UnsavedMarks {
    by_id: Mutex<BTreeMap<String, Mark>>,
    /// Held during a write, so that the marks which come meanwhile go together in the next.
    saving: AsyncMutex<()>,
}

/// Marks a response as its caller's, and returns the task that tells the store.
pub fn leave(call: &Call, response_id: &str) -> Option<JoinHandle<()>> {
    let RequestContext { proxy, settings, caller, .. } = &call.context;
    // That store is neither shared nor kept, so its marks would only fill memory.
    let is_in_memory = settings.config.server.store.expose() == "memory";
    if is_in_memory || call.estimate.is_unstored {
        return None;
    }
    let mark = Mark {
        id: mark_id(response_id),
        value: owner_hash(response_id, &caller.user_path, call.target.provider()),
        expires_at: proxy.service.now() / SECOND + LIFE_SECONDS,
    };
    let mut unsaved = proxy.unsaved_marks.by_id.lock();
    if unsaved.len() < UNSAVED_MAX {
        unsaved.insert(mark.id.clone(), mark);
    }
    Some(proxy.instance.tasks.spawn(save_marks(proxy.clone())))
}

/// Fails while the store is out, since the response could then be anybody's.
pub async fn owner<'a>(
    context: &'a RequestContext,
    response_id: &str,
) -> Result<Owner<'a>, Failure> {
    let id = mark_id(response_id);
    let Ok(Ok(mark)) = timeout(STORE_WAIT_MAX, context.service().store().mark(&id)).await else {
        let message = "the store is out of reach, and only it knows whose that response is";
        return Err(Failure::overloaded(message));
    };
    let Some(mark) = mark else { return Ok(Owner::Unknown) };
    let mut providers = context.config().providers.iter().map(|provider| provider.name.trim());
    let made_it = |name: &&str| owner_hash(response_id, &context.caller.user_path, name) == mark;
    Ok(providers.find(made_it).map_or(Owner::Another, |provider| Owner::Caller { provider }))
}

/// Writes the unsaved marks. If that fails, they stay so.
pub async fn save_marks(proxy: Arc<ProxyState>) {
    let UnsavedMarks { by_id, saving } = &proxy.unsaved_marks;
    let _saving = saving.lock().await;
    // Marks that come later have a task of their own, which waits for this one.
    let batches = by_id.lock().len().div_ceil(BATCH_MAX);
    for _ in 0..batches {
        if proxy.service.cluster().health == Health::Degraded {
            return;
        }
        let batch: Vec<_> = by_id.lock().values().take(BATCH_MAX).cloned().collect();
        let Ok(Ok(_)) = timeout(STORE_WAIT_MAX, proxy.service.store().claim(&batch)).await else {
            return;
        };
        let mut unsaved = by_id.lock();
        for mark in &batch {
            unsaved.remove(&mark.id);
        }
    }
}

/// Saves the marks that a store outage has held up. It never returns.
pub async fn save_marks_after_outages(proxy: Arc<ProxyState>) {
    loop {
        sleep(RETRY_INTERVAL).await;
        save_marks(proxy.clone()).await;
    }
}

// The id and the hash are a stored format.
fn mark_id(response_id: &str) -> String {
    let digest = Sha256::digest(response_id);
    let hex: String = digest.iter().take(16).map(|byte| format!("{byte:02x}")).collect();
    format!("response:{hex}")
}

/// 53 bits, which is all that every store keeps of a number.
fn owner_hash(response_id: &str, user_path: &str, provider: &str) -> u64 {
    let digest = Sha256::digest([response_id, user_path, &provider.to_lowercase()].join("\n"));
    digest.iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte)) >> 11
}
