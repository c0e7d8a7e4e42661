//! Redis with a replica that can take over: under Sentinel, or as a cluster.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::process::wait_until;
use crate::{Certificates, Process, free_port, require};

const ADMIN_PASSWORD: &str = "admin-s3cr3t";
/// How long a server is silent before it is replaced. A busy machine must not cause that.
const DOWN_AFTER_MS: u32 = 2_000;

/// Who chooses the primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// The third member is a Sentinel.
    Sentinel,
    /// The third and fourth members are primaries with one slot each, which makes a majority.
    Cluster,
}

/// Servers that demand TLS and a password. Dropping it ends their processes.
///
/// Clients log in as a user who has only the rights that the docs ask for.
#[derive(Debug)]
pub struct RedisGroup {
    topology: Topology,
    members: Vec<Member>,
    program: PathBuf,
    certificates: Certificates,
    folder: TempDir,
}

#[derive(Debug)]
struct Member {
    port: u16,
    bus_port: u16,
    process: Process,
}

impl RedisGroup {
    /// The member that has the store's keys at first.
    pub const PRIMARY: usize = 0;
    /// Its replica.
    pub const REPLICA: usize = 1;
    /// The Sentinel, or a node of the cluster that has none of the store's keys.
    pub const THIRD: usize = 2;

    /// Starts the servers, or reports a [`skip`](crate::skip) if a program is not installed.
    pub fn start(topology: Topology) -> Option<Self> {
        let suite = format!("Redis {topology:?}");
        let program = require(&suite, "redis-server")?;
        require(&suite, "openssl")?;
        let folder = TempDir::with_prefix("tokenweir-").expect("create a folder");
        let certificates = Certificates::create_for(folder.path(), "IP:127.0.0.1,DNS:localhost");
        let mut group = Self { topology, members: Vec::new(), program, certificates, folder };
        match topology {
            Topology::Sentinel => group.set_up_sentinel(),
            Topology::Cluster => group.set_up_cluster(),
        }
        Some(group)
    }

    /// The URL that leads to the store through one member. For Sentinel, that is always the third,
    /// after a host that is down.
    pub fn url_through(&self, member: usize) -> String {
        let login = "limits:s3cr3t@x/y";
        let trust = format!("ssl_ca_certs={}", self.certificates.authority.display());
        match self.topology {
            Topology::Sentinel => format!(
                "rediss+sentinel://{login}@127.0.0.1:{},127.0.0.1:{}/mymaster/3\
                 ?{trust}&sentinel_password={ADMIN_PASSWORD}",
                // Nothing listens on the bus port outside a cluster.
                self.members[Self::THIRD].bus_port,
                self.port(Self::THIRD),
            ),
            Topology::Cluster => {
                format!("rediss://{login}@127.0.0.1:{}?{trust}", self.port(member))
            }
        }
    }

    /// Where a member listens.
    pub fn port(&self, member: usize) -> u16 {
        self.members[member].port
    }

    /// A member's process, to kill or freeze.
    pub fn process(&mut self, member: usize) -> &mut Process {
        &mut self.members[member].process
    }

    /// Runs a command as the administrator, and returns the answer.
    pub fn run(&self, member: usize, words: &str) -> String {
        self.run_words(member, &words.split(' ').collect::<Vec<_>>())
    }

    /// Like [`run`](Self::run), for words that may hold spaces.
    pub fn run_words(&self, member: usize, words: &[impl AsRef<OsStr>]) -> String {
        self.try_run(member, words).unwrap_or_else(|error| panic!("Redis refused: {error}"))
    }

    /// Cuts the replica off from the primary, so that it misses all that is written from now on.
    pub fn hold_replica_back(&self) {
        self.run(Self::REPLICA, "CONFIG SET masterauth wrong");
        self.run(Self::REPLICA, "CLIENT KILL TYPE master");
    }

    /// Waits until a member's answer to a command holds `expected`.
    pub fn wait_for(&self, member: usize, words: &str, expected: &str) {
        let is_so =
            || self.try_run(member, words.split(' ')).is_ok_and(|answer| answer.contains(expected));
        wait_until(&format!("{expected:?} from {words}"), is_so);
    }

    /// Has every member present a certificate that is for `localhost` only.
    pub fn certify_only_the_name(&self) {
        self.certificates.issue_again_for("DNS:localhost");
        let Certificates { certificate, key, .. } = &self.certificates;
        let files =
            format!("tls-cert-file {} tls-key-file {}", certificate.display(), key.display());
        for member in 0..self.members.len() {
            self.run(member, &format!("CONFIG SET {files}"));
        }
    }

