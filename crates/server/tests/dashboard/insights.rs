use serde_json::{Value, json};

use crate::common::{Client, SERVICE_TOKEN, Server, eventually};

const CONFIG: &str = "
rules:
  - { user_path: /a/team, period: day, max_requests: 100 }
  - { user_path: /team, per_child: true, period: day, max_requests: 2, plans: { pro: { max_requests: 10 } } }
  - { user_path: /team/ann, name: Trial, period: day, max_requests: 1, shadow: true }
  - { provider: local, period: day, max_requests: 4 }
";

/// Ann has used all that she may and was refused once. Bob has used a fifth, and Cy half.
async fn start_busy() -> Server {
    let server = Server::start(CONFIG);
    let ann = json!({"user_path": "/team/ann"});
    let bob = json!({"user_path": "/team/bob", "plan": "pro"});
    let cy = json!({"user_path": "/team/cy", "provider": "local"});
    for ask in [&ann, &ann, &ann, &bob, &bob, &cy] {
        server.admin.post("acquire", ask.clone()).await;
    }
    server
}

fn each(list: &Value, pointer: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().map(|item| item.pointer(pointer).unwrap().clone()).collect()
}

#[tokio::test]
async fn the_overview_tells_totals_and_health_but_not_where_the_store_is() {
    let overview = start_busy().await.admin.get("overview").await.ok();
    let totals = json!({"admitted": 5, "refused": 1, "unmatched": 0, "waiting": 0});
    assert_eq!((&overview["totals"], &overview["rules"]), (&totals, &json!(4)));
    assert_eq!(overview["store"]["kind"], "sqlite");
    assert_eq!(overview["store"]["health"], "healthy");
    assert_eq!(each(&overview["instances"], "/this"), [true]);
    assert_eq!(overview["demo"], false);
    assert!(!overview.to_string().contains("tokenweir.db"));
}

#[tokio::test]
async fn rules_are_searched_sorted_and_paged() {
    let server = start_busy().await;
    let list = async |query: &str| server.admin.get(&format!("overview/rules?{query}")).await.ok();
    let subjects = async |query: &str| each(&list(query).await["rules"], "/status/rule/subject");
    assert_eq!(subjects("search=/TEAM").await, ["/team", "/a/team", "/team/ann"]);
    assert_eq!(subjects("search=trial").await, ["/team/ann"]);
    assert_eq!(subjects("only=shadow").await, ["/team/ann"]);
    assert_eq!(subjects("sort=fullest").await, ["/team", "/team/ann", "local", "/a/team"]);
    assert_eq!(subjects("sort=fullest&offset=1&limit=2").await, ["/team/ann", "local"]);

    let page = list("search=/team&limit=1").await;
    let template = &page["rules"][0];
    assert_eq!(page["total"], 3);
    assert_eq!([&template["children"], &template["admitted"], &template["refused"]], [3, 5, 1]);
    assert_eq!(template["status"]["child"], "/team/ann");
}

#[tokio::test]
async fn children_come_heaviest_first_by_the_caps_of_their_plans() {
    let server = start_busy().await;
    let status = server.admin.status("user_path=/team/bob").await;
    let call = format!("rules/{}/children", status["rule"]["id"].as_str().unwrap());
    let all = server.admin.get(&call).await.ok();
    assert_eq!(each(&all["children"], "/child"), ["/team/ann", "/team/cy", "/team/bob"]);
    assert_eq!(each(&all["children"], "/limits/requests"), [2, 2, 10]);
    for (query, child) in [("search=bo", "/team/bob"), ("limit=1", "/team/ann")] {
        let some = server.admin.get(&format!("{call}?{query}")).await.ok();
        assert_eq!(each(&some["children"], "/child"), [child]);
        assert_eq!(some["total"], 3);
    }
    server.admin.get("rules/0123456789abcdef/children").await.error(404);
}

