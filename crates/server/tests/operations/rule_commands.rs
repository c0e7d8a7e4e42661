//! Raising, editing and clearing with `tokenweir rules`.

use serde_json::{Value, json};

use crate::common::{ADMIN_TOKEN, Server};
use crate::shell::{Ran, command, operate, python, run};
use crate::spending::{ANN, EACH_CHILD, spend, spent};

const TEAM: &str = "--user-path /team --period month";
const OF_ANN: &str = "--user-path /team/ann --period month";

/// Runs `rules set`, and returns the rule.
#[track_caller]
fn set(server: &Server, flags: &str) -> Value {
    operate(server, &format!("rules set --json {flags}")).json()["rules"][0].take()
}

#[track_caller]
fn assert_says(text: &str, pieces: &[&str]) {
    assert!(pieces.iter().all(|piece| text.contains(piece)), "{pieces:?} in:\n{text}");
}

/// Runs a command on a terminal and types an answer, unless Python is not there to make one.
fn answering(server: &Server, line: &str, answer: &str) -> Option<Ran> {
    let script = "import os, pty, subprocess, sys
keyboard, terminal = pty.openpty()
os.write(keyboard, sys.stdin.buffer.read())
code = subprocess.run(sys.argv[1:], stdin=terminal, stderr=terminal).returncode
os.write(terminal, b'\\0')
shown = b''
while not shown.endswith(b'\\0'): shown += os.read(keyboard, 4096)
sys.stderr.buffer.write(shown)
sys.exit(code)";
    let mut python = python("questions on a terminal")?;
    python.args(["-c", script, env!("CARGO_BIN_EXE_tokenweir")]).args(line.split(' '));
    python.env("TOKENWEIR_URL", server.url()).env("TOKENWEIR_ADMIN_TOKEN", ADMIN_TOKEN);
    Some(run(&mut python, answer))
}

#[tokio::test]
async fn a_raised_child_is_shown_with_its_real_total_and_what_returns() {
    let server = Server::start(EACH_CHILD);
    spend(&server.admin, ANN, 45.0).await;
    let raised = operate(&server, &format!("rules set {OF_ANN} --override --max-cost 80 --for 8h"));
    assert_says(&raised.err, &["totals", "$45.00"]);
    spend(&server.admin, ANN, 25.0).await;

    let template = server.admin.status("user_path=/team/bob").await["rule"]["id"].take();
    let children = format!("status --children {}", template.as_str().unwrap());
    for line in ["status /team/ann", "explain /team/ann", &children] {
        let shown = operate(&server, line).ok();
        assert_says(&shown, &["$80.00, override", "$70.00", "$10.00", "ENDS", "$50.00, for each"]);
    }
    let deleted = operate(&server, &format!("rules delete {OF_ANN}")).ok();
    assert_says(&deleted, &["applies again, on the same counts: user path /team per month: $50"]);
    assert_eq!(spent(&server.admin, ANN).await, (70.0, Some(50.0)));
}

#[tokio::test]
async fn a_raise_holds_only_what_was_given_so_that_edits_show_through_it() {
    let server = Server::start("store: memory");
    let caps = |rule: &Value| json!([rule["max_requests"], rule["max_tokens"], rule["max_cost"]]);
    set(&server, &format!("{TEAM} --max-requests 1 --max-tokens 10 --max-cost 100"));
    set(&server, &format!("{TEAM} --max-requests 2 --for 1h"));
    let twice = set(&server, &format!("{TEAM} --max-tokens 20 --for 2h"));
    assert_eq!(caps(&twice), json!([2, 20, 100.0]));

    let edit = operate(&server, &format!("rules set {TEAM} --max-requests 5 --max-cost 500"));
    assert_says(&edit.err, &["changed the lasting rule"]);
    let listed = operate(&server, "rules list").ok();
    assert_says(
        &listed,
        &["2 requests, 20 tokens, $500.00", "covers: 5 requests, 10 tokens, $500"],
    );
    assert_says(&operate(&server, "status").ok(), &["IN PLACE OF", "5 requests, 10 tokens"]);

    let replaced = set(&server, &format!("{TEAM} --replace --max-tokens 30 --for 2h"));
    assert_eq!(caps(&replaced), json!([5, 30, 500.0]));
    operate(&server, &format!("rules delete {TEAM}")).ok();
    assert_eq!(caps(&server.admin.status("").await["rule"]), json!([5, 10, 500.0]));
}

