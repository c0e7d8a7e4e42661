//! The life of a server, whatever its kind.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::wait_until;
use crate::{Certificates, Process, free_port, mongo, postgres, redis, require};

/// Which server to start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    /// Keeps its data across restarts, except for [`Server::restart_empty`].
    Redis,
    Mongo,
    /// Three members.
    MongoReplicaSet,
}

/// What a server demands of its clients.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Goes into URLs as it is.
    pub password: Option<&'static str>,
    /// Refuses connections without TLS.
    pub tls: bool,
}

/// What the modules for each kind need to know of a server.
#[derive(Debug)]
pub(crate) struct Site {
    pub program: PathBuf,
    pub ports: Vec<u16>,
    pub password: Option<&'static str>,
    pub certificates: Option<Certificates>,
    pub folder: TempDir,
}

impl Site {
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The part of a URL that logs in as `user`, if there is a password.
    pub(crate) fn login(&self, user: &str) -> Option<String> {
        self.password.map(|password| format!("{user}:{password}@"))
    }
}

/// A running server. Dropping it ends its processes and deletes its data.
#[derive(Debug)]
pub struct Server {
    kind: Kind,
    /// One for each port.
    processes: Vec<Process>,
    urls_given: AtomicUsize,
    site: Site,
}

impl Server {
    /// Starts a server that lets anyone in, or reports a [`skip`] if it is not installed.
    pub fn start(kind: Kind) -> Option<Self> {
        Self::start_with(kind, Options::default())
    }

    /// Like [`Server::start`], with a password or TLS.
    pub fn start_with(kind: Kind, options: Options) -> Option<Self> {
        let find = |name| require(&format!("{kind:?}"), name);
        let program = find(match kind {
            Kind::Postgres => "postgres",
            Kind::Redis => "redis-server",
            Kind::Mongo | Kind::MongoReplicaSet => "mongod",
        })?;
        if options.tls {
            find("openssl")?;
        }
        let folder = TempDir::with_prefix("tokenweir-").expect("create a folder");
        let members = if kind == Kind::MongoReplicaSet { 3 } else { 1 };
        let site = Site {
            program,
            ports: (0..members).map(|_| free_port()).collect(),
            password: options.password,
            certificates: options.tls.then(|| Certificates::create(folder.path())),
            folder,
        };
        if kind == Kind::Postgres {
            postgres::initialise(&site);
        }
        let mut server = Self { kind, processes: Vec::new(), urls_given: 0.into(), site };
        server.launch();
        if matches!(kind, Kind::Mongo | Kind::MongoReplicaSet) {
            mongo::initialise(&server.site);
        }
        server.wait_until_ready();
        Some(server)
    }

    /// Returns the URL of a new, empty database, with the password and the authority to trust.
    pub fn fresh_url(&self) -> String {
        let number = self.urls_given.fetch_add(1, Ordering::Relaxed);
        match self.kind {
            Kind::Postgres => postgres::create_database(&self.site, number),
            Kind::Redis => redis::url(&self.site, number),
            Kind::Mongo | Kind::MongoReplicaSet => mongo::url(&self.site, number),
        }
    }

    /// The authority behind the server's certificate, if it has TLS.
    pub fn authority(&self) -> Option<&Path> {
        self.site.certificates.as_ref().map(|files| &*files.authority)
    }

    /// Shuts the server down cleanly.
    pub fn stop(&mut self) {
        // On SIGTERM, PostgreSQL would wait for its clients to leave.
        self.processes.iter_mut().for_each(|process| process.stop(Signal::INT));
    }

    /// Ends the server with no warning.
    pub fn kill(&mut self) {
        self.processes.iter_mut().for_each(Process::kill);
    }

    /// Kills a replica set's primary, and waits until the others have elected one.
    pub fn kill_primary(&mut self) {
        let primary = mongo::primary(&self.site).expect("the set has a primary");
        self.processes[primary].kill();
        self.wait_until_ready();
    }

    /// Suspends the server, so that connections stay open and get no answer.
    pub fn freeze(&mut self) {
        self.processes.iter_mut().for_each(Process::freeze);
    }

    /// Lets a frozen server run again.
    pub fn thaw(&mut self) {
        self.processes.iter_mut().for_each(Process::thaw);
    }

    /// Stops the server if it is running, and starts it with its data on the same port.
    pub fn restart(&mut self) {
        self.stop();
        self.launch();
        self.wait_until_ready();
    }

    /// Kills Redis, and starts it with no data.
    pub fn restart_empty(&mut self) {
        assert_eq!(self.kind, Kind::Redis);
        self.kill();
        fs::remove_dir_all(self.site.path("data")).expect("delete the data");
        self.restart();
    }

    /// Replaces PostgreSQL by a replica, which lacks what is written while `lag` runs.
    pub fn fail_over(&mut self, lag: impl FnOnce()) {
        assert_eq!(self.kind, Kind::Postgres);
        postgres::make_replica(&self.site);
        lag();
        self.stop();
        postgres::swap_in_replica(&self.site);
        self.restart();
        postgres::promote(&self.site);
    }

    fn launch(&mut self) {
        let site = &self.site;
        let log = |port| site.path(&format!("{port}.log"));
        let spawn = |&port: &u16| {
            let mut command: Command = match self.kind {
                Kind::Postgres => postgres::command(site),
                Kind::Redis => redis::command(site),
                Kind::Mongo | Kind::MongoReplicaSet => mongo::command(site, port),
            };
            let log = File::create(log(port)).expect("create the log");
            Process::spawn(command.stdout(log.try_clone().expect("share the log")).stderr(log))
        };
        self.processes = site.ports.iter().map(spawn).collect();
        for (process, &port) in self.processes.iter_mut().zip(&site.ports) {
            wait_until("the server to listen", || {
                let log = || fs::read_to_string(log(port)).unwrap_or_default();
                assert!(process.is_running(), "{:?} ended:\n{}", self.kind, log());
                TcpStream::connect(("127.0.0.1", port)).is_ok()
            });
        }
    }

    fn wait_until_ready(&self) {
        wait_until("the server to be ready", || match self.kind {
            Kind::Postgres => postgres::is_ready(&self.site),
            Kind::Redis => redis::is_ready(&self.site),
            Kind::Mongo | Kind::MongoReplicaSet => mongo::primary(&self.site).is_some(),
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Killed, PostgreSQL would leave its shared memory behind.
        if self.kind == Kind::Postgres {
            self.processes.iter_mut().for_each(|process| process.stop(Signal::QUIT));
        }
    }
}
