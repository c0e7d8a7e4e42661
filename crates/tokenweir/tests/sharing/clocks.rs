//! One start with a clock that is far off, and no peer to correct it.

use tokenweir::{Period, Policy};

use crate::world::{Ending, Instance, World, monthly, pass};

const SIXTY_DAYS: i64 = 60 * 86_400;

/// Runs one instance while its clock and the store's are wrong, as both are with SQLite.
async fn run_with_wrong_clock(
    world: &World,
    seconds: i64,
    ending: Ending,
    work: impl AsyncFn(&Instance),
) {
    world.step_store_clock(seconds);
    let instance = world.build(Policy::default(), seconds).await;
    instance.start().await.unwrap();
    work(&instance).await;
    pass(7.0).await;
    instance.end(ending).await;
    world.step_store_clock(-seconds);
}

#[tokio::test(start_paused = true)]
async fn a_start_with_the_clock_far_behind_loses_none_of_the_months_counts() {
    for first_ending in Ending::BOTH {
        for ending in Ending::BOTH {
            let (world, [first]) = World::with([monthly(100).per_child()]).await;
            first.ask("/a/ann", 40).await;
            first.ask("/a/bob", 30).await;
            first.end(first_ending).await;

            run_with_wrong_clock(&world, -SIXTY_DAYS, ending, async |behind| {
                assert_eq!(behind.ask("/a/ann", 2).await + behind.ask("/a/cat", 3).await, 5);
            })
            .await;

            for _ in 0..2 {
                let right = world.start().await;
                let counts = ["/a/ann", "/a/bob", "/a/cat"].map(|path| right.requests(path));
                assert_eq!(counts, [42, 30, 3], "{first_ending:?}, then {ending:?}");
                right.close().await.unwrap();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_start_with_the_clock_far_ahead_pins_nothing() {
    for ending in Ending::BOTH {
        let (world, []) = World::with([monthly(10).per(Period::MINUTE)]).await;
        run_with_wrong_clock(&world, SIXTY_DAYS, ending, async |ahead| {
            assert_eq!(ahead.ask("/a", 12).await, 10);
        })
        .await;

        let right = world.start().await;
        for _ in 0..2 {
            pass(125.0).await;
            assert_eq!(right.ask("/a", 12).await, 10, "{ending:?}");
            let (start, end) = right.counter("/a").window.unwrap();
            assert!((start..end).contains(&world.now()), "{ending:?} left the time wrong");
        }
        right.close().await.unwrap();
        assert_eq!(world.start().await.requests("/a"), 10, "{ending:?}");
    }
}
