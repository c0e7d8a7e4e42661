//! Reading, normalising and checking rules.

use tokenweir::{
    Period, Rule, RuleSpec, Scope, check_rules, normalize_subject, normalize_user_path,
};

use crate::support::*;

fn read(fields: &str) -> Result<Rule, String> {
    let spec: RuleSpec = serde_norway::from_str(&format!("{{ {fields} }}")).unwrap();
    Rule::new(spec).map_err(|error| error.to_string())
}

#[test]
fn paths_subjects_and_scopes_are_normalised() {
    for (written, normal) in [("", "/"), ("//", "/"), (" Team / a b//", "/Team/a b")] {
        assert_eq!(normalize_user_path(written).unwrap(), normal);
    }
    for wrong in ["/a/../b", "/a/./b", "/a/ .. ", "/a\n", &"/a".repeat(513)] {
        assert_eq!(normalize_user_path(wrong).unwrap_err().field, "user_path");
    }
    assert_eq!(normalize_subject(Scope::Model, " OpenAI/GPT-4o ").unwrap(), "openai/gpt-4o");
    assert_eq!(normalize_subject(Scope::UserPath, "Team/").unwrap(), "/Team");
    let scopes = ["", "user_path", " Provider ", "MODEL", "team"].map(|name| name.parse().ok());
    let [path, provider, model] = [Scope::UserPath, Scope::Provider, Scope::Model].map(Some);
    assert_eq!(scopes, [path, path, provider, model, None]);
}

#[test]
fn periods_have_names_and_labels() {
    for (written, period, seconds, label) in [
        ("Minute", Period::MINUTE, 60, "minute"),
        ("hourly", Period::HOUR, 3_600, "hour"),
        ("86400", Period::DAY, 86_400, "day"),
        ("concurrent", Period::Concurrent, 0, "concurrent"),
        ("5m", Period::Seconds(300), 300, "300s"),
    ] {
        assert_eq!(written.parse(), Ok(period));
        assert_eq!((period.seconds(), period.to_string().as_str()), (seconds, label));
    }
    for wrong in ["fortnight", "-5", "0.5s", "1M", "99999999999"] {
        assert!(wrong.parse::<Period>().is_err(), "{wrong}");
    }
}

#[test]
fn a_subject_is_matched_folded_and_shown_as_written() {
    let rule = read("provider: ' OpenAI', period: minute, max_requests: 1").unwrap();
    assert_eq!((rule.subject(), rule.display_subject()), ("openai", "OpenAI"));
    assert_eq!(rule.subject_label(), "provider OpenAI");
    let other_form = "scope: provider, subject: openai, subject_display: OpenAI, \
                      period_seconds: 60, max_requests: 1";
    assert_eq!(read(other_form).unwrap().spec(), rule.spec());
    let sent_back = serde_json::from_str(&serde_json::to_string(&rule).unwrap()).unwrap();
    assert_eq!(Rule::new(sent_back).unwrap().spec(), rule.spec());
}

#[test]
fn a_wrong_rule_is_refused_with_its_field_and_cause() {
    let capped = |fields| format!("{fields}, period: minute, max_requests: 1");
    for (fields, message) in [
        ("max_requests: 1".into(), "period: is missing"),
        ("period: day".into(), "max_requests: a rule needs at least one cap"),
        ("period: day, max_tokens: 0".into(), "max_tokens: must be positive"),
        ("period: day, max_tokens: 9007199254740993".into(), "max_tokens: must be at most 2^53"),
        ("period: day, max_cost: -1".into(), "max_cost: must be a positive number"),
        ("period: concurrent, max_tokens: 1".into(), "max_tokens: a concurrent rule has"),
        ("period: day, max_cost: 1, time_zone: Mars".into(), "time_zone: unknown zone \"Mars\""),
        ("deny: true, max_requests: 1".into(), "deny: a deny rule has no caps"),
        (capped("deny: true"), "period: a deny rule has no period"),
        (capped("period_seconds: 61"), "period_seconds: disagrees"),
        (capped("window: calendar"), "window: a calendar window needs a period of day"),
        (capped("burst: 5"), "burst: applies only with window: bucket"),
        (capped("user_path: /a/.."), "user_path: has a segment that is . or .."),
        (capped("user_path: /team-*"), "user_path: * stands for a whole segment"),
        (capped("provider: ' '"), "provider: is empty"),
        (capped("provider: a/b"), "provider: has no slash"),
        (capped("provider: a, model: b"), "model: a rule has one subject"),
        (capped("model: '*-mini'"), "model: may have * only at its end"),
        (capped("only_model: [a, 'b*c']"), "only_model: may have * only at its end"),
        (capped("provider: a, only_model: b"), "only_model: narrows a user_path or category"),
        (capped("provider: a, per_child: true"), "per_child: applies only to a user_path rule"),
        (capped("override: true"), "override: applies only to a user_path rule that has a parent"),
        (capped("plans: { pro: { max_tokens: 0 } }"), "plans: pro: max_tokens: must be positive"),
        (capped("plans: { pro: {}, PRO: {} }"), "plans: pro is there twice"),
        (capped("id: 0123456789abcdef"), "id: is that of a rule with another subject"),
    ] {
        let error = read(&fields).unwrap_err();
        assert!(error.starts_with(message), "{fields}: {error}");
    }
}

#[test]
fn two_rules_with_one_identity_are_refused() {
    let rules = "[{ model: GPT-4o, period: 60, max_requests: 1 },
                  { model: gpt-4o, period: minute, max_tokens: 1 }]";
    let error = check_rules(specs(rules)).unwrap_err().to_string();
    assert!(error.starts_with("rule 2: name: rule 1 is also for model gpt-4o"), "{error}");
}

#[test]
fn the_rules_in_the_manual_are_valid() {
    let page = std::fs::read_to_string("../../docs/rules.md").unwrap();
    let blocks: Vec<_> = page.split("```yaml\nrules:\n").skip(1).collect();
    assert_eq!(blocks.len(), page.matches("```yaml").count());
    for block in blocks {
        assert!(!check_rules(specs(block.split("```").next().unwrap())).unwrap().is_empty());
    }
}
