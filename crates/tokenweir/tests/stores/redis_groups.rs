//! Redis under Sentinel and as a cluster, with TLS and a user who has few rights.

use std::sync::Arc;

use tokenweir::store::Store;
use tokenweir_testkit::{RedisGroup, Topology};

use crate::outages::wait_for_recovery;
use crate::security::assert_refused;
use crate::support::*;
use crate::{format, keeps_the_contract, races};

pub const PRIMARY: usize = RedisGroup::PRIMARY;
pub const REPLICA: usize = RedisGroup::REPLICA;
pub const THIRD: usize = RedisGroup::THIRD;

/// Empties the store, since a cluster has only one database.
fn fresh_url(group: &RedisGroup) -> String {
    group.run(PRIMARY, "FLUSHALL");
    group.url_through(THIRD)
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_under_sentinel_passes_the_suite() {
    let Some(group) = RedisGroup::start(Topology::Sentinel) else { return };
    keeps_the_contract(|| fresh_url(&group)).await;
    races::instances_may_start_together(&fresh_url(&group)).await;
    assert!(group.run(PRIMARY, "INFO keyspace").contains("db3:"));
    a_wrong_sentinel_url_is_refused_with_its_cause(&group).await;
    a_primary_that_was_replaced_is_left_though_it_still_answers(&group).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_redis_cluster_passes_the_suite() {
    let Some(group) = RedisGroup::start(Topology::Cluster) else { return };
    keeps_the_contract(|| fresh_url(&group)).await;
    races::instances_may_start_together(&fresh_url(&group)).await;
    format::a_redis_cluster_opens_format_1(&group).await;
    any_node_leads_to_the_store(&group).await;
    a_wrong_cluster_url_is_refused_with_its_cause(&group).await;
    a_user_who_may_not_list_the_nodes_can_use_the_one_with_the_keys(&group).await;
    a_slot_that_is_moving_is_never_seen_in_part(&group).await;
    nodes_on_one_address_need_a_certificate_only_for_the_urls_name(&group).await;
}

async fn a_wrong_sentinel_url_is_refused_with_its_cause(group: &RedisGroup) {
    let url = group.url_through(THIRD);
    let (_, options) = url.split_once('?').unwrap();
    let (trust, _) = options.split_once('&').unwrap();
    let as_a_server = format!("rediss://:admin-s3cr3t@127.0.0.1:{}?{trust}", group.port(THIRD));
    for (url, cause) in [
        (url.replace("mymaster", "other"), "the name after the hosts is wrong"),
        (url.replace("admin-s3cr3t", "wrong-s3cr3t"), "sentinel_password"),
        (url.replace(options, trust), "sentinel_password"),
        (url.replace("s3cr3t@x/y", "s3cr3t"), "the password before the @"),
        (url.replace(trust, ""), "invalid peer certificate"),
        (as_a_server, "redis+sentinel://"),
    ] {
        assert_refused(&url, cause).await;
    }
}

async fn a_primary_that_was_replaced_is_left_though_it_still_answers(group: &RedisGroup) {
    let store = open(&fresh_url(group)).await;
    fill(&store).await;
    group.wait_for(REPLICA, "-n 3 EXISTS tokenweir_{store}:marks", "1");
    group.hold_replica_back();
    save(&store, &[row("lost", 1, 2)]).await;
    // Sentinel can then neither demote it nor close its connections.
    group.run(PRIMARY, "ACL SETUSER default -replicaof -slaveof -client|kill");
    group.wait_for(THIRD, "SENTINEL FAILOVER mymaster", "OK");

    assert_eq!(store.losses(), 0);
    eventually("the replica is used", async || read(&store, &[counter("lost")]).await.is_empty())
        .await;
    assert_eq!(store.losses(), 1);
    assert_filled(&store).await;
    assert_eq!(store.losses(), 1);
    assert!(group.run(PRIMARY, "ROLE").starts_with("master"));
}

async fn any_node_leads_to_the_store(group: &RedisGroup) {
    fill(&open(&fresh_url(group)).await).await;
    let down = format!("@127.0.0.1:{},127.0.0.1:", tokenweir_testkit::free_port());
    let after_one_that_is_down = group.url_through(THIRD).replace("@127.0.0.1:", &down);
    for url in [group.url_through(PRIMARY), group.url_through(REPLICA), after_one_that_is_down] {
        assert_filled(&open(&url).await).await;
    }
}

async fn a_wrong_cluster_url_is_refused_with_its_cause(group: &RedisGroup) {
    let url = group.url_through(THIRD);
    assert_refused(&url.replace("s3cr3t@x/y", "s3cr3t"), "password").await;
    assert_refused(&url.replace("limits:s3cr3t@x/y@", ""), "auth").await;
    assert_refused(&url.replace('?', "/1?"), "cluster mode").await;
}

/// That is all that release 0.1.0 needed.
async fn a_user_who_may_not_list_the_nodes_can_use_the_one_with_the_keys(group: &RedisGroup) {
    let set_right = |sign| {
        for member in [PRIMARY, THIRD] {
            group.run(member, &format!("ACL SETUSER limits {sign}cluster|slots"));
        }
    };
    set_right('-');
    assert_refused(&fresh_url(group), "cluster|slots").await;
    let store = open(&group.url_through(PRIMARY)).await;
    fill(&store).await;
    assert_filled(&store).await;
    set_right('+');
}

async fn assert_unavailable(store: &Arc<dyn Store>) {
    let reading = store.exchange(&[], &[counter("kept")]).await.unwrap_err();
    let writing = store.exchange(&[row("new", 1, 2)], &[]).await.unwrap_err();
    for error in [reading, writing] {
        assert!(error.to_string().contains("moving the store's slot"), "{error}");
    }
}

async fn a_slot_that_is_moving_is_never_seen_in_part(group: &RedisGroup) {
    let store = open(&fresh_url(group)).await;
    fill(&store).await;
    let slot = group.run(PRIMARY, "CLUSTER KEYSLOT tokenweir_{store}:version");
    let [from, to] = [PRIMARY, THIRD].map(|member| group.run(member, "CLUSTER MYID"));
    group.run(THIRD, &format!("CLUSTER SETSLOT {slot} IMPORTING {from}"));
    group.run(PRIMARY, &format!("CLUSTER SETSLOT {slot} MIGRATING {to}"));
    let keys = group.run(PRIMARY, &format!("CLUSTER GETKEYSINSLOT {slot} 100"));
    let target = format!("127.0.0.1 {}", group.port(THIRD));
    for key in keys.lines() {
        assert_unavailable(&store).await;
        group.run(PRIMARY, &format!("MIGRATE {target} {key} 0 60000 AUTH admin-s3cr3t"));
    }
    assert_unavailable(&store).await;
    for member in [THIRD, PRIMARY] {
        group.run(member, &format!("CLUSTER SETSLOT {slot} NODE {to}"));
    }

    wait_for_recovery(&store).await;
    assert_eq!(read(&store, &[counter("new")]).await, []);
    assert_eq!(store.losses(), 0);
    assert_eq!(group.run(PRIMARY, "DBSIZE"), "0");
}

async fn nodes_on_one_address_need_a_certificate_only_for_the_urls_name(group: &RedisGroup) {
    group.certify_only_the_name();
    let url = group.url_through(PRIMARY);
    assert_refused(&url, "not valid for name").await;
    assert_filled(&open(&url.replace("127.0.0.1", "localhost")).await).await;
}
