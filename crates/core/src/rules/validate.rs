//! Turns a rule as it was written into a [`Rule`], or says what is wrong with it.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;

use super::limits::{Limits, check_caps};
use super::scalar::is_several_names;
use super::{
    BillingDay, Caps, Period, Rule, RuleId, RuleSpec, Scope, Window, managers, stable_hash,
    threshold, weights,
};
use crate::subjects::{check_name, fold, normalize_caller};
use crate::windows::Schedule;
use crate::{Dimension, InputError, Time, normalize_subject, normalize_user_path};

const MAX_PLANS: usize = 64;
const MAX_FILTERS: usize = 256;

/// Whether a rule may still get fields from a lasting rule under it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Completeness {
    Whole,
    Partial,
}

impl Rule {
    /// Checks and normalises a rule. One with `expires_at` may leave out what the rule under it
    /// gives, and is checked in full by [`over`](Self::over) or [`alone`](Self::alone).
    pub fn new(spec: RuleSpec) -> Result<Self, InputError> {
        let is_temporary = spec.expires_at.is_some();
        Self::checked(spec, if is_temporary { Completeness::Partial } else { Completeness::Whole })
    }

    /// Refuses a subject that is likely a slip. A stored rule is not held to this.
    #[doc(hidden)]
    pub fn check_spelling(&self) -> Result<(), InputError> {
        if self.scope == Scope::Model && is_several_names(&self.subject) {
            return refuse("model", "names one model; for several, use only_model: [a, b]");
        }
        Ok(())
    }

    pub(super) fn checked(
        mut spec: RuleSpec,
        completeness: Completeness,
    ) -> Result<Self, InputError> {
        let is_whole = completeness == Completeness::Whole;
        let inherits = spec.overrides || !is_whole;
        let (scope, subject) = resolve_subject(&mut spec)?;
        resolve_caller(&mut spec, scope)?;
        resolve_period(&mut spec)?;
        let leaves_window_out =
            spec.window.is_none() && spec.time_zone.is_none() && spec.billing_day.is_none();
        let schedule = resolve_window(&mut spec)?;
        check_billing_day(&spec)?;
        if inherits && leaves_window_out {
            spec.window = None;
        }
        // Seven days are stored as a week, and must equal what is read back.
        spec.period = spec.period.map(Period::as_shown);
        if let Some(tolerance) = spec.tolerance.filter(|tolerance| !tolerance.is_valid()) {
            return refuse("tolerance", format!("{tolerance} is over 100%; use unbounded"));
        }
        let limits = resolve_limits(&spec, inherits)?;
        check_scope_options(&spec, scope, &subject)?;
        if is_whole && spec.caller.is_some() && !spec.overrides {
            return refuse("caller", "is for an override; add override: true");
        }
        let only_models = resolve_filter(&mut spec.only_model, Scope::Model, "only_model")?;
        let except_models = resolve_filter(&mut spec.except_model, Scope::Model, "except_model")?;
        let only_providers =
            resolve_filter(&mut spec.only_provider, Scope::Provider, "only_provider")?;
        weights::resolve(&mut spec, scope, &subject)?;
        threshold::resolve(&mut spec)?;
        if let Some(path) = &mut spec.manager_path {
            let normal = normalize_user_path(path).or_else(|it| refuse("manager_path", it.problem));
            *path = normal?.into_owned();
        }
        let id = resolve_id(&mut spec, scope, &subject)?;

        // A temporary rule may turn on what the rule under it has turned off.
        spec.count_cached = spec.count_cached.filter(|counts| !counts || !is_whole);
        spec.template_optional &= spec.overrides;
        spec.source = None;
        spec.created_at = None;
        spec.updated_at = None;
        spec.covers = None;
        let mut caps = limits.iter().flat_map(|limits| &limits.caps);
        let needs_settling = caps.any(|cap| cap.dimension != Dimension::Requests);
        Ok(Self {
            id,
            scope,
            above: managers::path_above(&spec, scope, &subject),
            subject,
            schedule,
            limits,
            plan_names: spec.plans.keys().cloned().collect(),
            needs_settling,
            counts_cached: spec.count_cached != Some(false),
            is_strict: spec.strict,
            tolerance: spec.tolerance,
            alert_at: spec.alert_at.clone(),
            ends_at: spec.expires_at.map(Time::from),
            successor: None,
            only_models,
            except_models,
            only_providers,
            spec,
        })
    }
}

