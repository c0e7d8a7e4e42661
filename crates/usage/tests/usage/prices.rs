use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};
use tokenweir_usage::{
    Meter, Operation, Price, PriceError, PriceTable, Prices, Provider, Report, Usage,
};

use crate::{inspect, meter};

/// 1 January 2027.
pub fn new_year() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_798_761_600)
}

pub fn cost(
    prices: &Prices,
    provider: &str,
    model: &str,
    report: impl Into<Report>,
) -> Option<u64> {
    prices.cost(Provider::named(provider), model, &report.into(), new_year()).ok()
}

/// A table whose rates, in dollars a million tokens, are microdollars a token.
fn acme() -> Prices {
    let model = |id, prices| json!({"id": id, "match": {"starts_with": id}, "prices": prices});
    let mut big = model(
        "big",
        json!({"input_mtok": {"base": 2, "tiers": [{"start": 1000, "price": 4}]}, "output_mtok": 10, "cache_read_mtok": 1,
            "cache_write_mtok": 3, "cache_write_1h_mtok": 5, "web_searches_kcount": 10}),
    );
    big["price_variants"] =
        json!([{"when": {"service_tier": "flex"}, "prices": {"output_mtok": 5}}]);
    let models = [big, model("small", json!({"input_mtok": 1, "output_mtok": 1}))];
    let table = json!([{"id": "acme", "name": "Acme", "api_pattern": "https://acme\\.example", "models": models}]);
    let mut prices = Prices::default();
    prices.load_table(&table.to_string()).unwrap();
    prices
}

fn cached() -> Usage {
    Usage {
        cache_read_tokens: 40,
        cache_write_tokens: 30,
        cache_write_1h_tokens: 10,
        ..Usage::new(100, 10)
    }
}

#[test]
fn the_table_prices_what_was_served() {
    let plain = || Report::from(Usage::new(100, 10));
    let prices = acme();
    for (report, microdollars) in [
        (plain(), 300),
        (Usage::new(2000, 0).into(), 8000),
        (cached().into(), 60 + 40 + 60 + 50 + 100),
        (Usage { web_searches: 2, ..Usage::new(100, 10) }.into(), 20_300),
        (Usage { cache_read_tokens: 999, ..Usage::new(100, 10) }.into(), 300),
        (Report { service_tier: Some("flex".into()), ..plain() }, 250),
        (Report { speed: Some("fast".into()), ..plain() }, 600),
        (Report { model: Some("small-2".into()), ..plain() }, 110),
        (Report { model: Some("unlisted".into()), ..plain() }, 300),
        (Report { delegated: vec![("small".into(), Usage::new(50, 0))], ..plain() }, 250),
    ] {
        assert_eq!(
            cost(&prices, "acme", "big", report.clone()),
            Some(microdollars * 1000),
            "{report:?}"
        );
    }
    let by_url = Provider { name: "main", url: "https://acme.example/v1" };
    assert_eq!(prices.cost(by_url, "BIG", &plain(), new_year()), Ok(300_000));
}

#[test]
fn the_closest_override_wins_over_the_table() {
    let mut prices = acme();
    assert_eq!(cost(&prices, "acme", "big", Usage::new(1, 0)), Some(2000));
    for (name, input) in
        [("b*", 10.0), ("big-*", 20.0), ("Big-1", 30.0), ("local/big-1", 40.0), ("org/model", 50.0)]
    {
        prices.add_override(name, Price::new(input, 0.0)).unwrap();
    }
    for (provider, model, input) in [
        ("acme", "big", 10),
        ("acme", "big-2", 20),
        ("acme", "BIG-1", 30),
        ("Local", "big-1", 40),
        ("local", "org/model", 50),
    ] {
        let report = Report { model: Some("small".into()), ..Usage::new(1, 0).into() };
        assert_eq!(cost(&prices, provider, model, report), Some(input * 1000), "{model}");
    }
}

#[test]
fn overrides_price_the_cache_round_up_and_saturate() {
    let mut prices = acme();
    prices
        .add_override(
            "a",
            Price { cache_read: Some(0.1), cache_write: Some(3.0), ..Price::new(2.0, 10.0) },
        )
        .unwrap();
    prices.add_override("tiny", Price::new(0.000_01, 0.0)).unwrap();
    assert_eq!(cost(&prices, "", "a", cached()), Some((60 + 4 + 90 + 100) * 1000));
    assert_eq!(cost(&prices, "", "a", Usage::new(u64::MAX, u64::MAX)), Some(u64::MAX));
    assert_eq!(cost(&prices, "", "tiny", Usage::new(1, 0)), Some(1));
}

