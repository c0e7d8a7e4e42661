//! A seeded mix of calls that end in every way, against a provider that keeps its own bill.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::common::eventually;
use crate::common::stand_in::{Script, Seen, Step, vendor};
use crate::endings::{chunk, data_events};
use crate::gateway::{ALICE, CHAT, Gateway, MESSAGES, RESPONSES, call};

const SEED: u64 = 15;
const CALLS: usize = 300;
const AT_ONCE: usize = 12;
/// Dollars for a million tokens.
const INPUT_PRICE: f64 = 2.0;
const OUTPUT_PRICE: f64 = 8.0;
const THINKING_TIME_A_TOKEN: Duration = Duration::from_micros(40);
/// What OpenAI's models take for an image of 1,024 by 1,024 pixels.
const IMAGE_TOKENS: u64 = 765;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Streamed,
    Plain,
    Background,
    LeftAtTheEnd,
    LeftMidway,
    LeftAfterHints,
    TimedOut,
    BrokenOff,
    Refused,
    ErrorInside,
}

use Kind::*;

const KINDS: [Kind; 10] = [
    Streamed,
    Plain,
    Background,
    LeftAtTheEnd,
    LeftMidway,
    LeftAfterHints,
    TimedOut,
    BrokenOff,
    Refused,
    ErrorInside,
];

/// One call, and what the provider will make of it. A word is a token.
#[derive(Debug, Clone, Copy)]
struct Plan {
    number: usize,
    kind: Kind,
    prompt_words: u64,
    has_image: bool,
    declares_bound: bool,
    hidden_tokens: u64,
    answer_words: u64,
}

fn plans() -> Vec<Plan> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let plan = |number| Plan {
        number,
        // Until some calls have finished, nothing is known of the model.
        kind: if number < AT_ONCE { Streamed } else { KINDS[random.usize(..KINDS.len())] },
        prompt_words: random.u64(200..6_000),
        has_image: random.u8(..4) == 0,
        declares_bound: random.bool(),
        hidden_tokens: random.u64(1_000..5_000),
        answer_words: random.u64(20..400),
    };
    (0..CALLS).map(plan).collect()
}

fn words(count: u64) -> String {
    "word ".repeat(count as usize)
}

/// The start of a PNG of 1,024 by 1,024 pixels.
fn image_url() -> String {
    let header = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\x04\0\0\0\x04\0\x08\x02\0\0\0\xf0\x7f\xbc\xd4";
    format!("data:image/png;base64,{}", BASE64_STANDARD.encode(header))
}

impl Plan {
    fn input_tokens(self) -> u64 {
        self.prompt_words + if self.has_image { IMAGE_TOKENS } else { 0 }
    }

    fn output_tokens(self) -> u64 {
        self.hidden_tokens + if self.kind == LeftAfterHints { 0 } else { self.answer_words }
    }

    fn cost(self) -> f64 {
        let input = self.input_tokens() as f64 * INPUT_PRICE;
        let output = self.output_tokens() as f64 * OUTPUT_PRICE;
        if matches!(self.kind, Refused | ErrorInside) { 0.0 } else { (input + output) / 1e6 }
    }

    fn request(self) -> String {
        let mut content = vec![json!({"type": "text", "text": words(self.prompt_words)})];
        if self.has_image {
            content.push(json!({"type": "image_url", "image_url": {"url": image_url()}}));
        }
        let field = if self.kind == Background { "input" } else { "messages" };
        let body = json!({
            "model": "gpt-4o",
            field: [{"role": "user", "content": content}],
            "stream": !matches!(self.kind, Plain | Background | TimedOut),
            "background": self.kind == Background,
            "max_tokens": self.declares_bound.then_some(16_000),
            "metadata": {"number": self.number},
        });
        body.to_string()
    }

    fn usage(self) -> Value {
        json!({
            "input_tokens": self.input_tokens(),
            "output_tokens": self.output_tokens(),
            "output_tokens_details": {"reasoning_tokens": self.hidden_tokens},
        })
    }

    fn answer(self) -> Script {
        let thinking = Step::Sleep(THINKING_TIME_A_TOKEN * self.hidden_tokens as u32);
        let text = words(self.answer_words) + "END";
        let stream = data_events([
            chunk(json!({"content": text}), None),
            chunk(json!({}), Some("stop")),
            json!({"choices": [], "usage": self.usage()}),
        ]);
        let error = json!({"error": {"message": "overloaded"}});
        match self.kind {
            Streamed => stream.interrupted(0, thinking),
            LeftAtTheEnd => stream
                .interrupted(2, Step::Sleep(Duration::from_millis(20)))
                .interrupted(0, thinking),
            LeftMidway => stream.interrupted(1, Step::hang()).interrupted(0, thinking),
            BrokenOff => stream.interrupted(1, Step::Break).interrupted(0, thinking),
            LeftAfterHints => {
                let usage = json!({"input_tokens": self.input_tokens(), "output_tokens": 0});
                let hint = json!({"estimated_tokens": self.hidden_tokens / 50 * 50});
                let events = vendor::events([
                    json!({"type": "message_start", "message": {"usage": usage}}),
                    json!({"type": "content_block_delta", "delta": hint}),
                ]);
                events.interrupted(2, Step::hang())
            }
            Plain => {
                let choice = json!({"message": {"content": text}, "finish_reason": "stop"});
                Script::json(200, &json!({"choices": [choice], "usage": self.usage()}))
                    .after(thinking)
            }
            TimedOut => stream.after(Step::hang()),
            Background => Script::json(
                200,
                &json!({"id": format!("resp_{}", self.number), "status": "queued"}),
            ),
            Refused => Script::json(503, &error),
            ErrorInside => data_events([error]),
        }
    }
}

