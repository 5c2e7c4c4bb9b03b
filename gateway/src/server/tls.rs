//! Reads TLS certificates from files, chooses one by server name, and reloads them when the files change.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::RwLock;
use preheat_common::http::crypto_provider;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::client::verify_server_name;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use tokio_rustls::rustls::sign::CertifiedKey;

use crate::config::CertificateFiles;
use crate::state::State;

/// The contents of the files are compared, so that a swapped symlink or an old modification time hides no change.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Certificates(RwLock<Vec<Arc<CertifiedKey>>>);

impl Certificates {
    pub(super) fn acceptor(self: Arc<Self>) -> TlsAcceptor {
        let versions = ServerConfig::builder_with_provider(crypto_provider()).with_safe_default_protocol_versions();
        let mut config =
            versions.expect("ring has the default versions").with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        TlsAcceptor::from(Arc::new(config))
    }

    /// Reloads the certificates, and never returns. If the files are unusable, as in the middle of a renewal, the
    /// earlier certificates stay in use.
    pub(super) async fn follow(&self, state: &State) {
        let (mut seen, mut last_error) = (Vec::new(), None);
        loop {
            let files = state.routes().config.certificates.clone();
            let loaded = files.iter().map(CertificateFiles::read).collect::<Result<Vec<_>>>().and_then(|contents| {
                // A reload that drops `[tls]` cannot close its listener.
                if contents != seen && !contents.is_empty() {
                    let pairs = files.iter().zip(&contents).map(|(files, content)| files.parse(content));
                    *self.0.write() = pairs.collect::<Result<_>>()?;
                    if !std::mem::replace(&mut seen, contents).is_empty() {
                        tracing::info!("reloaded the TLS certificates");
                    }
                }
                Ok(())
            });
            let cause = loaded.err().map(|error| format!("{error:#}"));
            if let Some(cause) = cause.as_ref().filter(|_| cause != last_error) {
                tracing::warn!("{cause}; the earlier certificates stay in use");
            }
            last_error = cause;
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
