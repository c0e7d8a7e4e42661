//! This instance's latest refusals of each caller, and which of them the store has yet to hear of.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use serde_json::value::{RawValue, to_raw_value};
use tokenweir::events::RefusedCall;
use tokenweir::{
    Dimension, Nanos, OwnedSubjects, RecentRefusal, Rule, RuleId, SECOND, Scope,
    normalize_user_path, to_timestamp,
};
use tokenweir_core::normalize_caller;

use super::{RefusalObject, RefusedRequest};

pub const KEPT_OF_EACH: usize = 10;
pub const LIFE_SECONDS: u64 = 3 * 86_400;
/// So many callers are kept for that long. A flood of others cannot push them out.
const LASTING_CALLERS: usize = 10_000;
/// Further callers are kept in the store for a quarter of an hour, and here until they are posted.
const BRIEF_LIFE_SECONDS: u64 = 900;
const MAX_CALLERS: usize = 2 * LASTING_CALLERS;

#[derive(Debug, Default)]
pub(super) struct Recent {
    callers: HashMap<Arc<str>, Caller>,
    /// In the order in which they are to be posted.
    unposted: VecDeque<Arc<str>>,
    /// When to drop the callers whose refusals have expired, in Unix seconds.
    sweep_at: u64,
    rule_texts: RuleTexts,
}

/// The JSON of the rules that have refused lately.
///
/// A refusal outlasts the edits of its rule, and a whole rule takes several times as much memory.
#[derive(Debug, Default)]
struct RuleTexts(HashMap<RuleId, (Arc<Rule>, Arc<RawValue>)>);

