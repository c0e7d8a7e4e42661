//! Whose certificates are believed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use http::Uri;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::Verifier;

/// TLS settings by extra roots, since reading the system's takes a while.
#[derive(Debug, Default)]
pub struct Trust(HashMap<Option<PathBuf>, ClientConfig>);

impl Trust {
    pub fn config_for(
        &mut self,
        url: &Uri,
        ca_file: Option<&Path>,
    ) -> anyhow::Result<ClientConfig> {
        let crypto = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(crypto.clone())
            .with_safe_default_protocol_versions()?;
        // Plain HTTP must work on a system that has no certificates.
        if url.scheme_str() != Some("https") {
            return Ok(builder
                .with_root_certificates(RootCertStore::empty())
                .with_no_client_auth());
        }
        let key = ca_file.map(Path::to_owned);
        if let Some(config) = self.0.get(&key) {
            return Ok(config.clone());
        }
        let extra_roots = ca_file.map_or(Ok(Vec::new()), |file| {
            read_roots(file).with_context(|| format!("cannot use the ca_file {}", file.display()))
        })?;
        let verifier = Verifier::new_with_extra_roots(extra_roots, crypto)
            .context("cannot load trusted certificates; install the system's, or set ca_file")?;
        let config = builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(self.0.entry(key).or_insert(config).clone())
    }
}

fn read_roots(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let roots: Vec<_> = CertificateDer::pem_file_iter(file)?.collect::<Result<_, _>>()?;
    ensure!(!roots.is_empty(), "it holds no PEM certificate");
    Ok(roots)
}
