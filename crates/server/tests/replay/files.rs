//! Logs as people and their programs save them.

use crate::{Replay, assert_says};

const RULE: &str = "per_child: true, period: minute, max_tokens: 50000";
const CLEAN: &str = "time,user_path,input_tokens,duration
2025-03-14 10:00:00,/ann,49000,1.5
2025-03-14 10:00:01,/ann,1234,0
2025-03-14 10:00:02,/ann,1234,0
";

#[track_caller]
fn assert_clean(log: impl AsRef<[u8]>) {
    for format in ["summary", "jsonl"] {
        let printed = Replay::under(RULE, &log).print(format);
        let log = String::from_utf8_lossy(log.as_ref());
        assert_eq!(printed.err, "", "{log}");
        assert_eq!(printed.out, Replay::under(RULE, CLEAN).output(format), "{log}");
    }
}

#[test]
fn the_shape_of_a_table_makes_no_difference() {
    assert_eq!(Replay::under(RULE, CLEAN).answers(), "ok 1 59");
    let utf16 = format!("\u{FEFF}{}", CLEAN.replace(',', "\t"));
    assert_clean(utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for log in [
        format!("\u{FEFF}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace(',', ";").replace("1.5", "1,500"),
        CLEAN.replace(',', " , "),
        CLEAN.replace(",/ann", ", \"/ann\""),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', "\n\n  \n,,,\n"),
        CLEAN.replace('\n', ",\"a note,\non two lines\"\n"),
        CLEAN.replace("time,user_path,input_tokens", "TIME, User Path ,inputTokens"),
        format!("sep=,\nUsage in March\nTime,today\n\n{CLEAN}"),
        format!("{CLEAN}Total,,51468,1.5\n"),
        format!("{CLEAN},Grand total:,51468\n"),
        CLEAN.replace(",1.5\n", ",1.5\n\u{FEFF}time,user_path,input_tokens,duration\n"),
        CLEAN.replace(",0\n", ",NULL\n"),
        CLEAN.replace("time,", "Date,Time,").replace("14 10", "14,10"),
    ] {
        assert_clean(log);
    }
}

#[test]
fn neither_does_the_spelling_of_a_number() {
    for count in ["49_000", "\"49,000\"", "49\u{A0}000", "49'000", "49000.0", "4.9e4", "4.9E+04"] {
        assert_clean(CLEAN.replace("49000", count));
    }
    for seconds in ["\"1,5\"", "1500ms", "1.5 s", "00:00:01.5", "15e-1", "1.4999999999999998"] {
        assert_clean(CLEAN.replace("1.5", seconds));
    }
}

#[test]
fn nor_that_of_a_time() {
    for time in [
        "1741946400",
        "1741946400.000",
        "1741946400000",
        "1741946400000000",
        "1741946400000000000",
        "1.7419464e9",
        "2025-03-14T10:00:00Z",
        "2025-03-14T15:30+05:30",
        "2025-03-14T11:00[Europe/Paris]",
        "20250314T100000Z",
        "2025-03-14 11:00:00 +0100",
        "2025-03-14 10:00:00.000 UTC",
        "2025/03/14 10:00",
        "14.03.2025 10:00:00",
        "14/03/2025 10:00:00",
        "3/14/2025 10:00:00 AM",
        "3/14/25 10:00",
        "2025-03-14 11:00 GMT+1",
        "Fri Mar 14 10:00:00 UTC 2025",
        "14 Mar 2025 10:00:00",
        "14/Mar/2025:10:00:00 +0000",
        "\"March 14, 2025 10:00 AM\"",
        "\"Fri, 14 Mar 2025 10:00:00 GMT\"",
    ] {
        assert_clean(CLEAN.replace("2025-03-14 10:00:00", time));
    }
}

#[test]
fn json_lines_read_like_a_table() {
    assert_clean(
        r#"Usage
in March
{"time":"2025-03-14T10:00:00Z","user_path":"\/ann","input_tokens":49000,"duration":1.5}

// A comment
{"extra":{"time":[1]},"Input_Tokens":"1234","duration":null,"user_path":"/ann","time":1741946401}
{"time":1741946402000,"user_path":"/ann","input_tokens":1234.0,"status":200}"#,
    );
}

#[test]
fn options_say_where_fields_come_from() {
    let log = "When,user_path,Prompt Size,input_tokens\n01/02/2025 00:00,/a,30000,1\n01/02/2025 00:00,/b,30000,1\n";
    let replay = Replay::under(RULE, log)
        .with(&["--column", "time=when", "--column", "input_tokens=Prompt Size"])
        .with(&["--set", "user_path=/all", "--time-format", "%d/%m/%Y %H:%M"]);
    assert_eq!(replay.answers(), "ok 80");
    assert_says(&replay.output("summary"), &["from 2025-02-01 00:00:00"]);
}

#[test]
fn a_column_whose_name_says_so_holds_milliseconds() {
    for name in ["latency_ms", "latencyMs", "Latency (ms)"] {
        let log = format!("at_ms,{name}\n0,1500\n1499,0\n1500,0\n");
        let replay = Replay::under("period: concurrent, max_requests: 1", log).with(&[
            "--column",
            "time=at_ms",
            "--column",
            &format!("duration={name}"),
        ]);
        assert_eq!(replay.answers(), "ok 1 ok");
    }
}

#[test]
fn columns_that_seem_to_be_misnamed_or_missing_are_pointed_out() {
    let warnings = |log| Replay::under(RULE, log).print("summary").err;
    assert_says(
        &warnings("time,usr_path,prompt_tokens,output_token\n0,/a,1,1\n"),
        &[
            "--column user_path=usr_path",
            "input_tokens=prompt_tokens",
            "output_tokens=output_token",
        ],
    );
    assert_says(&warnings(r#"{"time":0,"who":"ann"}"#), &["no user_path", "no input_tokens"]);
    assert_says(&warnings("time\n45730\n45731\n"), &["spreadsheet"]);
    assert_says(&warnings("time,user_path\n0,/e\u{301}\n"), &["NFD"]);
    assert_says(&warnings(""), &["no requests"]);
    assert_says(&warnings("time,user_path\n"), &["no requests"]);
}

#[test]
fn a_column_that_can_only_be_the_time_needs_no_option() {
    for name in ["timestamp", "TIMESTAMP", "@timestamp", "DateTime", "Timestamp (UTC)"] {
        assert_clean(format!("Usage\n{}", CLEAN.replace("time,", &format!("{name},"))));
        let object = format!(r#"{{"{name}":"2025-03-14T10:00:00Z"}}"#);
        assert_says(&Replay::under(RULE, object).output("summary"), &["2025-03-14 10:00:00"]);
    }
    for both in ["timestamp,time\nnever,5\n", r#"{"timestamp":"never","time":5}"#] {
        assert_eq!(Replay::under(RULE, both).answers(), "ok");
    }
}

#[test]
fn relative_times_take_their_unit_from_their_name_or_an_option_and_are_doubted_without() {
    let replay = |name: &str, last: &str| {
        Replay::under("period: hour, max_requests: 9", format!("{name},model\n0,m\n{last},m\n"))
    };
    let doubt = replay("timestamp", "3540000").print("summary").err;
    assert_says(&doubt, &["41 days", "milliseconds", "59 minutes", "--time-unit ms"]);
    for (name, last, options) in [
        ("timestamp", "3540000", &["--time-unit", "ms"][..]),
        ("time", "3540000000", &["--time-unit", "us"]),
        ("timestamp_ms", "3540000", &[]),
        ("Time (ms)", "3540000", &[]),
        ("timeNs", "3540000000000", &[]),
        ("offset_us", "3540000000", &["--column", "time=offset_us"]),
        ("time", "3540", &[]),
    ] {
        let printed = replay(name, last).with(options).print("summary");
        assert_says(&printed.out, &["00:59:00"]);
        assert_eq!(printed.err, "", "{name}");
    }
    assert_eq!(replay("time", "3540000").with(&["--time-unit", "s"]).print("summary").err, "");
}

#[test]
fn a_total_is_suggested_as_the_input_only_if_nothing_splits_it() {
    let warnings =
        |names: &str| Replay::under(RULE, format!("time,{names}\n0,1,1,2\n")).print("summary").err;
    for (input, output) in [
        ("Request tokens", "Response tokens"),
        ("input_length", "output_length"),
        ("tokens_in", "tokens_out"),
        ("usage.prompt_tokens", "usage.completion_tokens"),
    ] {
        let hints = warnings(&format!("{input},{output},Total tokens")).replace('"', "");
        assert_says(
            &hints,
            &[&format!("input_tokens={input}"), &format!("output_tokens={output}")],
        );
    }
    assert!(!warnings("x,output_tokens,total_tokens").contains("=total_tokens"));
    assert_says(&warnings("x,y,total_tokens"), &["input_tokens=total_tokens"]);
}
