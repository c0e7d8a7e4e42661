//! Models that are newer than the table.

use serde_json::json;
use tokenweir_usage::{Operation, Price, Prices, Provider, Report, Usage};

use crate::meter;
use crate::prices::cost;

fn priced_as(prices: &Prices, provider: &str, model: &str, report: &Report) -> Vec<String> {
    let guesses = prices.guesses(Provider::named(provider), model, report);
    guesses.into_iter().map(|guess| guess.priced_as).collect()
}

/// A maker whose models begin with `nova`, and a reseller of one of them.
fn nova() -> Prices {
    let model =
        |id, rate| json!({"id": id, "match": {"equals": id}, "prices": {"input_mtok": rate}});
    let made = [
        model("nova-1-mini", 2),
        model("nova-2-mini-preview", 1),
        model("nova-2", 5),
        model("nova-2-mini-audio", 7),
        model("nova-2-pro", 9),
        model("nova-2-lite", 0),
    ];
    let table = json!([
        {"id": "acme", "name": "Acme", "api_pattern": "acme", "models": made,
            "model_match": {"starts_with": "nova"}},
        {"id": "shop", "name": "Shop", "api_pattern": "shop", "models": [model("acme/nova-2-pro", 11)]},
    ]);
    let mut prices = Prices::default();
    prices.load_table(&table.to_string()).unwrap();
    prices
}

#[test]
fn a_new_model_takes_the_price_of_its_dearest_relative() {
    let prices = nova();
    let report = Report::from(Usage::new(1, 0));
    for (provider, model, relative, rate) in [
        ("acme", "nova-3-mini", "nova-1-mini", 2),
        ("gateway", "Acme/Nova-3.5-mini-2027-02-01", "nova-1-mini", 2),
        ("acme", "nova-3", "nova-2", 5),
        ("acme", "nova-3-mini-vision", "nova-2-mini-audio", 7),
        ("acme", "nova-3-ultra", "nova-2-pro", 9),
        // That an old model is free says nothing of a new one.
        ("acme", "nova-3-lite", "nova-2-pro", 9),
        ("shop", "acme/nova-3-pro", "acme/nova-2-pro", 11),
    ] {
        assert_eq!(priced_as(&prices, provider, model, &report), [relative], "{model}");
        assert_eq!(cost(&prices, provider, model, report.clone()), Some(rate * 1000), "{model}");
    }
    for stranger in ["novation-3", "my-nova-3", "3", "-", "/", "nové"] {
        assert_eq!(cost(&prices, "acme", stranger, report.clone()), None, "{stranger}");
    }
}

#[test]
fn a_guess_comes_after_every_price_but_the_fallback() {
    let mut prices = nova();
    prices.set_fallback(Price::new(100.0, 0.0)).unwrap();
    prices.add_override("nova-4*", Price::new(4.0, 0.0)).unwrap();
    let plain = || Report::from(Usage::new(1, 0));
    let served = |model: &str| Report { model: Some(model.into()), ..plain() };
    for (model, report, rate, is_guess) in [
        ("nova-3", plain(), 5, true),
        ("deployment", served("nova-3"), 5, true),
        ("nova-4", plain(), 4, false),
        ("nova-3", Report { stated_cost: Some(3000), ..plain() }, 3, false),
        ("nova-3", served("nova-1-mini"), 2, false),
        ("nova-1-mini", served("nova-3"), 2, false),
        ("stranger", plain(), 100, false),
    ] {
        assert_eq!(cost(&prices, "acme", model, report.clone()), Some(rate * 1000), "{report:?}");
        assert_eq!(priced_as(&prices, "acme", model, &report).len(), usize::from(is_guess));
    }
}

#[test]
fn the_next_models_of_known_makers_cost_no_less_than_the_present_ones() {
    let prices = Prices::default();
    let report = Report::from(Usage::new(1000, 1000));
    for (provider, next, present) in [
        ("anthropic", "claude-opus-19", "claude-opus-5-6"),
        ("gateway", "claude-sonnet-19-1-20300101", "claude-sonnet-5-6"),
        ("anthropic", "claude-ballad-19", "claude-fable-5-2"),
        ("openrouter", "anthropic/claude-haiku-19.5", "anthropic/claude-haiku-4.5"),
        ("openai", "gpt-19.1-astra", "gpt-6.3-astra"),
        ("azure", "gpt-19-mini", "gpt-5.4-mini"),
        ("openai", "o19-mini", "o4-mini"),
        ("openai", "text-embedding-19-large", "text-embedding-3-large"),
        ("gemini", "gemini-19-flash", "gemini-3.8-flash"),
        ("xai", "grok-19", "grok-4.7"),
    ] {
        assert_eq!(priced_as(&prices, provider, next, &report).len(), 1, "{next}");
        let guessed = cost(&prices, provider, next, report.clone()).unwrap();
        let known = cost(&prices, provider, present, report.clone()).unwrap();
        assert!((known..=known * 10).contains(&guessed), "{next}: {guessed} for {known}");
    }
}

#[test]
fn a_name_that_only_begins_like_a_listed_one_gets_no_guess() {
    let prices = Prices::default();
    for model in ["m", "m1", "open-chat", "system-one", "text-model", "llama-70b", "my-claud"] {
        assert_eq!(cost(&prices, "gateway", model, Usage::new(1, 1)), None, "{model}");
    }
}

#[test]
fn an_image_tool_with_no_price_costs_what_an_image_model_does() {
    let prices = Prices::default();
    let images = Usage { output_image_tokens: 4000, ..Usage::new(0, 4000) };
    let listed = cost(&prices, "openai", "gpt-image-2", images).unwrap();
    for model in ["gpt-image-19", "gpt-image-19-dawn", "painter"] {
        let answer = json!({"model": "gpt-6-luna", "usage": {"input_tokens": 0, "output_tokens": 0},
            "tools": [{"type": "image_generation", "model": model}],
            "tool_usage": {"image_gen": {"input_tokens": 0, "output_tokens": 4000}}});
        let report = meter(Operation::Responses, answer.to_string());
        let guesses = prices.guesses(Provider::named("openai"), "gpt-6-luna", &report);
        assert_eq!(guesses[0].model, model);
        let guessed = cost(&prices, "openai", "gpt-6-luna", report).unwrap();
        assert!((listed..=listed * 2).contains(&guessed), "{model}: {guessed} for {listed}");
    }
}
