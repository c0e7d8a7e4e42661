//! The latest refusals of each caller in the whole cluster.
//!
//! Each instance keeps a note for each caller, so one who is refused all day hides nobody else.

mod recent;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use tokenweir::events::RefusedCall;
use tokenweir::store::StoreError;
use tokenweir::{Dimension, Nanos, Rule, Service};
use tokio::time::sleep;

use crate::board::{BATCH, Board, Cursor, Note};
use crate::instance::Instance;
pub use recent::KEPT_OF_EACH;
use recent::{LIFE_SECONDS, Recent};

/// With [`BATCH`], this bounds what a flood of refusals writes to the store.
const POST_INTERVAL: Duration = Duration::from_secs(1);

/// A request that a rule refused or, in shadow, would have.
// This is a stored format.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RefusalObject {
    #[schemars(with = "String", extend("format" = "date-time"))]
    at: Timestamp,
    /// The request's user path, or its caller if the rule is for a category.
    who: String,
    /// The rule as it was then. If it is a shadow rule, the request went through.
    #[schemars(with = "Rule")]
    rule: Arc<RawValue>,
    /// What ran out. It is null for a `deny` rule and for a model with no price.
    dimension: Option<Dimension>,
    /// The name of the instance that refused.
    instance: String,
    /// What was asked, as `check` takes it. It is null for a shadow rule.
    request: Option<RefusedRequest>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct RefusedRequest {
    #[serde(skip_serializing_if = "String::is_empty")]
    user_path: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    provider: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    model: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    category: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    caller: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    plan: String,
    input_tokens: u64,
    max_output_tokens: u64,
}

#[derive(Debug)]
pub struct Refusals {
    service: Service,
    instance: Arc<Instance>,
    board: Board,
    recent: Mutex<Recent>,
    /// The time of the last refusal in shadow that has been taken from the service.
    shadows_until: Mutex<Nanos>,
}

impl Refusals {
    pub fn new(service: &Service, instance: &Arc<Instance>) -> Self {
        Self {
            service: service.clone(),
            instance: instance.clone(),
            board: Board::new(service, "refusals"),
            recent: Mutex::default(),
            shadows_until: Mutex::default(),
        }
    }

    pub fn add(&self, call: &RefusedCall) {
        self.recent.lock().add_refused(call);
    }

    pub async fn keep_posting(self: Arc<Self>) {
        loop {
            sleep(POST_INTERVAL).await;
            // Whatever keeps the store from answering is reported by the service.
            let _ = self.post_some().await;
        }
    }

    pub async fn post_all(&self) -> Result<(), StoreError> {
        while self.post_some().await? {}
        Ok(())
    }

    /// Returns whether there was anything to post.
    async fn post_some(&self) -> Result<bool, StoreError> {
        self.take_shadows();
        let now = self.board.now();
        let callers = self.recent.lock().unposted(BATCH, now);
        if callers.is_empty() {
            return Ok(false);
        }
        let name = self.instance.name();
        // The note may have refusals that memory lacks, such as those from before a restart.
        let with_room = callers.iter().filter(|(_, caller)| !caller.is_full());
        let posted = self.board.find(with_room.map(|(who, _)| key_of(who, &name))).await?;
        let posted: HashMap<_, _> = posted.iter().map(|note| (caller_in(note), note)).collect();
        let notes = callers.iter().map(|(who, caller)| {
            let mut refusals = caller.objects(who, &name);
            let (mut rank, mut expires_at) = (now, caller.expires_at());
            if let Some(&earlier) = posted.get(&**who) {
                add_latest(&mut refusals, [earlier]);
                rank = rank.max(earlier.rank + 1);
                expires_at = expires_at.max(earlier.expires_at);
            }
            Note::new(key_of(who, &name), rank, expires_at, &refusals)
        });
        self.board.post(notes.collect::<Vec<_>>()).await?;
        self.recent.lock().mark_posted(&callers);
        Ok(true)
    }

    /// A request that a shadow rule would have refused is no event, but the service lists it.
    fn take_shadows(&self) {
        let mut until = self.shadows_until.lock();
        let mut shadows = self.service.recent_refusals();
        shadows.retain(|refusal| refusal.rule.spec().shadow && refusal.at > *until);
        let mut recent = self.recent.lock();
        for shadow in shadows.into_iter().rev() {
            *until = shadow.at;
            recent.add_shadow(shadow);
        }
    }

    /// The newest refusals of the callers who are wanted, and whether the store gave the others' too.
    pub async fn latest(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        limit: usize,
    ) -> (Vec<RefusalObject>, bool) {
        self.take_shadows();
        let name = self.instance.name();
        let own = self.recent.lock().newest(&is_wanted, limit);
        let mut found: Vec<_> = own.iter().flat_map(|(who, it)| it.objects(who, &name)).collect();
        let posted = self.newest_notes(&is_wanted, limit).await;
        let is_cluster_wide = posted.is_ok();
        add_latest(&mut found, &posted.unwrap_or_default());
        found.truncate(limit);
        (found, is_cluster_wide)
    }

    /// Reads ever longer stretches of the past, since a board can be read only forwards.
    async fn newest_notes(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        limit: usize,
    ) -> Result<Vec<Note>, StoreError> {
        let now = self.board.now();
        let mut newest = Vec::new();
        let mut until = u64::MAX;
        for seconds_ago in [2, 20, 200, 3_600, 86_400, LIFE_SECONDS] {
            let since = now.saturating_sub(seconds_ago);
            let mut cursor = Some(Cursor::at_rank(since));
            while let Some(from) = cursor {
                let (notes, next) = self.board.read(from, BATCH).await?;
                cursor = next.filter(|_| notes.last().is_none_or(|note| note.rank < until));
                newest.extend(
                    notes
                        .into_iter()
                        .filter(|note| note.rank < until && is_wanted(caller_in(note))),
                );
            }
            until = since;
            if newest.iter().map(caller_in).collect::<HashSet<_>>().len() >= limit {
                break;
            }
        }
        newest.sort_by_key(|note| Reverse(note.rank));
        let mut callers = HashSet::new();
        let is_among_the_newest = |note: &Note| {
            callers.insert(caller_in(note).to_owned());
            callers.len() <= limit
        };
        Ok(newest.into_iter().take_while(is_among_the_newest).collect())
    }
}

/// This is a stored format.
fn key_of(who: &str, instance: &str) -> String {
    format!("{who} {}", hex::encode(&Sha256::digest(instance)[..4]))
}

fn caller_in(note: &Note) -> &str {
    note.key.rsplit_once(' ').map_or(&note.key, |(who, _)| who)
}

/// Adds the refusals that only the notes have, and keeps each caller's latest, from the newest on.
fn add_latest<'a>(refusals: &mut Vec<RefusalObject>, notes: impl IntoIterator<Item = &'a Note>) {
    let identity = |it: &RefusalObject| (it.who.clone(), it.at, it.instance.clone());
    let known: HashSet<_> = refusals.iter().map(identity).collect();
    let posted = notes.into_iter().filter_map(Note::content::<Vec<RefusalObject>>).flatten();
    refusals.extend(posted.filter(|refusal| !known.contains(&identity(refusal))));
    // What a shadow rule would have done must not hide a real refusal.
    refusals.sort_by_key(|refusal| (refusal.request.is_none(), Reverse(refusal.at)));
    recent::keep_first_of_each(refusals);
    refusals.sort_by_key(|refusal| Reverse(refusal.at));
}
