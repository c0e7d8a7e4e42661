//! Running Redis.

use std::fs;
use std::process::Command;

use crate::server::Site;

pub(crate) fn command(site: &Site) -> Command {
    let data = site.path("data");
    fs::create_dir_all(&data).expect("create the data folder");
    let port = site.ports[0].to_string();
    let mut command = Command::new(&site.program);
    command.args(["--bind", "127.0.0.1", "--databases", "1024", "--dir"]).arg(data);
    command.args(["--save", "", "--appendonly", "yes", "--appendfsync", "no"]);
    if let Some(password) = site.password {
        command.args(["--requirepass", password]);
    }
    match &site.certificates {
        Some(files) => command
            .args(["--port", "0", "--tls-port", &port, "--tls-auth-clients", "no"])
            .arg("--tls-cert-file")
            .arg(&files.certificate)
            .arg("--tls-key-file")
            .arg(&files.key),
        None => command.args(["--port", &port]),
    };
    command
}

pub(crate) fn is_ready(site: &Site) -> bool {
    let log = fs::read_to_string(site.path(&format!("{}.log", site.ports[0])));
    log.is_ok_and(|log| log.contains("Ready to accept connections"))
}

pub(crate) fn url(site: &Site, number: usize) -> String {
    let place =
        format!("{}127.0.0.1:{}/{number}", site.login("").unwrap_or_default(), site.ports[0]);
    match &site.certificates {
        Some(files) => format!("rediss://{place}?ssl_ca_certs={}", files.authority.display()),
        None => format!("redis://{place}"),
    }
}
