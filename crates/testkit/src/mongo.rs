//! Running MongoDB, alone or as a replica set.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread;

use mongodb::Client;
use mongodb::bson::{Document, doc};

use crate::process::wait_until;
use crate::server::Site;

const SET_NAME: &str = "tokenweir";

fn is_replica_set(site: &Site) -> bool {
    site.ports.len() > 1
}

fn hosts(site: &Site) -> impl Iterator<Item = String> {
    site.ports.iter().map(|port| format!("127.0.0.1:{port}"))
}

pub(crate) fn command(site: &Site, port: u16) -> Command {
    let data = site.path(&format!("data{port}"));
    fs::create_dir_all(&data).expect("create the data folder");
    let mut command = Command::new(&site.program);
    command.args(["--bind_ip", "127.0.0.1", "--port", &port.to_string(), "--nounixsocket"]);
    command.args(["--quiet", "--wiredTigerCacheSizeGB", "1", "--dbpath"]).arg(data);
    if is_replica_set(site) {
        command.args(["--replSet", SET_NAME, "--oplogSize", "256"]);
        command.args(["--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0"]);
    }
    if site.password.is_some() {
        command.arg("--auth");
    }
    if site.password.is_some() && is_replica_set(site) {
        let key = site.path("members.key");
        fs::write(&key, "sharedbythemembers").expect("write the key");
        fs::set_permissions(&key, Permissions::from_mode(0o600)).expect("protect the key");
        command.arg("--keyFile").arg(key);
    }
    if let Some(files) = &site.certificates {
        command.args(["--tlsMode", "requireTLS", "--tlsAllowConnectionsWithoutCertificates"]);
        command.arg("--tlsCertificateKeyFile").arg(&files.bundle);
        command.arg("--tlsCAFile").arg(&files.authority);
    }
    command
}

pub(crate) fn initialise(site: &Site) {
    if is_replica_set(site) {
        let members: Vec<_> =
            (0..).zip(hosts(site)).map(|(id, host)| doc! { "_id": id, "host": host }).collect();
        let settings = doc! { "electionTimeoutMillis": 4000, "heartbeatIntervalMillis": 500 };
        let config = doc! { "_id": SET_NAME, "members": members, "settings": settings };
        admin(site, 0, doc! { "replSetInitiate": config }).expect("form the replica set");
    }
    if let Some(password) = site.password {
        // The first user may be created from loopback without logging in.
        let create = doc! { "createUser": "tokenweir", "pwd": password, "roles": ["root"] };
        wait_until("a primary", || primary(site).is_some());
        admin(site, primary(site).expect("a primary"), create).expect("create the user");
    }
}

/// Returns which member takes writes.
pub(crate) fn primary(site: &Site) -> Option<usize> {
    (0..site.ports.len()).find(|&member| {
        let hello = admin(site, member, doc! { "hello": 1 });
        hello.is_ok_and(|hello| hello.get_bool("isWritablePrimary").unwrap_or(false))
    })
}

/// Runs a command on one member, from a thread of its own since the caller may be in a runtime.
fn admin(site: &Site, member: usize, command: Document) -> mongodb::error::Result<Document> {
    let url = format!(
        "mongodb://127.0.0.1:{}/?directConnection=true&serverSelectionTimeoutMS={}{}",
        site.ports[member],
        if command.contains_key("hello") { 1_000 } else { 30_000 },
        tls_options(site),
    );
    let call =
        async { Client::with_uri_str(url).await?.database("admin").run_command(command).await };
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(call);
    thread::spawn(run).join().expect("the command does not panic")
}

fn tls_options(site: &Site) -> String {
    let options =
        |files: &crate::Certificates| format!("&tls=true&tlsCAFile={}", files.authority.display());
    site.certificates.as_ref().map(options).unwrap_or_default()
}

pub(crate) fn url(site: &Site, number: usize) -> String {
    let login = site.login("tokenweir").unwrap_or_default();
    let hosts = hosts(site).collect::<Vec<_>>().join(",");
    let set = if is_replica_set(site) { format!("&replicaSet={SET_NAME}") } else { String::new() };
    format!("mongodb://{login}{hosts}/test{number}?authSource=admin{set}{}", tls_options(site))
}