#[test]
fn a_model_with_no_price_is_never_free() {
    let mut prices = Prices::default();
    let report = Usage::new(1, 1).into();
    for model in ["my-own", "gemma-3", ""] {
        let error = prices.cost(Provider::named("local"), model, &report, new_year()).unwrap_err();
        assert!(error.to_string().contains("fallback_price"));
    }
    prices.set_fallback(Price::new(1.0, 2.0)).unwrap();
    assert_eq!(cost(&prices, "local", "my-own", Usage::new(1, 1)), Some(3000));
}

#[test]
fn known_models_are_priced_at_an_unknown_provider() {
    let prices = Prices::default();
    let usage = Usage { audio_seconds: 60, ..Usage::new(1000, 0) };
    for (maker, model) in [
        ("openai", "gpt-4o"),
        ("openai", "text-embedding-3-small"),
        ("openai", "whisper-1"),
        ("anthropic", "claude-sonnet-4-5"),
    ] {
        let expected = cost(&prices, maker, model, usage);
        assert!(expected > Some(0));
        assert_eq!(cost(&prices, "gateway", model, usage), expected, "{model}");
        assert_eq!(
            cost(&prices, "gateway", &format!("{maker}/{model}"), usage),
            expected,
            "{model}"
        );
    }
}

#[test]
fn fast_mode_takes_the_models_own_premium() {
    let (prices, usage) = (Prices::default(), Usage::new(1000, 100));
    let fast = Report { speed: Some("fast".into()), ..usage.into() };
    let standard = cost(&prices, "anthropic", "claude-opus-4-6", usage).unwrap();
    assert_eq!(cost(&prices, "anthropic", "claude-opus-4-6", fast), Some(standard * 6));
}

#[test]
fn a_price_is_checked_as_it_is_parsed() {
    let parse = |price| serde_json::from_value::<Price>(price).map_err(|error| error.to_string());
    assert_eq!(parse(json!(Price::new(0.2, 3.0))), Ok(Price::new(0.2, 3.0)));
    assert!(
        parse(json!({"input": 1, "output": 1, "cache_read": -1}))
            .unwrap_err()
            .contains("cache_read")
    );
    assert!(parse(json!({"input": 1})).unwrap_err().contains("output"));
}

#[test]
fn wrong_prices_names_and_tables_are_refused() {
    let (mut prices, price) = (acme(), Price::new(1.0, 1.0));
    assert_eq!(prices.add_override("a", Price::new(-1.0, 1.0)), Err(PriceError::Amount("input")));
    assert_eq!(prices.set_fallback(Price::new(1.0, f64::NAN)), Err(PriceError::Amount("output")));
    assert_eq!(prices.add_override("a*b", price), Err(PriceError::Name("a*b".into())));
    prices.add_override("a", price).unwrap();
    assert_eq!(prices.add_override("A", price), Err(PriceError::Repeated("A".into())));
    let negative = json!([{"id": "a", "name": "A", "api_pattern": "a",
        "models": [{"id": "m", "match": {"equals": "m"}, "prices": {"input_mtok": -1}}]}]);
    for table in ["{", "", "{}", "[]", r#"{"providers":[]}"#, "<html>", &negative.to_string()] {
        assert!(matches!(prices.load_table(table), Err(PriceError::Table(_))), "{table}");
    }
    assert_eq!(cost(&prices, "acme", "big", Usage::new(1, 0)), Some(2000));
}

#[test]
fn the_ultrafast_tier_costs_no_less_than_priority() {
    let at = |tier: &str| {
        let report = Report { service_tier: Some(tier.into()), ..Usage::new(1000, 1000).into() };
        cost(&Prices::default(), "openai", "gpt-5", report).unwrap()
    };
    assert!(at("ultrafast") >= at("priority") && at("priority") > at("default"));
}

#[test]
fn flat_rates_give_what_the_table_gives_for_every_listed_model() {
    let prices = Prices::default();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut models = 0;
    let mut flat_models = 0;
    let table: Value = serde_json::from_str(include_str!("../../data/prices.json")).unwrap();
    for listed in table["providers"].as_array().unwrap() {
        let provider = Provider::named(listed["id"].as_str().unwrap());
        // The resellers' long lists repeat the makers' prices.
        for model in listed["models"].as_array().unwrap().iter().take(40) {
            let model = model["id"].as_str().unwrap();
            let tier = rng.choice([None, None, Some("flex"), Some("priority")]).unwrap();
            let period = new_year()..=new_year() + Duration::from_secs(899);
            models += usize::from(prices.has_price(provider, model));
            let Some(flat) = prices.flat_price(provider, model, None, tier, period) else {
                continue;
            };
            flat_models += 1;
            for longest in [10_000, 30_000, 300_000, 3_000_000] {
                // Whole thousands keep the sum off a half nano-dollar, where floats round either way.
                let mut thousands = |most: u64| rng.u64(..=most / 1000) * 1000;
                let mut usage = Usage::new(thousands(longest), thousands(longest));
                usage.cache_read_tokens = thousands(usage.input_tokens);
                usage.cache_write_tokens = thousands(usage.input_tokens - usage.cache_read_tokens);
                usage.cache_write_1h_tokens = thousands(usage.cache_write_tokens);
                usage.reasoning_tokens = thousands(usage.output_tokens);
                let report = Report { service_tier: tier.map(Into::into), ..usage.into() };
                let slow = prices.cost(provider, model, &report, new_year()).ok();
                let fast = flat.cost(&usage);
                assert!(fast == slow || fast.is_none() && longest > 10_000, "{model}: {report:?}");
            }
        }
    }
    assert!(flat_models * 100 > models * 95, "{flat_models} of {models}");
}

