//! The files of a TLS certificate.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use preheat_common::http::crypto_provider;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::CertifiedKey;

/// A certificate and its key, as two PEM files or as one file that holds both.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `certificate` and `key`")]
pub struct CertificateFiles {
    /// The certificate, followed by its chain.
    pub certificate: PathBuf,
    /// The certificate's private key.
    pub key: PathBuf,
}

impl CertificateFiles {
    /// Checks that the files can be read, and that the key belongs to the certificate.
    pub fn check(&self) -> Result<()> {
        self.parse(&self.read()?).map(drop)
    }

    pub(crate) fn read(&self) -> Result<[Vec<u8>; 2]> {
        let read = |path: &Path| {
            let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            anyhow::Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
        };
        Ok([read(&self.certificate)?, read(&self.key)?])
    }

    pub(crate) fn parse(&self, [certificate, key]: &[Vec<u8>; 2]) -> Result<Arc<CertifiedKey>> {
        let (certificate_path, key_path) = (self.certificate.display(), self.key.display());
        let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<Vec<_>, _>>().unwrap_or_default();
        ensure!(!chain.is_empty(), "{certificate_path} holds no whole certificate in PEM form");
        let key = PrivateKeyDer::from_pem_slice(key).ok();
        let key = key.with_context(|| format!("{key_path} holds no private key in PEM form without a passphrase"))?;
        let pair = CertifiedKey::from_der(chain, key, &crypto_provider());
        Ok(Arc::new(pair.with_context(|| format!("{key_path} is not a usable key for {certificate_path}"))?))
    }
}
