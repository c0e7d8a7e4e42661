//! The order in which waiting requests are served.

use tokenweir::{Cause, Policy, Priority, Request, Rule, RuleSpec, Usage, WaitEnd};

use crate::support::*;
use crate::traffic::*;

const TOKENS: &str = "[{ period: second, window: bucket, max_tokens: 1000 }]";

/// One slot, which is taken for the first second.
async fn one_busy_slot(more: &str) -> Traffic {
    let traffic = Traffic::for_slots(1, more).await;
    traffic.send(patient("/_"), 1.0, 1).await;
    traffic
}

fn background(user_path: &str) -> Request<'_> {
    patient(user_path).priority(Priority::Background)
}

#[tokio::test(start_paused = true)]
async fn others_take_the_next_free_slot_beside_a_batch_that_keeps_every_slot_busy() {
    for users in [1, 3, 42] {
        let traffic = Traffic::for_slots(4, "").await;
        for _ in 0..4 {
            traffic.send(patient("/users/batch"), 4.0, 1).await;
            pass(1.0).await;
        }
        traffic.send(patient("/users/batch"), 4.0, 1_996).await;
        pass(0.5).await;
        for call in 0..42 {
            traffic.send(patient(kept(format!("/users/{}", call % users))), 4.0, 1).await;
            pass(3.0).await;
        }
        let others = traffic.calls().into_iter().filter(|call| call.who != "/users/batch");
        let waits = Vec::from_iter(others.map(|call| call.waited()));
        assert!(waits.len() == 42 && waits.iter().all(|wait| *wait < 1.0), "{waits:?}");
        assert_within(0.1, traffic.slot_time("/", 4.0..130.0), 4.0 * 126.0);
    }
}

#[tokio::test(start_paused = true)]
async fn siblings_take_turns_and_each_is_served_in_its_own_order() {
    let traffic = one_busy_slot("").await;
    for who in ["/a", "/b", "/c"] {
        for _ in 0..3 {
            traffic.send(patient(who), 1.0, 1).await;
            pass(0.01).await;
        }
    }
    pass(10.0).await;
    assert_eq!(traffic.order(), "_abcabcabc");
    assert!(traffic.calls_of("/b").is_sorted_by_key(|call| call.arrived));
}

