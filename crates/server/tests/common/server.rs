//! The real binary, in a folder of its own.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Client, PATIENCE};

pub const ADMIN_TOKEN: &str = "admin-token-for-tests";
pub const SERVICE_TOKEN: &str = "service-token-for-tests";

/// The binary, to run in `folder` with none of the developer's own settings.
pub fn tokenweir(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tokenweir"));
    command.current_dir(folder).env_clear();
    command
}

/// A test writes `""` for a config with no settings, but a file must not be empty.
pub fn or_defaults(config: &str) -> &str {
    if config.is_empty() { "{}" } else { config }
}

/// A running `tokenweir serve`, which is killed when it is dropped.
#[derive(Debug)]
pub struct Server {
    pub address: SocketAddr,
    /// Calls the API with the admin token.
    pub admin: Client,
    command: Command,
    child: Child,
    folder: TempDir,
}

impl Server {
    /// Serves a config on a free port, with both tokens set. The store is SQLite by default.
    pub fn start(config: &str) -> Self {
        Self::start_with_env(config, &[])
    }

    pub fn start_with_env(config: &str, env: &[(&str, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("config.yaml"), or_defaults(config)).unwrap();
        Self::serve(folder, &["--config", "config.yaml"], env)
    }

    /// Serves a store with no config file.
    pub fn start_without_config(store: &str) -> Self {
        Self::serve(TempDir::new().unwrap(), &["--store", store], &[])
    }

    fn serve(folder: TempDir, args: &[&str], env: &[(&str, &str)]) -> Self {
        let mut command = tokenweir(folder.path());
        command
            .args(["serve", "--listen", "127.0.0.1:0"])
            .args(args)
            .env("TOKENWEIR_ADMIN_TOKEN", ADMIN_TOKEN)
            .env("TOKENWEIR_SERVICE_TOKEN", SERVICE_TOKEN)
            .envs(env.iter().copied());
        Self::run(command, folder)
    }

    /// Runs any command that starts a server in `folder`.
    pub fn run(mut command: Command, folder: TempDir) -> Self {
        let (child, address) = launch(&mut command, folder.path());
        Self { address, admin: Client::new(address, Some(ADMIN_TOKEN)), command, child, folder }
    }

    /// Starts it again once it has ended, in the same folder and on another port.
    pub fn start_again(&mut self) {
        self.wait();
        (self.child, self.address) = launch(&mut self.command, self.folder.path());
        self.admin = Client::new(self.address, Some(ADMIN_TOKEN));
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// All that it has written to standard output and standard error since it last started.
    pub fn output(&self) -> String {
        output(self.folder())
    }

    /// The most bytes that have been resident so far, on a system that tells.
    pub fn peak_memory(&self) -> Option<usize> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).ok()?;
        let kibibytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
        Some(kibibytes.parse::<usize>().ok()? << 10)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM, and expects a clean exit.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait().success(), "{}", self.output());
    }

    /// Ends it with no warning.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn wait(&mut self) -> ExitStatus {
        poll(|| self.child.try_wait().unwrap()).expect("the server should have ended")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("The server wrote:\n{}", self.output());
        }
    }
}

fn launch(command: &mut Command, folder: &Path) -> (Child, SocketAddr) {
    let log = File::create(folder.join("output.log")).unwrap();
    let mut child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    let address =
        || output(folder).split_once("listening on http://")?.1.split_once('\n')?.0.parse().ok();
    poll(|| (address().is_some() || child.try_wait().unwrap().is_some()).then_some(()));
    let Some(address) = address() else {
        let _ = child.kill();
        panic!("the server did not start ({:?}):\n{}", child.wait(), output(folder));
    };
    (child, address)
}

fn output(folder: &Path) -> String {
    String::from_utf8_lossy(&fs::read(folder.join("output.log")).unwrap()).into_owned()
}

fn poll<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match look() {
            None if Instant::now() < deadline => sleep(Duration::from_millis(5)),
            seen => return seen,
        }
    }
}
