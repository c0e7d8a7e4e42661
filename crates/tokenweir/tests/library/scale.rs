//! Very many rules.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use tokenweir::store::{MemoryStore, SqliteStore};
use tokenweir::{Options, Period, Rule, RuleSpec, Service};
use tokio::task::JoinSet;

use crate::support::*;

fn tenants(count: usize) -> impl Iterator<Item = RuleSpec> {
    let rule = |tenant| RuleSpec::user_path(format!("/{tenant:05}"));
    (0..count).map(move |tenant| rule(tenant).per(Period::DAY).max_requests(1))
}

#[tokio::test(start_paused = true)]
async fn a_page_of_any_length_has_each_rule_once_and_in_order() {
    let service = service("[]").await;
    let written = service.upsert_rules(tenants(2_100)).await.unwrap();
    let ids = |rules: &[Arc<Rule>]| rules.iter().map(|rule| rule.id()).collect::<Vec<_>>();
    assert_eq!(ids(&service.rules()), ids(&written));
    for limit in [0, 1, 1_023, 1_024, 1_025, 2_048] {
        let page = service.rules_page(Some(&written[9]), limit);
        assert_eq!(ids(&page), ids(&written[10..][..limit]), "limit {limit}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn other_tasks_run_while_rules_are_being_written() {
    let service = Service::new(Arc::new(MemoryStore::new()), Options::default()).await.unwrap();
    let others_ran = Arc::new(Mutex::new(Vec::new()));
    let notes = Arc::clone(&others_ran);
    // The notifier is the last step of a write, and this one waits for the only worker.
    service.set_change_notifier(move || {
        let (sender, receiver) = mpsc::channel();
        tokio::spawn(async move { sender.send(()) });
        notes.lock().push(receiver.recv_timeout(Duration::from_secs(10)).is_ok());
    });
    let writes = tokio::spawn(async move {
        service.replace_config_rules(tenants(2)).await?;
        let manual = service.upsert_rules(tenants(1)).await?;
        service.reset_all().await?;
        service.delete_rule(manual[0].id()).await
    });
    writes.await.unwrap().unwrap();
    assert_eq!(*others_ran.lock(), [true; 4]);
}

#[test]
fn more_edits_at_once_than_there_are_blocking_threads_all_end() {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).max_blocking_threads(2).enable_all().build().unwrap();
    let folder = tempfile::TempDir::new().unwrap();
    let edit_together = async {
        let store = SqliteStore::open(folder.path().join("rules.db")).await.unwrap();
        let service = Service::new(Arc::new(store), Options::default()).await.unwrap();
        let mut edits = JoinSet::new();
        for rule in tenants(10) {
            let service = service.clone();
            edits.spawn(async move { service.upsert_rules([rule]).await.unwrap() });
        }
        edits.join_all().await;
        service.rule_count()
    };
    assert_eq!(runtime.block_on(edit_together), 10);
}
