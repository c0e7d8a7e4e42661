//! A store that is restored from a backup while instances run.

use crate::world::{Ending, World, monthly, pass};

#[tokio::test(start_paused = true)]
async fn a_newcomer_sees_what_its_peers_hold_after_a_backup_from_before_a_rolling_deploy() {
    for ending in Ending::BOTH {
        for spent_before_the_backup in [0, 10] {
            let (world, [a, b]) = World::with([monthly(1_000)]).await;
            a.ask("/a", spent_before_the_backup).await;
            pass(2.0).await;
            let backup = world.back_up().await;
            a.ask("/a", 40 - spent_before_the_backup).await;
            b.ask("/a", 60).await;

            let c = world.start().await;
            a.end(ending).await;
            let d = world.start().await;
            b.end(ending).await;
            pass(9.0).await;
            assert_eq!((c.requests("/a"), d.requests("/a")), (100, 100));

            world.restore(backup);
            pass(4.0).await;
            let newcomer = world.start().await;
            newcomer.ask("/a", 5).await;
            pass(9.0).await;
            for instance in [newcomer, c, d] {
                assert_eq!(instance.requests("/a"), 105, "{ending:?}, {spent_before_the_backup}");
                instance.close().await.unwrap();
            }
            assert_eq!(world.start().await.requests("/a"), 105);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_backup_brings_back_no_count_that_was_reset_since() {
    let (world, [a, b]) = World::with([monthly(1_000)]).await;
    b.ask("/a", 60).await;
    b.close().await.unwrap();
    let backup = world.back_up().await;
    a.reset_rule(a.rules()[0].id()).await.unwrap();
    a.ask("/a", 7).await;
    pass(2.0).await;

    world.restore(backup);
    pass(4.0).await;
    assert_eq!((world.start().await.requests("/a"), a.requests("/a")), (7, 7));
}
