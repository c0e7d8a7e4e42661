use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::common::{ADMIN_TOKEN, Server, tokenweir};
use crate::shell::{python, run};

#[tokio::test]
async fn the_openapi_document_has_every_route() {
    let source = include_str!("../../src/api/route.rs");
    let variants = source.split_once("pub enum Route").unwrap().1.split_once("\n}").unwrap().0;
    let names = variants.lines().skip(1).filter_map(|line| line.trim().split(['(', ',']).next());
    let routes: BTreeSet<_> =
        names.filter(|name| name.starts_with(char::is_uppercase)).chain(["OwnUsage"]).collect();

    let document = Server::start("store: memory").admin.get("openapi.json").await.ok();
    let paths = document["paths"].as_object().unwrap().values();
    let operations = paths.flat_map(|methods| methods.as_object().unwrap().values());
    let described = operations.map(|operation| operation["operationId"].as_str().unwrap());
    assert_eq!(described.collect::<BTreeSet<_>>(), routes, "add the call to api/openapi.rs");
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
