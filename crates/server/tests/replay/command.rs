//! The command among pipes, secrets, the manual and real traffic.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::{env, fs};

use crate::{Replay, assert_says};

const RULE: &str = "period: minute, max_requests: 1";

#[test]
fn a_log_may_come_through_a_pipe() {
    let log = "time,user_path\n5,/a\n0,/a\n";
    let replay = Replay::under(RULE, log);
    let mut command = replay.command("-");
    command.args(["--format", "jsonl"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(log.as_bytes()).unwrap();
    assert_eq!(child.wait_with_output().unwrap().stdout, replay.output("jsonl").as_bytes());
}

#[test]
fn a_reader_that_leaves_ends_it_quietly() {
    let replay = Replay::under(RULE, format!("time,user_path\n{}", "0,/a\n".repeat(20_000)));
    let mut command = replay.command("log");
    command.args(["--format", "jsonl"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn it_needs_no_secret_and_leaves_no_file() {
    let config = r#"
store: "postgres://app:${PASSWORD}@127.0.0.1:1/limits"
admin_token: "${ADMIN}"
service_token: "${SERVICE}"
providers: [{ name: local, api: openai, url: "${URL}", key: "${KEY}" }]
keys: [{ key: "${ANN}", user_path: /ann }, { key: "${BOB}", user_path: /bob }]
rules: [{ user_path: /, period: minute, max_requests: "${LIMIT:-1}" }]
"#;
    for config in [config, &format!("rules: [{{ user_path: /, {RULE} }}]")] {
        let replay = Replay::new(config, "time\n0\n0\n");
        assert_eq!(replay.answers(), "ok 61");
        assert_eq!(fs::read_dir(replay.folder.path()).unwrap().count(), 2);
    }
}

#[test]
fn a_variable_that_a_rule_needs_must_be_set() {
    for rule in [r#"max_requests: "${NEEDED}""#, r#"max_requests: 1, only_model: "${NEEDED}""#] {
        let replay = Replay::under(&format!("period: minute, {rule}"), "time\n0\n");
        assert_says(&replay.error(), &["rules[0]", "not set: NEEDED"]);
    }
}

#[test]
fn the_example_in_the_manual_prints_what_it_shows() {
    let page = include_str!("../../../../docs/replay.md");
    let block = |kind: &str| {
        let (_, rest) = page.split_once(&format!("```{kind}\n")).unwrap();
        rest.split_once("```").unwrap().0
    };
    let replay = Replay::new(block("yaml"), block("csv"));
    assert_eq!(replay.output("summary"), block("text"));
    let lines = replay.output("jsonl");
    for shown in block("jsonl").lines() {
        assert_says(&lines, &[shown.split('…').next().unwrap()]);
    }
}

/// Compares each answer with the sliding window's definition.
#[test]
fn an_hour_of_real_traffic_agrees_with_a_plain_model() {
    const MINUTE: i128 = 60_000_000_000;
    const CAP: i128 = 100_000;
    let Some(folder) = env::var_os("TOKENWEIR_TEST_DATA") else {
        return tokenweir_testkit::skip("replay of a real trace", "TOKENWEIR_TEST_DATA is not set");
    };
    let log =
        fs::read_to_string(PathBuf::from(folder).join("AzureLLMInferenceTrace_conv.csv")).unwrap();
    for holds in [true, false] {
        let mut windows = std::collections::HashMap::<i128, i128>::new();
        let model = log.lines().skip(1).map(|row| {
            let cells: Vec<_> = row.split(',').collect();
            let time = format!("{}Z", cells[0]).parse::<jiff::Timestamp>().unwrap().as_nanosecond();
            let [input, output] = [cells[1], cells[2]].map(|cell| cell.parse::<i128>().unwrap());
            let previous = windows.get(&(time / MINUTE - 1)).unwrap_or(&0);
            let faded = previous * (MINUTE - time % MINUTE) / MINUTE;
            let current = windows.entry(time / MINUTE).or_default();
            let fits = faded + *current + (if holds { input.max(1) } else { 1 }) <= CAP;
            *current += if fits { input + output } else { 0 };
            fits
        });
        let replay = Replay::under("period: minute, max_tokens: 100000", &log)
            .with(&["--column", "time=TIMESTAMP", "--column", "input_tokens=ContextTokens"])
            .with(&["--column", "output_tokens=GeneratedTokens", "--set", "user_path=/"])
            .with(if holds { &[] } else { &["--no-holds"] });
        assert!(replay.lines().iter().map(|line| line["allowed"] == true).eq(model));
    }
}