/// A gateway, and the calls that its provider has taken, by number.
struct Mix {
    gateway: Gateway,
    taken: Arc<Mutex<HashMap<usize, Plan>>>,
}

impl Mix {
    async fn run(budget: f64) -> Self {
        let rule = |name: &str, path: &str| {
            format!(
                "  - {{ user_path: {path}, name: {name}, period: $LONG, max_cost: {budget} }}\n"
            )
        };
        let rules = KINDS.map(|kind| rule(&format!("{kind:?}"), &user_path(kind))).concat();
        let gateway = Gateway::start(&format!(
            "prices: {{ gpt-4o: {{ input: {INPUT_PRICE}, output: {OUTPUT_PRICE} }} }}
keys: [{{ key: {ALICE}, user_path: /team, delegate: true }}]
rules:\n{rules}{}",
            rule("budget", "/team")
        ));
        let mix = Self { gateway, taken: Arc::default() };
        let taken = mix.taken.clone();
        let all = plans();
        mix.gateway.provider.behave(move |seen: &Seen| {
            if let Some((_, number)) = seen.target.split_once("/resp_") {
                let usage = all[number.parse::<usize>().unwrap()].usage();
                return Script::json(200, &json!({"status": "completed", "usage": usage}));
            }
            let plan = all[seen.json()["metadata"]["number"].as_u64().unwrap() as usize];
            taken.lock().unwrap().insert(plan.number, plan);
            plan.answer()
        });
        stream::iter(plans()).for_each_concurrent(AT_ONCE, |plan| mix.make(plan)).await;
        mix.gateway.tokens().await;
        mix
    }

    async fn make(&self, plan: Plan) {
        let request =
            |method, path| call(method, path, ALICE).header("x-user-path", user_path(plan.kind));
        let path = match plan.kind {
            Background => RESPONSES,
            LeftAfterHints => MESSAGES,
            _ => CHAT,
        };
        let is_taken = async || self.taken.lock().unwrap().contains_key(&plan.number);
        let mut open = tokio::select! {
            open = self.gateway.open(request("POST", path), plan.request()) => open,
            () = eventually("it is sent", is_taken), if plan.kind == TimedOut => return,
        };
        match plan.kind {
            _ if open.response.status() != 200 => {}
            LeftAtTheEnd => open.read_past("stop").await,
            LeftMidway => open.read_past("END").await,
            LeftAfterHints => open.read_past("estimated_tokens").await,
            // Half are fetched by their client, and the others are left to the proxy.
            Background if plan.number.is_multiple_of(2) => {
                let place = format!("{RESPONSES}/resp_{}", plan.number);
                self.gateway.send(request("GET", &place), "").await;
            }
            _ => {
                open.finish().await;
            }
        }
    }

    fn billed(&self, is_counted: impl Fn(Kind) -> bool) -> f64 {
        let taken = self.taken.lock().unwrap();
        taken.values().filter(|plan| is_counted(plan.kind)).map(|plan| plan.cost()).sum()
    }

    async fn charged(&self, rule: &str) -> f64 {
        self.gateway.status(rule).await["cost_used"].as_f64().unwrap()
    }
}

fn user_path(kind: Kind) -> String {
    format!("/team/{kind:?}").to_lowercase()
}

#[tokio::test]
async fn every_kind_of_ending_is_charged_about_what_the_provider_bills() {
    let mix = Mix::run(1_000.0).await;
    assert_eq!(mix.taken.lock().unwrap().len(), CALLS);
    for kind in KINDS {
        let billed = mix.billed(|other| other == kind);
        let charged = mix.charged(&format!("{kind:?}")).await;
        println!("{kind:?}: charged ${charged:.3} for a bill of ${billed:.3}");
        let fair = match kind {
            LeftMidway | LeftAfterHints | TimedOut | BrokenOff => 0.7 * billed..=1.5 * billed,
            _ => billed - 1e-6..=billed + 1e-6,
        };
        assert!(fair.contains(&charged), "{kind:?}, seed {SEED}");
    }
    let ratio = mix.charged("budget").await / mix.billed(|_| true);
    println!("all: charged {ratio:.3} times the bill");
    assert!((0.9..=1.15).contains(&ratio), "seed {SEED}");
}

#[tokio::test]
async fn the_bill_passes_a_budget_by_no_more_than_one_call_and_the_tolerance() {
    const BUDGET: f64 = 4.0;
    let mix = Mix::run(BUDGET).await;
    let dearest = plans().into_iter().map(Plan::cost).fold(0.0, f64::max);
    let billed = mix.billed(|_| true);
    let charged = mix.charged("budget").await;
    println!("charged ${charged:.3} for a bill of ${billed:.3}, under a budget of ${BUDGET}");
    assert!((BUDGET - dearest..=BUDGET + dearest).contains(&charged), "seed {SEED}");
    assert!(billed <= 1.05 * BUDGET + dearest, "seed {SEED}");
}
