//! Runs the scenarios of `browser.js` in headless Chromium, each against a server of its own.

use std::env;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use crate::common::{ADMIN_TOKEN, SERVICE_TOKEN, Server};

const CONFIG: &str = "
rules:
  - { user_path: /app, per_child: true, period: day, max_requests: 2, plans: { pro: { max_requests: 4 } } }
  - { user_path: /shop, period: day, max_requests: 1 }
  - { user_path: /shop, name: trial, period: day, max_tokens: 10, shadow: true }
";

fn on_path(program: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}

async fn run(scenario: &str) {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let has_playwright = package.join("../../node_modules/playwright-core").exists();
    let chromium = on_path("chromium").or_else(|| on_path("chromium-browser"));
    let (Some(node), Some(chromium), true) = (on_path("node"), chromium, has_playwright) else {
        return tokenweir_testkit::skip("dashboard", "it needs node, chromium and `npm ci`");
    };
    let server = Server::start(CONFIG);
    let output = Command::new(node)
        .arg(package.join("tests/dashboard/browser.js"))
        .arg(chromium)
        .args([scenario, &server.url(), ADMIN_TOKEN, SERVICE_TOKEN])
        .kill_on_drop(true)
        .output();
    let output = output.await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn a_new_rule_fills_and_refuses_until_it_is_raised_or_reset() {
    run("lifeOfARule").await;
}

#[tokio::test]
async fn a_refused_customer_is_explained_and_raised_for_today() {
    run("onCall").await;
}

#[tokio::test]
async fn saving_an_untouched_form_changes_no_kind_of_rule() {
    run("everyKindOfRule").await;
}

#[tokio::test]
async fn a_key_is_shown_once_and_works_until_it_is_revoked() {
    run("lifeOfAKey").await;
}

#[tokio::test]
async fn markup_and_escapes_in_subjects_show_as_text() {
    run("oddSubjects").await;
}
