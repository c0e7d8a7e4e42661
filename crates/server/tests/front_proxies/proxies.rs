//! Real front proxies, on the configs of the docs with only their ports changed.

use std::fs;
use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use tokenweir_testkit::{Process, find_program, free_port, skip};

use crate::common::stand_in::{Script, StandIn};
use crate::common::{Server, eventually};
use crate::{get, read};

/// A front proxy that has counted one request, between its clients and a stand-in for the app.
struct Front {
    address: SocketAddr,
    server: Server,
    _proxy: Process,
    _app: StandIn,
}

/// Runs a proxy in a folder that has the example. `{port}` in an argument is the one to listen on.
async fn start(
    program: &str,
    example: &str,
    arguments: &[&str],
    edit: impl Fn(String) -> String,
) -> Option<Front> {
    let Some(path) = find_program(program) else {
        skip(program, "it is not installed");
        return None;
    };
    let server = Server::start(&read("examples/forward-auth/tokenweir.yaml"));
    let app = StandIn::start();
    app.always(Script::json(200, &serde_json::json!({"from": "app"})));

    let (port, folder) = (free_port().to_string(), server.folder());
    let config = edit(read(&format!("examples/forward-auth/{example}")))
        .replace(":8080", &format!(":{port}"))
        .replace("127.0.0.1:8787", &server.address.to_string())
        .replace("127.0.0.1:3000", app.url.trim_start_matches("http://"));
    fs::write(folder.join(example), config).unwrap();
    fs::write(folder.join("main.conf"), NGINX_MAIN).unwrap();
    let mut command = Command::new(path);
    command.args(arguments.iter().map(|argument| argument.replace("{port}", &port)));
    command.current_dir(folder).env_clear().env("HOME", folder);
    // Beside the server's own output, which a failure shows.
    let log = fs::File::options().append(true).open(folder.join("output.log")).unwrap();
    let proxy = Process::spawn(command.stdout(log.try_clone().unwrap()).stderr(log));

    let front: SocketAddr = format!("127.0.0.1:{port}").parse().unwrap();
    eventually("the proxy passes requests on", async || {
        TcpStream::connect(front).is_ok() && get(9, front, "/", &[]).await.status == 200
    })
    .await;
    Some(Front { address: front, server, _proxy: proxy, _app: app })
}

async fn limits_each_address(program: &str, example: &str, arguments: &[&str]) {
    let Some(front) = start(program, example, arguments, |config| config).await else { return };

    // The first client has the address of the trusted proxy, and is not believed either.
    for client in [1, 2] {
        for attempt in 0..5 {
            let forged = format!("203.0.113.{attempt}");
            let path = format!("/page?caller={forged}&category=api");
            let headers = [("x-forwarded-for", &*forged), ("x-real-ip", &forged)];
            let reply = get(client, front.address, &path, &headers).await;
            if attempt < 3 {
                assert_eq!(reply.ok()["from"], "app");
            } else {
                assert_eq!(reply.status, 429);
                let wait: u64 = reply.header("retry-after").unwrap().parse().unwrap();
                assert!((1..=20).contains(&wait), "{wait}");
            }
        }
    }

    front.server.admin.put_rules(serde_json::json!({"category": "site", "deny": true})).await.ok();
    assert_eq!(get(3, front.address, "/", &[]).await.status, 403);
}

const NGINX_ARGUMENTS: [&str; 6] = ["-p", ".", "-e", "stderr", "-c", "main.conf"];
const NGINX_MAIN: &str = "daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
  uwsgi_temp_path temp; scgi_temp_path temp;
  include nginx.conf;
}";

#[tokio::test]
async fn nginx_gives_429_and_believes_no_forged_address() {
    limits_each_address("nginx", "nginx.conf", &NGINX_ARGUMENTS).await;
}

#[tokio::test]
async fn nginx_counts_a_request_once_through_a_fallback() {
    let app = "proxy_pass http://127.0.0.1:3000;";
    let edit = |config: String| config.replace(app, "root .; try_files $uri /main.conf;");
    let Some(front) = start("nginx", "nginx.conf", &NGINX_ARGUMENTS, edit).await else { return };
    for status in [200, 200, 200, 429] {
        assert_eq!(get(2, front.address, "/missing", &[]).await.status, status);
    }
}

#[tokio::test]
async fn nginx_passes_an_upload_that_its_location_allows() {
    let check = "auth_request /_tokenweir;";
    let edit =
        |config: String| config.replace(check, &format!("{check} client_max_body_size 20m;"));
    let Some(front) = start("nginx", "nginx.conf", &NGINX_ARGUMENTS, edit).await else { return };
    let upload = tokio::task::spawn_blocking(move || {
        let mut stream = TcpStream::connect(front.address).unwrap();
        let body = "0".repeat(2 << 20);
        write!(stream, "POST / HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len()).unwrap();
        std::io::read_to_string(stream).unwrap()
    });
    let answer = upload.await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
}

#[tokio::test]
async fn caddy_gives_429_and_believes_no_forged_address() {
    limits_each_address("caddy", "Caddyfile", &["run", "--config", "Caddyfile"]).await;
}

#[tokio::test]
async fn traefik_gives_429_and_believes_no_forged_address() {
    let arguments = [
        "--entrypoints.web.address=127.0.0.1:{port}",
        "--providers.file.filename=traefik-routes.yaml",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
    ];
    limits_each_address("traefik", "traefik-routes.yaml", &arguments).await;
}

#[test]
fn the_docs_show_the_configs_that_are_tested() {
    let page = read("docs/integrations.md");
    for file in ["tokenweir.yaml", "nginx.conf", "Caddyfile", "traefik-routes.yaml"] {
        assert!(page.contains(&read(&format!("examples/forward-auth/{file}"))), "{file}");
    }
    assert!(page.contains(&read("examples/envoy/tokenweir.yaml")));
}
