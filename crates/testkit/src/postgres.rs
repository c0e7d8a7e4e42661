//! Running PostgreSQL.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::process::run;
use crate::server::Site;

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
pub(crate) fn stand_in_user() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(65_534)
}

fn tool(site: &Site, name: &str) -> Command {
    let postgres = site.program.canonicalize().expect("resolve the program");
    let mut command = Command::new(postgres.with_file_name(name));
    // The developer's own PG variables must not lead these tools to another server.
    command.env_clear().current_dir(site.folder.path());
    command.env("PGHOST", site.folder.path()).env("PGPORT", site.ports[0].to_string());
    command.env("PGUSER", "tokenweir").env("PGDATA", site.path("data"));
    if let Some(id) = stand_in_user() {
        command.uid(id).gid(id);
    }
    command
}

pub(crate) fn initialise(site: &Site) {
    fs::write(site.path("password"), site.password.unwrap_or("unused")).expect("save the password");
    let files = fs::read_dir(site.folder.path()).expect("list the folder").flatten();
    for path in files.map(|file| file.path()).chain([site.folder.path().into()]) {
        chown(path, stand_in_user(), stand_in_user()).expect("hand the files over");
    }
    let arguments = "--username=tokenweir --pwfile=password --auth=scram-sha-256 \
                     --encoding=UTF8 --locale=C --no-sync";
    run(tool(site, "initdb").args(arguments.split_whitespace()));

    let connection = if site.certificates.is_some() { "hostssl" } else { "host" };
    let method = if site.password.is_some() { "scram-sha-256" } else { "trust" };
    let local = "local all all trust\nlocal replication all trust";
    let access = format!("{local}\n{connection} all all 127.0.0.1/32 {method}\n");
    fs::write(site.path("data/pg_hba.conf"), access).expect("write the access rules");
}

pub(crate) fn command(site: &Site) -> Command {
    let mut command = tool(site, "postgres");
    command.args(["-h", "127.0.0.1", "-N", "300", "-k"]).arg(site.folder.path());
    if let Some(files) = &site.certificates {
        command.arg("--ssl=on");
        command.arg(format!("--ssl_cert_file={}", files.certificate.display()));
        command.arg(format!("--ssl_key_file={}", files.key.display()));
    }
    command
}

/// Makes a replica that gets nothing more.
pub(crate) fn make_replica(site: &Site) {
    run(tool(site, "pg_basebackup").args(["--pgdata=replica", "--checkpoint=fast", "--no-sync"]));
    fs::write(site.path("replica/standby.signal"), "").expect("mark the copy as a replica");
}

pub(crate) fn swap_in_replica(site: &Site) {
    fs::remove_dir_all(site.path("data")).expect("delete the primary");
    fs::rename(site.path("replica"), site.path("data")).expect("move the replica");
}

pub(crate) fn promote(site: &Site) {
    run(tool(site, "pg_ctl").arg("promote"));
}

pub(crate) fn is_ready(site: &Site) -> bool {
    let output = tool(site, "pg_isready").arg("--dbname=postgres").output();
    output.expect("run pg_isready").status.success()
}

pub(crate) fn create_database(site: &Site, number: usize) -> String {
    let name = format!("test{number}");
    run(tool(site, "createdb").arg(&name));
    let login = site.login("tokenweir").unwrap_or_else(|| "tokenweir@".into());
    let url = format!("postgres://{login}127.0.0.1:{}/{name}", site.ports[0]);
    match &site.certificates {
        Some(files) => {
            format!("{url}?sslmode=verify-full&sslrootcert={}", files.authority.display())
        }
        None => url,
    }
}
