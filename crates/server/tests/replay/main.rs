//! `tokenweir replay`, run as people run it.

mod admission;
mod bad_input;
mod command;
#[path = "../common/mod.rs"]
mod common;
mod files;
mod order;
mod policies;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// A config and a log, in a folder of their own.
struct Replay {
    folder: TempDir,
    options: Vec<String>,
}

/// What a run printed.
struct Printed {
    succeeded: bool,
    out: String,
    err: String,
}

impl Replay {
    fn new(config: &str, log: impl AsRef<[u8]>) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("config.yaml"), config).unwrap();
        fs::write(folder.path().join("log"), log).unwrap();
        Self { folder, options: Vec::new() }
    }

    /// With one rule on `/`, whose other fields are given.
    fn under(rule: &str, log: impl AsRef<[u8]>) -> Self {
        Self::new(&format!("rules: [{{ user_path: /, {rule} }}]"), log)
    }

    fn with(mut self, options: &[&str]) -> Self {
        self.options.extend(options.iter().map(ToString::to_string));
        self
    }

    fn command(&self, log: &str) -> Command {
        let mut command = common::tokenweir(self.folder.path());
        command.args(["replay", "--config", "config.yaml", log]).args(&self.options);
        command
    }

    fn print(&self, format: &str) -> Printed {
        let output = self.command("log").args(["--format", format]).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Printed { succeeded: output.status.success(), out, err }
    }

    #[track_caller]
    fn output(&self, format: &str) -> String {
        let printed = self.print(format);
        assert!(printed.succeeded, "{}", printed.err);
        printed.out
    }

    #[track_caller]
    fn lines(&self) -> Vec<Value> {
        self.output("jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// `ok`, the seconds after which to retry, or the code of a refusal that has none.
    #[track_caller]
    fn answers(&self) -> String {
        let answer = |line: &Value| match (line["allowed"] == true, &line["retry_after_seconds"]) {
            (true, _) => "ok".to_owned(),
            (_, Value::Null) => line["code"].as_str().unwrap().to_owned(),
            (_, seconds) => seconds.to_string(),
        };
        self.lines().iter().map(answer).collect::<Vec<_>>().join(" ")
    }

    /// The error, which both formats must end with before they print anything.
    #[track_caller]
    fn error(&self) -> String {
        let [summary, lines] = ["summary", "jsonl"].map(|format| self.print(format));
        assert!(!summary.succeeded && !lines.succeeded, "{}", summary.out);
        assert_eq!([summary.out, lines.out], ["", ""]);
        assert!(summary.err.ends_with(&lines.err), "{}{}", summary.err, lines.err);
        summary.err
    }
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}
