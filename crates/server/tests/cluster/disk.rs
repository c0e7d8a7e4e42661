//! A SQLite file that cannot be written. A limit on the size of files stands for a full disk.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Output};

use rustix::process::{Pid, Resource, Rlimit, Signal, geteuid, prlimit};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{ADMIN_TOKEN, Server, eventually};
use crate::fleet::{acquire, pass_midnight, shows};

/// With the signal ignored, a write past the limit fails as on a full disk.
const SURVIVE: &str = "trap '' XFSZ";

/// Serves the store in `folder` after a line of shell. Root gives up its right to write anywhere.
fn serve(folder: &Path, prelude: &str) -> Command {
    let as_anyone = if geteuid().is_root() { "setpriv --bounding-set -dac_override" } else { "" };
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("{prelude}; exec {as_anyone} \"$0\" serve --listen 127.0.0.1:0"));
    command.arg(env!("CARGO_BIN_EXE_tokenweir")).current_dir(folder).env_clear();
    command.env("TOKENWEIR_ADMIN_TOKEN", ADMIN_TOKEN);
    command
}

/// Expects `serve` to end by itself.
fn failed_start(folder: &Path, prelude: &str) -> Output {
    serve(folder, &format!("ulimit -c 0; {prelude}")).output().unwrap()
}

fn assert_refused(folder: &Path, prelude: &str, cause: &str) {
    let error = String::from_utf8(failed_start(folder, prelude).stderr).unwrap();
    assert!(error.contains("cannot open the store") && error.contains(cause), "{error}");
}

fn rule(path: &str) -> Value {
    json!({ "user_path": path, "period": "day", "max_requests": 100 })
}

async fn start_with_a_rule() -> Server {
    pass_midnight();
    let folder = TempDir::new().unwrap();
    let server = Server::run(serve(folder.path(), &format!("{SURVIVE}; echo $$ > pid")), folder);
    server.admin.put_rules(rule("/kept")).await.ok();
    server
}

/// Its log is a file too.
fn limit_files(server: &Server, bytes: Option<u64>) {
    let pid = fs::read_to_string(server.folder().join("pid")).unwrap().trim().parse().unwrap();
    prlimit(Pid::from_raw(pid), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap();
}

async fn subjects(server: &Server) -> Vec<String> {
    let rules = server.admin.get("rules").await.ok()["rules"].take();
    rules.as_array().unwrap().iter().map(|rule| rule["subject"].as_str().unwrap().into()).collect()
}

async fn becomes(server: &Server, status: &str) {
    let is_so = async || server.admin.send("GET", "/readyz", "").await.json["status"] == status;
    eventually(status, is_so).await;
}

#[tokio::test]
async fn a_full_disk_refuses_edits_keeps_counting_and_is_recovered_from() {
    let mut server = start_with_a_rule().await;
    limit_files(&server, Some(0));
    let refused = server.admin.put_rules(rule("/refused")).await;
    assert!(refused.error(503)["message"].as_str().unwrap().contains("disk may be full"));
    becomes(&server, "degraded").await;
    for _ in 0..7 {
        acquire(&server.admin, json!({ "user_path": "/kept" })).await.unwrap();
    }

    limit_files(&server, None);
    eventually("it has recovered", async || server.output().contains("recovered:")).await;
    server.admin.put_rules(rule("/later")).await.ok();
    server.kill();
    server.start_again();
    assert_eq!(subjects(&server).await, ["/kept", "/later"]);
    shows(&server.admin, "/kept", "requests_used", 7).await;
}

#[tokio::test]
async fn an_edit_that_half_fits_on_the_disk_leaves_no_trace() {
    let mut server = start_with_a_rule().await;
    let written = fs::metadata(server.folder().join("tokenweir.db-wal")).unwrap().len();
    limit_files(&server, Some(written + 100_000));
    let rules: Vec<_> = (0..1_000).map(|number| rule(&format!("/many/{number}"))).collect();
    server.admin.put_rules(rules.into()).await.error(503);
    server.kill();

    assert_refused(server.folder(), &format!("{SURVIVE}; ulimit -f 0"), "disk may be full");
    server.start_again();
    assert_eq!(subjects(&server).await, ["/kept"]);
}

#[tokio::test]
async fn a_stop_that_cannot_save_says_so() {
    let mut server = start_with_a_rule().await;
    // The log still fits.
    limit_files(&server, Some(16_384));
    acquire(&server.admin, json!({ "user_path": "/kept" })).await.unwrap();
    server.signal(Signal::TERM);
    eventually("it is stopping", async || server.output().contains("stopping;")).await;
    server.signal(Signal::TERM);
    assert!(!server.wait().success());
    assert!(server.output().contains("cannot save the last counts"), "{}", server.output());
}

#[tokio::test]
async fn a_death_at_any_write_of_the_first_migration_leaves_a_store_that_opens() {
    // In blocks of 512 bytes: through the journal, the first page, the WAL's index and the WAL.
    for blocks in [0, 1, 2, 8, 32, 65, 80, 96] {
        let folder = TempDir::new().unwrap();
        let ended = failed_start(folder.path(), &format!("ulimit -f {blocks}"));
        assert_eq!(ended.status.signal(), Some(Signal::XFSZ.as_raw()), "{blocks}: {ended:?}");
        let server = Server::run(serve(folder.path(), ":"), folder);
        server.admin.put_rules(rule("/kept")).await.ok();
    }
}

#[tokio::test]
async fn a_read_only_file_or_folder_is_refused_and_left_as_it_is() {
    let mut server = start_with_a_rule().await;
    server.stop();
    let file = server.folder().join("tokenweir.db");
    let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
    for (path, cause) in [(&*file, "is read-only"), (server.folder(), "must be writable")] {
        let before = fs::read(&file).unwrap();
        set_mode(path, 0o500).unwrap();
        assert_refused(server.folder(), ":", cause);
        set_mode(path, 0o700).unwrap();
        assert!(fs::read(&file).unwrap() == before);
    }
    server.start_again();
    assert_eq!(subjects(&server).await, ["/kept"]);
}
