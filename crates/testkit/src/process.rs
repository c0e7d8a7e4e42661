//! Finding, running and signalling programs.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{env, fs};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// A running program and its children. They are killed when it is dropped.
#[derive(Debug)]
pub struct Process(Child);

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}")))
    }

    /// Suspends it, so that its connections stay open and get no answer.
    pub fn freeze(&mut self) {
        if self.is_running() {
            let pid = Pid::from_child(&self.0);
            send(pid, Signal::STOP);
            // Its threads run on for a moment after the signal is sent.
            let halted = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = waitid(WaitId::Pid(pid), halted);
            self.children().into_iter().for_each(|child| send(child, Signal::STOP));
        }
    }

    /// Lets it run again.
    pub fn thaw(&mut self) {
        if self.is_running() {
            self.children().into_iter().for_each(|child| send(child, Signal::CONT));
            send(Pid::from_child(&self.0), Signal::CONT);
        }
    }

    /// Ends it with no warning.
    pub fn kill(&mut self) {
        // Frozen, it cannot start another child, and the ids of those it has stay theirs.
        self.freeze();
        let children = self.children();
        children.iter().for_each(|child| send(*child, Signal::KILL));
        let _ = self.0.kill();
        let _ = self.0.wait();
        let is_gone = |child: &Pid| status(*child).is_none_or(|(state, _)| state == "Z");
        wait_until("the children to die", || children.iter().all(is_gone));
    }

    /// Asks it to end, and waits until it has.
    pub(crate) fn stop(&mut self, signal: Signal) {
        self.thaw();
        if self.is_running() {
            send(Pid::from_child(&self.0), signal);
        }
        wait_until("the process to end", || !self.is_running());
    }

    /// Tells whether it has yet to end.
    pub fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }

    /// Each of PostgreSQL's children leads a session of its own, so no process group holds them.
    fn children(&mut self) -> Vec<Pid> {
        if !self.is_running() {
            return Vec::new();
        }
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
            .filter(|pid| status(*pid).is_some_and(|(_, parent)| parent == self.0.id()))
            .collect()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn send(pid: Pid, signal: Signal) {
    // It may have ended just now.
    let _ = kill_process(pid, signal);
}

/// Returns a process's state and its parent's id.
fn status(pid: Pid) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
}

/// Returns a free loopback port.
///
/// It lies below those that the kernel hands out, so it stays free while its server is down.
pub fn free_port() -> u16 {
    std::iter::repeat_with(|| fastrand::u16(12_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("the search has no end")
}

/// Looks on the path, where `scripts/test` installs, and where Debian keeps PostgreSQL.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache")));
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(cache.map(|cache| cache.join("tokenweir/bin")))
        .chain(debian.map(|version| version.path().join("bin")))
        .map(|folder| folder.join(name))
        .find(|program| program.is_file())
}

pub(crate) fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

pub(crate) fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_done() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(25));
    }
}
