//! What Relayer trusts when it connects to others.

use std::{path::Path, sync::Arc};

use anyhow::{Context, ensure};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// Trusts the system's roots, and those in `ca_file`.
pub fn client_config(ca_file: Option<&Path>) -> anyhow::Result<ClientConfig> {
    client_config_as(ca_file, None)
}

/// `identity` is the files of a client certificate and its key.
pub fn client_config_as(ca_file: Option<&Path>, identity: Option<(&Path, &Path)>) -> anyhow::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if let Some(path) = ca_file {
        add_roots(&mut roots, path).with_context(|| format!("cannot use the CA file {}", path.display()))?;
    }
    if roots.is_empty() {
        tracing::warn!("this system has no CA certificates, so TLS will fail; install them or set --ca-file");
    }
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions()?.with_root_certificates(roots);
    let Some((certificate, key)) = identity else { return Ok(config.with_no_client_auth()) };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .with_context(|| format!("cannot use the certificate {}", certificate.display()))?;
    let key = PrivateKeyDer::from_pem_file(key).with_context(|| format!("cannot use the key {}", key.display()))?;
    Ok(config.with_client_auth_cert(chain, key)?)
}

fn add_roots(roots: &mut RootCertStore, path: &Path) -> anyhow::Result<()> {
    let before = roots.len();
    for certificate in CertificateDer::pem_file_iter(path)? {
        roots.add(certificate?)?;
    }
    ensure!(roots.len() > before, "it holds no PEM certificate");
    Ok(())
}