#[test]
fn commands_that_change_different_fields_at_once_are_all_kept() {
    let server = Server::start("store: memory");
    let caps = ["requests", "tokens", "input-tokens", "output-tokens"];
    std::thread::scope(|scope| {
        for cap in caps {
            let server = &server;
            scope.spawn(move || set(server, &format!("{TEAM} --max-{cap} 7")));
        }
    });
    let listed = operate(&server, "rules").ok();
    assert_says(&listed, &["7 requests, 7 tokens, 7 input tokens, 7 output tokens"]);
}

#[tokio::test]
async fn one_caller_is_given_no_limit_and_is_reset_as_any_caller_is() {
    let server = Server::start("rules: [{ category: ai, period: month, max_requests: 2 }]");
    let caller = "--category ai --caller u:42";
    let usage = json!({"category": "ai", "caller": "u:42", "requests": 1_234});
    server.admin.post("record", usage).await.ok();
    let rule = set(&server, &format!("{caller} --period month --max-requests unlimited"));
    assert_eq!(json!([rule["override"], rule["max_requests"]]), json!([true, "unlimited"]));
    let shown = operate(&server, &format!("explain {caller}")).ok();
    assert_says(&shown, &["unlimited requests, override", "1,234  unlimited"]);

    let reset = operate(&server, &format!("rules reset {caller} --period month")).ok();
    assert_says(&reset, &["Cleared 1,234 requests used by u:42"]);
    operate(&server, &format!("rules delete {caller} --period month")).ok();
    assert_eq!(server.admin.status("category=ai&caller=u:42").await["requests_remaining"], 2);
}

#[tokio::test]
async fn what_is_used_is_shown_under_a_plan_that_lifts_the_cap() {
    let server = Server::start(
        "rules: [{ user_path: /team, period: month, max_cost: 5, plans: { pro: { max_cost: unlimited } } }]",
    );
    spend(&server.admin, ANN, 45.0).await;
    let shown = operate(&server, "explain /team/ann --plan pro").ok();
    assert_says(&shown, &["Allowed", "$45.00", "unlimited"]);
}

#[test]
fn a_field_is_removed_and_an_end_is_given_or_taken_away() {
    let server = Server::start("store: memory");
    set(&server, &format!("{TEAM} --max-requests 1 --max-cost 5 --only-model a,b"));
    let rule = set(&server, &format!("{TEAM} --unset max-cost,only_model"));
    assert_eq!(
        json!([rule["max_requests"], rule["max_cost"], rule["only_model"]]),
        json!([1, null, null])
    );

    let end = "2099-01-01T00:00:00Z";
    let ending = operate(&server, &format!("rules delete {TEAM} --at {end} --json")).json();
    assert_eq!(
        json!([ending["rules"][0]["expires_at"], ending["rules"][0]["covers"]]),
        json!([end, null])
    );
    let edit = operate(&server, &format!("rules set {TEAM} --max-requests 2 --json"));
    assert_says(&edit.err, &["still ends"]);
    assert_eq!(edit.json()["rules"][0]["expires_at"], end);
    let rule = set(&server, &format!("{TEAM} --unset expires-at"));
    assert_eq!(json!([rule["max_requests"], rule["expires_at"]]), json!([2, null]));
}

#[test]
fn a_change_that_cannot_be_made_is_refused_with_its_cause() {
    let server = Server::start(
        "rules: [{ user_path: /team, period: month, max_requests: 5, max_cost: 5, shadow: true }]",
    );
    let before = operate(&server, "rules --json").json();
    for (line, code, cause) in [
        (format!("set {OF_ANN} --override --max-cost 9"), 1, "template"),
        (format!("set {TEAM} --max-cost unlimited"), 1, "for an override or a plan"),
        (format!("set {TEAM} --max-cost unlimited --for 1h"), 1, "for an override or a plan"),
        (format!("set {TEAM} --max-cost inf"), 1, "max_cost"),
        (format!("set {TEAM} --max-cost 9 --unset max-cost"), 1, "both set and unset"),
        (format!("set {TEAM} --unset max-cost,max-requests"), 1, "at least one cap"),
        (format!("set {TEAM} --unset period"), 2, "expected one of max-requests"),
        (format!("set {TEAM} --unset max-cost --for 1h"), 1, "cannot remove max_cost"),
        (format!("set {TEAM} --shadow=false --for 1h"), 1, "cannot remove shadow"),
        (format!("set {TEAM} --per-child --for 1h"), 1, "per_child"),
        (format!("set {TEAM} --only-model a;b"), 2, "separate names with commas"),
        (format!("delete {TEAM} --in 1h"), 1, "comes from the config"),
    ] {
        operate(&server, &format!("rules {line}")).fails(code, cause);
    }
    assert_eq!(operate(&server, "rules --json").json(), before);
}

