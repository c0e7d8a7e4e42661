//! Finds the rules that apply to a request, at a cost that does not grow with the others.

mod model_name;
mod names;
mod paths;
mod targets;

use std::borrow::Cow;

use std::sync::Arc;

use compact_str::CompactString;
use smallvec::SmallVec;

use crate::rules::{Pattern, Relation};
use crate::subjects::{check_name, fold, normalize_caller, push_folded};
use crate::{BillingDay, InputError, Rule, Scope, Subjects, normalize_user_path};
pub use model_name::ModelName;
use names::Names;
use paths::PathNode;
use targets::Targets;

pub(crate) type Map<K, V> = hashbrown::HashMap<K, V, foldhash::fast::RandomState>;

/// Stands for a rule within one ledger, until the rule is removed.
pub(crate) type RuleHandle = usize;

/// Subjects that have been checked.
#[derive(Debug)]
pub(crate) struct Query<'a> {
    pub path: Cow<'a, str>,
    pub caller: Cow<'a, str>,
    pub plan: Option<&'a str>,
    pub billing_day: Option<BillingDay>,
    /// It uses no model, as a listing of them does, so no allow-list concerns it.
    pub needs_no_model: bool,
    provider: &'a str,
    pub model: &'a str,
    category: &'a str,
    has_path: bool,
}

impl<'a> Query<'a> {
    #[inline(always)]
    pub fn new(subjects: &Subjects<'a>) -> Result<Self, InputError> {
        let has_path = !subjects.user_path.is_empty();
        let path = if has_path { normalize_user_path(subjects.user_path)? } else { "/".into() };
        let caller = normalize_caller(subjects.caller)?;
        let plan = Some(check_name("plan", subjects.plan)?).filter(|plan| !plan.is_empty());
        let provider = check_name("provider", subjects.provider)?;
        let model = check_name("model", subjects.model)?;
        let category = check_name("category", subjects.category)?;
        if !category.is_empty() && caller.is_empty() {
            return Err(InputError::new("caller", "is needed with a category"));
        }
        Ok(Self {
            path,
            caller,
            plan,
            billing_day: subjects.billing_day,
            needs_no_model: false,
            provider,
            model,
            category,
            has_path,
        })
    }
}

/// Which rules a search is after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Those that a request must pass.
    Admission,
    /// Those about the subjects that were given, whatever the others may be.
    Browsing,
}

/// Ties an override to one of its templates.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Link {
    /// The template's handle.
    pub template: RuleHandle,
    pub relation: Relation,
    /// Whether the override takes the place of the template's caps, which a shadow one does not.
    pub lifts: bool,
}

/// A rule whose subject matches, and the key of its counter for this request.
#[derive(Clone, Copy, Debug)]
struct Match<'r, 'a> {
    listed: &'r Listed,
    key: &'a str,
    /// False once a filter or an override has ruled it out.
    applies: bool,
}

impl<'r, 'a> Match<'r, 'a> {
    #[inline]
    fn new(listed: &'r Listed, key: &'a str) -> Self {
        Self { listed, key, applies: true }
    }
}

type Matches<'r, 'a> = SmallVec<[Match<'r, 'a>; 8]>;

/// A rule in the index, with what a search asks of it first.
#[derive(Debug)]
struct Listed {
    handle: RuleHandle,
    rule: Arc<Rule>,
    has_filter: bool,
    is_override: bool,
}

/// The rules of one category.
#[derive(Debug, Default)]
struct CategoryRules {
    for_all: Vec<Listed>,
    by_caller: Map<CompactString, Vec<Listed>>,
}

#[derive(Debug, Default)]
pub(crate) struct RuleIndex {
    paths: PathNode,
    categories: Map<CompactString, CategoryRules>,
    targets: Targets,
    /// How many of the rules are overrides.
    overrides: usize,
    /// Saves an allocation where a name is folded.
    scratch: String,
}

impl RuleIndex {
    pub fn insert(&mut self, handle: RuleHandle, rule: Arc<Rule>) {
        let has_filter = rule.has_filter();
        let is_override = rule.spec().overrides;
        let listed = Listed { handle, rule: Arc::clone(&rule), has_filter, is_override };
        self.overrides += usize::from(is_override);
        match rule.scope() {
            Scope::UserPath => self.paths.insert(listed),
            Scope::Category => {
                let category = self.categories.entry(rule.subject().into()).or_default();
                match &rule.spec().caller {
                    Some(caller) => {
                        category.by_caller.entry(caller.into()).or_default().push(listed)
                    }
                    None => category.for_all.push(listed),
                }
            }
            Scope::Provider | Scope::Model => self.targets.insert(handle, &rule),
        }
    }

