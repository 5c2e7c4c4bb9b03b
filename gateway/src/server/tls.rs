//! Certificates: read from files, chosen by name, and read again when the files change.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::RwLock;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{self, ServerConfig};

use crate::Shared;

/// The content is compared, so that a swapped link or an old date hides nothing.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Two PEM files, or one that holds both.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `certificate` and `key`")]
pub struct CertificateFiles {
    /// The certificate, followed by its chain.
    pub certificate: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

impl CertificateFiles {
    /// Whether they can be read, and belong together.
    pub fn check(&self) -> Result<()> {
        self.parse(&self.read()?).map(drop)
    }

    fn read(&self) -> Result<[Vec<u8>; 2]> {
        let read = |path: &Path| {
            let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            anyhow::Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
        };
        Ok([read(&self.certificate)?, read(&self.key)?])
    }

    fn parse(&self, [certificate, key]: &[Vec<u8>; 2]) -> Result<Arc<CertifiedKey>> {
        let (certificate_path, key_path) = (self.certificate.display(), self.key.display());
        let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        ensure!(!chain.is_empty(), "{certificate_path} holds no whole certificate in PEM form");
        let key = PrivateKeyDer::from_pem_slice(key).ok();
        let key = key.with_context(|| format!("{key_path} holds no private key in PEM form without a passphrase"))?;
        let pair = CertifiedKey::from_der(chain, key, &provider());
        Ok(Arc::new(pair.with_context(|| format!("{key_path} is not a usable key for {certificate_path}"))?))
    }
}

#[expect(deprecated, reason = "the database driver brings ring, and a second provider only slows the build")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Debug, Default)]
pub(super) struct Certificates(RwLock<Vec<Arc<CertifiedKey>>>);

impl Certificates {
    pub(super) fn acceptor(self: Arc<Self>) -> TlsAcceptor {
        let versions = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
        let mut config =
            versions.expect("ring has the default versions").with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        TlsAcceptor::from(Arc::new(config))
    }

    /// Never returns. Files that cannot be used, as in the middle of a renewal, leave the earlier ones in force.
    pub(super) async fn follow(&self, shared: &Shared) {
        let (mut seen, mut trouble) = (Vec::new(), None);
        loop {
            let files = shared.routes().rules.certificates.clone();
            let loaded = files.iter().map(CertificateFiles::read).collect::<Result<Vec<_>>>().and_then(|contents| {
                // A reload that drops `[tls]` cannot close its listener.
                if contents != seen && !contents.is_empty() {
                    let pairs = files.iter().zip(&contents).map(|(files, content)| files.parse(content));
                    *self.0.write() = pairs.collect::<Result<_>>()?;
                    if !std::mem::replace(&mut seen, contents).is_empty() {
                        tracing::info!("the certificates have been read again");
                    }
                }
                Ok(())
            });
            let cause = loaded.err().map(|error| format!("{error:#}"));
            if let Some(cause) = cause.as_ref().filter(|_| cause != trouble) {
                tracing::warn!("{cause}; the earlier certificates stay in use");
            }
            trouble = cause;
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().and_then(|name| ServerName::try_from(name).ok());
        let is_for_name = |pair: &CertifiedKey| {
            let parsed = ParsedCertificate::try_from(pair.cert.first()?).ok()?;
            verify_server_name(&parsed, name.as_ref()?).ok()
        };
        let pairs = self.0.read();
        pairs.iter().find(|pair| is_for_name(pair).is_some()).or(pairs.first()).cloned()
    }
}