#[tokio::test]
async fn a_script_switches_per_child_only_with_yes_or_if_nothing_is_used() {
    let server = Server::start(&format!("{EACH_CHILD}\nhistory: false"));
    set(&server, &format!("{TEAM} --per-child=false"));
    set(&server, &format!("{TEAM} --per-child"));
    spend(&server.admin, ANN, 45.0).await;
    spend(&server.admin, "/team/bob", 2.5).await;

    let amount = "$47.50 used by 2 children";
    let file = "{ user_path: /team, period: month, max_cost: 50 }";
    let by_file = |flags: &str| run(&mut command(&server, &format!("rules set -f -{flags}")), file);
    for refused in [
        operate(&server, &format!("rules set {TEAM} --per-child=false")),
        operate(&server, &format!("rules set {TEAM} --unset per-child")),
        operate(&server, &format!("rules set {TEAM} --replace --max-cost 9")),
        by_file(""),
    ] {
        assert_says(&refused.err, &[amount, "--yes"]);
        refused.fails(1, "Nothing was changed");
    }
    assert_eq!(spent(&server.admin, ANN).await, (45.0, Some(50.0)));

    assert_says(&by_file(" --yes").err, &["cleared", amount]);
    assert_eq!(spent(&server.admin, ANN).await.0, 0.0);
}

#[tokio::test]
async fn with_history_a_switch_of_per_child_loses_nothing_and_asks_nothing() {
    let server = Server::start(EACH_CHILD);
    spend(&server.admin, ANN, 45.0).await;
    spend(&server.admin, "/team/bob", 2.5).await;
    set(&server, &format!("{TEAM} --per-child=false"));
    assert_eq!(spent(&server.admin, ANN).await.0, 47.5);
}

#[tokio::test]
async fn a_script_resets_and_deletes_and_is_told_how_much_that_cleared() {
    let server = Server::start("store: memory\nhistory: false");
    set(&server, &format!("{TEAM} --max-cost 50"));
    for line in [format!("reset {TEAM}"), "reset --all".into(), format!("delete {TEAM}")] {
        spend(&server.admin, ANN, 45.0).await;
        let said = operate(&server, &format!("rules {line}")).ok();
        assert_says(&said, &["Cleared $45.00 used under user path /team per month"]);
    }
    set(&server, &format!("{TEAM} --max-cost 50"));
    spend(&server.admin, ANN, 3.0).await;
    let answer = operate(&server, &format!("rules reset {TEAM} --json")).json();
    assert_eq!(answer["cleared"]["cost"], 3.0);
}

#[tokio::test]
async fn deleting_a_rule_tells_of_its_credit_and_asks_even_if_nothing_is_used() {
    let server = Server::start("store: memory");
    set(&server, &format!("{TEAM} --per-child --max-cost 50"));
    for child in [ANN, "/team/bob"] {
        let credit = format!("rules credit {TEAM} --child {child} --cost 20 --idempotency-key a");
        operate(&server, &credit).ok();
    }
    let warning = "$40.00 of credit is kept but cannot be spent";
    if let Some(declined) = answering(&server, &format!("rules delete {TEAM}"), "\n") {
        assert_says(&declined.err, &[warning, "Go on?"]);
    }
    assert_says(&operate(&server, &format!("rules delete {TEAM}")).ok(), &[warning]);
    set(&server, &format!("{TEAM} --per-child --max-cost 50"));
    assert_eq!(server.admin.status("user_path=/team/ann").await["credit"]["cost"], 20.0);
}

#[test]
fn a_temporary_rule_in_a_file_cannot_pretend_to_enforce_a_shadow_rule() {
    let server = Server::start("store: memory");
    set(&server, &format!("{TEAM} --max-cost 50 --shadow"));
    let enforced = "user_path: /team, period: month, max_cost: 60, shadow: false";
    for file in [format!("{{ {enforced} }}"), format!("rules: [{{ {enforced} }}]")] {
        run(&mut command(&server, "rules set --file - --for 1h"), &file)
            .fails(1, "cannot be turned off by a temporary rule");
    }
    let both = format!("[{{ {enforced}, expires_at: '2090-01-01T00:00:00Z' }}, {{ {enforced} }}]");
    run(&mut command(&server, "rules set --file -"), &both).ok();
}