    pub fn remove(&mut self, handle: RuleHandle, rule: &Rule) {
        self.overrides -= usize::from(rule.spec().overrides);
        match rule.scope() {
            Scope::UserPath => self.paths.remove(handle, rule.subject()),
            Scope::Category => {
                let Some(category) = self.categories.get_mut(rule.subject()) else { return };
                let caller = rule.spec().caller.as_deref().unwrap_or_default();
                let listed = category.by_caller.get_mut(caller).unwrap_or(&mut category.for_all);
                listed.retain(|listed| listed.handle != handle);
                if listed.is_empty() {
                    category.by_caller.remove(caller);
                }
                if category.for_all.is_empty() && category.by_caller.is_empty() {
                    self.categories.remove(rule.subject());
                }
            }
            Scope::Provider | Scope::Model => self.targets.remove(handle, rule),
        }
    }

    pub fn has_category(&self, name: &str) -> bool {
        self.categories.contains_key(name) || self.categories.contains_key(&*fold(name.trim()))
    }

    /// The handles of an override's templates, in the same order on every instance.
    pub fn templates_of(&self, own: &Rule) -> Vec<RuleHandle> {
        if !own.spec().overrides {
            return Vec::new();
        }
        self.related(own, own.subject_pattern(), |other| other.is_template_of(own))
    }

    /// The handles of a template's overrides.
    pub fn overrides_of(&self, template: &Rule) -> Vec<RuleHandle> {
        if self.overrides == 0 || !template.is_template() {
            return Vec::new();
        }
        self.related(template, template.child_pattern(), |other| template.is_template_of(other))
    }

    fn related(
        &self,
        rule: &Rule,
        paths: Pattern<'_>,
        is_related: impl Fn(&Rule) -> bool,
    ) -> Vec<RuleHandle> {
        let mut near = Vec::new();
        if rule.scope() == Scope::UserPath {
            let segments: Vec<_> = paths.segments().collect();
            self.paths.overlapping(&segments, &mut |listed| near.push(listed));
        } else if let Some(category) = self.categories.get(rule.subject()) {
            match rule.spec().caller {
                Some(_) => near.extend(&category.for_all),
                None => near.extend(category.by_caller.values().flatten()),
            }
        }
        near.retain(|listed| is_related(&listed.rule));
        // An override takes what it leaves out from the first, which a manager must not get to choose.
        near.sort_unstable_by_key(|it| (it.rule.spec().manager_path.is_some(), it.rule.id()));
        near.into_iter().map(|listed| listed.handle).collect()
    }

    /// Tells `visit` the handle of each matching rule, once, and the key of its counter.
    #[inline(always)]
    pub fn find<'a, 'l>(
        &mut self,
        query: &'a Query<'_>,
        purpose: Purpose,
        links_of: impl Fn(RuleHandle) -> &'l [Link],
        mut visit: impl FnMut(RuleHandle, &'a str),
    ) {
        let Self { paths, categories, targets, scratch, .. } = self;
        let mut found = Matches::new();
        if query.has_path || purpose == Purpose::Admission {
            paths.find(&query.path, &mut found);
        }
        if !query.category.is_empty() {
            scratch.clear();
            push_folded(scratch, query.category);
            if let Some(category) = categories.get(scratch.as_str()) {
                found.extend(
                    category.for_all.iter().map(|listed| Match::new(listed, &query.caller)),
                );
                let own = category.by_caller.get(&*query.caller).into_iter().flatten();
                found.extend(own.map(|listed| Match::new(listed, "")));
            }
        }
        if found.iter().any(|found| found.listed.has_filter) {
            let names = Names::new(query.provider, query.model, scratch);
            for found in &mut found {
                let rule = &found.listed.rule;
                let is_exempt = query.needs_no_model && !rule.except_models.is_empty();
                found.applies = !is_exempt && names.pass_filters(rule, purpose);
            }
        }
        if self.overrides > 0 && found.iter().any(|found| found.listed.is_override) {
            let names_no_target = query.model.is_empty() && query.provider.is_empty();
            apply_overrides(&mut found, purpose == Purpose::Browsing && names_no_target, links_of);
        }
        for found in found.iter().filter(|found| found.applies) {
            visit(found.listed.handle, found.key);
        }
        for handle in targets.find(query.provider, query.model, scratch) {
            visit(*handle, "");
        }
    }
}

/// Leaves, of each override and its template, those whose counters the request is charged to. With
/// `is_any_target`, a template stays beside a pool that takes only some of its requests.
fn apply_overrides<'l>(
    found: &mut Matches<'_, '_>,
    is_any_target: bool,
    links_of: impl Fn(RuleHandle) -> &'l [Link],
) {
    let passed: SmallVec<[bool; 8]> = found.iter().map(|found| found.applies).collect();
    for own in 0..found.len() {
        for link in links_of(found[own].listed.handle) {
            let is_template = |found: &Match<'_, '_>| found.listed.handle == link.template;
            let Some(template) = found.iter().position(is_template) else { continue };
            match link.relation {
                Relation::Shared => found[own].applies = false,
                Relation::Beside => found[own].applies &= passed[template],
                Relation::Pool if is_any_target && found[own].listed.has_filter => {}
                Relation::Pool => found[template].applies &= !(passed[own] && link.lifts),
            }
        }
    }
}
