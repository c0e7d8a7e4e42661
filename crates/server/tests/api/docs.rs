use crate::timed::Timed;

pub const README: &str = include_str!("../../../../README.md");
const API: &str = include_str!("../../../../docs/api.md");

pub fn examples<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    let examples: Vec<_> = blocks.filter_map(|block| block.strip_prefix(language)).collect();
    assert!(!examples.is_empty());
    examples
}

/// Each example is a request line, perhaps headers and a body, and the answer's status after an arrow.
#[tokio::test]
async fn the_api_examples_answer_as_shown() {
    let api = Timed::start("").await;
    let mut reservation = String::new();
    for example in examples(API, "http") {
        let (request, answer) = example.trim().split_once("\n→ ").unwrap();
        let (head, body) = request.split_at(request.find('{').unwrap_or(request.len()));
        let mut lines = head.lines();
        let (method, path) = lines.next().unwrap().split_once(' ').unwrap();
        let headers: Vec<_> = lines.map(|line| line.split_once(": ").unwrap()).collect();
        let reply = api.send_with(method, path, &headers, body.replace('…', &reservation)).await;
        assert_eq!(reply.status.to_string(), answer[..3], "{example}\n{reply:?}");
        let shown = match &answer[3..] {
            "" => serde_json::Value::Null,
            body => serde_json::from_str(body).unwrap(),
        };
        assert!(agrees(&shown, &reply.json), "{example}\n{}", reply.json);
        if let Some(issued) = reply.json["reservation"].as_str() {
            issued.clone_into(&mut reservation);
        }
    }
}

/// An example may leave fields out, and write `"…"` for any value.
fn agrees(shown: &serde_json::Value, real: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Object};
    match (shown, real) {
        (Object(shown), Object(real)) => {
            shown.iter().all(|(name, value)| real.get(name).is_some_and(|real| agrees(value, real)))
        }
        (Array(shown), Array(real)) => {
            shown.len() == real.len() && shown.iter().zip(real).all(|(a, b)| agrees(a, b))
        }
        _ => shown == "…" || shown == real,
    }
}
