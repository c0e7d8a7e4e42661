//! Finds the server, and a token for it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, anyhow};

use super::client::Trouble;
use crate::config::proxy::BaseUrl;
use crate::config::{Access, Listen, Secret, ServerConfig};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Finding the server")]
pub struct Hints {
    /// The server. [default: as --config says, else the one that was started in this folder, else
    /// http://127.0.0.1:8787]
    #[arg(long, global = true, env = "TOKENWEIR_URL")]
    url: Option<String>,
    /// The token. [default: as --config says, else TOKENWEIR_ADMIN_TOKEN, else the generated one,
    /// else the service token]
    #[arg(long, global = true, env = "TOKENWEIR_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The server's config file, to take its address and token from.
    #[arg(long, short, global = true, value_name = "FILE", env = "TOKENWEIR_CONFIG")]
    config: Option<PathBuf>,
}

pub struct Located {
    pub url: BaseUrl,
    pub token: Secret,
}

impl Hints {
    pub(super) fn locate(&self) -> anyhow::Result<Located> {
        let needs_config = self.url.is_none() || self.token.is_none();
        let config = self.config.as_deref().filter(|_| needs_config);
        let Access { listen, admin_token, admin_token_file, service_token } =
            config.map(Access::load).transpose()?.unwrap_or_default();
        let token_file = given([admin_token_file])
            .map_or_else(|| ServerConfig::default().admin_token_file, PathBuf::from);
        // A server is mostly started from the folder of its config.
        let token_file = match config.and_then(Path::parent) {
            Some(folder) if !token_file.exists() => folder.join(token_file),
            _ => token_file,
        };

        let variable = |name| env::var(name).ok();
        let token = given([self.token.clone(), admin_token, variable("TOKENWEIR_ADMIN_TOKEN")]);
        let generated = token.is_none().then(|| fs::read_to_string(&token_file).ok()).flatten();
        // A stray file must not draw any token to an address but the one that lies beside it.
        let noted = generated.as_ref().and_then(|_| fs::read_to_string(note(&token_file)).ok());
        let token = given([token, generated, service_token, variable("TOKENWEIR_SERVICE_TOKEN")]);
        let token = token.ok_or_else(|| {
            Trouble::NotAllowed(format!(
                "found no token: cannot read {}; run this in the server's folder, or give \
                 --config, --token or TOKENWEIR_ADMIN_TOKEN",
                token_file.display()
            ))
        })?;

        let flagged = given([self.url.clone(), variable("TOKENWEIR_LISTEN")]);
        // One folder may have had several servers, so the config's own port goes first.
        let listen = listen.filter(|listen| !listen.ends_with(":0"));
        let address = given([flagged, listen, noted]);
        Ok(Located {
            url: url_of(address.as_deref().unwrap_or(Listen::default().as_str()))?,
            token: token.try_into().map_err(|why| anyhow!("the token {why}"))?,
        })
    }
}

fn given<const N: usize>(choices: [Option<String>; N]) -> Option<String> {
    choices.into_iter().flatten().find(|text| !text.trim().is_empty())
}

/// Takes a URL, or an address that a server listens on.
fn url_of(address: &str) -> anyhow::Result<BaseUrl> {
    let address = address.trim();
    let url = match address.parse::<SocketAddr>() {
        Ok(mut socket) if socket.ip().is_unspecified() => {
            let loopback = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
            socket.set_ip(loopback[usize::from(socket.is_ipv6())]);
            format!("http://{socket}")
        }
        _ if address.contains("://") => address.to_owned(),
        _ => format!("http://{address}"),
    };
    BaseUrl::try_from(url).map_err(anyhow::Error::msg).context("cannot use the server's address")
}

fn note(token_file: &Path) -> PathBuf {
    token_file.with_added_extension("address")
}

/// Tells the commands where the server of a generated token listens, for as long as it runs.
#[derive(Debug)]
pub struct AddressNote {
    file: PathBuf,
    text: String,
}

impl AddressNote {
    /// A folder that cannot be written only means that the commands need `--url`.
    pub fn leave(token_file: &Path, address: SocketAddr) -> Option<Self> {
        let file = note(token_file);
        let text = format!("{address}\n");
        fs::write(&file, &text).ok().map(|()| Self { file, text })
    }
}

impl Drop for AddressNote {
    fn drop(&mut self) {
        if fs::read_to_string(&self.file).is_ok_and(|text| text == self.text) {
            let _ = fs::remove_file(&self.file);
        }
    }
}