/// Normalises the name, and fills in the id.
fn resolve_id(spec: &mut RuleSpec, scope: Scope, subject: &str) -> Result<RuleId, InputError> {
    let name = check_name("name", spec.name.as_deref().unwrap_or_default())?.to_owned();
    let period = spec.period.map_or("deny".into(), |period| period.to_string());
    let mut identity = vec![scope.as_str(), subject, &period, &name];
    identity.extend(spec.caller.as_deref());
    let id = RuleId(stable_hash(&identity));
    if spec.id.replace(id.to_string()).is_some_and(|sent| sent != id.to_string()) {
        let problem =
            "is that of a rule with another subject, period or name; leave it out to create a rule";
        return refuse("id", problem);
    }
    spec.name = Some(name).filter(|name| !name.is_empty());
    Ok(id)
}

fn resolve_caller(spec: &mut RuleSpec, scope: Scope) -> Result<(), InputError> {
    let Some(caller) = &mut spec.caller else { return Ok(()) };
    if scope != Scope::Category {
        return refuse("caller", "names one caller of a category, so it needs category");
    }
    *caller = normalize_caller(caller)?.into_owned();
    if caller.is_empty() { refuse("caller", "is empty") } else { Ok(()) }
}

fn refuse<T>(field: &'static str, problem: impl Into<String>) -> Result<T, InputError> {
    Err(InputError::new(field, problem))
}

fn subject_field(spec: &mut RuleSpec, scope: Scope) -> &mut Option<String> {
    match scope {
        Scope::UserPath => &mut spec.user_path,
        Scope::Provider => &mut spec.provider,
        Scope::Model => &mut spec.model,
        Scope::Category => &mut spec.category,
    }
}

/// Fills in both ways of writing the subject, and returns the one that is matched.
fn resolve_subject(spec: &mut RuleSpec) -> Result<(Scope, String), InputError> {
    let mut named = [Scope::UserPath, Scope::Provider, Scope::Model, Scope::Category]
        .into_iter()
        .filter_map(|scope| Some((scope, subject_field(spec, scope).take()?)));
    let first = named.next();
    let second = named.next();
    if let (Some((first, _)), Some((second, _))) = (&first, &second) {
        let advice = match (first, second) {
            (Scope::Provider, Scope::Model) => "write model: PROVIDER/MODEL",
            _ => "narrow a path or category with only_model or only_provider",
        };
        return refuse(
            second.as_str(),
            format!("a rule has one subject, not {first} too; {advice}"),
        );
    }
    let (scope, written) = match first {
        Some(named) => named,
        None => (spec.scope.unwrap_or(Scope::UserPath), spec.subject.take().unwrap_or_default()),
    };
    if spec.scope.is_some_and(|other| other != scope) {
        return refuse("scope", format!("disagrees with the field {scope}"));
    }

    let subject = normalize_subject(scope, &written)?;
    let agrees = |other: &str| normalize_subject(scope, other).is_ok_and(|other| other == subject);
    if spec.subject.as_deref().is_some_and(|other| !agrees(other)) {
        return refuse("subject", format!("disagrees with the field {scope}"));
    }
    let shown = match (scope, spec.subject_display.take()) {
        (Scope::UserPath, _) => subject.clone(),
        (_, Some(shown)) if agrees(&shown) => shown.trim().to_owned(),
        _ => written.trim().to_owned(),
    };
    spec.scope = Some(scope);
    spec.subject = Some(shown.clone());
    *subject_field(spec, scope) = Some(shown);
    Ok((scope, subject))
}