    fn try_run(
        &self,
        member: usize,
        words: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Result<String, String> {
        let server = self.program.canonicalize().expect("resolve the program");
        let mut command = Command::new(server.with_file_name("redis-cli"));
        command.args(["-e", "-h", "127.0.0.1", "-p", &self.port(member).to_string()]);
        command.args(["--tls", "--cacert"]).arg(&self.certificates.authority);
        command.env("REDISCLI_AUTH", ADMIN_PASSWORD).args(words);
        let output = command.output().expect("run redis-cli");
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().into();
        if output.status.success() { Ok(text) } else { Err(text) }
    }

    fn set_up_sentinel(&mut self) {
        self.add_server("+role", "");
        let primary = format!("127.0.0.1 {}", self.port(Self::PRIMARY));
        self.add_server("+role", &format!("replicaof {primary}"));
        self.wait_for(Self::REPLICA, "INFO replication", "master_link_status:up");
        let config = format!(
            "sentinel monitor mymaster {primary} 1
            sentinel auth-pass mymaster {ADMIN_PASSWORD}
            sentinel down-after-milliseconds mymaster {DOWN_AFTER_MS}
            sentinel failover-timeout mymaster 10000"
        );
        self.add(&config, &["--sentinel"]);
        self.wait_for(Self::THIRD, "SENTINEL REPLICAS mymaster", "master-link-status\nok");
    }

    fn set_up_cluster(&mut self) {
        let config = format!(
            "cluster-enabled yes
            cluster-port BUS_PORT
            cluster-node-timeout {DOWN_AFTER_MS}
            cluster-replica-validity-factor 0
            cluster-allow-replica-migration no
            tls-cluster yes"
        );
        for _ in 0..4 {
            self.add_server("+cluster|slots", &config);
        }
        self.run(Self::PRIMARY, "CLUSTER ADDSLOTSRANGE 2 16383");
        self.run(2, "CLUSTER ADDSLOTS 0");
        self.run(3, "CLUSTER ADDSLOTS 1");
        for member in 0..self.members.len() {
            self.run(member, &format!("CLUSTER SET-CONFIG-EPOCH {}", member + 1));
        }
        for (member, Member { port, bus_port, .. }) in self.members.iter().enumerate() {
            for earlier in 0..member {
                self.run(earlier, &format!("CLUSTER MEET 127.0.0.1 {port} {bus_port}"));
            }
        }
        let primary = self.run(Self::PRIMARY, "CLUSTER MYID");
        self.wait_for(Self::REPLICA, &format!("CLUSTER REPLICATE {primary}"), "OK");
        self.wait_for(Self::REPLICA, "INFO replication", "master_link_status:up");
        // A replica is listed only once it has been sent a write.
        self.wait_for(Self::PRIMARY, "SET tokenweir_{store}:first 1 PX 1", "OK");
        let replica = self.run(Self::REPLICA, "CLUSTER MYID");
        for member in 0..self.members.len() {
            self.wait_for(member, "CLUSTER INFO", "cluster_state:ok");
            self.wait_for(member, "CLUSTER SLOTS", &replica);
        }
    }

    fn add_server(&mut self, more_rights: &str, more_config: &str) {
        let config = format!(
            "user limits on >s3cr3t@x/y ~tokenweir_* +@read +@write +@scripting +@connection {more_rights}
            masterauth {ADMIN_PASSWORD}
            save \"\"
            repl-diskless-sync-delay 0
            {more_config}"
        );
        self.add(&config, &[]);
    }

    fn add(&mut self, config: &str, arguments: &[&str]) {
        let port = free_port();
        let bus_port = free_port();
        let folder = self.folder.path().join(port.to_string());
        fs::create_dir(&folder).expect("create the member's folder");
        let Certificates { authority, certificate, key, .. } = &self.certificates;
        let config = format!(
            "bind 127.0.0.1
            port 0
            tls-port {port}
            tls-ca-cert-file {authority:?}
            tls-cert-file {certificate:?}
            tls-key-file {key:?}
            tls-auth-clients no
            tls-replication yes
            requirepass {ADMIN_PASSWORD}
            {}\n",
            config.replace("BUS_PORT", &bus_port.to_string())
        );
        fs::write(folder.join("redis.conf"), config).expect("write the config");
        let log = File::create(folder.join("log")).expect("create the log");
        let mut command = Command::new(&self.program);
        command.arg("redis.conf").args(arguments).current_dir(&folder);
        command.stdout(log.try_clone().expect("share the log")).stderr(log);
        let member = self.members.len();
        self.members.push(Member { port, bus_port, process: Process::spawn(&mut command) });
        wait_until("Redis to answer", || {
            let log = || fs::read_to_string(folder.join("log")).unwrap_or_default();
            assert!(self.process(member).is_running(), "Redis ended:\n{}", log());
            self.try_run(member, ["PING"]).is_ok()
        });
    }
}
