//! What is known of each response. An instance remembers the latest ones. Background responses go
//! to the store too, since their usage comes later, perhaps to another instance.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokenweir::{Health, Nanos, SECOND, Service, Usage};

use crate::fronts::proxy::ProxyState;
use crate::fronts::proxy::call::Call;
use crate::fronts::proxy::caller::Caller;
use crate::fronts::proxy::context::RequestContext;
use crate::fronts::proxy::directory::Directory;
use crate::fronts::proxy::upstream::Provider;

const KEY_PREFIX: &str = "response/";
/// A response that has not been seen to end by then has surely ended.
const HOLD_LIFE: Nanos = 24 * 3600 * SECOND;
const GENERATION_SIZE: usize = 50_000;

// This is a stored format, with all that it holds.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StoredResponse {
    pub caller: Arc<Caller>,
    pub provider: String,
    pub model: String,
    pub created: Nanos,
    pub open: Option<Box<PendingUsage>>,
}

/// What is known of a background response until its final usage is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PendingUsage {
    /// What it has been charged ahead of that.
    pub paid: Usage,
    /// What it is charged if the provider never tells.
    #[serde(default)]
    pub estimate: Usage,
    /// A digest of the provider's address, by which it is found under a new name.
    #[serde(default)]
    pub address_digest: String,
    /// The path and query that fetch it.
    pub location: String,
    /// The writer that keeps its slot and hold.
    #[serde(default)]
    pub holder: u64,
    /// The output that is held for it.
    #[serde(default)]
    pub output_bound: u64,
}

impl PendingUsage {
    pub fn input_estimate(&self) -> u64 {
        self.estimate.input_tokens.max(self.paid.input_tokens)
    }
}

impl StoredResponse {
    pub fn new(call: &Call) -> Self {
        Self::at(&call.context, call.target.provider(), call.target.model())
    }

    pub fn at(context: &RequestContext, provider: &str, model: &str) -> Self {
        Self {
            caller: context.caller.clone(),
            provider: provider.to_owned(),
            model: model.to_owned(),
            created: context.service().now(),
            open: None,
        }
    }

    /// The provider that has the response, by its present name.
    pub fn provider_in<'a>(&self, directory: &'a Directory) -> Option<&'a Provider> {
        let renamed = || directory.provider_at(&self.open.as_ref()?.address_digest);
        directory.provider(&self.provider).or_else(renamed)
    }

    /// The writer that should keep its slot and hold, while it needs them.
    pub fn holder(&self, now: Nanos) -> Option<u64> {
        let open = self.open.as_ref()?;
        (now.saturating_sub(self.created) < HOLD_LIFE).then_some(open.holder)
    }
}

/// The records by response id.
#[derive(Debug, Default)]
pub struct StoredResponses(Mutex<Tables>);

#[derive(Debug, Default)]
struct Tables {
    young: HashMap<String, StoredResponse>,
    /// Dropped whole when `young` is full.
    old: HashMap<String, StoredResponse>,
    /// Those of background responses that the store does not have yet.
    unsaved: HashMap<String, StoredResponse>,
}

impl Tables {
    fn find(&self, service: &Service, id: &str) -> Option<StoredResponse> {
        let saved = || serde_json::from_str(&service.document(&key(id))?).ok();
        let recent = || self.young.get(id).or_else(|| self.old.get(id)).cloned();
        self.unsaved.get(id).cloned().or_else(saved).or_else(recent)
    }
}

impl StoredResponses {
    pub(super) fn find(&self, service: &Service, id: &str) -> Option<StoredResponse> {
        self.0.lock().find(service, id)
    }

    pub(super) fn remember(&self, id: String, record: StoredResponse) {
        let Tables { young, old, .. } = &mut *self.0.lock();
        if young.len() >= GENERATION_SIZE {
            let oldest = std::mem::replace(old, std::mem::take(young));
            tokio::task::spawn_blocking(|| drop(oldest));
        }
        young.insert(id, record);
    }

    /// Notes the record of a background response, for [`save`].
    pub(super) fn keep(&self, id: String, record: StoredResponse) {
        self.0.lock().unsaved.insert(id, record);
    }

    /// Takes the pending usage, which only one of several fetches at once gets.
    pub(super) fn close(&self, service: &Service, id: &str) -> Option<Box<PendingUsage>> {
        let mut tables = self.0.lock();
        let mut record = tables.find(service, id)?;
        let pending = record.open.take()?;
        tables.unsaved.insert(id.to_owned(), record);
        Some(pending)
    }

    /// Makes this instance a response's holder, unless the response has been charged.
    pub(super) fn take_over(&self, service: &Service, id: &str) -> Option<()> {
        let writer = service.cluster().writer;
        self.edit_pending(service, id, |pending| pending.holder = writer)
    }

    /// Notes that a response has been charged its estimate, unless it has been charged in full.
    pub(super) fn note_estimate_paid(&self, service: &Service, id: &str) -> Option<()> {
        self.edit_pending(service, id, |pending| pending.paid = pending.estimate)
    }

    fn edit_pending(
        &self,
        service: &Service,
        id: &str,
        edit: impl FnOnce(&mut PendingUsage),
    ) -> Option<()> {
        let mut tables = self.0.lock();
        let mut record = tables.find(service, id)?;
        edit(record.open.as_mut()?);
        tables.unsaved.insert(id.to_owned(), record);
        Some(())
    }

    pub(super) fn background_ids(&self, service: &Service) -> BTreeSet<String> {
        let saved = service.documents(KEY_PREFIX).into_iter();
        let mut ids: BTreeSet<_> = saved.map(|(key, _)| key[KEY_PREFIX.len()..].into()).collect();
        ids.extend(self.0.lock().unsaved.keys().cloned());
        ids
    }
}

/// A response's name in the store.
pub fn key(id: &str) -> String {
    format!("{KEY_PREFIX}{id}")
}

/// Writes a record to the store if it is unsaved. If that fails, it stays so.
pub async fn save(proxy: Arc<ProxyState>, id: String) {
    let tables = &proxy.responses.0;
    let text = |tables: &Tables| serde_json::to_string(tables.unsaved.get(&id)?).ok();
    let written = text(&tables.lock());
    if written.is_some() && write(&proxy.service, &id, written.as_deref()).await {
        let mut tables = tables.lock();
        if text(&tables) == written {
            tables.unsaved.remove(&id);
        }
    }
}

/// Leaves the background responses to the next instance, with what a store outage has left unsaved.
pub async fn save_background_responses(proxy: &Arc<ProxyState>) {
    proxy.running.remove_all();
    let ids: Vec<_> = proxy.responses.0.lock().unsaved.keys().cloned().collect();
    for id in ids {
        save(proxy.clone(), id).await;
    }
}

pub async fn forget(proxy: &ProxyState, id: &str) {
    proxy.responses.0.lock().unsaved.remove(id);
    write(&proxy.service, id, None).await;
}

/// Nothing queues for a store that is out, and the service has already logged that it is.
async fn write(service: &Service, id: &str, text: Option<&str>) -> bool {
    service.cluster().health != Health::Degraded
        && service.put_document(&key(id), text).await.is_ok()
}
