//! A child's own rule that gains or loses `override`. Without it, the template counts too.

use tokenweir::{Dimension, RuleSpec, SECOND, Subjects, to_timestamp};

use crate::world::{Instance, World, monthly, pass};

const ANN: &str = "/a/ann";

fn template() -> RuleSpec {
    monthly(500).per_child()
}

fn plain() -> RuleSpec {
    RuleSpec { user_path: Some(ANN.into()), ..monthly(400) }
}

/// Checks what each rule over Ann has counted, once the instances are in step.
async fn assert_counts(instances: [&Instance; 2], expected: &[u64]) {
    pass(8.0).await;
    for instance in instances {
        let statuses = instance.statuses_for(Subjects::user_path(ANN)).unwrap();
        let counts: Vec<_> =
            statuses.iter().map(|status| status.used[Dimension::Requests]).collect();
        assert_eq!(counts, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_plain_rule_that_becomes_an_override_adds_nothing_that_the_template_has_counted() {
    let (world, [a, b]) = World::with([template()]).await;
    a.ask(ANN, 20).await;
    a.upsert_rules([plain()]).await.unwrap();
    pass(2.0).await;
    b.ask(ANN, 10).await;
    assert_counts([&a, &b], &[30, 10]).await;

    a.upsert_rules([plain().overriding()]).await.unwrap();
    b.ask(ANN, 2).await;
    assert_counts([&a, &world.start().await], &[32]).await;
}

#[tokio::test(start_paused = true)]
async fn a_plain_rule_that_becomes_an_override_brings_what_it_counted_before_the_template() {
    let (_, [a, b]) = World::with([plain()]).await;
    a.ask(ANN, 20).await;
    a.upsert_rules([template()]).await.unwrap();
    pass(2.0).await;
    b.ask(ANN, 10).await;
    a.upsert_rules([plain().overriding()]).await.unwrap();
    assert_counts([&a, &b], &[30]).await;
}

#[tokio::test(start_paused = true)]
async fn an_override_that_becomes_a_plain_rule_keeps_the_childs_count() {
    let (world, [a, b]) = World::with([template(), plain().overriding()]).await;
    b.ask(ANN, 20).await;
    a.upsert_rules([plain()]).await.unwrap();
    b.ask(ANN, 2).await;
    a.ask(ANN, 1).await;
    assert_counts([&a, &b], &[23, 23]).await;
    assert_counts([&a, &world.start().await], &[23, 23]).await;
}

#[tokio::test(start_paused = true)]
async fn raises_that_override_a_plain_rule_for_a_while_leave_both_counts_true() {
    let (world, [a, b]) = World::with([template(), plain()]).await;
    for total in [30, 60] {
        a.ask(ANN, 20).await;
        let expires_at = Some(to_timestamp(world.now() + 15 * SECOND));
        a.upsert_rules([RuleSpec { expires_at, ..plain().overriding() }]).await.unwrap();
        b.ask(ANN, 10).await;
        assert_counts([&a, &b], &[total]).await;
        pass(7.0).await;
        assert_counts([&a, &b], &[total, total]).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollout_that_adds_override_and_its_rollback_leave_both_counts_true() {
    let world = World::new(0);
    let old = world.start_with([template(), plain()]).await;
    old.ask(ANN, 20).await;
    let new = world.start_with([template(), plain().overriding()]).await;
    new.ask(ANN, 10).await;
    assert_counts([&old, &new], &[30]).await;
    new.close().await.unwrap();
    assert_counts([&old, &world.start().await], &[30, 30]).await;
}
