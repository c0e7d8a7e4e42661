//! The stored rules: listing them, changing them, and following what other instances change.

mod check;
mod draft;
mod edits;
mod files;
mod patch;
mod record;
mod resets;
mod revision;
mod rulebook;
mod upkeep;

use std::sync::Arc;

use tokenweir_core::{Health, Rule, RuleId};

use super::aside::aside;
use super::{Error, Service};
pub use check::{MAX_RULES, check_config_rules, check_rules};
pub use files::ConfigFile;
pub(super) use files::LiveFiles;
pub use revision::{Expected, Revision};
pub(super) use rulebook::Rulebook;

/// How many rules are listed while an edit waits.
const LISTING_STEP: usize = 1_024;

impl Service {
    /// Every rule, by scope, subject, period and name.
    pub fn rules(&self) -> Vec<Arc<Rule>> {
        self.rules_page(None, usize::MAX)
    }

    /// The rules that follow `after` in that order.
    pub fn rules_page(&self, after: Option<&Rule>, limit: usize) -> Vec<Arc<Rule>> {
        let mut page = Vec::<Arc<Rule>>::new();
        loop {
            let (listed, rulebook) = (page.len(), self.inner.rulebook.read());
            let rest = rulebook.after(page.last().map(Arc::as_ref).or(after));
            page.extend(rest.take(LISTING_STEP.min(limit - listed)).cloned());
            if page.len() < listed + LISTING_STEP {
                return page;
            }
        }
    }

    /// How many rules there are.
    pub fn rule_count(&self) -> usize {
        self.inner.rulebook.read().by_id.len()
    }

    /// Whether any rule that is not in shadow has a model for its subject.
    pub fn has_model_rules(&self) -> bool {
        self.inner.rulebook.read().model_rules > 0
    }

    /// One rule.
    pub fn rule(&self, id: RuleId) -> Option<Arc<Rule>> {
        self.inner.rulebook.read().by_id.get(&id).cloned()
    }

    /// One rule, with the revision that an edit of it can expect.
    pub fn rule_with_revision(&self, id: RuleId) -> Option<(Arc<Rule>, Revision)> {
        let record = self.inner.stored_record(id).ok()?;
        Some((Arc::new(record.in_force_or_lasting()?), record.revision()?))
    }

    /// Reads the rules now. A started service also does so by itself, every second.
    pub async fn refresh(&self) -> Result<(), Error> {
        let inner = Arc::clone(&self.inner);
        aside(async move { inner.load_rules().await }).await
    }

    /// Has `notify` called after each write of rules from now on, resets included, for example to
    /// make other instances [`refresh`](Self::refresh) at once.
    pub fn set_change_notifier(&self, notify: impl Fn() + Send + Sync + 'static) {
        *self.inner.notifier.lock() = Some(Arc::new(notify));
    }

    pub(super) fn check_open(&self) -> Result<(), Error> {
        if self.inner.health() == Health::Closed { Err(Error::Closed) } else { Ok(()) }
    }
}
