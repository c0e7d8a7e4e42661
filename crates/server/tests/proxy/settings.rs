//! A wrong setting of the proxy is named with its line.

use std::path::Path;

use tokenweir_server::config::Config;

const PROVIDERS: &str = "providers:
  - { name: a, api: openai, url: 'http://a' }
  - { name: b, api: gemini, url: 'http://b' }
";

#[test]
fn each_mistake_is_refused_with_its_line_and_cause_and_no_secret() {
    for (fourth_line, cause) in [
        ("  - { name: A, api: openai, url: 'http://c' }", "earlier provider"),
        ("  - { name: c/d, api: openai, url: 'http://c' }", "slash"),
        ("  - { name: c, api: cohere, url: 'http://c' }", "openai, anthropic, gemini"),
        ("  - { name: c, api: openai, url: c.example/v1 }", "http://"),
        ("  - { name: c, api: openai, url: 'http://me:hush@c' }", "password"),
        ("  - { name: c, api: openai, url: 'http://c:99999' }", "port"),
        ("  - { name: c, api: openai, url: 'http://c', key: hush–hush }", "ASCII"),
        ("  - { name: c, api: openai, url: 'http://c', unmetered: [files] }", "/v1/files"),
        ("routes: { r: [a/m, c/m] }", "not one of the providers"),
        ("routes: { r: [a/m, b/m] }", "different APIs"),
        ("routes: { r: [m] }", "PROVIDER/MODEL"),
        ("routes: { r: [] }", "no targets"),
        ("routes: { r: { a/m: 0 } }", "1 or more"),
        ("routes: { 'g*t': [a/m] }", "only at its end"),
        ("routes: { 'g**': [a/m] }", "only at its end"),
        ("routes: { 'g*': [a/*-mini] }", "only at its end"),
        ("routes: { g: [a/g*] }", "must end in * too"),
        ("routes: { 'g*': ['*/g'] }", "not one of the providers"),
        ("routes: { r: [a/m], R: [a/n] }", "twice"),
        ("keys: [{ key: hush, user_path: /a }, { key: hush, user_path: /b }]", "earlier key"),
        ("keys: [{ key: hush, user_path: /a/../b }]", "segment"),
        ("trusted_proxies: [10.0.0.0/33]", "range"),
        ("max_body: 1GiB", "max_body_memory"),
        ("timeouts: { client: 0 }", "more than zero"),
    ] {
        let text = format!("{PROVIDERS}{fourth_line}\n");
        let error = Config::parse(&text, Path::new("t.yaml"), &|_| None).unwrap_err().to_string();
        assert!(error.contains("line 4") && error.contains(cause), "{fourth_line}: {error}");
        assert!(!error.contains("hush"), "{error}");
    }
}
