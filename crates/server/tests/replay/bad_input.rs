//! What is wrong is named, with its line.

use crate::{Replay, assert_says};

const RULE: &str = "period: minute, max_tokens: 100";

fn error(log: impl AsRef<[u8]>) -> String {
    Replay::under(RULE, log).error()
}

#[test]
fn a_wrong_value_is_named_with_its_line_and_field() {
    for (field, value, cause) in [
        ("input_tokens", "-1", "whole number"),
        ("input_tokens", "1.5", "whole number"),
        ("input_tokens", "12.000", "decimals or thousands"),
        ("output_tokens", "9007199254740993", "2^53"),
        ("output_tokens", "1e99", "2^53"),
        ("duration", "NaN", "seconds"),
        ("duration", "-1s", "seconds"),
        ("duration", "1,234", "decimals or thousands"),
        ("cost", "€5", "US dollars"),
        ("lease_seconds", "0", "more than 0"),
        ("cache_read_tokens", "5", "must include"),
        ("user_path", "/a/../b", ". or .."),
        ("plan", "gold", "no rule names"),
        ("category", "search", "caller"),
    ] {
        let table = error(format!("time,{field}\n0,\n1,\"{value}\"\n"));
        assert_says(&table, &["log, line 3: ", field, cause]);
        let objects = error(format!("{{\"time\":0}}\n{{\"time\":1,\"{field}\":\"{value}\"}}\n"));
        assert_says(&objects, &["log, line 2: ", field, cause]);
    }
}

#[test]
fn a_time_that_cannot_be_trusted_is_refused() {
    for (time, cause) in [
        ("", "is missing"),
        ("yesterday", "is not a time"),
        ("2025-02-30", "is not a time"),
        ("2025-03-14 10:00 EST", "is not a time"),
        ("1969-12-31", "1970"),
        ("20250314100000", "1970"),
        ("01/02/2025 10:00", "--time-format"),
        ("14/03/25 10:00", "--time-format"),
        ("2025-03-14 10:00 (CET)", "is not a time"),
        ("10:00:00", "has no date"),
        ("1.74195E+12", "rounded"),
    ] {
        assert_says(&error(format!("time,model\n{time},m\n")), &["line 2: time", time, cause]);
    }
    assert_says(&error("time\n45730.41666667\n"), &["spreadsheet"]);
    assert_says(&error("time\n20250314\n"), &["--time-format %Y%m%d"]);
    let days = Replay::under(RULE, "time\n20250314\n").with(&["--time-format", "%Y%m%d"]);
    assert_says(&days.output("summary"), &["2025-03-14"]);
}

#[test]
fn lines_are_counted_as_an_editor_does() {
    for end in ["\n", "\r\n", "\r"] {
        let log = "\u{FEFF}Title\n\ntime,note\n0,\"two\nlines\"\n\n\nnever,\n".replace('\n', end);
        assert_says(&error(log), &["line 8: "]);
    }
    assert_says(&error(format!("time\n{}never\n", "0\n".repeat(9_000))), &["line 9002: "]);
}

#[test]
fn a_broken_row_is_not_skipped() {
    for (log, line, cause) in [
        ("time,input_tokens\n0,1,234\n", 2, "quotes"),
        ("time,model,input_tokens\n0,m\n", 2, "3 columns"),
        ("time,note\n0,\"open\n1,lost\n", 2, "never closed"),
        ("time,caller,cost\n0,total,much\n", 2, "US dollars"),
        ("{\"time\":0}\ncut short", 2, "not a JSON object"),
        ("time,cost,Cost\n0,1,2\n", 2, "second value"),
        ("{\"time\":0}\n{\"time\":", 2, "not a JSON object"),
        ("{\"time\":0}\n{\"model\":\"m\"}", 2, "time: is missing"),
        ("{\"time\":0,\"model\":[]}", 1, "a string or a number"),
        ("[\n{\"time\":0}\n]", 1, "jq -c"),
    ] {
        assert_says(&error(log), &[&format!("line {line}: "), cause]);
    }
    assert_says(&error(b"time,model\n0,caf\xE9\n"), &["line 2: ", "UTF-8"]);
    assert_says(&error(b"\x1F\x8B\x08\0\0\0"), &["unpack"]);
    assert_says(&error(format!("time,note\n0,{}", "x".repeat(17 << 20))), &["16 MiB"]);
}

#[test]
fn a_missing_column_comes_with_the_option_that_names_it() {
    assert_says(&error("Started At,Size\n0,1\n"), &["--column time=\"Started At\"", "\"Size\""]);
    assert_says(&error("time_zone,ts\n0,1\n"), &["--column time=ts"]);
    assert_says(&error("timestamp,time_ms\n0,1\n"), &["--column time="]);
    assert_says(&error("{\"ts\":0}"), &["--column time=ts"]);
    for log in ["time,size\n0,1\n", "{\"time\":0,\"size\":1}"] {
        let replay = Replay::under(RULE, log).with(&["--column", "input_tokens=Sise"]);
        assert_says(&replay.error(), &["no column \"Sise\"", "\"size\""]);
    }
}

#[test]
fn a_wrong_option_is_explained() {
    let error = |options| Replay::under(RULE, "time\n0\n").with(options).error();
    assert_says(&error(&["--set", "user_pth=/a"]), &["did you mean user_path?"]);
    assert_says(&error(&["--set", "duration=long"]), &["--set duration: \"long\""]);
    assert_says(&error(&["--set", "model=a", "--column", "model=b"]), &["twice"]);
}

#[test]
fn text_from_files_does_not_act_on_the_terminal() {
    let value = error("time\n\u{1B}[2J\n");
    let header = error("\u{1B}[2J\n1\n");
    let rule =
        Replay::under(&format!("name: \"a\u{202E}b\", {RULE}"), "time\n0\n").output("summary");
    for text in [value, header, rule] {
        assert!(text.contains("\\u{") && !text.contains(['\u{1B}', '\u{202E}']), "{text}");
    }
}

#[test]
fn a_plan_that_the_config_lacks_can_be_left_out() {
    let replay = Replay::under(RULE, "time,plan\n0,pro\n");
    assert_says(&replay.error(), &["--set plan="]);
    assert_eq!(replay.with(&["--set", "plan="]).answers(), "ok");
}

#[test]
fn a_report_of_totals_is_not_taken_for_requests() {
    for name in ["requests", "num_model_requests", "API Requests", "requestCount", "Total calls"] {
        let table = format!("time,{name}\n2025-03-14,1\n2025-03-15,\"2,000\"\n");
        assert_says(&error(&table), &["line 3: ", "2,000", "a total", "--set requests=1"]);
        assert_says(&error(format!("{{\"time\":0,\"{name}\":2000}}")), &["line 1: ", "a total"]);
        assert_eq!(Replay::under(RULE, table).with(&["--set", "requests=1"]).answers(), "ok ok");
    }
    let single = r#"{"time":0,"requests":1,"api_requests":1,"calls":[1,2],"tool_calls":3}"#;
    assert_eq!(Replay::under(RULE, single).answers(), "ok");
    let warnings = |log| Replay::under(RULE, log).print("summary").err;
    assert_says(&warnings("time\n2025-03-14\n2025-03-15\n"), &["daily or hourly totals"]);
    assert!(!warnings("time\n2025-03-14\n2025-03-15 00:01\n").contains("totals"));
}
