//! What a Redis URL names.

use std::fmt::Display;

use percent_encoding::percent_decode_str;
use redis::io::tcp::TcpSettings;
use redis::{Client, ClientTlsConfig, ConnectionAddr, IntoConnectionInfo, TlsCertificates};

use crate::store::StoreError;
use crate::store::network::ServerUrl;

const SENTINEL_PORT: u16 = 26_379;

pub(super) struct RedisUrl {
    /// One for each host, of which there is at least one. Each has the URL's login and database.
    pub hosts: Vec<Client>,
    pub certificates: Option<TlsCertificates>,
    /// Present if the hosts are Sentinels.
    pub sentinel: Option<SentinelOptions>,
}

pub(super) struct SentinelOptions {
    /// The name under which the Sentinels watch the primary.
    pub name: String,
    pub username: Option<String>,
    pub password: Option<String>,
}

impl RedisUrl {
    pub(super) fn parse(url: &str) -> Result<Self, StoreError> {
        let mut url = ServerUrl::new(url);
        let certificates = read_certificates(&mut url)?;
        let username = url.take("sentinel_username");
        let password = url.take("sentinel_password");
        let url = url.for_driver();
        // The driver would ignore unknown options, and `ssl=true` would then connect in the clear.
        if url.contains('?') {
            return Err(invalid(
                "the only Redis options are ssl_ca_certs, ssl_certfile, ssl_keyfile, \
                 sentinel_username and sentinel_password",
            ));
        }

        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (authority, mut database) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let mut sentinel = None;
        if scheme.ends_with("+sentinel") {
            let (name, rest) = database.split_once('/').unwrap_or((database, ""));
            if name.is_empty() {
                return Err(invalid(
                    "the primary's name must follow the Sentinels, as in redis+sentinel://HOST/mymaster",
                ));
            }
            database = rest;
            let name = percent_decode_str(name).decode_utf8_lossy().into_owned();
            sentinel = Some(SentinelOptions { name, username, password });
        } else if username.or(password).is_some() {
            return Err(invalid("sentinel_username and sentinel_password need redis+sentinel://"));
        }

        let scheme = scheme.trim_end_matches("+sentinel");
        let default_port = sentinel.as_ref().map(|_| SENTINEL_PORT);
        let client_of = |host| {
            client(&format!("{scheme}://{login}@{host}/{database}"), default_port, &certificates)
        };
        let hosts = hosts.split(',').map(client_of).collect::<Result<_, _>>()?;
        Ok(Self { hosts, certificates, sentinel })
    }
}

pub(super) fn invalid(cause: impl Display) -> StoreError {
    StoreError::InvalidUrl(cause.to_string())
}

pub(super) fn tcp_settings() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn read_certificates(url: &mut ServerUrl) -> Result<Option<TlsCertificates>, StoreError> {
    let mut read = |option| {
        let unreadable = |cause| invalid(format!("cannot read the file in {option}: {cause}"));
        url.take(option).map(|path| std::fs::read(path).map_err(unreadable)).transpose()
    };
    let root_cert = read("ssl_ca_certs")?;
    let client_tls = match (read("ssl_certfile")?, read("ssl_keyfile")?) {
        (Some(client_cert), Some(client_key)) => Some(ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => return Err(invalid("ssl_certfile and ssl_keyfile go together")),
    };
    let has_any = root_cert.is_some() || client_tls.is_some();
    Ok(has_any.then_some(TlsCertificates { client_tls, root_cert }))
}

/// Takes the URL of one host.
fn client(
    url: &str,
    default_port: Option<u16>,
    certificates: &Option<TlsCertificates>,
) -> Result<Client, StoreError> {
    // The driver would say only that the URL did not parse.
    let mut url = ::url::Url::parse(url).map_err(invalid)?;
    url.set_port(url.port().or(default_port)).map_err(|()| invalid("a host is missing"))?;
    let info = url.into_connection_info().map_err(invalid)?.set_tcp_settings(tcp_settings());
    if matches!(info.addr(), ConnectionAddr::TcpTls { .. }) {
        // The driver uses the process's provider, and panics if none was chosen among several.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
    match certificates {
        Some(certificates) => Client::build_with_tls(info, certificates.clone()).map_err(invalid),
        None => Client::open(info).map_err(invalid),
    }
}
