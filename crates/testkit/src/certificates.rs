//! A throwaway certificate authority.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::run;

/// PEM files for a server at `127.0.0.1`. The name `localhost` does not match them.
#[derive(Debug)]
pub struct Certificates {
    /// The authority that clients should trust.
    pub authority: PathBuf,
    /// The server's certificate.
    pub certificate: PathBuf,
    /// The server's key.
    pub key: PathBuf,
    /// The server's certificate and key in one file.
    pub bundle: PathBuf,
}

impl Certificates {
    /// Writes a new authority and a certificate from it into `folder`, using `openssl`.
    pub fn create(folder: &Path) -> Self {
        Self::create_for(folder, "IP:127.0.0.1")
    }

    /// Takes the server's alternative names, as `openssl` writes them.
    pub(crate) fn create_for(folder: &Path, names: &str) -> Self {
        openssl(folder, &format!("{} -x509 -days 2 -out authority.crt", request("authority")));
        let [authority, certificate, key, bundle] =
            ["authority.crt", "server.crt", "server.key", "server.pem"]
                .map(|name| folder.join(name));
        let files = Self { authority, certificate, key, bundle };
        files.issue_again_for(names);
        files
    }

    /// Replaces the server's certificate and key.
    pub(crate) fn issue_again_for(&self, names: &str) {
        let arguments = format!(
            "{} -x509 -days 2 -out server.crt -CA authority.crt -CAkey authority.key \
             -addext subjectAltName={names} -addext basicConstraints=CA:FALSE",
            request("server")
        );
        openssl(self.authority.parent().expect("the files have a folder"), &arguments);
        let contents =
            [&self.certificate, &self.key].map(|path| fs::read(path).expect("read a PEM file"));
        fs::write(&self.bundle, contents.concat()).expect("write the bundle");
    }

    /// Writes `NAME.key` and an X.509 v1 certificate `NAME.crt` beside an authority's files.
    pub fn issue_version_1(authority: &Path, name: &str) {
        let folder = authority.parent().expect("the files have a folder");
        openssl(folder, &format!("{} -new -out {name}.csr", request(name)));
        let signer = "-days 2 -CA authority.crt -CAkey authority.key";
        // Only `req` can be told to make one from OpenSSL 3.2 on. Before that, `x509` does so unasked.
        let help = Command::new("openssl").args(["req", "-help"]).output().expect("run openssl");
        let help = String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).into_owned();
        let tool =
            if help.contains("-x509v1") { "req -x509v1 -config /dev/null" } else { "x509 -req" };
        openssl(folder, &format!("{tool} -in {name}.csr {signer} -out {name}.crt"));
    }
}

/// The arguments that make a new key for `name`.
fn request(name: &str) -> String {
    format!(
        "req -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -keyout {name}.key"
    )
}

fn openssl(folder: &Path, arguments: &str) {
    run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder));
}