#[tokio::test]
async fn on_a_terminal_whatever_clears_counts_says_how_much_and_asks() {
    let server = Server::start("store: memory\nhistory: false");
    for line in [
        format!("rules reset {TEAM}"),
        format!("rules reset {TEAM} --child /team/ann"),
        "rules reset --all".into(),
        format!("rules delete {TEAM}"),
        format!("rules set {TEAM} --per-child=false"),
    ] {
        set(&server, &format!("{TEAM} --per-child --max-cost 50"));
        spend(&server.admin, ANN, 45.0).await;
        let Some(declined) = answering(&server, &line, "\n") else { return };
        assert_says(&declined.err, &["This clears $45.00 used by", "Go on?"]);
        declined.fails(1, "nothing was changed");
        assert_eq!(spent(&server.admin, ANN).await.0, 45.0, "{line}");

        answering(&server, &line, "y\n").unwrap().ok();
        set(&server, &format!("{TEAM} --per-child --max-cost 50"));
        assert_eq!(spent(&server.admin, ANN).await.0, 0.0, "{line}");
    }

    spend(&server.admin, ANN, 45.0).await;
    set(&server, &format!("{TEAM} --max-cost 60 --for 1h"));
    for line in [format!("rules delete {TEAM}"), format!("rules reset {TEAM} --yes")] {
        let unasked = answering(&server, &line, "n\n").unwrap();
        assert!(!unasked.err.contains("Go on?"), "{unasked:?}");
        unasked.ok();
    }
}

#[test]
fn an_export_has_each_raise_and_every_rule_under_it() {
    let source = Server::start(EACH_CHILD);
    set(&source, &format!("{TEAM} --max-cost 60"));
    set(&source, &format!("{TEAM} --max-cost 70 --for 1h"));
    set(&source, &format!("{OF_ANN} --override --max-cost unlimited"));
    let export = |server, flags: &str| operate(server, &format!("rules export{flags}")).ok();
    let whole = export(&source, "");
    assert_says(&whole, &["50.0", "60.0", "70.0", "unlimited"]);
    assert_says(&export(&source, " --source config"), &["50.0"]);

    let copy = Server::start("store: memory");
    run(&mut command(&copy, "rules set --file -"), &whole).ok();
    assert_eq!(export(&copy, ""), export(&source, " --source manual"));
    let from_config = Server::start(&export(&source, " --lasting"));
    assert_eq!(export(&from_config, ""), export(&copy, " --lasting"));
}

#[test]
fn an_export_is_restored_without_the_temporary_rules_that_have_ended() {
    let source = Server::start("store: memory");
    set(&source, &format!("{TEAM} --max-cost 60"));
    set(&source, &format!("{TEAM} --max-cost 70 --until 2090-01-01T00:00Z"));
    set(&source, &format!("{OF_ANN} --max-cost 5 --until 2090-01-01T00:00Z"));
    let old = operate(&source, "rules export").ok().replace("2090-", "2020-");

    let copy = Server::start("store: memory");
    run(&mut command(&copy, "rules set --file -"), &old).ok();
    let lasting = operate(&source, "rules export --lasting").ok();
    assert_eq!(operate(&copy, "rules export").ok(), lasting);
}

#[test]
fn an_export_restores_an_override_that_has_lost_its_template() {
    let source = Server::start("store: memory");
    set(&source, &format!("{TEAM} --per-child --max-cost 60"));
    set(&source, &format!("{OF_ANN} --override --max-cost unlimited --max-requests 5"));
    set(&source, &format!("{OF_ANN} --override --max-requests 7 --for 1h"));
    assert!(!operate(&source, "rules export").ok().contains("template_optional"));
    operate(&source, &format!("rules delete {TEAM} --yes")).ok();

    let whole = operate(&source, "rules export").ok();
    let copy = Server::start("store: memory");
    run(&mut command(&copy, "rules set --file -"), &whole).ok();
    assert_eq!(operate(&copy, "rules export").ok(), whole);
    let lasting = operate(&source, "rules export --lasting").ok();
    assert_eq!(operate(&Server::start(&lasting), "rules export").ok(), lasting);
}
