//! What an override takes from its template, and a temporary rule from the lasting one.

use std::collections::BTreeSet;

use tokenweir_core::{Caps, Period, RuleSpec, UNLIMITED, Window};

/// The override with all that it leaves out. A cap that it names wins over the template's plans.
pub fn overriding(own: &RuleSpec, template: &RuleSpec) -> RuleSpec {
    let under_plan = |name: &String| {
        let of =
            |rule: &RuleSpec| or(rule.plans.get(name).copied().unwrap_or_default(), caps(rule));
        let caps = or(of(own), of(template));
        // A burst that the template's plan has lifted does not come back from the rule's own caps.
        let burst = caps.burst.or(caps.max_requests.filter(|cap| *cap != UNLIMITED));
        (name.clone(), Caps { burst, ..caps })
    };
    let plans = own.plans.keys().chain(template.plans.keys()).map(under_plan).collect();
    let mut rule = RuleSpec { plans, ..filled_in(own, template) };
    if !has_filter(own) && !own.per_child {
        rule.only_model.clone_from(&template.only_model);
        rule.only_provider.clone_from(&template.only_provider);
    }
    rule
}

pub fn raising(temporary: &RuleSpec, lasting: &RuleSpec) -> RuleSpec {
    let mut plans = lasting.plans.clone();
    for (name, caps) in &temporary.plans {
        plans.insert(name.clone(), or(*caps, plans.get(name).copied().unwrap_or_default()));
    }
    let or_lasting = |own: &Vec<String>, lasting: &Vec<String>| {
        if own.is_empty() { lasting.clone() } else { own.clone() }
    };
    RuleSpec {
        plans,
        only_model: or_lasting(&temporary.only_model, &lasting.only_model),
        only_provider: or_lasting(&temporary.only_provider, &lasting.only_provider),
        per_child: lasting.per_child,
        shadow: temporary.shadow || lasting.shadow,
        overrides: temporary.overrides || lasting.overrides,
        ..filled_in(temporary, lasting)
    }
}

fn filled_in(own: &RuleSpec, base: &RuleSpec) -> RuleSpec {
    let mut rule = with_caps(own.clone(), or(caps(own), caps(base)));
    rule.strict = own.strict || base.strict;
    rule.count_cached = own.count_cached.or(base.count_cached);
    if own.time_zone.is_none() && matches!(own.window, None | Some(Window::Calendar)) {
        rule.window = own.window.or(base.window);
        rule.time_zone.clone_from(&base.time_zone);
    }
    rule
}

/// The kind of window and its zone, with the defaults filled in.
pub fn schedule(rule: &RuleSpec) -> (Window, &str) {
    let is_long = matches!(rule.period, Some(Period::Week | Period::Month));
    let usual =
        if is_long || rule.time_zone.is_some() { Window::Calendar } else { Window::Sliding };
    (rule.window.unwrap_or(usual), rule.time_zone.as_deref().unwrap_or("UTC"))
}

pub fn has_filter(rule: &RuleSpec) -> bool {
    !rule.only_model.is_empty() || !rule.only_provider.is_empty()
}

pub fn has_same_filter(one: &RuleSpec, other: &RuleSpec) -> bool {
    let set = |names: &[String]| names.iter().map(|name| name.to_lowercase()).collect();
    let filter = |rule: &RuleSpec| -> [BTreeSet<String>; 2] {
        [set(&rule.only_model), set(&rule.only_provider)]
    };
    filter(one) == filter(other)
}

/// What each period allows under a plan, and how much may be in use at once.
pub fn limits(rule: &RuleSpec, plan: &str) -> ([Option<u64>; 5], [Option<u64>; 5]) {
    let caps = or(rule.plans.get(plan).copied().unwrap_or_default(), caps(rule));
    // An infinite cost saturates to `UNLIMITED`.
    let cost = caps.max_cost.map(|dollars| (dollars * 1e9).round() as u64);
    let per_period =
        [caps.max_requests, caps.max_tokens, caps.max_input_tokens, caps.max_output_tokens, cost];
    let per_period = per_period.map(|cap| cap.filter(|cap| *cap != UNLIMITED));
    let mut capacity = per_period;
    // A burst is the capacity in requests, or in tokens if those have the only cap.
    let capped: Vec<_> = (0..5).filter(|d| per_period[*d].is_some()).collect();
    if let [first @ 0, ..] | [first @ 1..4] = capped[..]
        && schedule(rule).0 == Window::Bucket
    {
        capacity[first] = caps.burst.or(per_period[first]);
    }
    (per_period, capacity)
}

pub fn caps(rule: &RuleSpec) -> Caps {
    let &RuleSpec { max_requests, max_tokens, max_input_tokens, max_output_tokens, .. } = rule;
    let rest = Caps { max_cost: rule.max_cost, burst: rule.burst, ..Caps::default() };
    Caps { max_requests, max_tokens, max_input_tokens, max_output_tokens, ..rest }
}

pub fn with_caps(rule: RuleSpec, caps: Caps) -> RuleSpec {
    let Caps { max_requests, max_tokens, max_input_tokens, max_output_tokens, .. } = caps;
    let rule = RuleSpec { max_requests, max_tokens, max_input_tokens, max_output_tokens, ..rule };
    RuleSpec { max_cost: caps.max_cost, burst: caps.burst, ..rule }
}

fn or(caps: Caps, base: Caps) -> Caps {
    let lifts_the_burst = caps.max_requests == Some(UNLIMITED) && base.max_requests.is_some();
    Caps {
        max_requests: caps.max_requests.or(base.max_requests),
        max_tokens: caps.max_tokens.or(base.max_tokens),
        max_input_tokens: caps.max_input_tokens.or(base.max_input_tokens),
        max_output_tokens: caps.max_output_tokens.or(base.max_output_tokens),
        max_cost: caps.max_cost.or(base.max_cost),
        burst: caps.burst.or(base.burst.filter(|_| !lifts_the_burst)),
        weight: None,
    }
}
