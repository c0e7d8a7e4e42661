//! When a counter has reached a threshold.

use std::sync::{Arc, Mutex};

use tokenweir::events::{Alert, Event, Subscription};
use tokenweir::store::MemoryStore;
use tokenweir::{Rule, RuleSpec, Service, Usage};

use crate::support::{options, pass, passing, path, service, service_on, specs, tokens};

struct Listener {
    alerts: Arc<Mutex<Vec<Alert>>>,
    _subscription: Subscription,
}

impl Listener {
    fn to(service: &Service) -> Self {
        let alerts = Arc::<Mutex<Vec<_>>>::default();
        let heard = alerts.clone();
        let listen = move |event: &Event| {
            if let Event::Alert(alert) = event {
                heard.lock().unwrap().push(alert.clone());
            }
        };
        Self { alerts, _subscription: service.subscribe(listen) }
    }

    /// What is told within two and a half seconds.
    async fn alerts(&self) -> Vec<Alert> {
        pass(2.5).await;
        std::mem::take(&mut self.alerts.lock().unwrap())
    }

    async fn news(&self) -> Vec<String> {
        let describe = |Alert { crossing: it, .. }| {
            let child = it.child.unwrap_or_default();
            format!("{child} {} {} {}/{}", it.threshold, it.dimension, it.used, it.limit)
                .trim()
                .into()
        };
        self.alerts().await.into_iter().map(describe).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn each_child_cap_and_threshold_is_told_once_in_each_window() {
    let service = service(
        "[{ user_path: /a, per_child: true, period: day, time_zone: UTC,
            max_requests: 100, max_tokens: 1000, alert_at: [1, 0.07] }]",
    )
    .await;
    let listener = Listener::to(&service);
    passing(&service, path("/a/x"), 6);
    assert_eq!(listener.news().await, [""; 0]);
    passing(&service, path("/a/x"), 1);
    service.record(path("/a/y"), Usage::tokens(1_500, 0)).unwrap();
    let told = ["/a/x 7% requests 7/100", "/a/y 7% tokens 1500/1000", "/a/y 100% tokens 1500/1000"];
    assert_eq!(listener.news().await, told);
    passing(&service, path("/a/x"), 5);
    assert_eq!(listener.news().await, [""; 0]);
    pass(86_400.0).await;
    passing(&service, path("/a/x"), 7);
    assert_eq!(listener.news().await, told[..1]);
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_has_left_the_config_gives_no_alert_at_the_next_start() {
    let store = Arc::new(MemoryStore::new());
    let rules = "[{ user_path: /a, period: month, max_requests: 2, alert_at: 1 }]";
    let before = service_on(store.clone(), options(), rules).await;
    passing(&before, path("/a"), 2);
    before.close().await.unwrap();

    let after = Service::new(store, options()).await.unwrap();
    let listener = Listener::to(&after);
    after.replace_config_rules([]).await.unwrap();
    after.start().await.unwrap();
    assert_eq!(listener.news().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn what_is_only_held_gives_no_alert() {
    let service = service("[{ period: day, max_tokens: 1000, alert_at: 50% }]").await;
    let listener = Listener::to(&service);
    let mut call = service.try_acquire(&tokens(100, 800)).unwrap();
    assert_eq!(listener.news().await, [""; 0]);
    call.settle(Usage::tokens(100, 400));
    assert_eq!(listener.news().await, ["50% tokens 500/1000"]);
}

#[tokio::test(start_paused = true)]
async fn an_edit_finds_those_who_are_past_it_and_a_raise_alerts_at_its_own_cap() {
    let service = service("[]").await;
    let listener = Listener::to(&service);
    let put = async |rule: &str| {
        service.upsert_rules(specs(&format!("[{{ period: month, {rule} }}]"))).await
    };
    put("user_path: /a, per_child: true, max_requests: 10").await.unwrap();
    passing(&service, path("/a/x"), 9);
    put("user_path: /a, per_child: true, max_requests: 10, alert_at: [0.8]").await.unwrap();
    assert_eq!(listener.news().await, ["/a/x 80% requests 9/10"]);
    put("user_path: /a/x, override: true, max_requests: 20").await.unwrap();
    passing(&service, path("/a/x"), 6);
    assert_eq!(listener.news().await, [""; 0]);
    passing(&service, path("/a/x"), 1);
    assert_eq!(listener.news().await, ["/a/x 80% requests 16/20"]);
}

const EACH_CHILD: &str =
    "[{ user_path: /a, per_child: true, period: month, max_requests: 100, alert_at: [0.8] }]";

fn override_of(subject: &str, cap: u64) -> Vec<RuleSpec> {
    specs(&format!(
        "[{{ user_path: {subject}, override: true, period: month, max_requests: {cap} }}]"
    ))
}

#[tokio::test(start_paused = true)]
async fn an_override_that_comes_or_goes_finds_a_child_who_is_then_past_it() {
    for subject in ["/a/x", "/a/*"] {
        let service = service(EACH_CHILD).await;
        let listener = Listener::to(&service);
        passing(&service, path("/a/x"), 9);
        assert_eq!(listener.news().await, [""; 0]);
        service.upsert_rules(override_of(subject, 10)).await.unwrap();
        assert_eq!(listener.news().await, ["/a/x 80% requests 9/10"], "{subject}");

        let id = service.upsert_rules(override_of(subject, 200)).await.unwrap()[0].id();
        passing(&service, path("/a/x"), 81);
        assert_eq!(listener.news().await, [""; 0]);
        service.delete_rule(id).await.unwrap();
        assert_eq!(listener.news().await, ["/a/x 80% requests 90/100"], "{subject}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_template_that_returns_tells_of_what_its_override_has_spent_meanwhile() {
    let service = service(EACH_CHILD).await;
    let listener = Listener::to(&service);
    service.upsert_rules(override_of("/a/x", 60)).await.unwrap();
    passing(&service, path("/a/x"), 30);
    service.replace_config_rules(specs(&EACH_CHILD.replace("/a", "/typo"))).await.unwrap();
    passing(&service, path("/a/x"), 25);
    assert_eq!(listener.news().await, [""; 0]);
    service.replace_config_rules(specs(EACH_CHILD)).await.unwrap();
    assert_eq!(listener.news().await, ["/a/x 80% requests 55/60"]);
}

#[tokio::test(start_paused = true)]
async fn a_threshold_that_only_the_sum_of_instances_reaches_has_one_id_on_all() {
    let store = Arc::new(MemoryStore::new());
    let rules = "[{ period: month, max_requests: 1000, alert_at: [0.01] }]";
    let options = options();
    let first = service_on(store.clone(), options.clone(), rules).await;
    let second = service_on(store, options, rules).await;
    let listeners = [&first, &second].map(Listener::to);
    passing(&first, path("/"), 5);
    passing(&second, path("/"), 5);
    let [one] = listeners[0].alerts().await.try_into().unwrap();
    let [other] = listeners[1].alerts().await.try_into().unwrap();
    assert_eq!(one.id, other.id);
}

#[test]
fn a_wrong_threshold_is_refused_with_its_cause() {
    for (fields, cause) in [
        ("period: day, alert_at: [80]", "such as 0.8 or 80%"),
        ("period: day, alert_at: [0,8]", "above 0"),
        ("period: day, alert_at: [.nan]", "above 0"),
        ("period: concurrent, alert_at: [0.8]", "alert_at: needs a period"),
    ] {
        let spec = serde_norway::from_str::<RuleSpec>(&format!("{{ max_requests: 1, {fields} }}"));
        let error =
            spec.map_or_else(|it| it.to_string(), |it| Rule::new(it).unwrap_err().to_string());
        assert!(error.contains(cause), "{fields}: {error}");
    }
}
