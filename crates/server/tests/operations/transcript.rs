//! Types the commands of a page into one shell, and compares what they print with the page.
//!
//! A command follows `$ `, and goes on over lines that begin with two spaces. In its output, `…`
//! stands for any text, and spacing does not matter. If no output is shown, it has only to succeed.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokenweir_testkit::{find_program, free_port};

use crate::common::PATIENCE;
use crate::manual::{blocks, root};

const ADDRESSES: [&str; 3] = ["127.0.0.1:8787", "127.0.0.1:8788", "127.0.0.1:8000"];
/// These change nothing, so they are repeated until what they wait for has happened.
const LOOKS: [&str; 5] = [
    "tokenweir status",
    "tokenweir waiting",
    "tokenweir explain",
    "tokenweir rules list",
    "tokenweir replay",
];

/// Follows the `console` blocks of `page` in a folder that has the examples, on free ports.
pub fn follow(page: &str) {
    if let Some(missing) = ["bash", "curl"].into_iter().find(|it| find_program(it).is_none()) {
        return tokenweir_testkit::skip("the manual", &format!("{missing} is not installed"));
    }
    let moves = ADDRESSES.map(|shown| (shown, format!("127.0.0.1:{}", free_port())));
    let moved = |text: &str| moves.iter().fold(text.to_owned(), |it, (a, b)| it.replace(a, b));
    let mut shell = Shell::start(&moves[0].1);
    let examples = shell.folder.path().join("examples");
    fs::create_dir(&examples).unwrap();
    for file in fs::read_dir(root().join("examples")).unwrap().map(Result::unwrap) {
        if file.path().is_file() {
            let text = fs::read_to_string(file.path()).unwrap();
            fs::write(examples.join(file.file_name()), moved(&text)).unwrap();
        }
    }

    let transcript = moved(&format!("\n{}", blocks(page, "console").concat()));
    assert!(transcript.contains("\n$ "));
    for step in transcript.split("\n$ ").skip(1) {
        let lines: Vec<_> = step.lines().collect();
        let continued = lines[1..].iter().take_while(|line| line.starts_with("  ")).count();
        let (command, shown) = lines.split_at(1 + continued);
        shell.expect(&command.join("\n"), &shown.join("\n"));
    }
}

/// It is killed with all its jobs when it is dropped.
struct Shell {
    bash: Child,
    folder: TempDir,
    commands_run: usize,
}

impl Shell {
    fn start(listen: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let programs = Path::new(env!("CARGO_BIN_EXE_tokenweir")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.env_clear().env("PATH", path).env("TOKENWEIR_LISTEN", listen);
        bash.env("TMPDIR", folder.path()).current_dir(folder.path());
        let bash = bash.process_group(0).stdin(Stdio::piped()).spawn().unwrap();
        Self { bash, folder, commands_run: 0 }
    }

    fn expect(&mut self, command: &str, shown: &str) {
        let deadline = Instant::now() + PATIENCE;
        let is_look = LOOKS.iter().any(|look| command.starts_with(look));
        self.send(command);
        loop {
            thread::sleep(Duration::from_millis(20));
            // The code is read first, so that the output of a command that has ended is whole.
            let (code, printed) = (self.read("code"), self.read("out"));
            let has_ended = code.ends_with('\n');
            let is_right = if shown.is_empty() { code == "0\n" } else { agrees(shown, &printed) };
            if has_ended && is_right {
                return;
            }
            let may_change = !has_ended || is_look || command.ends_with('&');
            assert!(
                may_change && Instant::now() < deadline,
                "$ {command}\n{printed}\nThe exit code is {code:?}, and the page shows:\n{shown}"
            );
            if has_ended && is_look {
                self.send(command);
            }
        }
    }

    fn send(&mut self, command: &str) {
        self.commands_run += 1;
        let file = format!("\"$TMPDIR\"/{}", self.commands_run);
        let line = format!("{{ {command}\n}} </dev/null >{file}.out 2>&1; echo $? >{file}.code\n");
        self.bash.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// What the latest command has left so far.
    fn read(&self, kind: &str) -> String {
        let file = self.folder.path().join(format!("{}.{kind}", self.commands_run));
        fs::read_to_string(file).unwrap_or_default()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.bash), Signal::KILL);
        let _ = self.bash.wait();
    }
}

fn agrees(shown: &str, printed: &str) -> bool {
    // The marks at both ends tie the first and last pieces to them.
    let [shown, printed] = [shown, printed]
        .map(|text| format!("\0{}\0", Vec::from_iter(text.split_whitespace()).join(" ")));
    let mut pieces = shown.split('…');
    pieces.try_fold(&*printed, |rest, piece| Some(rest.split_once(piece)?.1)).is_some()
}

#[test]
fn shown_output_may_differ_only_in_spacing_and_at_an_ellipsis() {
    assert!(agrees("used  3 in …\nleft 7", "used 3 in 5m 2s\nleft 7\n"));
    for printed in ["used 4 in 5m left 7", "used 3 in 5m left 70", "not used 3 in 5m left 7", ""] {
        assert!(!agrees("used 3 in … left 7", printed), "{printed}");
    }
}
