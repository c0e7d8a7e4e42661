//! Lists a rule's children by use or by name, whether they are in memory or in the store.
//!
//! No index orders children by their use, so a listing looks at them all and makes a *ranking*. Later
//! pages go on in that ranking, which keeps them cheap and in one order while counts change.
//!
//! A listing that outlives its ranking, or comes to another instance, goes on in a new one. By name
//! that is always right. By use it is right only if the same children come before the cursor, which
//! the cursor's fingerprint tells.

mod census;
mod cursor;
mod ranking;
mod search;
mod shelf;

use std::sync::Arc;

use parking_lot::Mutex;
use tokenweir_core::{Health, Nanos, Rule, RuleId, Status};
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::Instant;

use super::blocking::{run_blocking, to_the_end};
use super::{Engine, Error, Service};
use crate::store::{Store, StoreError};
pub use census::Census;
use census::CensusTaker;
use cursor::Fingerprint;
pub use cursor::{ChildCursor, ChildOrder};
use ranking::{Place, Ranker, Ranking};
use shelf::Shelf;

/// Some of a rule's children or callers.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChildPage {
    /// Their present statuses, in their order as of `ranked_at`.
    pub children: Vec<Status>,
    /// How many the rule had then, whether they match the search or not.
    pub total: usize,
    /// When they were put in order.
    pub ranked_at: Nanos,
    /// Leads to the next page, if there is one.
    pub next: Option<ChildCursor>,
}

impl Service {
    /// A page of the children or callers of a rule whose names contain `search`, from those that
    /// have used most of its caps on. For the next page, give this one's `next` as `after`.
    ///
    /// The first page looks at every child, and scans the store if memory does not have them all.
    /// The pages after it mostly read only their own children. Where one has to look at all again, and
    /// would then miss or repeat a child, it fails with [`Error::OrderChanged`].
    pub async fn children(
        &self,
        rule: RuleId,
        search: &str,
        after: Option<ChildCursor>,
        limit: usize,
    ) -> Result<ChildPage, Error> {
        self.children_within(rule, "/", search, ChildOrder::Fullest, after, limit).await
    }

    /// Like [`children`](Self::children), in an order that nothing changes. Each child that the rule
    /// has from the first page to the last comes exactly once, whichever instances are asked.
    pub async fn children_by_name(
        &self,
        rule: RuleId,
        search: &str,
        after: Option<ChildCursor>,
        limit: usize,
    ) -> Result<ChildPage, Error> {
        self.children_within(rule, "/", search, ChildOrder::Name, after, limit).await
    }

    /// Like [`children`](Self::children), as if the rule had none but `top` and those below it.
    /// That path is in its normal form, and the root leaves nobody out. A cursor keeps its own order.
    pub async fn children_within(
        &self,
        rule: RuleId,
        top: &str,
        search: &str,
        order: ChildOrder,
        after: Option<ChildCursor>,
        limit: usize,
    ) -> Result<ChildPage, Error> {
        let order = after.as_ref().map_or(order, |cursor| cursor.order);
        let query = Query { rule, top: top.into(), search: search.into(), order, after, limit };
        self.parts.lister.page(&query).await
    }
}

/// The page that is asked for.
#[derive(Clone, Debug)]
struct Query {
    rule: RuleId,
    top: String,
    search: String,
    order: ChildOrder,
    after: Option<ChildCursor>,
    limit: usize,
}

