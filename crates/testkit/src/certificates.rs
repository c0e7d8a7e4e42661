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
        let issue = |name: &str, arguments: &str| {
            let arguments = format!(
                "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                 -subj /CN={name} -keyout {name}.key -out {name}.crt {arguments}"
            );
            run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder));
        };
        issue("authority", "");
        issue(
            "server",
            "-CA authority.crt -CAkey authority.key \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        );
        let [authority, certificate, key, bundle] =
            ["authority.crt", "server.crt", "server.key", "server.pem"]
                .map(|name| folder.join(name));
        let contents = [&certificate, &key].map(|path| fs::read(path).expect("read a PEM file"));
        fs::write(&bundle, contents.concat()).expect("write the bundle");
        Self { authority, certificate, key, bundle }
    }
}