#[tokio::test]
async fn pages_the_overview_and_the_metrics_cover_children_that_are_not_in_memory() {
    let mut server = Server::start(
        "
max_keys: 3
rules:
  - { user_path: /team, per_child: true, period: month, max_requests: 100 }
  - { user_path: /team/u1, override: true, period: month, max_requests: 50 }
",
    );
    for number in 1..=30 {
        let call = json!({"user_path": format!("/team/u{number}"), "requests": number});
        server.admin.post("record", call).await.ok();
    }
    server.stop();
    server.start_again();
    let metrics = server.admin.send("GET", "/metrics", "").await;
    let is_ratio = |line: &&str| line.starts_with("tokenweir_rule_utilization_ratio");
    assert!(metrics.text.lines().filter(is_ratio).any(|line| line.ends_with(" 0.02")));

    let overview = async || server.admin.get("overview/rules").await.ok()["rules"].take();
    eventually("the store is scanned", async || overview().await[0]["children"] == 30).await;
    let rules = overview().await;
    assert_eq!(each(&rules, "/status/child"), ["/team/u30", "/team/u1"]);
    assert_eq!(each(&rules, "/status/requests_used"), [30, 1]);

    let call = format!("rules/{}/children?limit=7", rules[0]["rule"]["id"].as_str().unwrap());
    let mut page = server.admin.get(&call).await.ok();
    let mut used = each(&page["children"], "/requests_used");
    while let Some(next) = page["next"].as_str() {
        page = server.admin.get(&format!("{call}&after={next}")).await.ok();
        assert_eq!(page["total"], 30);
        used.extend(each(&page["children"], "/requests_used"));
    }
    // The override gives the first child the share of the second, and its name comes earlier.
    assert_eq!(used, Vec::from_iter((3..=30).rev().chain([1, 2])));
    let by_name = server.admin.get(&format!("{call}&sort=name")).await.ok();
    assert_eq!(each(&by_name["children"], "/requests_used"), [1, 10, 11, 12, 13, 14, 15]);
}

#[tokio::test]
async fn the_fullest_rule_is_found_among_more_children_than_one_listing_looks_at() {
    let server = Server::start("store: memory");
    let rule = |number: u64| {
        let (name, cap) = (format!("{number:03}"), 1_000 - number);
        json!({"user_path": "/team", "per_child": true, "period": "month", "name": name, "max_requests": cap})
    };
    server.admin.put_rules((0..=100).map(rule).collect()).await.ok();
    for number in 0..200 {
        let call = json!({"user_path": format!("/team/u{number}"), "requests": 1 + number});
        server.admin.post("record", call).await.ok();
    }
    let fullest = async || server.admin.get("overview/rules?sort=fullest&limit=1").await.ok();
    let is_first = async || fullest().await["rules"][0]["rule"]["name"] == "100";
    eventually("the last rule is weighed too", is_first).await;
    assert_eq!(fullest().await["rules"][0]["status"]["child"], "/team/u199");
}

#[tokio::test]
async fn refusals_come_newest_first_with_those_of_shadow_rules() {
    let server = start_busy().await;
    let refusals = server.admin.get("refusals?search=ANN").await.ok()["refusals"].take();
    assert_eq!(each(&refusals, "/rule/subject"), ["/team", "/team/ann"]);
    assert_eq!(each(&refusals, "/who"), ["/team/ann", "/team/ann"]);
    assert_eq!(each(&refusals, "/dimension"), ["requests", "requests"]);
    assert_eq!(server.admin.get("refusals?search=bob").await.ok()["refusals"], json!([]));
}

#[tokio::test]
async fn a_wrong_query_names_its_field() {
    let server = Server::start("");
    for (call, field) in [
        ("refusals?limit=0", "limit"),
        ("overview/rules?limit=1001", "limit"),
        ("rules/0123456789abcdef/children?after=x", "after"),
        ("overview/rules?sort=best", "sort"),
        ("overview/rules?offset=-1", "offset"),
    ] {
        assert_eq!(server.admin.get(call).await.error(400)["field"], field);
    }
}

#[tokio::test]
async fn the_page_is_open_and_its_figures_are_for_the_admin() {
    let server = Server::start("");
    let stranger = Client::new(server.address, None);
    for path in ["/", "/assets/main.js"] {
        let reply = stranger.send("GET", path, "").await;
        assert_eq!(reply.status, 200);
        assert!(reply.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    }
    for call in ["overview", "overview/rules", "refusals", "rules/0123456789abcdef/children"] {
        stranger.get(call).await.error(401);
        Client::new(server.address, Some(SERVICE_TOKEN)).get(call).await.error(403);
    }
}