impl RuleTexts {
    fn of(&mut self, rule: &Arc<Rule>) -> Option<Arc<RawValue>> {
        if let Some((version, text)) = self.0.get(&rule.id())
            && Arc::ptr_eq(version, rule)
        {
            return Some(text.clone());
        }
        let text = Arc::<RawValue>::from(to_raw_value(rule).ok()?);
        self.0.insert(rule.id(), (rule.clone(), text.clone()));
        Some(text)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Caller {
    /// From the newest on.
    refusals: VecDeque<Refused>,
    /// Counts the refusals, to tell whether one has come while the others were being posted.
    count: u64,
    posted_count: u64,
    is_brief: bool,
    /// Whether it has ever had a refusal in shadow. Looking for one misses the cache ten times.
    has_shadows: bool,
}

#[derive(Clone, Debug)]
struct Refused {
    at: Nanos,
    rule: Arc<RawValue>,
    dimension: Option<Dimension>,
    /// The subjects, the input and the bound on the output.
    request: Option<(OwnedSubjects, u64, u64)>,
}

impl Recent {
    /// A refusal that names no rule, as in an outage, is nobody's own.
    pub fn add_refused(&mut self, call: &RefusedCall) {
        let Some(rule) = call.refusal.rule() else { return };
        let subjects = call.subjects.get();
        let who = match rule.scope() {
            Scope::Category => normalize_caller(subjects.caller),
            _ => normalize_user_path(subjects.user_path),
        };
        let Ok(who) = who else { return };
        let Some(rule) = self.rule_texts.of(rule) else { return };
        let dimension = call.refusal.exceeded().map(|exceeded| exceeded.dimension);
        let request =
            (call.subjects.clone(), call.estimate.input_tokens, call.estimate.max_output_tokens);
        self.add(&who, Refused { at: call.at, rule, dimension, request: Some(request) });
    }

    pub fn add_shadow(&mut self, RecentRefusal { at, rule, who, dimension, .. }: RecentRefusal) {
        let Some(rule) = self.rule_texts.of(&rule) else { return };
        self.add(&who, Refused { at, rule, dimension, request: None });
    }

    fn add(&mut self, who: &str, refused: Refused) {
        let count = self.callers.len();
        let caller = match self.callers.get_mut(who) {
            Some(caller) => caller,
            None if count >= MAX_CALLERS => return,
            None => {
                let new = Caller { is_brief: count >= LASTING_CALLERS, ..Caller::default() };
                self.callers.entry(who.into()).or_insert(new)
            }
        };
        if caller.count == caller.posted_count {
            self.unposted.push_back(who.into());
        }
        caller.add(refused);
    }

    pub fn unposted(&mut self, limit: usize, now: u64) -> Vec<(Arc<str>, Caller)> {
        if now >= self.sweep_at {
            self.sweep_at = now + BRIEF_LIFE_SECONDS;
            self.callers.retain(|_, it| it.expires_at() > now || it.count > it.posted_count);
            self.rule_texts = RuleTexts::default();
        }
        let first = self.unposted.iter().take(limit);
        first.filter_map(|who| Some((who.clone(), self.callers.get(who)?.clone()))).collect()
    }

    /// Takes in that the store has what [`unposted`](Self::unposted) last gave.
    pub fn mark_posted(&mut self, posted: &[(Arc<str>, Caller)]) {
        for (who, copy) in posted {
            self.unposted.pop_front();
            let Some(caller) = self.callers.get_mut(who) else { continue };
            caller.posted_count = copy.count;
            if caller.count > copy.count {
                self.unposted.push_back(who.clone());
            } else if caller.is_brief {
                self.callers.remove(who);
            }
        }
    }

    pub fn newest(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        limit: usize,
    ) -> Vec<(Arc<str>, Caller)> {
        let mut found: Vec<_> = self.callers.iter().filter(|(who, _)| is_wanted(who)).collect();
        if found.len() > limit {
            found.select_nth_unstable_by_key(limit, |(_, caller)| Reverse(caller.last_at()));
        }
        found.into_iter().take(limit).map(|(who, caller)| (who.clone(), caller.clone())).collect()
    }
}

impl Caller {
    fn add(&mut self, refused: Refused) {
        self.count += 1;
        if self.refusals.len() == KEPT_OF_EACH {
            // What a shadow rule would have done must not hide a real refusal.
            self.refusals.remove(self.oldest_shadow().unwrap_or(KEPT_OF_EACH - 1));
        }
        self.has_shadows |= refused.request.is_none();
        // Most callers are refused once, and a refusal is large.
        self.refusals.reserve_exact(1);
        self.refusals.push_front(refused);
    }

    fn oldest_shadow(&self) -> Option<usize> {
        if !self.has_shadows {
            return None;
        }
        self.refusals.iter().rposition(|it| it.request.is_none())
    }

    /// Whether its refusals would take the place of all earlier ones.
    pub fn is_full(&self) -> bool {
        self.refusals.len() == KEPT_OF_EACH && self.oldest_shadow().is_none()
    }

    fn last_at(&self) -> Nanos {
        self.refusals.front().map_or(0, |refused| refused.at)
    }

    /// In Unix seconds.
    pub fn expires_at(&self) -> u64 {
        self.last_at() / SECOND + if self.is_brief { BRIEF_LIFE_SECONDS } else { LIFE_SECONDS }
    }

    pub fn objects(&self, who: &str, instance: &str) -> Vec<RefusalObject> {
        let object = |refused: &Refused| RefusalObject {
            at: to_timestamp(refused.at),
            who: who.to_owned(),
            rule: refused.rule.clone(),
            dimension: refused.dimension,
            instance: instance.to_owned(),
            request: refused.request.as_ref().map(request),
        };
        self.refusals.iter().map(object).collect()
    }
}

fn request(
    (subjects, input_tokens, max_output_tokens): &(OwnedSubjects, u64, u64),
) -> RefusedRequest {
    let subjects = subjects.get();
    RefusedRequest {
        user_path: subjects.user_path.to_owned(),
        provider: subjects.provider.to_owned(),
        model: subjects.model.to_owned(),
        category: subjects.category.to_owned(),
        caller: subjects.caller.to_owned(),
        plan: subjects.plan.to_owned(),
        input_tokens: *input_tokens,
        max_output_tokens: *max_output_tokens,
    }
}

pub(super) fn keep_first_of_each(refusals: &mut Vec<RefusalObject>) {
    let mut counts = HashMap::<String, usize>::new();
    refusals.retain(|refusal| {
        let count = counts.entry(refusal.who.clone()).or_default();
        *count += 1;
        *count <= KEPT_OF_EACH
    });
}
