use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{Client, Server, eventually, tokenweir};

fn start() -> Server {
    let folder = TempDir::new().unwrap();
    let mut command = tokenweir(folder.path());
    command.args(["demo", "--listen", "127.0.0.1:0"]);
    Server::run(command, folder)
}

/// A client with the secret that the demo prints after `mark`.
fn client(demo: &Server, mark: &str) -> Client {
    let output = demo.output();
    let secret = output.split_once(mark).unwrap().1.split(['\n', '"']).next();
    Client::new(demo.address, secret)
}

#[tokio::test]
async fn the_demo_says_what_it_is_refuses_a_customer_and_leaves_nothing_behind() {
    let mut demo = start();
    assert!(demo.output().contains("are simulated"));
    let admin = client(&demo, "#token=");
    eventually("the history shows both admitted and refused traffic", async || {
        let overview = admin.get("overview").await.ok();
        assert_eq!(overview["demo"], true);
        let has_any = |steps: &Value| steps.as_array().unwrap().iter().any(|count| count != 0);
        has_any(&overview["history"]["admitted"]) && has_any(&overview["history"]["refused"])
    })
    .await;
    eventually("the customer that it names is refused", async || {
        admin.get("refusals?search=/customers/acme").await.ok()["refusals"] != json!([])
    })
    .await;

    demo.stop();
    let files = std::fs::read_dir(demo.folder()).unwrap().map(|file| file.unwrap().file_name());
    assert_eq!(files.collect::<Vec<_>>(), ["output.log"]);
}

#[tokio::test]
async fn a_visitors_call_is_answered_and_charged() {
    let demo = start();
    let (admin, visitor) = (client(&demo, "#token="), client(&demo, "Bearer "));
    let ask = json!({"model": "sim-small", "messages": [{"role": "user", "content": "Hello"}]});
    let answer = visitor.send("POST", "/v1/chat/completions", ask.to_string()).await.ok();
    assert!(answer["choices"][0]["message"]["content"].as_str().unwrap().contains("simulated"));
    eventually("its tokens are counted", async || {
        let statuses = admin.get("status?user_path=/customers/you").await.ok()["statuses"].take();
        statuses.as_array().unwrap().iter().any(|status| {
            status["child"] == "/customers/you"
                && status["tokens_used"] == answer["usage"]["total_tokens"]
        })
    })
    .await;
}