fn resolve_period(spec: &mut RuleSpec) -> Result<(), InputError> {
    let period = match (spec.period, spec.period_seconds) {
        (Some(period), Some(seconds)) if period.seconds() != seconds => {
            return refuse("period_seconds", format!("disagrees with the period {period}"));
        }
        (Some(Period::Seconds(seconds)), _) | (None, Some(seconds)) => {
            Some(Period::from_seconds(seconds).or_else(|problem| refuse("period", problem))?)
        }
        (period, _) => period,
    };
    match (period, spec.deny) {
        (None, false) => refuse("period", "is missing; use minute, day, concurrent or the like"),
        (Some(_), true) => refuse("period", "a deny rule has no period"),
        _ => {
            spec.period = period;
            spec.period_seconds = period.filter(|it| *it != Period::Total).map(Period::seconds);
            Ok(())
        }
    }
}

fn resolve_window(spec: &mut RuleSpec) -> Result<Schedule, InputError> {
    let has_windows = |period: &Period| !matches!(period, Period::Concurrent | Period::Total);
    let Some(period) = spec.period.filter(has_windows) else {
        return match (spec.window, &spec.time_zone) {
            (Some(_), _) => refuse("window", "a total, concurrent or deny rule has no window"),
            (_, Some(_)) => {
                refuse("time_zone", "a total, concurrent or deny rule has no time zone")
            }
            _ if spec.period == Some(Period::Total) => Ok(Schedule::TOTAL),
            _ => Ok(Schedule::Timeless),
        };
    };
    let by_calendar = spec.time_zone.is_some() || period.is_calendar_by_default();
    let first_day = spec.billing_day.unwrap_or(BillingDay::FIRST);
    let default = if by_calendar { Window::Calendar } else { Window::Sliding };
    match (*spec.window.get_or_insert(default), &mut spec.time_zone) {
        (Window::Sliding, None) => Ok(Schedule::sliding(period)),
        (Window::Bucket, None) => Ok(Schedule::bucket(period)),
        (Window::Sliding | Window::Bucket, Some(_)) => {
            refuse("time_zone", "applies only to a calendar window")
        }
        (Window::Calendar, zone) if !period.follows_the_calendar() => {
            let field = if zone.is_some() { "time_zone" } else { "window" };
            refuse(field, "a calendar window needs a period of day, week, month, quarter or year")
        }
        (Window::Calendar, None) => Ok(Schedule::Calendar(period, TimeZone::UTC, first_day)),
        (Window::Calendar, Some(name)) => {
            let Some(zone) = TimeZone::get(name.trim()).ok().filter(|zone| !zone.is_unknown())
            else {
                let problem = format!("unknown zone {name:.60?}; use a name such as Europe/Paris");
                return refuse("time_zone", problem);
            };
            *name = zone.iana_name().unwrap_or(name).to_owned();
            Ok(Schedule::Calendar(period, zone, first_day))
        }
    }
}

fn check_billing_day(spec: &RuleSpec) -> Result<(), InputError> {
    let is_monthly = spec.period == Some(Period::Month) && spec.window == Some(Window::Calendar);
    if spec.billing_day.is_some() && !is_monthly {
        return refuse("billing_day", "applies only to the calendar window of period: month");
    }
    Ok(())
}