#[tokio::test(start_paused = true)]
async fn neither_more_members_nor_invented_paths_gain_anything() {
    let traffic = Traffic::for_slots(4, "").await;
    for number in 0..200 {
        traffic.send(patient(kept(format!("/large/{}", number % 20))), 1.0, 1).await;
        traffic.send(patient(kept(format!("/small/cheat/{number}"))), 1.0, 1).await;
        traffic.send(patient("/small/honest"), 1.0, 1).await;
    }
    pass(82.0).await;
    for (who, calls) in [("/large", 160.0), ("/small/cheat", 80.0), ("/small/honest", 80.0)] {
        assert_within(3.0, traffic.admitted(who, 0.5..80.5), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn the_callers_of_a_category_are_siblings_and_one_sibling_to_a_path() {
    let traffic = one_busy_slot("").await;
    for caller in ["a", "b"] {
        let subjects = path("/").category("search", caller);
        traffic.send(Request { subjects, ..patient("/") }, 1.0, 2).await;
    }
    traffic.send(patient("/p"), 1.0, 4).await;
    pass(10.0).await;
    assert_eq!(traffic.order(), "_apbpapbp");
}

#[tokio::test(start_paused = true)]
async fn a_rate_of_tokens_is_shared_by_what_calls_use_and_not_by_what_they_declare() {
    let traffic = Traffic::under(TOKENS).await;
    let sizes = [("/small", 5, 20), ("/large", 150, 200), ("/unbounded", 40, 0)];
    for (who, output, bound) in sizes {
        let usage = Usage::tokens(10, output);
        traffic.send_using(patient(who).tokens(10, bound), usage, 0.01, 1_000).await;
    }
    pass(40.0).await;
    let [small, large, unbounded] =
        sizes.map(|(who, output, _)| traffic.admitted(who, 5.0..40.0) * (10 + output) as f64);
    assert_within(2.0, large, small);
    assert_within(2.0, unbounded, small);
}

#[tokio::test(start_paused = true)]
async fn idleness_earns_no_credit_and_using_idle_room_leaves_no_debt() {
    let traffic = Traffic::for_slots(4, "").await;
    traffic.send(patient("/b"), 1.0, 1).await;
    traffic.send(patient("/a"), 1.0, 600).await;
    pass(100.5).await;
    traffic.send(patient("/b"), 1.0, 100).await;
    pass(5.0).await;
    for who in ["/a", "/b"] {
        assert!((9.0..=11.0).contains(&traffic.admitted(who, 100.5..105.5)), "{who}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_of_unknown_length_are_charged_while_they_run() {
    let traffic = Traffic::for_slots(10, "").await;
    for _ in 0..10 {
        traffic.send(patient("/short"), 1.0, 1).await;
        pass(0.1).await;
    }
    traffic.send(patient("/short"), 1.0, 800).await;
    pass(4.55).await;
    traffic.send(patient("/endless"), 1e4, 100).await;
    pass(60.0).await;
    assert!((4.0..=7.0).contains(&traffic.admitted("/endless", 0.0..66.0)), "{}", traffic.order());
}

#[tokio::test(start_paused = true)]
async fn a_stream_of_newcomers_starves_neither_a_batch_nor_a_large_request() {
    let traffic = Traffic::under(TOKENS).await;
    traffic.send(patient("/large").tokens(900, 0), 0.0, 3).await;
    for number in 0..1_100 {
        traffic.send(patient(kept(format!("/{number}"))).tokens(100, 0), 0.0, 1).await;
        pass(0.09).await;
    }
    assert_eq!(traffic.calls_of("/large").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_its_own_rule_blocks_holds_up_nobody() {
    for shared in ["period: concurrent", "period: second, window: bucket"] {
        let rules = format!(
            "[{{ {shared}, max_requests: 1 }}, {{ user_path: /a, period: hour, max_requests: 2 }}]"
        );
        let traffic = Traffic::under(&rules).await;
        traffic.send(patient("/a"), 1.0, 50).await;
        traffic.send(patient("/b"), 1.0, 5).await;
        pass(6.5).await;
        assert_eq!(traffic.order(), "ababbbb", "{shared}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_teams_calls_to_a_full_provider_do_not_hold_up_its_others() {
    let rules = "[{ user_path: /team, period: concurrent, max_requests: 2 },
                  { provider: full, period: concurrent, max_requests: 1 }]";
    let traffic = Traffic::under(rules).await;
    let to = |who, provider| Request { subjects: path(who).provider(provider), ..patient(who) };
    traffic.send(to("/team/_", "free"), 1.0, 2).await;
    for who in ["/team/a", "/team/b", "/team/c"] {
        traffic.send(to(who, "full"), 100.0, 5).await;
    }
    traffic.send(to("/team/z", "free"), 1.0, 5).await;
    pass(6.0).await;
    assert_eq!(traffic.order(), "__azzzzz");
}

#[tokio::test(start_paused = true)]
async fn a_plan_with_more_slots_takes_them_at_once_and_as_they_come_free() {
    let traffic = Traffic::for_slots(3, "plans: { fast: { max_requests: 4 } }").await;
    traffic.send(patient("/a"), 10.0, 12).await;
    let fast = Request { subjects: path("/a").plan("fast"), ..patient("/") };
    traffic.send(fast, 1.0, 3).await;
    pass(5.0).await;
    let answered = Vec::from_iter(traffic.calls().iter().map(|call| call.answered.round()));
    assert_eq!(answered, [0.0, 0.0, 0.0, 0.0, 1.0, 2.0]);
}

#[tokio::test(start_paused = true)]
async fn a_plans_weight_is_that_of_its_path_or_caller_and_not_of_their_team() {
    for (pro, free) in [
        (path("/t/pro"), path("/t/free")),
        (path("/t").category("ai", "/t/pro"), path("/t").category("ai", "/t/free")),
    ] {
        let traffic = Traffic::for_slots(4, "plans: { Pro: { weight: 3 } }").await;
        for subjects in [path("/other"), pro.plan("pro"), free] {
            traffic.send(Request { subjects, ..patient("/") }, 1.0, 200).await;
        }
        pass(82.0).await;
        for (who, calls) in [("/other", 160.0), ("/t/pro", 120.0), ("/t/free", 40.0)] {
            assert_within(5.0, traffic.admitted(who, 0.5..80.5), calls);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_weight_applies_to_those_that_wait_and_keeps_the_counts() {
    let rule = "period: second, window: bucket, max_requests: 10";
    let traffic = Traffic::under(&format!("[{{ {rule} }}]")).await;
    for who in ["/eng/a", "/eng/b"] {
        traffic.send(patient(who), 0.0, 200).await;
    }
    pass(5.05).await;
    let weighted = specs(&format!("[{{ {rule}, weights: {{ 'eng/ b/': 4 }} }}]"));
    traffic.service.upsert_rules(weighted).await.unwrap();
    pass(10.0).await;
    assert_within(5.0, traffic.admitted("/eng/b", 5.05..15.05), 80.0);
    assert_within(1.0, traffic.admitted("/eng", 5.05..15.05), 100.0);
}

#[tokio::test(start_paused = true)]
async fn background_requests_are_served_only_while_no_ordinary_one_waits() {
    let traffic = one_busy_slot("weights: { /x: 100 }").await;
    for who in ["/x", "/y"] {
        traffic.send(background(who), 1.0, 2).await;
    }
    traffic.send(patient("/a"), 1.0, 2).await;
    pass(4.5).await;
    traffic.send(patient("/a"), 1.0, 1).await;
    pass(5.0).await;
    assert_eq!(traffic.order(), "_aaxyaxy");
}

#[tokio::test(start_paused = true)]
async fn a_request_whose_turn_it_would_be_needs_no_wait_to_take_it() {
    let traffic = Traffic::under(TOKENS).await;
    traffic.send(patient("/a").tokens(1_000, 0), 0.0, 5).await;
    pass(1.5).await;
    let small = |who| Request::new(path(who)).tokens(10, 0);
    assert_eq!(refusal(&traffic.service, small("/a")).cause, Cause::Queued);
    assert_eq!(passing(&traffic.service, small("/b").priority(Priority::Background), 1), 0);
    assert_eq!(passing(&traffic.service, small("/b"), 5), 5);
}

#[tokio::test(start_paused = true)]
async fn in_a_full_queue_the_newest_request_of_the_longest_flow_gives_way() {
    let policy = Policy { max_queue: 6, ..Policy::default() };
    let traffic =
        Traffic::on(service_with(policy, "[{ period: concurrent, max_requests: 1 }]").await);
    traffic.send(patient("/_"), 10.0, 1).await;
    traffic.send(background("/night"), 1.0, 1).await;
    for who in ["/b", "/a/1", "/a/2", "/a/3", "/a/4", "/b", "/c", "/a/5"] {
        traffic.send(patient(who), 1.0, 1).await;
    }
    pass(20.0).await;
    let refused = traffic.calls().into_iter().filter(|call| !call.is_admitted);
    assert_eq!(Vec::from_iter(refused.map(|call| call.who)), ["/night", "/a/4", "/a/5"]);
}

#[tokio::test(start_paused = true)]
async fn reports_tell_who_waits_and_for_how_long() {
    let traffic = one_busy_slot("").await;
    let service = &traffic.service;
    traffic.send(patient("/a"), 1.0, 2).await;
    pass(0.25).await;
    traffic.send(background("/b").max_wait(seconds(2.0)), 1.0, 1).await;
    pass(0.25).await;
    let waiting = status(service, path("/")).waiting;
    assert_eq!((waiting.requests, waiting.longest_wait), (3, seconds(0.5)));
    let flows = service.waiting_flows();
    let flows = flows.iter().map(|it| (&*it.user_path, it.priority, it.waiting.requests));
    assert_eq!(
        Vec::from_iter(flows),
        [("/a", Priority::Ordinary, 2), ("/b", Priority::Background, 1)]
    );

    pass(5.0).await;
    assert!(service.waiting_flows().is_empty());
    let waits = service.waits();
    let admitted = waits.of(Priority::Ordinary, WaitEnd::Admitted);
    assert_eq!((admitted.count, admitted.total), (2, seconds(3.0)));
    assert_eq!(admitted.within[3..6], [0, 1, 2]);
    assert_eq!(waits.of(Priority::Background, WaitEnd::Refused).total, seconds(2.0));
    assert_eq!(service.rule_stats(service.rules()[0].id()).unwrap().waited, seconds(5.0));
}

#[test]
fn a_weight_that_is_wrong_or_could_have_no_effect_is_refused() {
    for (fields, problem) in [
        ("weights: { /eng/a: 0 }", "from 1 to 1000000"),
        ("weights: { /eng/a: -1 }", "from 1 to 1000000"),
        ("weights: { /eng/a: 0.5 }", "from 1 to 1000000"),
        ("weights: { /eng/a: 1000001 }", "from 1 to 1000000"),
        ("plans: { pro: { weight: heavy } }", "from 1 to 1000000"),
        ("weights: { /: 2 }", "no siblings"),
        ("weights: { /eng/*: 2 }", "for one path"),
        ("weights: { /eng/../a: 2 }", "is . or .."),
        ("weights: { /eng/2/3/4/5/6/7/8/9: 2 }", "over 8 segments"),
        ("weights: { /search: 2 }", "not below the rule's path"),
        ("weights: { /eng: 2 }", "shares no counter"),
        ("weights: { /eng/a: 2 }, per_child: true", "shares no counter"),
        ("weights: { /eng/a: 2, eng/a/: 3 }", "twice"),
    ] {
        let written = format!("{{ user_path: /eng, period: day, max_requests: 1, {fields} }}");
        let error = match serde_norway::from_str::<RuleSpec>(&written) {
            Ok(spec) => Rule::new(spec).unwrap_err().to_string(),
            Err(error) => error.to_string(),
        };
        assert!(error.contains(problem), "{fields}: {error}");
    }
}
