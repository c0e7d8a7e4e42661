//! TLS as libpq's `sslmode`, `sslrootcert`, `sslcert` and `sslkey` describe it.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres::config::SslMode;
use webpki::RawPublicKeyEntity;

use crate::store::StoreError;
use crate::store::network::ServerUrl;

type Certificates = Vec<CertificateDer<'static>>;

/// Takes the TLS options out of `url`, and returns what they ask for.
pub(super) fn configure(url: &mut ServerUrl) -> Result<(SslMode, ClientConfig), StoreError> {
    let root = url.take("sslrootcert").map(PathBuf::from).or_else(default_root);
    let is_system = root.as_deref() == Some(Path::new("system"));
    let mode = url.take("sslmode");
    let mode = mode.as_deref().unwrap_or(if is_system { "verify-full" } else { "prefer" });
    let ssl_mode = match mode {
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => {
            return Err(invalid(
                "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
            ));
        }
    };
    let trusted = match (mode, root) {
        ("verify-full", root) if is_system || root.is_none() => {
            Some(rustls_native_certs::load_native_certs().certs)
        }
        _ if is_system => return Err(invalid("sslrootcert=system needs sslmode=verify-full")),
        ("verify-ca", None) => return Err(invalid("sslmode=verify-ca needs sslrootcert")),
        ("disable", _) | (_, None) => None,
        (_, Some(path)) => Some(read_certificates(&path)?),
    };

    let provider = crypto::aws_lc_rs::default_provider();
    let verifier = Verifier {
        trust: trusted.map(Trust::new),
        checks_name: mode == "verify-full",
        algorithms: provider.signature_verification_algorithms,
    };
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(invalid)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (url.take("sslcert"), url.take("sslkey")) {
        (None, None) => builder.with_no_client_auth(),
        (Some(chain), Some(key)) => {
            let identity = read_identity(chain.as_ref(), &key)?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        _ => return Err(invalid("sslcert and sslkey go together")),
    };
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok((ssl_mode, config))
}

fn invalid(cause: impl Display) -> StoreError {
    StoreError::InvalidUrl(cause.to_string())
}

fn default_root() -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".postgresql/root.crt")).filter(|path| path.exists())
}

fn read_certificates(path: &Path) -> Result<Certificates, StoreError> {
    let file = path.display();
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => Err(invalid(format!("{file} holds no PEM certificate"))),
        Ok(found) => Ok(found),
        Err(cause) => Err(invalid(format!("cannot read the certificates in {file}: {cause}"))),
    }
}

fn read_identity(chain: &Path, key_file: &str) -> Result<CertifiedKey, StoreError> {
    let key = PrivateKeyDer::from_pem_file(key_file)
        .map_err(|cause| invalid(format!("cannot read the key in {key_file}: {cause}")))?;
    let key = crypto::aws_lc_rs::sign::any_supported_type(&key).map_err(invalid)?;
    let chain = read_certificates(chain)?;
    let certified = public_key(&chain[0]).map_err(invalid)?;
    if key.public_key().is_some_and(|own| own != certified) {
        return Err(invalid("sslkey is not the key of sslcert"));
    }
    Ok(CertifiedKey::new(chain, key))
}

/// Also reads an X.509 v1 certificate, which rustls refuses. The commands in PostgreSQL's manual
/// make those with OpenSSL 3.0.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let anchor = webpki::anchor_from_trusted_cert(certificate);
    Ok(webpki::spki_for_anchor(&anchor.map_err(|_| CertificateError::BadEncoding)?))
}

/// Explains the one fault whose name would tell a user nothing.
fn parse<'a>(certificate: &'a CertificateDer<'a>) -> Result<ParsedCertificate<'a>, Error> {
    if let Err(webpki::Error::UnsupportedCertVersion) = webpki::EndEntityCert::try_from(certificate)
    {
        return Err(Error::General(
            "the server's certificate is X.509 v1, which cannot be checked against an authority; \
             issue it again with a subjectAltName"
                .into(),
        ));
    }
    ParsedCertificate::try_from(certificate)
}

#[derive(Debug)]
struct Trust {
    certificates: Certificates,
    roots: RootCertStore,
}

impl Trust {
    fn new(certificates: Certificates) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, roots }
    }
}

/// Checks as much of the server's certificate as the mode asks for.
#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let parsed = parse(certificate)?;
        let roots = &trust.roots;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        ) {
            // libpq lets a server present the trusted certificate itself, which rustls refuses as
            // a CA's. Its dates have been checked by then.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if trust.certificates.contains(certificate) => {}
            verdict => verdict?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not name its curve, so it stands for several algorithms.
        let schemes = self.algorithms.mapping.iter();
        let is_valid = schemes
            .filter(|(scheme, _)| *scheme == signature.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| {
                key.verify_signature(*algorithm, message, signature.signature()).is_ok()
            });
        if !is_valid {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
