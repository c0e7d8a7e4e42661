//! A store that is restored from a backup while instances run, or replaced by a replica that lags.

use std::sync::atomic::Ordering::Relaxed;

use tokenweir::store::Store;
use tokenweir::{Dimension, Period, RuleSpec, Service, Subjects};

use crate::link::Cut;
use crate::world::{Ending, World, monthly, pass};

fn rule(path: &str, limit: u64) -> RuleSpec {
    RuleSpec::user_path(path).per(Period::Month).max_requests(limit)
}

/// The cap on each of some paths, if it has a rule.
fn caps<const N: usize>(instance: &Service, paths: [&str; N]) -> [Option<u64>; N] {
    paths.map(|path| {
        let statuses = instance.statuses_for(Subjects::user_path(path)).unwrap();
        statuses.first().and_then(|status| status.remaining(Dimension::Requests))
    })
}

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

#[tokio::test(start_paused = true)]
async fn counts_are_saved_again_if_the_store_tells_of_a_loss_though_it_has_every_beat() {
    let (world, [a]) = World::with([monthly(1_000)]).await;
    let replica = world.back_up().await;
    a.ask("/a", 40).await;
    a.flush().await.unwrap();
    for record in world.store().survey().await.unwrap().writers {
        replica.announce(&record).await.unwrap();
    }
    world.restore(replica);
    a.link.losses.fetch_add(1, Relaxed);
    pass(3.0).await;
    assert_eq!(world.start().await.requests("/a"), 40);
}

#[tokio::test(start_paused = true)]
async fn edits_from_before_and_after_a_failover_are_all_kept() {
    // The new primary's log ends before, at or after the revision that the old one had reached.
    for later_edits in 1..6 {
        let (world, [a, b]) = World::with([]).await;
        let first = [rule("/deleted", 1), rule("/both", 1), rule("/deleted-later", 1)];
        a.upsert_rules(first).await.unwrap();
        pass(2.0).await;
        let id_of = |path| a.statuses_for(Subjects::user_path(path)).unwrap()[0].rule.id();
        let [deleted, deleted_later] = ["/deleted", "/deleted-later"].map(id_of);
        let replica = world.back_up().await;

        b.link.cut(Cut::Refusing);
        a.upsert_rules([rule("/earlier", 2)]).await.unwrap();
        a.upsert_rules([rule("/both", 2)]).await.unwrap();
        a.delete_rule(deleted).await.unwrap();
        a.flush().await.unwrap();
        a.link.cut(Cut::Refusing);
        world.restore(replica);
        b.link.cut(Cut::No);
        b.delete_rule(deleted_later).await.unwrap();
        for limit in 1..=later_edits {
            b.upsert_rules([rule("/both", 10 + limit), rule("/later", limit)]).await.unwrap();
        }
        a.link.cut(Cut::No);
        pass(4.0).await;

        let paths = ["/earlier", "/later", "/both", "/deleted", "/deleted-later"];
        let expected = [Some(2), Some(later_edits), Some(10 + later_edits), None, None];
        for instance in [&a, &b, &world.start().await] {
            assert_eq!(caps(instance, paths), expected, "{later_edits} later edits");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_latest_edit_is_written_back_even_after_a_peer_has_written_back_an_earlier_one() {
    let (world, [a, b]) = World::with([]).await;
    let replica = world.back_up().await;
    a.upsert_rules([rule("/kept", 1), rule("/deleted", 1)]).await.unwrap();
    pass(2.0).await;
    b.link.cut(Cut::Refusing);
    a.upsert_rules([rule("/kept", 2)]).await.unwrap();
    let deleted = a.statuses_for(Subjects::user_path("/deleted")).unwrap()[0].rule.id();
    a.delete_rule(deleted).await.unwrap();
    a.link.cut(Cut::Refusing);
    world.restore(replica);

    for instance in [&b, &a] {
        instance.link.cut(Cut::No);
        pass(3.0).await;
    }
    for instance in [&a, &b, &world.start().await] {
        assert_eq!(caps(instance, ["/kept", "/deleted"]), [Some(2), None]);
    }
}
