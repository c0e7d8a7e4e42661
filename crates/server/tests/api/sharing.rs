use serde_json::json;
use tempfile::TempDir;
use tokenweir_testkit::Kind;

use crate::common::{ADMIN_TOKEN, Server, eventually, tokenweir};

#[tokio::test]
async fn a_reservation_is_settled_once_through_whichever_instance() {
    let folder = TempDir::new().unwrap();
    let config = format!(
        "store: sqlite://{}/shared.db\nrules: [{{ user_path: /, period: month, max_tokens: 1000 }}]",
        folder.path().display()
    );
    let (first, second) = (Server::start(&config), Server::start(&config));
    let reservation =
        first.admin.post("acquire", json!({"input_tokens": 50})).await.ok()["reservation"].take();
    second.admin.post("renew", json!({"reservation": reservation})).await.ok();
    for server in [&second, &first, &second] {
        let usage = json!({"reservation": reservation, "input_tokens": 70});
        server.admin.post("settle", usage).await.ok();
    }
    for server in [&first, &second] {
        eventually("the hold has become one charge", async || {
            let status = server.admin.status("").await;
            [&status["tokens_used"], &status["tokens_held"]] == [70, 0]
        })
        .await;
    }
}

#[tokio::test]
async fn a_store_outage_is_ridden_out_or_refused_as_configured() {
    let Some(mut redis) = tokenweir_testkit::Server::start(Kind::Redis) else { return };
    let [degrading, refusing] = ["degrade", "refuse"].map(|choice| {
        let config = format!(
            "store: ${{URL}}\non_store_outage: {choice}\n\
             rules: [{{ user_path: /, period: month, max_requests: 100 }}]"
        );
        Server::start_with_env(&config, &[("URL", &redis.fresh_url())])
    });
    let readiness = async |server: &Server| server.admin.send("GET", "/readyz", "").await;

    redis.kill();
    eventually("both notice", async || {
        readiness(&degrading).await.json["status"] == "degraded"
            && readiness(&refusing).await.status == 503
    })
    .await;
    degrading.admin.post("acquire", json!({})).await.ok();
    assert_eq!(refusing.admin.post("acquire", json!({})).await.error(503)["code"], "store_outage");
    refusing.admin.send("GET", "/healthz", "").await.ok();
    degrading.admin.put_rules(json!({"model": "x", "deny": true})).await.error(503);

    let mut reset = tokenweir(degrading.folder());
    reset.args(["rules", "reset", "--user-path", "/", "--period", "month"]);
    let reset = reset.args(["--url", &degrading.url(), "--token", ADMIN_TOKEN]).output().unwrap();
    let said = String::from_utf8(reset.stderr).unwrap();
    assert_eq!(reset.status.code(), Some(4), "{said}");
    assert!(said.contains("1 request") && said.contains("once the store is back"), "{said}");
    assert_eq!(degrading.admin.status("").await["requests_used"], 0);
    assert_eq!(degrading.admin.post("reset", json!({})).await.error(503)["code"], "reset_pending");

    redis.restart();
    eventually("it is ready again", async || readiness(&refusing).await.status == 200).await;
    refusing.admin.post("acquire", json!({})).await.ok();
}
