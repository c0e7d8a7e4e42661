//! Random rules and traffic, from so few names that they often meet.

use fastrand::Rng;
use tokenweir_core::{
    Caps, Nanos, Period, Request, RuleSpec, SECOND, Subjects, Usage, Window, from_timestamp,
};

pub const PLANS: [&str; 2] = ["basic", "pro"];
const RULE_PATHS: [&str; 10] = ["/", "/", "/a", "/a", "/b", "/a/x", "/a/*", "/*", "/*/x", "/a/x/1"];
const RULE_MODELS: [&str; 7] =
    ["GPT-4o", "openai/gpt-4o", "gpt-*", "OpenAI/gpt*", "meta/llama", "groq/meta/llama", "groq/*"];
/// Sao Paulo's day once began at 01:00, and Lord Howe's clocks move by half an hour.
const ZONES: [&str; 5] =
    ["UTC", "America/New_York", "America/Sao_Paulo", "Australia/Lord_Howe", "Asia/Kathmandu"];

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn one_in(rng: &mut Rng, chances: u8) -> bool {
    rng.u8(..chances) == 0
}

/// Shortly before a change of clocks, month or year.
pub fn start(rng: &mut Rng) -> Nanos {
    let days = ["2018-11-03", "2018-02-17", "2026-03-07", "2026-10-03", "2026-12-31", "2028-02-28"];
    from_timestamp(format!("{}T12:00Z", pick(rng, &days)).parse().unwrap())
}

pub fn pause(rng: &mut Rng, longest_seconds: u64) -> Nanos {
    match rng.u8(..20) {
        0 => rng.u64(..=longest_seconds) * SECOND,
        1 => rng.u64(..longest_seconds * SECOND),
        2..6 => rng.u64(..SECOND),
        _ => 0,
    }
}

pub fn rule(rng: &mut Rng) -> RuleSpec {
    let mut rule = match rng.u8(..10) {
        0 => RuleSpec::provider(pick(rng, &["OpenAI", "groq"])),
        1 | 2 => RuleSpec::model(pick(rng, &RULE_MODELS)),
        3 => RuleSpec::category("ai"),
        _ => RuleSpec { per_child: one_in(rng, 3), ..RuleSpec::user_path(pick(rng, &RULE_PATHS)) },
    };
    if rule.user_path.is_some() || rule.category.is_some() {
        while one_in(rng, 6) {
            rule.only_model.push(pick(rng, &RULE_MODELS).into());
        }
        rule.only_provider.extend(one_in(rng, 8).then(|| "OPENAI".into()));
    }
    rule.name = one_in(rng, 4).then(|| "other".into());
    rule.shadow = one_in(rng, 7);
    if one_in(rng, 25) {
        return RuleSpec { deny: true, ..rule };
    }
    rule.count_cached = one_in(rng, 4).then_some(false);
    let period = pick(rng, &[Period::SECOND, Period::Seconds(7), Period::MINUTE, Period::DAY]);
    let long = pick(rng, &[Period::DAY, Period::DAY, Period::Week, Period::Month]);
    let rule = match rng.u8(..7) {
        0 => rule.per(Period::Concurrent),
        1 | 2 => rule.per(period).window(Window::Sliding),
        3 | 4 => rule.per(period).window(Window::Bucket),
        _ => rule.per(long).window(Window::Calendar).time_zone(pick(rng, &ZONES)),
    };
    with_new_caps(rng, rule)
}

/// A rule that overrides `other` for one child, if that is a template.
pub fn override_of(rng: &mut Rng, other: &RuleSpec) -> RuleSpec {
    let Some(parent) = other.user_path.as_ref().filter(|_| other.per_child) else {
        return rule(rng);
    };
    let parent = parent.replace('*', pick(rng, &["a", "*"]));
    let path = format!("{parent}/{}", pick(rng, &["a", "x"]));
    let RuleSpec { only_model, per_child, shadow, name, .. } = rule(rng);
    let name = if one_in(rng, 4) { name } else { other.name.clone() };
    let (user_path, overrides) = (Some(path), true);
    let rule =
        RuleSpec { user_path, overrides, only_model, per_child, shadow, name, ..other.clone() };
    with_new_caps(rng, rule)
}

pub fn with_new_caps(rng: &mut Rng, rule: RuleSpec) -> RuleSpec {
    let Caps { max_requests, max_tokens, max_input_tokens, max_output_tokens, max_cost, burst } =
        caps(rng, &rule);
    let plans = PLANS.map(|plan| one_in(rng, 4).then(|| (plan.into(), caps(rng, &rule))));
    let plans = plans.into_iter().flatten().collect();
    let rule = RuleSpec { max_requests, max_tokens, max_input_tokens, max_output_tokens, ..rule };
    RuleSpec { max_cost, burst, plans, ..rule }
}

fn caps(rng: &mut Rng, rule: &RuleSpec) -> Caps {
    if rule.period == Some(Period::Concurrent) {
        return Caps { max_requests: Some(rng.u64(1..5)), ..Caps::default() };
    }
    let mut cap = |chances, range| one_in(rng, chances).then(|| rng.u64(range));
    Caps {
        max_requests: cap(2, 1..12),
        max_tokens: cap(2, 30..400),
        max_input_tokens: cap(5, 20..200),
        max_output_tokens: cap(5, 20..200),
        max_cost: cap(5, 30..400).map(|millionths| millionths as f64 / 1e6),
        burst: cap(3, 1..40).filter(|_| rule.window == Some(Window::Bucket)),
    }
}

pub fn subjects(rng: &mut Rng) -> Subjects<'static> {
    let paths = ["", "/a", "/A", "/ab", "/a/x", "a// x /", "/a/y", "/b/x", "/a/x/1", "/a/x/x/z"];
    let targets = [
        ("", ""),
        ("", "gpt-4o"),
        ("openai", ""),
        ("openai", "gpt-4o"),
        ("OpenAI", "openai/GPT-4o"),
        ("openai", "gpt-4o-mini"),
        ("azure", "gpt-4o"),
        ("groq", "meta/llama"),
        ("groq", "groq/meta/llama"),
    ];
    let (provider, model) = pick(rng, &targets);
    let (category, caller) = pick(rng, &[("", ""), ("ai", "u:1"), ("AI", "u:2"), ("api", "u:1")]);
    let (user_path, plan) = (pick(rng, &paths), pick(rng, &["", "", PLANS[0], PLANS[1]]));
    Subjects { user_path, provider, model, category, caller, plan }
}

pub fn request(rng: &mut Rng) -> Request<'static> {
    let request = Request::new(subjects(rng));
    let mut amount = |most| if one_in(rng, 4) { 0 } else { rng.u64(..most) };
    request.tokens(amount(45), amount(90)).cost(amount(45_000), amount(90_000))
}

pub fn usage(rng: &mut Rng) -> Usage {
    let usage = Usage::tokens(rng.u64(..60), rng.u64(..60)).costing(rng.u64(..90_000));
    Usage { cached_tokens: rng.u64(..=usage.input_tokens), ..usage }
}
