//! Running PgBouncer in front of PostgreSQL.

use std::fs::{self, File, Permissions};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use tempfile::TempDir;

use crate::postgres::stand_in_user;
use crate::process::wait_until;
use crate::{Process, free_port, require};

/// A pooler in transaction mode, with its other settings at their defaults.
#[derive(Debug)]
pub struct PgBouncer {
    /// Leads through the pooler to the database.
    pub url: String,
    _process: Process,
    _folder: TempDir,
}

impl PgBouncer {
    /// Takes the URL of a [`Server`](crate::Server) that has no password and no TLS.
    pub fn start(database_url: &str) -> Option<Self> {
        let program = require("PgBouncer", "pgbouncer")?;
        let (_, place) = database_url.rsplit_once(':').expect("the URL has a port");
        let (server_port, database) = place.split_once('/').expect("the URL has a database");
        let port = free_port();
        let config = format!(
            "[databases]\n{database} = host=127.0.0.1 port={server_port} user=tokenweir\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\npool_mode = transaction\n"
        );
        let folder = TempDir::with_prefix("tokenweir-").expect("create a folder");
        fs::set_permissions(folder.path(), Permissions::from_mode(0o755)).expect("open the folder");
        fs::write(folder.path().join("pgbouncer.ini"), config).expect("write the config");
        let log = folder.path().join("log");
        let mut command = Command::new(program);
        command.arg("pgbouncer.ini").current_dir(folder.path());
        command.stderr(File::create(&log).expect("create the log"));
        if let Some(id) = stand_in_user() {
            command.uid(id).gid(id);
        }
        let mut process = Process::spawn(&mut command);
        wait_until("PgBouncer to listen", || {
            assert!(process.is_running(), "{}", fs::read_to_string(&log).unwrap_or_default());
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        let url = format!("postgres://tokenweir@127.0.0.1:{port}/{database}");
        Some(Self { url, _process: process, _folder: folder })
    }
}
