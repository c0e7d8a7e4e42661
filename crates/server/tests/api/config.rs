use std::fs;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;
use tokenweir::{OnStoreOutage, Tolerance, Unmatched};
use tokenweir_server::config::{Config, ConfigError};

const SECRET: &str = "sk-live-5ecret";

fn parse(text: &str) -> Result<Config, ConfigError> {
    let env = |name: &str| match name {
        "LIMIT" => Some("500".to_owned()),
        "SECRET" => Some(format!("{SECRET}\n")),
        "ODD" => Some("a\", rules: [x] # ${LIMIT}".to_owned()),
        "EMPTY" => Some(String::new()),
        _ => None,
    };
    Config::parse(text, Path::new("c.yaml"), &env)
}

#[track_caller]
fn error(text: &str) -> String {
    parse(text).expect_err(text).to_string()
}

#[test]
fn an_empty_file_is_an_error() {
    for text in ["", " \r\n\n", "\u{FEFF}", "\u{FEFF}\n# later\n", "---\n", "~"] {
        assert!(error(text).contains("the file is empty"), "{text:?}");
    }
}

#[test]
fn a_file_that_sets_nothing_gives_the_defaults() {
    for text in ["rules: []", "{}", "rules:\nkeys:\nlisten: ~\n"] {
        let config = parse(text).unwrap();
        assert_eq!(config.server.listen.as_str(), "127.0.0.1:8787");
        assert_eq!(config.server.store.expose(), "sqlite://tokenweir.db");
        assert!(config.rules.is_empty());
    }
}

#[test]
fn a_rule_means_the_same_however_it_is_saved_or_typed() {
    let spec = |text: &str| parse(text).expect(text).rules[0].spec().clone();
    let clean = spec("rules:\n  - user_path: /a\n    period: minute\n    max_tokens: 50000\n");
    for text in [
        "\u{FEFF}rules:\r\n  - user_path: /a\r\n    period: minute\r\n    max_tokens: 50_000\r\n",
        "{\n\t\"rules\": [{\"user_path\":\"\\/a\",\"period\":60,\"max_tokens\":5e4}]\n}",
        "---\nrules: [{ user_path: a/, period: Minutes, max_tokens: '50000', shadow: no }] # x\n---\n",
        "rules: [{ user_path: /a, period: 1m, max_tokens: \"${LIMIT}00\", name: }]",
        "rules: [{ user_path: \"${UNSET:-/a}\", period: \"${EMPTY:-60}\", max_tokens: 50000.0 }]",
        "rules: [{ <<: { period: minute, max_tokens: 1 }, user_path: /a, max_tokens: 50000 }]",
        "Rules:\n  - User_Path: /a\n    PERIOD: minute\n    max_tokens: 50,000\n",
        "rules: [{ user_path: /a, period: minute, max_tokens: 50 000 }]",
    ] {
        assert_eq!(spec(text), clean, "{text}");
    }
    let aliased =
        "rules: [&a { user_path: /b, period: 60, max_tokens: 50000 }, { <<: *a, user_path: /a }]";
    assert_eq!(*parse(aliased).unwrap().rules[1].spec(), clean);
    for cost in ["$1200.5", "1,200.50", "1.200,50", "1200,5"] {
        let rule = spec(&format!("rules:\n- {{ user_path: /, period: day, max_cost: '{cost}' }}"));
        assert_eq!(rule.max_cost, Some(1200.5));
    }
    let spelled_out = spec("rules: [{ user_path: \"/e\\u0301\", period: day, max_cost: 1 }]");
    assert_eq!(spelled_out.user_path.unwrap(), "/e\u{301}");
}