#[test]
fn flat_rates_leave_to_the_table_what_they_cannot_price() {
    let dated = json!([{"prices": {"input_mtok": 1}},
        {"constraint": {"start_date": "2027-01-01"}, "prices": {"input_mtok": 2}}]);
    let models = json!([{"id": "dated", "match": {"equals": "dated"}, "prices": dated}]);
    let table = json!([{"id": "acme", "name": "Acme", "api_pattern": "acme", "models": models}]);
    let mut changing = Prices::default();
    changing.load_table(&table.to_string()).unwrap();
    let flat = |prices: &Prices, model, start: SystemTime| {
        let period = start..=start + Duration::from_secs(60);
        prices.flat_price(Provider::named("acme"), model, None, None, period)
    };
    assert!(flat(&changing, "dated", new_year() - Duration::from_secs(30)).is_none());
    assert_eq!(flat(&changing, "dated", new_year()).unwrap().cost(&Usage::new(1, 0)), Some(2000));

    let big = flat(&acme(), "big", new_year()).unwrap();
    assert_eq!(big.cost(&cached()), Some(310_000));
    assert_eq!(big.cost(&Usage::new(1001, 0)), None);
    assert_eq!(big.cost(&Usage { web_searches: 1, ..cached() }), None);
    assert_eq!(big.cost(&Usage { cache_read_tokens: 999, ..cached() }), None);
}

#[test]
fn a_table_may_wrap_its_providers_and_leaves_your_prices() {
    let table = json!({"units": {}, "providers": [{"id": "a", "name": "A", "api_pattern": "a",
        "models": [{"id": "m", "match": {"equals": "m"}, "prices": {"input_mtok": 3}}]}]});
    let mut prices = Prices::default();
    prices.add_override("own", Price::new(5.0, 0.0)).unwrap();
    assert_eq!(cost(&prices, "a", "m", Usage::new(1, 0)), None);
    let prices = prices.with_table(PriceTable::from_json(&table.to_string()).unwrap());
    assert_eq!(cost(&prices, "a", "m", Usage::new(1, 0)), Some(3000));
    assert_eq!(cost(&prices, "a", "own", Usage::new(1, 0)), Some(5000));
}

