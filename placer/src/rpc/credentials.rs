//! TLS certificates. A peer is identified by the DNS names in its certificate, whatever its address.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use preheat_common::http::crypto_provider;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tonic::Status;

/// PEM files, which are read again for each connection.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `certificate`, `key` and `ca_file`")]
pub struct Credentials {
    /// The program's own certificate.
    pub certificate: PathBuf,
    /// The certificate's private key.
    pub key: PathBuf,
    /// The certificate of the authority that signs the placer's, the agents' and the aggregator's certificates.
    pub ca_file: PathBuf,
}

/// The role that a certificate names. An agent's or a placer's role includes the name of its cluster.
#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    Aggregator,
    Agent(&'a str),
    Placer(&'a str),
}

impl Role<'_> {
    pub(super) fn name(self) -> String {
        match self {
            Self::Aggregator => "aggregator.preheat".into(),
            Self::Agent(cluster) => format!("agent.{cluster}.preheat"),
            Self::Placer(cluster) => format!("placer.{cluster}.preheat"),
        }
    }
}

/// The other end of a connection, identified by a certificate that the authority has signed.
#[derive(Clone, Default)]
pub(crate) struct Peer(Option<Arc<CertificateDer<'static>>>);

impl Peer {
    pub(crate) fn new(chain: Option<&[CertificateDer<'static>]>) -> Self {
        Self(chain.and_then(<[_]>::first).cloned().map(Arc::new))
    }

    pub(crate) fn must_be(&self, role: Role<'_>) -> Result<(), Status> {
        let is_named = || {
            let certificate = ParsedCertificate::try_from(self.0.as_deref()?).ok()?;
            verify_server_name(&certificate, &ServerName::try_from(role.name()).ok()?).ok()
        };
        is_named().ok_or_else(|| Status::permission_denied(format!("the certificate is not for {:.100}", role.name())))
    }
}

impl Credentials {
    /// Returns the credentials of a program that requires TLS. Fails if they are missing, unusable or not for `role`.
    pub(crate) fn require<'a>(given: Option<&'a Self>, role: Role<'_>) -> Result<&'a Self> {
        let own =
            given.context("TLS is required: set `placer.tls` to a table with `certificate`, `key` and `ca_file`")?;
        own.server(true)?;
        let is_own = Peer::new(Some(&certificates(&own.certificate)?)).must_be(role).is_ok();
        ensure!(is_own, "{} lacks the DNS name {}", own.certificate.display(), role.name());
        Ok(own)
    }

    pub(crate) fn server(&self, is_mutual: bool) -> Result<ServerConfig> {
        let clients = match is_mutual {
            true => WebPkiClientVerifier::builder_with_provider(self.authority()?.into(), crypto_provider()).build()?,
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients);
        let config = builder.with_single_cert(certificates(&self.certificate)?, self.private_key()?);
        let mut config = config.with_context(|| format!("{} is not the certificate's key", self.key.display()))?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(config)
    }

    pub(super) fn client(&self) -> Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.authority()?);
        let mut config = builder.with_client_auth_cert(certificates(&self.certificate)?, self.private_key()?)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(config)
    }

    fn authority(&self) -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(&self.ca_file)?);
        Ok(roots)
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        let key = PrivateKeyDer::from_pem_slice(&read(&self.key)?).ok();
        key.with_context(|| format!("{} holds no private key in PEM form without a passphrase", self.key.display()))
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let chain = CertificateDer::pem_slice_iter(&read(path)?).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!chain.is_empty(), "{} holds no complete certificate in PEM form", path.display());
    Ok(chain)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
