//! Instances whose config files differ, or that have none.

use tokenweir::{Caps, Dimension, Refusal, RuleSpec, Subjects};

use crate::world::{Ending, Instance, World, monthly, pass, request};

/// Long enough to find an instance dead, and to tell the others what follows from that.
const UNTIL_MISSED: f64 = 9.0;

fn old_file() -> Vec<RuleSpec> {
    vec![monthly(10)]
}

/// Adds a plan, a budget and a ban.
fn new_file() -> Vec<RuleSpec> {
    let pro = Caps { max_requests: Some(50), ..Caps::default() };
    vec![
        RuleSpec { plans: [("pro".into(), pro)].into(), ..monthly(10) },
        RuleSpec { user_path: Some("/new".into()), ..monthly(5) },
        RuleSpec { deny: true, ..RuleSpec::user_path("/banned") },
    ]
}

fn limit_on_the_plan(instance: &Instance) -> Option<u64> {
    let statuses = instance.statuses_for(Subjects::user_path("/a").plan("pro")).unwrap();
    statuses[0].limit(Dimension::Requests)
}

#[track_caller]
fn assert_has_the_new_file(instance: &Instance, spent: u64) {
    assert_eq!(limit_on_the_plan(instance), Some(50));
    assert_eq!(instance.requests("/new"), spent);
    assert!(matches!(instance.check(&request("/banned")), Err(Refusal::Denied(_))));
}

#[tokio::test(start_paused = true)]
async fn an_instance_with_no_file_changes_nothing_by_coming_or_going() {
    for ending in Ending::BOTH {
        let world = World::new(0);
        let a = world.start_with([monthly(500)]).await;
        let b = world.start_with([monthly(500)]).await;
        assert_eq!(a.ask("/a", 300).await + b.ask("/a", 200).await, 500);

        let stray = world.start().await;
        pass(3.0).await;
        assert_eq!(stray.ask("/a", 1).await + a.ask("/a", 1).await, 0);
        stray.end(ending).await;
        pass(UNTIL_MISSED).await;
        for instance in [a, b] {
            assert_eq!(instance.requests("/a"), 500);
            assert_eq!(instance.ask("/a", 1).await, 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_stored_rules_stay_when_no_instance_has_a_file() {
    for ending in Ending::BOTH {
        let world = World::new(0);
        let configured = world.start_with(new_file()).await;
        let stray = world.start().await;
        configured.ask("/new", 3).await;
        configured.end(ending).await;
        pass(UNTIL_MISSED).await;
        assert_has_the_new_file(&stray, 3);
        stray.end(ending).await;
        assert_has_the_new_file(&world.start().await, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_instance_that_restarts_during_a_rollout_undoes_none_of_it() {
    for ending in Ending::BOTH {
        let world = World::new(0);
        let old = world.start_with(old_file()).await;
        let new = world.start_with(new_file()).await;
        new.ask("/new", 3).await;
        old.end(ending).await;
        let old = world.start_with(old_file()).await;
        for _ in 0..10 {
            pass(1.0).await;
            assert_has_the_new_file(&old, 3);
            assert_has_the_new_file(&new, 3);
        }
        let files = old.config_files();
        let files: Vec<_> = files.iter().map(|file| (file.rules, file.is_own)).collect();
        assert_eq!(files, [(3, false), (1, true)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollout_removes_a_rule_only_once_its_last_old_instance_has_gone() {
    for ending in Ending::BOTH {
        let world = World::new(0);
        let first = world.start_with(new_file()).await;
        let last = world.start_with(new_file()).await;
        first.replace_config_rules(old_file()).await.unwrap();
        pass(UNTIL_MISSED).await;
        assert_eq!(first.rule_count(), 3);
        last.end(ending).await;
        pass(UNTIL_MISSED).await;
        assert_eq!(first.rule_count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rollback_and_a_second_rollout_keep_the_counts_and_the_plan() {
    let world = World::new(0);
    let old = world.start_with(old_file()).await;
    let new = world.start_with(new_file()).await;
    assert_eq!(new.ask("/a", 4).await + new.ask("/new", 3).await, 7);
    new.close().await.unwrap();
    pass(3.0).await;
    assert_eq!((old.rule_count(), old.requests("/a")), (1, 4));
    assert_eq!(limit_on_the_plan(&old), Some(10), "a dropped plan has the rule's own caps");

    old.close().await.unwrap();
    let restarted = world.start_with(old_file()).await;
    assert_eq!(limit_on_the_plan(&restarted), Some(10));
    assert_has_the_new_file(&world.start_with(new_file()).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_is_missing_from_the_file_for_a_while_comes_back_with_its_spend() {
    for seconds in [0.0, 3.0, 120.0] {
        let world = World::new(0);
        let a = world.start_with(new_file()).await;
        let b = world.start().await;
        assert_eq!(a.ask("/new", 2).await + b.ask("/new", 1).await, 3);

        a.replace_config_rules(old_file()).await.unwrap();
        assert_eq!(a.ask("/new", 9).await, 9, "it caps and counts nothing meanwhile");
        pass(seconds).await;
        a.replace_config_rules(new_file()).await.unwrap();
        pass(3.0).await;
        for instance in [world.start().await, a, b] {
            assert_has_the_new_file(&instance, 3);
        }
    }
}