#[test]
fn a_file_may_be_utf_16() {
    let folder = TempDir::new().unwrap();
    let (file, text) = (folder.path().join("c.yaml"), "\u{FEFF}admin_token_file: é\r\n");
    fs::write(&file, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    assert_eq!(Config::load(&file).unwrap().server.admin_token_file, Path::new("é"));
}

#[test]
fn settings_reach_the_limiter() {
    let text = "flush_interval: 250ms\ntolerance: 0\non_store_outage: Refuse\nunmatched: refuse\n\
                max_keys: 1_000\nmax_queue: ${LIMIT}\ndrain_timeout: 1.5";
    let Config { options, server, .. } = parse(text).unwrap();
    assert_eq!(options.flush_interval, Duration::from_millis(250));
    assert_eq!(server.drain_timeout, Duration::from_millis(1500));
    let policy = options.policy;
    assert_eq!(
        (policy.tolerance, policy.max_keys, policy.max_queue),
        (Tolerance::EXACT, 1000, 500)
    );
    assert_eq!(
        (policy.on_store_outage, policy.unmatched),
        (OnStoreOutage::Refuse, Unmatched::Refuse)
    );
}

#[test]
fn a_variable_is_text_and_never_yaml() {
    let token =
        |value| parse(&format!("admin_token: {value}")).unwrap().server.admin_token.unwrap();
    assert_eq!(token("\"${ODD}\"").expose(), "a\", rules: [x] # ${LIMIT}");
    assert_eq!(token("${SECRET}").expose(), SECRET);
    assert_eq!(token("pa$$word$${LIMIT}").expose(), "pa$$word${LIMIT}");
    assert_eq!(token("007 # ${UNSET}").expose(), "007");
}

#[test]
fn a_mistake_is_reported_with_its_line_field_and_cause() {
    let rule = |rest: &str| format!("rules:\n  - user_path: /a\n    period: day\n    {rest}");
    let cases = [
        ("\nlisen: x".into(), 2, "unknown key \"lisen\"; did you mean listen?"),
        ("provider: []".into(), 1, "did you mean providers?"),
        ("listen: 8787".into(), 1, "listen: expected an address and a port"),
        ("\nstore: mysql://db".into(), 2, "store: expected memory, sqlite://"),
        ("flush_interval: soon".into(), 1, "flush_interval: expected a duration"),
        ("tolerance: 5".into(), 1, "tolerance: invalid tolerance"),
        ("unmatched: refuze".into(), 1, "use one of allow, refuse"),
        ("max_keys: 0".into(), 1, "max_keys: must be more than zero"),
        (
            "\nadmin_token: ${UNSET}".into(),
            2,
            "admin_token: the environment variable UNSET is not set",
        ),
        ("admin_token: ${EMPTY}".into(), 1, "admin_token: is empty"),
        ("admin_token: a\nservice_token: a".into(), 2, "service_token: is the same"),
        ("keys:\n  - { key: ${SECRET} }".into(), 2, "put quotes around"),
        (
            rule("max_requests: 1\n    weights:\n      /a/b: 2\n      /a/c: 0"),
            7,
            "from 1 to 1000000",
        ),
        (rule("max_requests: 1\n    weights: { /b: 2 }"), 5, "not below the rule's path"),
        (rule("max_requests: 1\n    weights: { /a/*: 2 }"), 5, "for one path"),
        ("keys:\n  - { key: k, user_path: /a, priority: high }".into(), 2, "background"),
        ("rules: []\nrules: []".into(), 2, "rules is a duplicate; it is on line 1 too"),
        ("rules: []\n---\nkeys: []".into(), 3, "one document"),
        ("rules:\n  user_path: /a".into(), 1, "rules: expected a list, not a mapping"),
        ("rules:\n\t- x".into(), 2, "not valid YAML"),
        ("store:\u{A0}memory\nrules: []".into(), 2, "no-break space"),
        ("rules: [{ max_tokens: 50,000 }]".into(), 1, "a comma ends the value"),
        ("ratelimit:\n  ai_per_min: 1".into(), 2, "did you mean ai_per_minute?"),
        (
            rule("max_reqests: 1"),
            4,
            "rules[0]: unknown key \"max_reqests\"; did you mean max_requests?",
        ),
        (rule("max_requests: -1"), 4, "rules[0].max_requests: expected a whole number"),
        (rule("max_requests: 0"), 4, "rules[0].max_requests: "),
        (rule("max_cost: €5"), 4, "rules[0].max_cost: expected a plain number"),
        (rule("Max_Tokens: 50.000"), 4, "rules[0].max_tokens: could have decimals or thousands"),
        (rule("max_cost: 1,500"), 4, "could have decimals or thousands"),
        (rule("max_cost: 1\n    Max_Cost: 2"), 2, "duplicate"),
        (rule("only_model: a, b"), 4, "only_model: write several names as a list"),
        ("rules: [{ max_cost: 1,5 }]".into(), 1, "a comma ends the value"),
        ("rules:\n- user_path: “/a”".into(), 2, "curly quotes"),
        ("rules:\n- model: gpt\u{200B}-4o".into(), 2, "invisible"),
        ("rules:\n- user_path: /e\u{301}".into(), 2, "NFD"),
        ("Our limits\nrules: []".into(), 2, "title"),
        (rule("max_cost: 1\n    time_zone: Mars/Base"), 5, "rules[0].time_zone: "),
        (rule("max_cost: 1\n    only_model: ['a*b']"), 5, "rules[0].only_model: "),
        (rule("max_cost: 1\n    plans: { pro: { max_cots: 2 } }"), 5, "plans.pro: unknown key"),
        (rule("max_cost: 1\n  - { user_path: /a, period: daily, max_cost: 2 }"), 5, "rules[1]"),
        ("prices:\n  m: { input: 1, output: -1 }".into(), 2, "`output` must be from 0"),
        ("prices:\n  m: { input: 1 }".into(), 2, "prices.m.output: is missing"),
        ("\nprices_file: absent.json".into(), 2, "prices_file: absent.json: "),
    ];
    for (text, line, cause) in cases {
        let error: String = error(&text);
        assert!(error.starts_with(&format!("c.yaml, line {line}: ")), "{text}\n{error}");
        assert!(error.contains(cause), "{text}\n{error}");
    }
}

#[test]
fn no_error_or_debug_output_shows_a_secret() {
    for template in [
        "%",
        "keys: %",
        "keys: [%]",
        "keys: { %: /a }",
        "keys: [{ %: /a }]",
        "keys: [{ %: /a, %: /b }]",
        "keys: [{ key:%, user_path: /a }]",
        "keys: [{ key: %, user_pth: /a }]",
        "keys: [{ key: %, user_path: /a }, { key: %, user_path: /b }]",
        "keys: [{ key: \"%, user_path: /a }]",
        "keys: [{ key: *% }]",
        "providers: [{ name: p, api: openai, url: 'http://p', headers: { x-api-key:% } }]",
        "admin_token: !%",
        "admin_token: \"${%\"",
        "{ admin_token=% }",
        "store: mysql://app:%@db",
        "max_keys: %",
        "rules: [{ period: \"${SECRET}\" }]",
    ] {
        let error = error(&template.replace('%', SECRET));
        assert!(!error.contains("5ecret"), "{error}");
    }
    let text = format!(
        "admin_token: {SECRET}\nstore: redis://:{SECRET}@db\nkeys: [{{ key: {SECRET}, user_path: /a }}]"
    );
    assert!(!format!("{:?}", parse(&text).unwrap()).contains("5ecret"));
}

#[test]
fn a_file_that_is_too_deep_or_too_large_is_refused() {
    assert!(error(&format!("rules: {}{}", "[".repeat(100), "]".repeat(100))).contains("nested"));
    error(&"[".repeat(1_000_000));
    let wrapping = (1..40).map(|n| format!("a{n}: &a{n} [*a{}, x]\n", n - 1));
    assert!(error(&format!("a0: &a0 x\n{}", wrapping.collect::<String>())).contains("nested"));
    let doubling = (1..60).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    assert!(error(&format!("a0: &a0 x\n{}", doubling.collect::<String>())).contains("too large"));

    let folder = TempDir::new().unwrap();
    let file = folder.path().join("huge.yaml");
    fs::File::create(&file).unwrap().set_len(65 << 20).unwrap();
    assert!(Config::load(&file).unwrap_err().to_string().contains("larger than 64 MiB"));
}

#[test]
fn a_price_file_beside_the_config_replaces_the_built_in_table() {
    let folder = TempDir::new().unwrap();
    let table = r#"[{"id": "acme", "name": "Acme", "api_pattern": "acme", "models": [
        {"id": "rocket", "match": {"equals": "rocket"}, "prices": {"input_mtok": 3, "output_mtok": 5}}
    ]}]"#;
    fs::write(folder.path().join("prices.json"), table).unwrap();
    fs::write(folder.path().join("c.yaml"), "prices_file: prices.json").unwrap();
    let config = Config::load(folder.path().join("c.yaml")).unwrap();
    let subjects = tokenweir::Subjects::default().model("acme/rocket");
    let pricer = tokenweir::pricing::Pricer::default();
    pricer.set(config.prices);
    let request = tokenweir::Request::new(subjects).tokens(1_000, 1_000);
    let estimate = tokenweir::pricing::Quote::new(&pricer, &request, Default::default()).estimate;
    assert_eq!((estimate.input_cost, estimate.max_output_cost), (Some(3_000_000), 5_000_000));
}
