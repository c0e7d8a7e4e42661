//! Release 0.1.0 is kept from what it would get wrong. `scripts/upgrade` tries the release itself.

use serde_json::{Value, json};
use tokenweir::store::{Store, WriterRecord};
use tokenweir::{BillingDay, Credit, Error, Request, RuleSpec, SECOND, Subjects, to_timestamp};

use crate::world::{Ending, Instance, World, pass};

fn rule(fields: &Value) -> RuleSpec {
    let mut rule = json!({"user_path": "/team", "per_child": true, "period": "month",
        "max_requests": 10, "max_tokens": 500});
    rule.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(rule).unwrap()
}

fn anns_override() -> Value {
    json!({"user_path": "/team/ann", "per_child": false, "override": true, "max_requests": 900})
}

async fn start() -> (World, Instance) {
    let (world, [instance]) = World::with([rule(&json!({}))]).await;
    (world, instance)
}

async fn is_fenced(world: &World) -> bool {
    let log = world.store().log_after(0).await.unwrap();
    log.iter().any(|entry| entry.data.contains("rule/0000000000000000"))
}

fn in_an_hour(world: &World) -> Value {
    json!(to_timestamp(world.now() + 3_600 * SECOND))
}

/// It gives one sign of life, and so counts as running for a few seconds.
async fn hear_from_old_instance(world: &World) {
    let said = json!({"periodic": true, "at": world.now()}).to_string();
    let beat = world.now() / SECOND;
    let record = WriterRecord { writer: 7, beat, expires_at: beat + 3_600, data: said };
    world.store().announce(&record).await.unwrap();
    pass(1.5).await;
}

#[tokio::test(start_paused = true)]
async fn edits_that_it_can_follow_are_made_beside_it_and_leave_the_way_back_open() {
    let (world, instance) = start().await;
    assert_eq!(instance.ask("/team/ann", 3).await, 3);
    hear_from_old_instance(&world).await;
    let whole_raise = json!({"max_requests": 30, "expires_at": in_an_hour(&world)});
    for edit in [json!({"max_requests": 20}), whole_raise, json!({"user_path": "/other"})] {
        instance.upsert_rules([rule(&edit)]).await.unwrap();
    }
    instance.reset_all().await.unwrap();
    instance.end(Ending::Clean).await;
    assert!(!is_fenced(&world).await);
}

/// Returns whether the edit has raised the fence in the end.
async fn make_once_it_has_gone(field: &str, edit: &Value) -> bool {
    let (world, instance) = start().await;
    hear_from_old_instance(&world).await;
    let refusal = instance.upsert_rules([rule(edit)]).await;
    let Err(Error::Invalid { source, .. }) = refusal else { panic!("{edit}: {refusal:?}") };
    assert_eq!(source.field, field);
    assert!(!is_fenced(&world).await, "{edit}");

    pass(8.0).await;
    instance.upsert_rules([rule(edit)]).await.unwrap();
    is_fenced(&world).await
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_it_cannot_read_is_refused_until_it_has_gone() {
    let edits = [
        ("except_model", json!({"name": "listed", "except_model": ["gpt-4o"]})),
        ("strict", json!({"strict": true})),
        ("period", json!({"period": "year"})),
        ("plans", json!({"plans": {"pro": {"max_tokens": "unlimited"}}})),
    ];
    for (field, edit) in edits {
        assert!(!make_once_it_has_gone(field, &edit).await, "{edit}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_it_would_misread_is_refused_until_it_has_gone_and_then_keeps_it_out() {
    let edits = [
        ("billing_day", json!({"billing_day": 15})),
        ("override", anns_override()),
        ("expires_at", json!({"max_tokens": null, "expires_at": "2090-01-01T00:00:00Z"})),
        ("rule", json!({"time_zone": "Asia/Tokyo"})),
    ];
    for (field, edit) in edits {
        assert!(make_once_it_has_gone(field, &edit).await, "{edit}");
    }
}

#[tokio::test(start_paused = true)]
async fn beside_it_an_override_counts_by_itself_and_afterwards_the_counts_are_joined() {
    let world = World::new(0);
    let file = [rule(&json!({})), rule(&anns_override())];
    let instances = [world.start_with(file.clone()).await, world.start_with(file.clone()).await];
    assert_eq!(instances[0].ask("/team/ann", 3).await, 3);

    // An edit of the template has them look at the override again, as a start would.
    hear_from_old_instance(&world).await;
    instances[0].upsert_rules([rule(&json!({"max_requests": 11}))]).await.unwrap();
    hear_from_old_instance(&world).await;
    for instance in &instances {
        assert_eq!(instance.ask("/team/ann", 1).await, 1);
    }
    hear_from_old_instance(&world).await;
    pass(1.0).await;
    assert_eq!(instances[0].requests("/team/ann"), 2);

    // They go on counting while they notice that it has gone.
    for _ in 0..30 {
        pass(0.5).await;
        assert_eq!(instances[1].ask("/team/ann", 1).await, 1);
    }
    pass(3.0).await;
    assert_eq!(instances.map(|instance| instance.requests("/team/ann")), [35, 35]);
}

#[tokio::test(start_paused = true)]
async fn an_overridden_child_that_is_spent_gets_nothing_more_while_it_goes() {
    for window in ["calendar", "sliding", "bucket"] {
        let world = World::new(0);
        let template = |limit: u64| rule(&json!({"window": window, "max_requests": limit}));
        let mut own = rule(&anns_override()).max_requests(20);
        own.window = template(10).window;
        let file = [template(10), own];
        let instances = [world.start_with(file.clone()).await, world.start_with(file).await];
        hear_from_old_instance(&world).await;
        instances[0].upsert_rules([template(11)]).await.unwrap();
        hear_from_old_instance(&world).await;
        for instance in &instances {
            assert_eq!(instance.ask("/team/ann", 10).await, 10);
        }
        hear_from_old_instance(&world).await;

        for _ in 0..200 {
            pass(0.1).await;
            for instance in &instances {
                assert_eq!(instance.ask("/team/ann", 1).await, 0, "{window}");
                assert_eq!(instance.requests("/team/ann"), 20, "{window}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn credit_keeps_it_out() {
    let (world, instance) = start().await;
    let id = instance.rules()[0].id();
    instance.add_credit(id, Some("/team/ann"), Credit::Requests(5), "order-1").await.unwrap();
    assert!(is_fenced(&world).await);
}

#[tokio::test(start_paused = true)]
async fn a_customers_billing_day_keeps_it_out() {
    for (ending, seconds) in [(Ending::Clean, 0.0), (Ending::Crash, 1.5)] {
        let (world, instance) = start().await;
        let day = BillingDay::new(15).unwrap();
        let request = Request::from(Subjects::user_path("/team/ann").billing_day(day));
        drop(instance.acquire(&request).await.unwrap());
        pass(seconds).await;
        instance.end(ending).await;
        assert!(is_fenced(&world).await);
    }
}
