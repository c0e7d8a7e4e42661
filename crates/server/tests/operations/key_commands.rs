//! `tokenweir keys` and `tokenweir tokens`.

use std::fs;

use serde_json::json;

use crate::common::Server;
use crate::shell::{command, operate, run};

#[test]
fn keys_are_imported_edited_found_and_revoked() {
    let server = Server::start("store: memory");
    let staff = "User Path;Name;Office\r\n/eng/ann;=1+1;Oslo\r\n/eng/bob;Bob;Rome\r\n";
    fs::write(server.folder().join("staff.csv"), staff).unwrap();
    let imported = operate(&server, "keys import staff.csv");
    assert!(imported.err.contains("no rule covers /eng/ann") && imported.err.contains("Office"));
    let printed = imported.ok();
    let ann = Vec::from_iter(printed.lines().nth(1).unwrap().split(','));
    let ["/eng/ann", "'=1+1", "", "", "", id, key] = ann[..] else { panic!("{printed}") };

    let edit = format!("keys edit {id} --billing-day 31 --expires-at 2090-01-01 --unset name");
    let edited = operate(&server, &format!("{edit} --json")).json();
    assert!(edited["name"].is_null() && edited["billing_day"] == 31, "{edited}");
    operate(&server, &format!("{edit} --name Ann")).fails(1, "both set and unset");
    operate(&server, &format!("keys edit {id}")).fails(1, "no change");
    let found = operate(&server, "keys list --search ANN").ok();
    assert!(found.contains("2090-01-01 00:00 UTC") && !found.contains("bob"), "{found}");

    run(&mut command(&server, "keys revoke --key -"), &format!("{key}\n")).ok();
    operate(&server, &format!("keys revoke --key {key}")).fails(1, "no managed key matches");
    assert!(operate(&server, "keys revoke --user-path /eng").ok().starts_with("Revoked 1 key:"));
    operate(&server, "keys revoke").fails(2, "required");
}

#[test]
fn the_commands_work_with_a_managers_token_until_it_is_revoked() {
    let server =
        Server::start("rules: [{ user_path: /eng, per_child: true, period: day, max_cost: 9 }]");
    let made = operate(&server, "tokens create /eng/ads --name Lea --role manager --json").json();
    let [id, token] = ["id", "token"].map(|field| made[field].as_str().unwrap());
    assert!(operate(&server, "tokens list").ok().contains("Lea"));
    let as_lead = |line: &str| operate(&server, &format!("{line} --token {token}"));
    for line in [
        "keys create /eng/ads/cy",
        "keys list",
        "rules set --user-path /eng/ads/cy --period month --max-cost 5",
        "rules set --user-path /eng/ads/cy --period month --per-child",
        "rules set --user-path /eng/ads --per-child --period week --max-cost 5",
        "rules set --user-path /eng/ads --period week --max-cost 6 --for 1h",
        "rules set --user-path /eng/ads/cy --period week --override --max-cost 7 --for 1h",
        "rules reset --user-path /eng/ads --period week --child /eng/ads/cy",
        "rules delete --user-path /eng/ads/cy --period week",
        "rules list",
        "rules export",
        "status",
        "status /eng/ads/cy",
        "usage",
        "alerts",
        "refusals",
    ] {
        as_lead(line).ok();
    }
    as_lead("rules set --user-path /eng --period day --max-cost 99").fails(5, "below /eng/ads");
    as_lead("rules reset --all").fails(5, "admin token");
    as_lead("tokens list").fails(5, "admin token");
    operate(&server, &format!("tokens revoke {id}")).ok();
    as_lead("status").fails(5, "does not know this token");
}

#[tokio::test]
async fn a_key_whose_plan_a_manager_gave_is_explained_as_it_is_judged() {
    let server = Server::start("store: memory");
    let each = |path: &str, cap: u64| {
        let plans = json!({"senior": {"max_requests": 10 * cap}});
        json!({"user_path": path, "per_child": true, "period": "month", "max_requests": cap, "plans": plans})
    };
    server.admin.put_rule(each("/eng/ads", 5)).await;
    let made = operate(&server, "tokens create /eng/ads --name Lea --role manager --json").json();
    let token = made["token"].as_str().unwrap();
    operate(&server, &format!("keys create /eng/ads/di --plan senior --token {token}")).ok();
    server.admin.put_rule(each("/eng/*", 2)).await;
    server.admin.post("record", json!({"user_path": "/eng/ads/di", "requests": 2})).await.ok();

    let explain = "explain eng/ads/di --plan Senior";
    operate(&server, explain).fails(3, "limit of 2 requests");
    assert!(operate(&server, "keys list").ok().contains("PLAN FROM"));
    operate(&server, "keys create /eng/ads/di --plan senior").ok();
    let with_both_keys = operate(&server, explain);
    assert!(with_both_keys.err.contains("--plan /eng/ads//senior"), "{}", with_both_keys.err);
    with_both_keys.ok();
    operate(&server, "explain /eng/ads/di --plan /eng/ads//senior").fails(3, "limit of 2 requests");
}
