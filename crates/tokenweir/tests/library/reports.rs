//! Headers, statuses, routes and the usage tap.

use std::cell::{Cell, RefCell};

use tokenweir::{
    Dimension, Headroom, Request, SECOND, Subjects, Usage, UsageEntry, UsageLogger, UsageTap,
};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn headers_show_the_least_left_for_requests_and_tokens_apart() {
    let service = service(
        "[{ period: minute, max_requests: 3, max_tokens: 1000 },
          { user_path: /t, period: hour, max_requests: 50, max_tokens: 100 }]",
    )
    .await;
    pass(15.0).await;
    let reservation = service.try_acquire(&Request::new(path("/t")).tokens(10, 20)).unwrap();
    assert_eq!(passing(&service, path("/t"), 1), 1);
    let shown = |room: Headroom| (room.limit, room.remaining, room.reset_after().as_secs());
    assert_eq!(reservation.headers().requests.map(shown), Some((3, 2, 45)));
    assert_eq!(reservation.headers().tokens.map(shown), Some((100, 70, 3_585)));
}

#[tokio::test(start_paused = true)]
async fn a_check_charges_nothing_and_shows_only_capped_dimensions() {
    let service = service("[{ period: minute, max_requests: 1 }]").await;
    for _ in 0..3 {
        let headers = service.check(&path("/").into()).unwrap();
        assert_eq!((headers.requests.unwrap().remaining, headers.tokens), (1, None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_shows_the_window_and_what_is_used_and_left() {
    let service = service("[{ period: minute, max_requests: 10 }]").await;
    pass(70.0).await;
    service.try_acquire(&path("/").into()).unwrap().settle(Usage::tokens(20, 5));
    let _in_flight = service.try_acquire(&path("/").into()).unwrap();
    let [status] = service.statuses().try_into().unwrap();
    assert_eq!(status.window, Some((START + 60 * SECOND, START + 120 * SECOND)));
    let shown = |dimension| (status.used[dimension], status.remaining(dimension));
    assert_eq!([Dimension::Requests, Dimension::Tokens].map(shown), [(2, Some(8)), (25, None)]);
    assert_eq!(status.in_flight(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_sees_its_own_path_rules_and_no_others() {
    let service = service(
        "[{ user_path: /t, per_child: true, period: minute, max_requests: 9 },
          { user_path: /t/a, only_model: m, period: day, max_requests: 9 },
          { user_path: /t/b, period: day, max_requests: 9 },
          { provider: p, period: day, max_requests: 9 },
          { model: m, period: day, max_requests: 9 }]",
    )
    .await;
    for (child, calls) in [("/t/a", 2), ("/t/b", 5), ("/t/c", 1)] {
        passing(&service, path(child).provider("p").model("m"), calls);
    }
    let own = service.statuses_for(path("/t/a/app")).unwrap();
    let own =
        own.iter().map(|s| (s.rule.subject(), s.child.as_deref(), s.used[Dimension::Requests]));
    assert_eq!(Vec::from_iter(own), [("/t", Some("/t/a"), 2), ("/t/a", None, 2)]);
    let heaviest = service.heaviest_children(service.rules()[0].id(), "", 2);
    assert_eq!(Vec::from_iter(heaviest.into_iter().flat_map(|s| s.child)), ["/t/b", "/t/a"]);
}

#[tokio::test(start_paused = true)]
async fn a_route_is_available_until_its_provider_or_model_is_full() {
    let service = service(
        "[{ period: minute, max_requests: 2 },
          { provider: a, period: concurrent, max_requests: 1 },
          { model: b/big, period: minute, max_tokens: 10 }]",
    )
    .await;
    let routes = [("a", "big"), ("b", "big"), ("b", "small")];
    let available = || routes.map(|(provider, model)| service.route_available(provider, model));
    assert_eq!(available(), [true; 3]);
    let call = |provider| service.try_acquire(&path("/").provider(provider).model("big").into());
    let _in_flight = call("a").unwrap();
    call("b").unwrap().settle(Usage::tokens(10, 0));
    assert_eq!(available(), [false, false, true]);
}

#[tokio::test(start_paused = true)]
async fn the_service_knows_whether_any_rule_limits_tokens_or_cost() {
    let service = service("[]").await;
    for (cap, expected) in [
        ("max_output_tokens: 1", (true, false)),
        ("max_cost: 1", (false, true)),
        ("max_requests: 1, plans: { pro: { max_tokens: 1 } }", (true, false)),
        ("max_requests: 1", (false, false)),
    ] {
        service.replace_config_rules(specs(&format!("[{{ period: day, {cap} }}]"))).await.unwrap();
        assert_eq!((service.has_token_rules(), service.has_cost_rules()), expected, "{cap}");
    }
}

#[derive(Default)]
struct Log {
    paths: RefCell<Vec<&'static str>>,
    is_closed: Cell<bool>,
}

struct Entry(&'static str);

impl UsageEntry for Entry {
    fn subjects(&self) -> Subjects<'_> {
        path(self.0)
    }

    fn usage(&self) -> Usage {
        Usage::tokens(20, 5)
    }
}

impl UsageLogger for Log {
    type Entry = Entry;

    fn write(&self, entry: Entry) {
        self.paths.borrow_mut().push(entry.0);
    }

    fn close(&self) -> std::io::Result<()> {
        self.is_closed.set(true);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_tap_charges_each_entry_and_is_otherwise_its_logger() {
    let service = service("[{ user_path: /t, period: minute, max_tokens: 100 }]").await;
    let paths = ["/t/a", "/other", "/t/../wrong"];
    for tapped in [Some(service.clone()), None] {
        let tap = UsageTap::new(Log::default(), tapped);
        paths.into_iter().for_each(|path| tap.write(Entry(path)));
        tap.close().unwrap();
        assert_eq!(*tap.paths.borrow(), paths);
        assert!(tap.is_closed.get());
        assert_eq!(used(&service, Dimension::Tokens), [25]);
    }
}