#[test]
fn a_table_with_a_rate_that_cannot_be_meant_is_refused_and_a_new_rate_is_not() {
    let read = |prices: Value| {
        let model = json!({"id": "m", "match": {"equals": "m"}, "prices": prices});
        let table = json!([{"id": "a", "name": "A", "api_pattern": "a", "models": [model]}]);
        PriceTable::from_json(&table.to_string()).map_err(|error| error.to_string())
    };
    for (prices, cause) in [
        (json!({"input_mtok": 1, "ouput_mtok": 2}), "did you mean output_mtok?"),
        (json!({"Input_MTok": 1, "output_mtok": 2}), "did you mean input_mtok?"),
        (json!({"input": 1, "output": 2}), "the model \"m\" has the unknown rate"),
        (json!({"input_cost_per_token": 1e-6}), "no model has the rate input_mtok"),
        (json!({"input_mtok": 1e12}), "which is over 1000000"),
        (json!([{"prices": {"input_mtok": {"base": 1e12, "tiers": []}}}]), "which is over"),
    ] {
        let error = read(prices).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    assert!(read(json!({"input_mtok": 1, "output_hologram_mtok": 2})).is_ok());
    let damaged = PriceTable::from_json("[\n{\"id\": }]").unwrap_err().to_string();
    assert!(damaged.contains("line 2"), "{damaged}");
}

#[test]
fn the_built_in_table_has_a_date() {
    let table: Value = serde_json::from_str(include_str!("../../data/prices.json")).unwrap();
    assert_eq!(table["date"], PriceTable::built_in_date());
}

#[test]
fn the_default_models_of_coding_agents_are_listed() {
    let prices = Prices::default();
    let report = Report::from(Usage::new(1000, 1000));
    for (maker, model) in [
        ("anthropic", "claude-opus-5-6"),
        ("anthropic", "claude-sonnet-5-6"),
        ("anthropic", "claude-haiku-5-5"),
        ("openai", "gpt-6.3-astra"),
        ("gemini", "gemini-2.5-pro"),
        ("gemini", "gemini-3.1-pro-preview-customtools"),
        ("gemini", "gemini-3.5-flash"),
        ("gemini", "gemini-3.5-flash-lite"),
        ("gemini", "gemini-3.8-flash"),
    ] {
        for provider in [maker, "gateway"] {
            assert!(cost(&prices, provider, model, report.clone()) > Some(0), "{model}");
            assert_eq!(prices.guesses(Provider::named(provider), model, &report), []);
        }
    }
}

#[test]
fn a_model_on_your_own_machines_takes_no_clouds_price() {
    let prices = Prices::default();
    let price = |provider, model| cost(&prices, provider, model, Usage::new(1000, 1000));
    for (provider, model) in [
        ("local", "deepseek-r1:8b"),
        ("local", "deepseek-r1"),
        ("my-LM-Studio", "mistral-nemo"),
        ("vllm-2", "openai/gpt-oss-120b"),
        ("local-openai", "gpt-oss-20b"),
        ("box", "deepseek-r1:8b-q4_K_M"),
        ("box", "mistral-next:latest"),
        ("", "deepseek-r1-distill.gguf"),
    ] {
        assert_eq!(price(provider, model), None, "{provider} {model}");
    }
    assert!(price("gateway", "deepseek-r1") > Some(0));
    assert!(price("localization", "deepseek-r1") > Some(0));
    // Nobody runs this one at home, so the server must be a gateway.
    assert_eq!(price("local", "gpt-4o"), price("openai", "gpt-4o"));
}

#[test]
fn speech_costs_its_list_price_in_any_script() {
    let prices = Prices::default();
    for spoken in ["hello you ", "1234567890", "你好世界你好世界你好", "Привет мир"]
    {
        let body = json!({"model": "tts-1", "input": spoken.repeat(100), "instructions": "slowly"});
        let request = inspect("/v1/audio/speech", body.to_string()).unwrap();
        let mut meter = Meter::new(Operation::Speech, request.input_estimate, "audio/mpeg");
        meter.set_input_characters(request.input_characters);
        meter.feed(&[0; 1000]);
        // A thousand characters, at $15 a million.
        assert_eq!(cost(&prices, "openai", "tts-1", meter.report()), Some(15_000_000), "{spoken}");
    }
    assert_eq!(cost(&prices, "openai", "tts-1", Usage::new(250, 0)), Some(15_000_000));
}

#[test]
fn tokens_cost_a_tenth_more_in_the_us_alone() {
    let prices = acme();
    let price = |geo, speed| {
        let usage = json!({"input_tokens": 100, "output_tokens": 10, "inference_geo": geo,
            "speed": speed, "server_tool_use": {"web_search_requests": 1}});
        let report = meter(Operation::Messages, json!({"usage": usage}).to_string());
        cost(&prices, "acme", "big", report).unwrap() / 1000
    };
    assert_eq!(price("global", "standard"), 10_000 + 300);
    assert_eq!(price("us", "standard"), 10_000 + 330);
    assert_eq!(price("us", "fast"), 10_000 + 660);
}

#[test]
fn fast_mode_costs_what_the_table_lists_for_it() {
    let fast = json!([{"when": {"speed": "fast"}, "prices": {"input_mtok": 3}}]);
    let model = json!({"id": "m", "match": {"equals": "m"}, "prices": {"input_mtok": 2},
        "price_variants": fast});
    let table = json!([{"id": "a", "name": "A", "api_pattern": "a", "models": [model]}]);
    let mut prices = Prices::default();
    prices.load_table(&table.to_string()).unwrap();
    let report = Report { speed: Some("fast".into()), ..Usage::new(1, 0).into() };
    assert_eq!(cost(&prices, "a", "m", report), Some(3000));
}

#[test]
fn a_model_is_free_only_if_every_rate_is_zero() {
    let mut prices = Prices::default();
    prices.add_override("house", Price::new(0.0, 0.0)).unwrap();
    prices
        .add_override("cached", Price { cache_write: Some(1.0), ..Price::new(0.0, 0.0) })
        .unwrap();
    for (provider, model, is_free) in [
        ("", "house", true),
        ("google", "gemma-3", true),
        ("mistral", "mistral-nemo:free", true),
        ("", "cached", false),
        ("", "stranger", false),
        ("gateway", "gemma-3", false),
        ("openai", "tts-1", false),
        ("openai", "whisper-1", false),
        ("mistral", "mistral-ocr-latest", false),
        ("openrouter", "google/lyria-3-pro-preview", false),
    ] {
        assert_eq!(prices.is_free(Provider::named(provider), model), is_free, "{model}");
    }
}
