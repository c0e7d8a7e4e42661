//! A new calendar rule starts from what its window has used.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokenweir::history::Totals;
use tokenweir::store::{MemoryStore, Store};
use tokenweir::{Dimension, Options, Policy, Request, RuleId, SECOND, Service, Subjects, Usage};

use crate::support::{FlakyStore, START, pass, path, seconds, service_on, specs, with_history};

async fn instance(store: &Arc<impl Store>) -> Service {
    service_on(store.clone(), with_history(), "[]").await
}

fn spend(service: &Service, subjects: Subjects<'_>, cost: u64) {
    service.record(subjects, Usage::tokens(10, 0).costing(cost)).unwrap();
}

async fn add(service: &Service, rule: &str) -> RuleId {
    service.upsert_rules(specs(&format!("[{{ {rule} }}]"))).await.unwrap()[0].id()
}

async fn cost_of(service: &Service, id: RuleId, subjects: Subjects<'_>) -> u64 {
    let _fetched = service.fetch(subjects).await.unwrap();
    let statuses = service.statuses_for(subjects).unwrap();
    let status = statuses.iter().find(|it| it.rule.id() == id || it.template == Some(id));
    status.unwrap().used[Dimension::Cost]
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_rule_finds_its_own_part_of_its_own_window() {
    let service = instance(&Arc::new(MemoryStore::new())).await;
    let ana = path("/eng/ana/laptop").provider("openai").model("gpt-4o").category("ai", "u:ana");
    for (days_ago, cost) in [(4, 1), (3, 2)] {
        service.add_to_history(
            ana,
            Totals { cost, ..Totals::default() },
            START - days_ago * 86_400 * SECOND,
        );
    }
    spend(&service, ana, 4);
    spend(&service, path("/eng/bo").model("claude-x"), 8);
    spend(&service, path("/engine"), 16);

    for (rule, expected) in [
        ("user_path: /eng, period: month", 14),
        ("user_path: /eng, period: month, name: renamed", 14),
        ("user_path: /eng, period: month, name: each, per_child: true", 6),
        ("user_path: /*/ana, period: month", 6),
        ("user_path: /, period: week", 28),
        ("user_path: /eng, period: week, only_model: gpt-*", 4),
        ("provider: OpenAI, period: month", 6),
        ("model: gpt-4o, period: day, time_zone: UTC", 4),
        ("category: ai, period: month", 6),
        ("user_path: /eng, period: day", 0),
        ("user_path: /eng, period: month, name: sliding, window: sliding", 0),
    ] {
        let id = add(&service, &format!("{rule}, max_cost: 1")).await;
        assert_eq!(cost_of(&service, id, ana).await, expected, "{rule}");
        pass(10.0).await;
        assert_eq!(cost_of(&service, id, ana).await, expected, "later, {rule}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_nobody_served_stays_out_of_a_new_budget() {
    let service = instance(&Arc::new(MemoryStore::new())).await;
    service.try_acquire(&path("/ana").into()).unwrap().release();
    service.try_acquire(&path("/ana").into()).unwrap().release_unserved();
    add(&service, "user_path: /ana, period: month, max_requests: 2").await;
    assert_eq!(service.statuses_for(path("/ana")).unwrap()[0].used[Dimension::Requests], 1);
}

#[tokio::test(start_paused = true)]
async fn a_switch_of_per_child_and_an_override_keep_the_month() {
    let service = instance(&Arc::new(MemoryStore::new())).await;
    add(&service, "user_path: /eng, period: month, max_cost: 1").await;
    spend(&service, path("/eng/ana"), 5);
    spend(&service, path("/eng/bo"), 7);
    let id = add(&service, "user_path: /eng, period: month, max_cost: 1, per_child: true").await;
    add(
        &service,
        "user_path: /eng/bo, override: true, period: month, time_zone: Asia/Tokyo, max_cost: 2",
    )
    .await;
    spend(&service, path("/eng/cy").model("big"), 9);
    add(
        &service,
        "user_path: /eng/cy, override: true, period: month, only_model: big, max_cost: 2",
    )
    .await;
    pass(10.0).await;
    assert_eq!(cost_of(&service, id, path("/eng/cy").model("big")).await, 9);
    assert_eq!(cost_of(&service, id, path("/eng/ana")).await, 5);
    assert_eq!(cost_of(&service, id, path("/eng/bo")).await, 7);
}

const TEMPLATE: &str = "user_path: /eng, period: month, max_cost: 1, per_child: true";

#[tokio::test(start_paused = true)]
async fn a_pool_does_not_return_what_its_template_had_counted() {
    for (subject, max_keys) in [("/eng/cy", 100), ("/eng/*", 100), ("/eng/*", 2)] {
        let options =
            Options { policy: Policy { max_keys, ..Policy::default() }, ..with_history() };
        let service = service_on(Arc::new(MemoryStore::new()), options, "[]").await;
        let id = add(&service, TEMPLATE).await;
        let users = ["/eng/cy", "/eng/di", "/eng/ed", "/eng/flo"];
        let spend_each = async |model, cost| {
            users.iter().for_each(|user| spend(&service, path(user).model(model), cost));
            pass(20.0).await;
        };
        spend_each("big", 1).await;
        let own = format!("user_path: '{subject}', override: true, period: month, max_cost: 2");
        add(&service, &format!("{own}, only_model: big")).await;
        spend_each("big", 2).await;
        spend_each("small", 4).await;
        assert_eq!(cost_of(&service, id, path("/eng/cy").model("big")).await, 3);

        add(&service, &own).await;
        spend_each("big", 8).await;
        for user in users {
            assert_eq!(cost_of(&service, id, path(user)).await, 15, "{subject} {max_keys} {user}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pool_that_came_with_its_template_returns_what_it_had_from_history() {
    let service = instance(&Arc::new(MemoryStore::new())).await;
    spend(&service, path("/eng/cy").model("big"), 1);
    spend(&service, path("/eng/cy").model("small"), 2);
    let own = "user_path: /eng/cy, override: true, period: month, max_cost: 2";
    let both = specs(&format!("[{{ {TEMPLATE} }}, {{ {own}, only_model: big }}]"));
    let id = service.upsert_rules(both).await.unwrap()[0].id();
    pass(20.0).await;
    add(&service, own).await;
    assert_eq!(cost_of(&service, id, path("/eng/cy")).await, 3);
}

#[tokio::test(start_paused = true)]
async fn an_override_that_loses_per_child_brings_back_what_its_children_have_spent() {
    for zone in ["", ", time_zone: Asia/Tokyo"] {
        let service = instance(&Arc::new(MemoryStore::new())).await;
        let id = add(&service, TEMPLATE).await;
        // The template's own passes must be over.
        pass(1_000.0).await;
        let allowance = "user_path: /eng/bo, override: true, period: month, max_cost: 2";
        let allowance = add(&service, &format!("{allowance}, only_model: big")).await;
        spend(&service, path("/eng/bo").model("big"), 4);
        service.delete_rule(allowance).await.unwrap();

        let own = format!("user_path: /eng/cy, override: true, period: month, max_cost: 2{zone}");
        add(&service, &own).await;
        spend(&service, path("/eng/cy/x"), 1);
        add(&service, &format!("{own}, per_child: true")).await;
        spend(&service, path("/eng/cy/x"), 2);
        pass(20.0).await;
        add(&service, &own).await;
        for _ in 0..2 {
            pass(5.0).await;
            assert_eq!(cost_of(&service, id, path("/eng/cy")).await, 3, "{zone}");
            assert_eq!(cost_of(&service, id, path("/eng/bo")).await, 0);
            pass(1_000.0).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reset_means_zero_even_just_after_the_rule_was_made() {
    let service = instance(&Arc::new(MemoryStore::new())).await;
    spend(&service, path("/eng/ana"), 5);
    spend(&service, path("/eng/bo"), 7);
    let whole = add(&service, "user_path: /eng, period: week, max_cost: 1").await;
    let each = add(&service, "user_path: /eng, period: month, max_cost: 1, per_child: true").await;
    pass(1.0).await;
    service.reset_rule(whole).await.unwrap();
    service.reset_child(each, "/eng/ana").await.unwrap();
    pass(120.0).await;
    assert_eq!(cost_of(&service, whole, path("/eng")).await, 0);
    assert_eq!(cost_of(&service, each, path("/eng/ana")).await, 0);
    assert_eq!(cost_of(&service, each, path("/eng/bo")).await, 7);
}

#[tokio::test(start_paused = true)]
async fn what_peers_spend_around_the_edit_counts_once() {
    let store = Arc::new(MemoryStore::new());
    let [first, second] = [instance(&store).await, instance(&store).await];
    spend(&second, path("/eng"), 1);
    let mut in_flight = second.try_acquire(&Request::new(path("/eng"))).unwrap();
    let id = add(&first, "user_path: /eng, period: month, max_cost: 1").await;
    spend(&second, path("/eng"), 2);
    spend(&first, path("/eng"), 4);
    in_flight.settle(Usage::tokens(1, 1).costing(8));
    pass(10.0).await;
    spend(&second, path("/eng"), 16);
    pass(120.0).await;
    for service in [&first, &second] {
        assert_eq!(cost_of(service, id, path("/eng")).await, 31);
    }
}

#[tokio::test(start_paused = true)]
async fn under_steady_traffic_a_new_budget_ends_up_equal_to_history() {
    for (count, max_keys) in [(1, 100), (3, 100), (2, 2)] {
        let store = Arc::new(MemoryStore::new());
        let mut instances = Vec::new();
        let options =
            Options { policy: Policy { max_keys, ..Policy::default() }, ..with_history() };
        for _ in 0..count {
            let holds = "[{ user_path: /, period: hour, max_cost: 1 }]";
            instances.push(service_on(store.clone(), options.clone(), holds).await);
        }
        let users = ["/eng/ana", "/eng/bo", "/eng/cy", "/eng/di"];
        let traffic = tokio::spawn(call_steadily(instances.clone(), users, 4_000));
        pass(5.0).await;
        let rule = "user_path: /eng, period: month, max_cost: 1, max_requests: 9000";
        add(&instances[0], rule).await;
        add(&instances[count - 1], &format!("{rule}, name: each, per_child: true")).await;
        // The passes that are left then come when there is no traffic, so this looks before them.
        traffic.await.unwrap();
        pass(3.0).await;

        for (service, user) in instances.iter().cycle().zip(users) {
            let _fetched = service.fetch(path(user)).await.unwrap();
            let mut counts = Vec::from_iter(
                (service.statuses_for(path(user)).unwrap().iter())
                    .map(|it| [it.used[Dimension::Requests], it.used[Dimension::Cost]]),
            );
            counts.sort_unstable();
            assert_eq!(counts, [[1_000, 3_000], [4_000, 12_000], [4_000, 12_000]], "{count}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_budget_counts_nothing_twice_where_counts_are_saved_seldom() {
    let store = Arc::new(MemoryStore::new());
    let options = Options { flush_interval: seconds(8.0), ..with_history() };
    let mut instances = Vec::new();
    for _ in 0..3 {
        let holds = "[{ user_path: /, period: hour, max_cost: 1 }]";
        instances.push(service_on(store.clone(), options.clone(), holds).await);
    }
    let traffic = tokio::spawn(call_steadily(instances.clone(), ["/eng"; 4], 3_000));
    pass(5.0).await;
    let id = add(&instances[0], "user_path: /eng, period: month, max_cost: 1").await;
    traffic.await.unwrap();
    pass(200.0).await;
    assert_eq!(cost_of(&instances[1], id, path("/eng")).await, 9_000);
}

/// Begins a call every 13 ms or so, and settles each through the next instance, twenty calls later.
async fn call_steadily(instances: Vec<Service>, users: [&'static str; 4], calls: usize) {
    let mut in_flight = VecDeque::new();
    for (number, service) in (0..calls + 20).zip(instances.iter().cycle()) {
        if number < calls {
            let subjects = path(users[number % 4]).model("gpt-4o");
            let call = service.acquire(&Request::new(subjects)).await.unwrap();
            in_flight.push_back(service.lease(call, subjects, seconds(60.0)).unwrap().unwrap());
        }
        if number >= 20 {
            let lease = service.find_lease(&in_flight.pop_front().unwrap()).unwrap();
            let peer = &instances[(number + 1) % instances.len()];
            peer.settle_lease(&lease, Usage::tokens(1, 1).costing(3)).await.unwrap();
        }
        pass(0.013).await;
    }
}

#[tokio::test(start_paused = true)]
async fn another_instance_finishes_what_a_crashed_one_could_not() {
    let store = Arc::new(FlakyStore::default());
    let [first, second] = [instance(&store).await, instance(&store).await];
    spend(&first, path("/eng"), 5);
    pass(2.0).await;
    store.history.loses_answers.store(true, Relaxed);
    let id = add(&first, "user_path: /eng, period: month, max_cost: 1").await;
    drop(first);
    pass(3.0).await;
    assert_eq!(cost_of(&second, id, path("/eng")).await, 0);
    store.history.loses_answers.store(false, Relaxed);
    pass(60.0).await;
    assert_eq!(cost_of(&second, id, path("/eng")).await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_rule_of_the_config_has_its_counts_when_the_service_has_started_even_past_max_keys() {
    let store = Arc::new(MemoryStore::new());
    let before = instance(&store).await;
    (1..=500).for_each(|user| spend(&before, path(&format!("/app/{user}")), user));
    before.close().await.unwrap();
    let options =
        Options { policy: Policy { max_keys: 20, ..Policy::default() }, ..with_history() };
    let rules = "[{ user_path: /app, per_child: true, period: month, max_cost: 1 }]";
    let service = service_on(store, options, rules).await;
    for wait in [0.0, 20.0] {
        pass(wait).await;
        for user in 1..=500 {
            assert_eq!(
                cost_of(&service, service.rules()[0].id(), path(&format!("/app/{user}"))).await,
                user
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_returns_has_what_was_spent_meanwhile_unless_it_was_reset() {
    let rule =
        |path: &str| specs(&format!("[{{ user_path: {path}, period: month, max_cost: 1 }}]"));
    let service = instance(&Arc::new(MemoryStore::new())).await;
    service.replace_config_rules(rule("/eng")).await.unwrap();
    let id = service.rules()[0].id();
    for expected in [88, 58] {
        pass(1_000.0).await;
        spend(&service, path("/eng"), 58);
        service.replace_config_rules(rule("/egn")).await.unwrap();
        spend(&service, path("/eng"), 30);
        service.replace_config_rules(rule("/eng")).await.unwrap();
        pass(10.0).await;
        assert_eq!(cost_of(&service, id, path("/eng")).await, expected);
        service.reset_rule(id).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_template_that_returns_counts_once_what_its_override_counted_meanwhile() {
    const TEMPLATE: &str = "user_path: /eng, per_child: true, period: month, max_cost: 1";
    let file = specs(&format!("[{{ {TEMPLATE} }}]"));
    for (is_in_file, count) in [(true, 1), (true, 2), (false, 1), (false, 2)] {
        let store = Arc::new(MemoryStore::new());
        let mut instances = Vec::new();
        for _ in 0..count {
            instances.push(instance(&store).await);
        }
        let (editor, spender) = (&instances[0], &instances[count - 1]);
        let bring = async || match is_in_file {
            true => _ = editor.replace_config_rules(file.clone()).await.unwrap(),
            false => _ = add(editor, TEMPLATE).await,
        };
        bring().await;
        let id = editor.rules()[0].id();
        add(editor, "user_path: /eng/bo, override: true, period: month, max_cost: 2").await;
        pass(1_000.0).await;
        spend(spender, path("/eng/bo"), 60);
        pass(5.0).await;
        match is_in_file {
            true => _ = editor.replace_config_rules([]).await.unwrap(),
            false => editor.delete_rule(id).await.unwrap(),
        }
        pass(5.0).await;
        spend(spender, path("/eng/bo"), 7);
        pass(5.0).await;
        bring().await;
        pass(60.0).await;
        assert_eq!(cost_of(spender, id, path("/eng/bo")).await, 67, "{is_in_file}, {count}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_through_any_instance_stays_whenever_history_was_read() {
    for (charger, refunder) in [(0, 0), (0, 1), (1, 1)] {
        for half_seconds in 3..36 {
            let store = Arc::new(MemoryStore::new());
            let both = [instance(&store).await, instance(&store).await];
            let id = add(&both[0], "user_path: /eng, period: month, max_cost: 1").await;
            spend(&both[charger], path("/eng"), 9);
            pass(f64::from(half_seconds) / 2.0).await;
            both[refunder].refund(path("/eng"), Usage::default().costing(4)).unwrap();
            pass(20.0).await;
            let cost = cost_of(&both[0], id, path("/eng")).await;
            assert_eq!(cost, 5, "{charger} {refunder} {half_seconds}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_through_a_peer_hides_no_call_that_was_in_flight() {
    let store = Arc::new(MemoryStore::new());
    let [first, second] = [instance(&store).await, instance(&store).await];
    let mut long_call = first.try_acquire(&path("/eng").model("gpt-4o").into()).unwrap();
    let id = add(&first, "user_path: /eng, period: month, max_cost: 1").await;
    spend(&first, path("/eng"), 9);
    pass(20.0).await;
    second.refund(path("/eng"), Usage::default().costing(4)).unwrap();
    long_call.settle(Usage::tokens(1, 1).costing(7));
    pass(100.0).await;
    assert_eq!(cost_of(&first, id, path("/eng")).await, 12);
}

#[tokio::test(start_paused = true)]
async fn history_does_not_double_what_an_override_returns_for_evicted_children() {
    let each = "[{ user_path: /t, per_child: true, period: month, max_cost: 1 }]";
    let options = Options { policy: Policy { max_keys: 3, ..Policy::default() }, ..with_history() };
    let service = service_on(Arc::new(MemoryStore::new()), options, each).await;
    let template = service.rules()[0].id();
    add(&service, "user_path: /t/*, override: true, period: month, max_cost: 2").await;
    service.replace_config_rules([]).await.unwrap();
    let children: Vec<_> = (0..30).map(|number| format!("/t/{number}")).collect();
    for child in &children {
        spend(&service, path(child), 5);
        pass(0.5).await;
    }
    service.replace_config_rules(specs(each)).await.unwrap();
    pass(120.0).await;
    for child in &children {
        assert_eq!(cost_of(&service, template, path(child)).await, 5, "{child}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_budget_knows_each_childs_plan_and_the_calls_that_were_in_flight() {
    let service = instance(&Arc::new(MemoryStore::new())).await;
    add(&service, "user_path: /app, period: day, max_cost: 9, plans: { pro: {} }").await;
    let ana = path("/app/ana").plan("pro");
    spend(&service, ana, 30);
    let mut long_call = service.try_acquire(&Request::new(ana.model("gpt-4o"))).unwrap();
    let rule = "user_path: /app, per_child: true, period: month, max_cost: 1";
    let id = add(&service, &format!("{rule}, plans: {{ pro: {{ max_cost: 100 }} }}")).await;
    let children = service.heaviest_children(id, "", 1);
    assert_eq!(children[0].limit(Dimension::Cost), Some(100 * tokenweir::NANOS_PER_DOLLAR));

    pass(200.0).await;
    long_call.settle(Usage::tokens(1, 1).costing(7));
    pass(200.0).await;
    assert_eq!(cost_of(&service, id, ana).await, 37);
}
