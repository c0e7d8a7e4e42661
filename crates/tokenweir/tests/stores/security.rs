//! Passwords and TLS.

use std::path::Path;

use tempfile::TempDir;
use tokenweir_testkit::{Certificates, Kind, Options, Server};

use crate::support::*;

const PASSWORD: &str = "s3cr3t@x/y?z#w:v";

pub async fn assert_refused(url: &str, cause: &str) {
    let error = refusal(url).await;
    let shown = format!("{error} {error:?}").to_lowercase();
    assert!(shown.contains(cause) && !shown.contains("s3cr3t"), "{shown}");
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Returns the server and a URL that works, for the checks that only one kind needs.
async fn checks_password_and_certificate(kind: Kind) -> Option<(Server, String)> {
    let server = Server::start_with(kind, Options { password: Some(PASSWORD), tls: true })?;
    let url = server.fresh_url();
    let store = open(&url).await;
    fill(&store).await;
    assert!(!format!("{store:?}").contains("s3cr3t"));
    assert_filled(&open(&url.replace(PASSWORD, "s3cr3t%40x%2Fy%3Fz%23w%3Av")).await).await;

    let folder = TempDir::new().unwrap();
    let stranger = Certificates::create(folder.path());
    let trusting = |path| url.replace(text(server.authority().unwrap()), path);
    let (wrong_authority, no_file) = (trusting(text(&stranger.authority)), trusting("/no/ca.crt"));
    let wrong_password = url.replace(PASSWORD, "s3cr3t/not@this");
    let wrong_name = url.replace("127.0.0.1", "localhost");
    tokio::join!(
        assert_refused(
            &wrong_password,
            if kind == Kind::Redis { "password" } else { "authentication" }
        ),
        assert_refused(&wrong_authority, "invalid peer certificate"),
        assert_refused(&wrong_name, "not valid for name"),
        assert_refused(&no_file, "no such file"),
    );
    Some((server, url))
}

#[tokio::test]
async fn mongo_checks_password_and_certificate() {
    checks_password_and_certificate(Kind::Mongo).await;
}

#[tokio::test]
async fn redis_checks_password_and_certificate() {
    let Some((_server, url)) = checks_password_and_certificate(Kind::Redis).await else { return };
    assert_filled(&open(&url.replace("rediss:", "valkeys:")).await).await;
    assert_refused(&url.replace(&format!(":{PASSWORD}@"), ""), "auth").await;
    assert_refused(url.rsplit_once('?').unwrap().0, "invalid peer certificate").await;
    assert_refused(&url.replace("rediss:", "redis:"), "rediss://").await;
}

#[tokio::test]
async fn postgres_follows_libpqs_ssl_modes() {
    let Some((server, url)) = checks_password_and_certificate(Kind::Postgres).await else { return };
    let base = url.rsplit_once('?').unwrap().0.replace("127.0.0.1", "localhost");
    let folder = TempDir::new().unwrap();
    let stranger = Certificates::create(folder.path());
    let (ours, theirs) = (text(server.authority().unwrap()), text(&stranger.authority));

    for options in ["", "sslmode=require", &format!("sslmode=verify-ca&sslrootcert={ours}")] {
        assert_filled(&open(&format!("{base}?{options}")).await).await;
    }
    for (options, cause) in [
        ("sslmode=disable", "no encryption"),
        ("sslmode=verify-full", "invalid peer certificate"),
        ("sslrootcert=system", "invalid peer certificate"),
        (&format!("sslmode=require&sslrootcert={theirs}"), "invalid peer certificate"),
        (&format!("sslmode=verify-ca&sslrootcert={theirs}"), "invalid peer certificate"),
    ] {
        assert_refused(&format!("{base}?{options}"), cause).await;
    }
}

#[tokio::test]
async fn postgres_does_not_fall_back_when_tls_is_required() {
    let Some(server) = Server::start(Kind::Postgres) else { return };
    assert_refused(&format!("{}?sslmode=require", server.fresh_url()), "not support tls").await;
}

#[tokio::test]
async fn postgres_may_present_the_trusted_certificate_itself() {
    let options = Options { password: None, tls: true };
    let Some(mut server) = Server::start_with(Kind::Postgres, options) else { return };
    let url = server.fresh_url();
    let authority = server.authority().unwrap().to_owned();
    for extension in ["crt", "key"] {
        let contents = std::fs::read(authority.with_extension(extension)).unwrap();
        std::fs::write(authority.with_file_name("server").with_extension(extension), contents)
            .unwrap();
    }
    server.restart();
    assert_refused(&url, "not valid for name").await;
    let url = url.replace("verify-full", "verify-ca");
    fill(&open(&url).await).await;

    let folder = TempDir::new().unwrap();
    let stranger = Certificates::create(folder.path());
    let url = url.replace(text(&authority), text(&stranger.authority));
    assert_refused(&url, "invalid peer certificate").await;
}

#[tokio::test]
async fn postgres_may_have_the_version_1_certificates_that_its_manual_makes() {
    let options = Options { password: None, tls: true };
    let Some(mut server) = Server::start_with(Kind::Postgres, options) else { return };
    let url = server.fresh_url();
    let (base, _) = url.split_once('?').unwrap();
    let authority = server.authority().unwrap().to_owned();
    let file = |name| authority.with_file_name(name);
    Certificates::issue_version_1(&authority, "server");
    Certificates::issue_version_1(&authority, "tokenweir");
    let configure = |server: &mut Server, settings: &str| {
        std::fs::write(file("data/postgresql.auto.conf"), settings).unwrap();
        server.restart();
    };

    for version in ["TLSv1.2", "TLSv1.3"] {
        configure(&mut server, &format!("ssl_max_protocol_version = '{version}'"));
        for mode in ["", "?sslmode=prefer", "?sslmode=require"] {
            open(&format!("{base}{mode}")).await.survey().await.unwrap();
        }
        assert_refused(&url, "x.509 v1").await;
    }

    let access = "local all all trust\nhostssl all all 127.0.0.1/32 cert\n";
    std::fs::write(file("data/pg_hba.conf"), access).unwrap();
    configure(&mut server, &format!("ssl_ca_file = '{}'", text(&authority)));
    let certificate = file("tokenweir.crt");
    let with_key =
        |key| format!("{base}?sslcert={}&sslkey={}", text(&certificate), text(&file(key)));
    fill(&open(&with_key("tokenweir.key")).await).await;
    assert_refused(&with_key("server.key"), "not the key of sslcert").await;
    assert_refused(base, "client certificate").await;
}
