use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::common::{ADMIN_TOKEN, Server, tokenweir};
use crate::shell::{python, run};

#[tokio::test]
async fn each_call_in_the_openapi_document_is_served_and_has_a_name_of_its_own() {
    let server = Server::start("store: memory");
    let document = server.admin.get("openapi.json").await.ok();
    let mut names = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        let path = path.replace("{id}", "0123456789abcdef");
        for (method, operation) in methods.as_object().unwrap() {
            let name = operation["operationId"].as_str().unwrap();
            assert!(!name.is_empty() && names.insert(name), "{method} {path} is named {name:?}");
            let reply = server.admin.send(&method.to_uppercase(), &path, "").await;
            assert_ne!(reply.json["error"]["code"], "unknown_route", "{name}");
            assert!(operation["responses"].get(reply.status.to_string()).is_some(), "{name}");
        }
        if path.starts_with("/api/") {
            let refusal = server.admin.send("TRACE", &path, "").await;
            let served = refusal.header("allow").unwrap().split(", ").map(str::to_lowercase);
            let described = methods.as_object().unwrap().keys().cloned();
            assert_eq!(BTreeSet::from_iter(served), BTreeSet::from_iter(described), "{path}");
        }
    }
    assert!(names.is_superset(&["Acquire", "Ready", "OwnUsage"].into()));
}

#[test]
fn generated_calls_get_the_answers_that_the_document_describes() {
    let Some(mut python) = python("schemathesis") else { return };
    // With no queue, a generated max_wait_seconds does not hold the run up.
    let server = Server::start(
        "store: memory\nmax_queue: 0\nrules:
  - { user_path: /, per_child: true, period: day, max_requests: 9, max_cost: 5 }
  - { user_path: /, period: concurrent, max_requests: 30 }",
    );
    python
        .current_dir(server.folder())
        .args(["-m", "schemathesis.cli", "run", &format!("{}/api/v1/openapi.json", server.url())])
        .args(["--header", &format!("Authorization: Bearer {ADMIN_TOKEN}")])
        .args(["--phases", "fuzzing", "--max-examples", "10", "--seed", "1", "--no-shrink"])
        .args(["--suppress-health-check", "all", "--mode", "all", "--checks"])
        .arg("not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance");
    run(&mut python, "").ok();
}

#[test]
fn the_config_schema_takes_the_examples_and_finds_mistakes() {
    let Some(mut python) = python("config schema") else { return };
    let pages = [
        include_str!("../../../../docs/configuration.md"),
        include_str!("../../../../docs/proxy.md"),
        include_str!("../../../../docs/operations.md"),
    ];
    let blocks = pages.iter().flat_map(|page| page.split("```yaml\n").skip(1));
    let mut texts: Vec<_> = blocks.filter_map(|rest| rest.split("```").next()).collect();
    texts.extend([
        include_str!("../../../../examples/engineering.yaml"),
        include_str!("../../../../examples/product.yaml"),
        "{ rules: , max_keys: '${N}', unmatched: '${U}', admin_token: 123, max_body: 1MiB }",
    ]);
    let bad = [
        "rulez: []",
        "rules: [{ user_path: /a, max_request: 1 }]",
        "rules: [{ user_path: /a, max_requests: many }]",
        "rules: [{ user_path: /a, window: fixed }]",
        "providers: [{ name: a, api: cohere, url: 'http://a' }]",
        "keys: [{ key: k }]",
    ];
    let schema = run(tokenweir(".".as_ref()).arg("schema"), "").json();
    let script = "import json, sys, yaml, jsonschema_rs
schema, texts = json.load(sys.stdin)
print(json.dumps([t for t in texts if not jsonschema_rs.is_valid(schema, yaml.safe_load(t))]))";
    texts.extend(bad);
    let input = json!([schema, texts]).to_string();
    assert_eq!(run(python.args(["-c", script]), &input).json(), Value::from_iter(bad));
}