impl Query {
    /// Whether a child counts at all, in the total too.
    fn includes(&self, child: &str) -> bool {
        let rest = child.strip_prefix(&self.top);
        self.top == "/" || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The place of the last child that has been listed.
    fn start(&self) -> Option<&Place> {
        self.after.as_ref().map(|cursor| &cursor.last)
    }
}

pub(super) struct Lister {
    store: Arc<dyn Store>,
    engine: Arc<Engine>,
    /// Held while a ranking is made from memory, so that only one takes up room.
    walking: Arc<AsyncMutex<()>>,
    /// The same for the store, whose scans may be too long for the others to wait behind.
    scanning: Arc<AsyncMutex<()>>,
    shelf: Mutex<Shelf>,
    census_taker: CensusTaker,
}

impl Lister {
    pub fn new(store: Arc<dyn Store>, engine: Arc<Engine>) -> Self {
        Self {
            store,
            engine,
            walking: Arc::default(),
            scanning: Arc::default(),
            shelf: Mutex::default(),
            census_taker: CensusTaker::default(),
        }
    }

    pub fn drop_old_rankings(&self) {
        self.shelf.lock().drop_old();
    }

    async fn page(self: &Arc<Self>, query: &Query) -> Result<ChildPage, Error> {
        let ranking = self.ranking(query).await?;
        if query.after.as_ref().is_some_and(|cursor| !ranking.goes_on_from(cursor)) {
            return Err(Error::OrderChanged);
        }
        let rest = ranking.after(query.start());
        let places = &rest[..rest.len().min(query.limit)];
        let has_more = places.len() < rest.len() || !ranking.is_complete;
        let began_at = query.after.as_ref().map_or(ranking.made_at, |cursor| cursor.began_at);
        let last = places.last().filter(|_| has_more).cloned();
        let listed = query.after.as_ref().map(|cursor| cursor.listed).unwrap_or_default();
        let listed = places.iter().fold(listed, Fingerprint::with);
        let order = query.order;
        let names: Vec<_> = places.iter().map(|place| &*place.child).collect();
        Ok(ChildPage {
            children: self.statuses(query.rule, &names).await?,
            total: ranking.total,
            ranked_at: ranking.made_at,
            next: last.map(|last| ChildCursor {
                order,
                began_at,
                ranking: ranking.id,
                listed,
                last,
            }),
        })
    }

    async fn ranking(self: &Arc<Self>, query: &Query) -> Result<Arc<Ranking>, Error> {
        let keeper = self.engine.with_ledger(|ledger, _| ledger.keeper_of_children(query.rule));
        let keeper = keeper.ok_or(Error::NotFound)?;
        let is_whole = self.is_whole(&keeper);
        if !is_whole && self.engine.health() == Health::Degraded {
            let cause = "it has children of this rule that are not in memory";
            return Err(StoreError::Unavailable(cause.into()).into());
        }
        // Memory is quick to walk, so a first page from it is never old.
        let may_reuse = !is_whole || query.after.is_some();
        let kept = || may_reuse.then(|| self.shelf.lock().find(query)).flatten();
        if let Some(ranking) = kept() {
            return Ok(ranking);
        }
        let turn = if is_whole { &self.walking } else { &self.scanning };
        let turn = Arc::clone(turn).lock_owned().await;
        if let Some(ranking) = kept() {
            return Ok(ranking);
        }
        let lister = Arc::clone(self);
        let query = query.clone();
        // A client that gives up on a long scan finds its ranking when it asks again.
        to_the_end(run_blocking(async move {
            let _turn = turn;
            lister.rank(&keeper, query).await
        }))
        .await
    }

    async fn rank(&self, keeper: &Rule, query: Query) -> Result<Arc<Ranking>, Error> {
        let began = Instant::now();
        let mut ranker = Ranker::new(query, self.engine.now().as_nanos());
        if self.is_whole(keeper) {
            self.search_memory(&mut ranker);
        } else {
            self.search_store(keeper, &mut ranker).await?;
        }
        let ranking = Arc::new(ranker.finish());
        self.shelf.lock().keep(&ranking, began.elapsed());
        Ok(ranking)
    }

    fn is_whole(&self, rule: &Rule) -> bool {
        let stats = self.engine.with_ledger(|ledger, _| ledger.rule_stats(rule.id()));
        stats.is_some_and(|stats| stats.is_whole)
    }
}
