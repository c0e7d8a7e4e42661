//! Refunds that reach another instance than their charge did.

use tokenweir::{Period, Policy, RuleSpec, Subjects, Usage, Window};

use crate::world::{Ending, Instance, World, pass};

const WINDOWS: [Window; 3] = [Window::Calendar, Window::Sliding, Window::Bucket];

fn budget(window: Window) -> RuleSpec {
    RuleSpec::user_path("/a").per_child().per(Period::Month).window(window).max_tokens(1_000)
}

fn charge(instance: &Instance, tokens: u64) {
    instance.record(Subjects::user_path("/a/x"), Usage::tokens(tokens, 0)).unwrap();
}

fn refund(instance: &Instance, tokens: u64) {
    instance.refund(Subjects::user_path("/a/x"), Usage::tokens(tokens, 0)).unwrap();
}

async fn counts<const N: usize>(instances: &[Instance; N]) -> [u64; N] {
    pass(5.0).await;
    instances.each_ref().map(|instance| instance.tokens("/a/x"))
}

#[tokio::test(start_paused = true)]
async fn a_refund_counts_once_everywhere_even_if_it_overtakes_its_charge() {
    for (window, pause) in WINDOWS.into_iter().flat_map(|it| [(it, 0.0), (it, 5.0)]) {
        let (_world, instances) = World::with::<3>([budget(window)]).await;
        charge(&instances[0], 600);
        charge(&instances[1], 100);
        pass(pause).await;
        refund(&instances[1], 300);
        assert_eq!(counts(&instances).await, [400; 3], "{window:?} after {pause} s");
        refund(&instances[2], 150);
        assert_eq!(counts(&instances).await, [250; 3], "{window:?} after {pause} s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_stops_at_zero_and_leaves_nothing_for_later() {
    for window in WINDOWS {
        let (_world, instances) = World::with::<2>([budget(window)]).await;
        charge(&instances[0], 600);
        assert_eq!(counts(&instances).await, [600; 2]);
        for instance in instances.iter().rev() {
            refund(instance, 900);
            assert_eq!(counts(&instances).await, [0; 2], "{window:?}");
        }
        charge(&instances[0], 70);
        assert_eq!(counts(&instances).await, [70; 2], "{window:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_outlives_both_instances_and_an_edit_of_the_window() {
    let tokyo = budget(Window::Calendar).time_zone("Asia/Tokyo");
    let cases = WINDOWS.map(|it| {
        [(it, 200, tokyo.clone()), (it, 600, tokyo.clone()), (it, 200, budget(Window::Bucket))]
    });
    for (window, refunded, edited) in cases.into_iter().flatten() {
        let (world, [first, second]) = World::with([budget(window)]).await;
        charge(&first, 600);
        first.end(Ending::Clean).await;
        pass(5.0).await;
        refund(&second, refunded);
        second.end(Ending::Clean).await;
        let later = [world.start().await, world.start().await];
        assert_eq!(counts(&later).await, [600 - refunded; 2], "{window:?}");

        later[0].upsert_rules([edited]).await.unwrap();
        counts(&later).await;
        later.iter().for_each(|instance| charge(instance, 5));
        assert_eq!(counts(&later).await, [610 - refunded; 2], "{window:?}");
        assert_eq!(counts(&[world.start().await]).await, [610 - refunded], "{window:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refund_reaches_a_key_that_is_only_in_the_store() {
    let policy = Policy { max_keys: 2, ..Policy::default() };
    let (_world, instances) = World::with_policy::<2>(policy, [budget(Window::Calendar)]).await;
    let crowd_out = async || {
        for (number, instance) in (0..40).zip(instances.iter().cycle()) {
            let path = format!("/a/{number}");
            instance.record(Subjects::user_path(&path), Usage::tokens(900, 0)).unwrap();
            pass(0.5).await;
        }
    };
    charge(&instances[0], 600);
    for _ in 0..2 {
        crowd_out().await;
        refund(&instances[1], 100);
    }
    crowd_out().await;
    for instance in &instances {
        assert_eq!(instance.fetched("/a/x").await.used[tokenweir::Dimension::Tokens], 400);
    }
}