/// The rule's own limits, then each plan's. One that `inherits` may leave every cap out.
fn resolve_limits(spec: &RuleSpec, inherits: bool) -> Result<Vec<Limits>, InputError> {
    let base = spec.caps();
    let Some(period) = spec.period else {
        if base != Caps::default() || !spec.plans.is_empty() {
            return refuse("deny", "a deny rule has no caps or plans");
        }
        return Ok(vec![Limits::default()]);
    };
    if spec.plans.len() > MAX_PLANS {
        return refuse("plans", format!("a rule has at most {MAX_PLANS} plans"));
    }
    let is_bucket = spec.window == Some(Window::Bucket);
    let limits_of = |own: Caps| {
        check_caps(own, period)?;
        let caps = own.or(base);
        let limits = Limits::new(caps, period, is_bucket);
        let has_lifted_burst = own.burst.is_none() && own.first_unlimited().is_some();
        if caps.burst.is_some() && !inherits && !has_lifted_burst {
            check_burst(&limits, is_bucket)?;
        }
        Ok::<_, InputError>(limits)
    };
    if let Some(field) = base.first_unlimited().filter(|_| !inherits) {
        return refuse(field, "unlimited is for an override or a plan; leave it out for no limit");
    }
    if !inherits && (Caps { burst: None, ..base }) == Caps::default() {
        let problem = "a rule needs at least one cap: max_requests, max_tokens, \
                       max_input_tokens, max_output_tokens or max_cost";
        return refuse("max_requests", problem);
    }

    let mut limits = vec![limits_of(base)?];
    let mut names = BTreeSet::new();
    for (name, caps) in &spec.plans {
        if name.is_empty() || check_name("plans", name)? != name {
            return refuse("plans", "a plan's name is not empty, and has no spaces around it");
        }
        if !names.insert(name.to_ascii_lowercase()) {
            return refuse("plans", format!("{name} is there twice, in different letter case"));
        }
        let plan = limits_of(*caps).or_else(|error| refuse("plans", format!("{name}: {error}")))?;
        limits.push(plan.in_place_of(&limits[0]));
    }
    Ok(limits)
}

/// Checks that a burst has a bucket to be the capacity of.
pub(super) fn check_burst(limits: &Limits, is_bucket: bool) -> Result<(), InputError> {
    if !is_bucket {
        refuse("burst", "applies only with window: bucket")
    } else if !limits.can_burst() {
        refuse("burst", "needs max_requests, or one token cap alone")
    } else {
        Ok(())
    }
}

fn check_scope_options(spec: &RuleSpec, scope: Scope, subject: &str) -> Result<(), InputError> {
    let can_be_narrowed = matches!(scope, Scope::UserPath | Scope::Category);
    let names_a_child = spec.caller.is_some() || (scope == Scope::UserPath && subject != "/");
    if spec.per_child && scope != Scope::UserPath {
        refuse("per_child", "applies only to a user_path rule")
    } else if spec.overrides && !names_a_child {
        refuse(
            "override",
            "applies only to a user_path rule that has a parent, or to a category and a caller",
        )
    } else if spec.overrides && spec.deny {
        refuse("override", "a deny rule has no period, so it overrides no template")
    } else if !can_be_narrowed && !spec.only_model.is_empty() {
        refuse("only_model", "narrows a user_path or category rule; use model: PROVIDER/MODEL")
    } else if !can_be_narrowed && !spec.except_model.is_empty() {
        refuse("except_model", "narrows a user_path or category rule; use user_path: /")
    } else if !can_be_narrowed && !spec.only_provider.is_empty() {
        refuse("only_provider", "narrows a user_path or category rule; use model: PROVIDER/MODEL")
    } else {
        Ok(())
    }
}

/// Trims the names as they are shown, and returns them folded and sorted.
fn resolve_filter(
    names: &mut [String],
    scope: Scope,
    field: &'static str,
) -> Result<Vec<String>, InputError> {
    if names.len() > MAX_FILTERS {
        return refuse(field, format!("lists at most {MAX_FILTERS} names"));
    }
    let mut folded = BTreeSet::new();
    for name in names {
        normalize_subject(scope, name).or_else(|error| refuse(field, error.problem))?;
        *name = name.trim().to_owned();
        folded.insert(fold(name));
    }
    Ok(folded.into_iter().collect())
}
