//! An override goes through random forms, with history on. In the end each call must count once.

use std::sync::Arc;

use fastrand::Rng;
use tokenweir::store::MemoryStore;
use tokenweir::{Dimension, Options, Policy, Usage};

use crate::seeds::{on_a_paused_clock, try_each};
use crate::support::{pass, path, service_on, specs, with_history};

const TEMPLATE: &str = "[{ user_path: /eng, period: month, max_cost: 1, per_child: true }]";
const OVERRIDE: &str = "override: true, period: month, max_cost: 2";
const USERS: [&str; 4] = ["/eng/cy", "/eng/di", "/eng/ed", "/eng/flo"];
const FORMS: [&str; 7] = [
    "",
    "time_zone: Asia/Tokyo",
    "shadow: true",
    "only_model: big",
    "only_model: small",
    "per_child: true",
    "per_child: true, only_model: big",
];

#[test]
fn spend_is_counted_once_whatever_an_override_has_been() {
    try_each(0..20, |seed| on_a_paused_clock(edit_and_spend(seed)));
}

async fn edit_and_spend(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let subject = random.choice(["/eng/cy", "/eng/*"]).unwrap();
    let (instances, max_keys) = random.choice([(1, 2), (1, 100), (2, 100)]).unwrap();
    let options = Options { policy: Policy { max_keys, ..Policy::default() }, ..with_history() };
    let store = Arc::new(MemoryStore::new());
    let mut services = Vec::new();
    for _ in 0..instances {
        services.push(service_on(store.clone(), options.clone(), TEMPLATE).await);
    }
    // A new template makes passes over history of its own, which would hide a loss.
    pass(1_000.0).await;

    let mut spent = 0;
    let mut steps = Vec::new();
    for step in 0..4 {
        for (model, cost) in [("big", 1 << (2 * step)), ("small", 2 << (2 * step))] {
            let service = random.choice(&services).unwrap();
            for user in USERS {
                let usage = Usage::tokens(1, 0).costing(cost);
                service.record(path(&format!("{user}/laptop")).model(model), usage).unwrap();
            }
            spent += cost;
        }
        let form = if step == 3 { "" } else { random.choice(FORMS).unwrap() };
        let rule = specs(&format!("[{{ user_path: {subject}, {OVERRIDE}, {form} }}]"));
        random.choice(&services).unwrap().upsert_rules(rule).await.unwrap();
        let pause = random.choice([0.01, 2.0, 20.0]).unwrap();
        pass(pause).await;
        steps.push((form, pause));
    }
    pass(60.0).await;

    let case = (subject, instances, max_keys, steps);
    for user in USERS {
        let _fetched = services[0].fetch(path(user)).await.unwrap();
        let [status] = services[0].statuses_for(path(user)).unwrap().try_into().unwrap();
        assert_eq!(status.used[Dimension::Cost], spent, "{user} {case:?}");
    }
}
