//! Runs programs as an operator would.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::common::{ADMIN_TOKEN, Server, tokenweir};

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

pub fn run(command: &mut Command, input: &str) -> Ran {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { code: output.status.code().unwrap(), out, err }
}

/// A command of `tokenweir` that is pointed at the server, with its words split at spaces.
pub fn command(server: &Server, line: &str) -> Command {
    let mut command = tokenweir(server.folder());
    command.args(line.split(' ')).env("TOKENWEIR_URL", server.url());
    command.env("TOKENWEIR_ADMIN_TOKEN", ADMIN_TOKEN);
    command
}

pub fn operate(server: &Server, line: &str) -> Ran {
    run(&mut command(server, line), "")
}

/// The Python that has the packages of the tests, unless the suite is to be skipped.
pub fn python(suite: &str) -> Option<Command> {
    let Some(python) = std::env::var_os("TOKENWEIR_TEST_PYTHON") else {
        tokenweir_testkit::skip(suite, "TOKENWEIR_TEST_PYTHON is not set");
        return None;
    };
    let mut command = Command::new(python);
    command.env_clear().env("PYTHONUTF8", "1");
    Some(command)
}

impl Ran {
    /// The output of a command that succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) {
        assert!(self.code == code && (self.out.clone() + &self.err).contains(cause), "{self:?}");
    }
}
