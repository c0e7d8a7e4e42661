//! Tells whoever polls about the rules that have outgrown memory or a quick look, without a scan for each poll.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokenweir_core::{Health, RuleId, Status};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::shelf::REST_PER_SCAN;
use super::{ChildOrder, Lister, Query};
use crate::service::Service;

/// How long a poll waits for the store.
const PATIENCE: Duration = Duration::from_secs(1);
const LEAST_REST: Duration = Duration::from_secs(10);
/// A usual page, so that a listing can use the ranking of a long scan too.
const PAGE: usize = 50;
/// How long a rule stays in the census after it was last asked for.
const WISH_LIFE: Duration = Duration::from_secs(60);
const WISHES_MAX: usize = 10_000;

/// What the last scan of the store found of a rule's children or callers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Census {
    /// How many there were.
    pub total: usize,
    /// The present status of the one that was heaviest, if the store tells it in time.
    pub heaviest: Option<Status>,
}

#[derive(Clone)]
struct Finding {
    total: usize,
    heaviest: Option<String>,
}

#[derive(Default)]
pub(super) struct CensusTaker {
    findings: Mutex<HashMap<RuleId, Finding>>,
    /// The rules in memory that are asked for too, and until when.
    wishes: Mutex<HashMap<RuleId, Instant>>,
    /// Held during the scans, and the rest that follows them.
    busy: Arc<AsyncMutex<()>>,
}

impl Service {
    /// A census of each rule that is past `max_keys`, once it has been scanned.
    ///
    /// It is cheap enough to poll. Scans run in the background, at least 10 s apart and for at most
    /// a tenth of the time.
    pub async fn censuses(&self) -> HashMap<RuleId, Census> {
        self.parts.lister.censuses().await
    }

    /// Has [`censuses`](Self::censuses) cover this rule too, for a minute. It is for one with more
    /// children than each poll could look at.
    pub fn include_in_censuses(&self, rule: RuleId) {
        let mut wishes = self.parts.lister.census_taker.wishes.lock();
        if wishes.len() < WISHES_MAX || wishes.contains_key(&rule) {
            wishes.insert(rule, Instant::now() + WISH_LIFE);
        }
    }
}

impl Lister {
    async fn censuses(self: &Arc<Self>) -> HashMap<RuleId, Census> {
        let CensusTaker { findings, wishes, busy } = &self.census_taker;
        let partial = self.engine.with_replica(|replica| replica.partial_rules());
        let mut rules = HashSet::<_>::from_iter(partial);
        wishes.lock().retain(|_, until| Instant::now() < *until);
        rules.extend(wishes.lock().keys());
        findings.lock().retain(|rule, _| rules.contains(rule));
        let has_store = self.engine.health() != Health::Degraded;
        if has_store
            && !rules.is_empty()
            && let Ok(turn) = Arc::clone(busy).try_lock_owned()
        {
            let (done, finished) = oneshot::channel();
            tokio::spawn(Arc::clone(self).scan_then_rest(rules, done, turn));
            let _ = timeout(PATIENCE, finished).await;
        }

        let findings = findings.lock().clone();
        let deadline = Instant::now() + PATIENCE;
        let mut censuses = HashMap::new();
        for (rule, Finding { total, heaviest }) in findings {
            let children = Vec::from_iter(heaviest.as_deref().filter(|_| has_store));
            let statuses = timeout_at(deadline, self.statuses(rule, &children)).await;
            let heaviest = statuses.ok().and_then(|statuses| statuses.ok()?.pop());
            censuses.insert(rule, Census { total, heaviest });
        }
        censuses
    }

    async fn scan_then_rest(
        self: Arc<Self>,
        rules: HashSet<RuleId>,
        done: oneshot::Sender<()>,
        _turn: OwnedMutexGuard<()>,
    ) {
        let began = Instant::now();
        for rule in rules {
            let order = ChildOrder::Fullest;
            let query = Query {
                rule,
                top: "/".into(),
                search: String::new(),
                order,
                after: None,
                limit: PAGE,
            };
            // After a failure, the last finding stands.
            if let Ok(ranking) = self.ranking(&query).await {
                let heaviest = ranking.after(None).first().map(|place| place.child.to_string());
                let finding = Finding { total: ranking.total, heaviest };
                self.census_taker.findings.lock().insert(rule, finding);
            }
        }
        drop(done);
        // The rest must not keep a service alive that has been dropped.
        drop(self);
        sleep(LEAST_REST.max(began.elapsed() * REST_PER_SCAN)).await;
    }
}
