//! Gives `sslmode` and `sslrootcert` the meaning that they have in libpq.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, CertificateError, ClientConfig, RootCertStore};
use url::Url;

use crate::postgres_errors::certificate_error;
use crate::{Error, Result};

const MODE_KEYS: [&str; 2] = ["sslmode", "ssl-mode"];
const ROOT_KEYS: [&str; 3] = ["sslrootcert", "ssl-root-cert", "ssl-ca"];
/// The driver always trusts the system's authorities, so for `sslrootcert=system` it is given a file with no others.
const NO_FURTHER_ROOTS: &str = "/dev/null";
/// The message with which a client asks for TLS: its length, and the code 80877103.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);

/// The `sslmode` and the `sslrootcert` that the driver is given.
type TlsSettings<'a> = (&'a str, Option<&'a Path>);

/// Returns a URL that makes the driver check the server as strictly as psql would.
pub(crate) fn driver_url(url: &Url) -> Result<Url> {
    let setting = |keys: &[&str], variable: &str| {
        let given = url.query_pairs().filter(|(key, _)| keys.contains(&&**key)).last().map(|(_, value)| value.into());
        given.or_else(|| std::env::var(variable).ok()).filter(|value: &String| !value.is_empty())
    };
    let default_root = std::env::home_dir().map(|home| home.join(".postgresql/root.crt")).filter(|path| path.is_file());
    let root = setting(&ROOT_KEYS, "PGSSLROOTCERT").map(PathBuf::from).or(default_root);
    let mode = setting(&MODE_KEYS, "PGSSLMODE").map(|mode| mode.to_ascii_lowercase());
    let (mode, root) = tls_settings(mode.as_deref(), root.as_deref()).map_err(Error::Setup)?;

    let others = url.query_pairs().filter(|(key, _)| !MODE_KEYS.contains(&&**key) && !ROOT_KEYS.contains(&&**key));
    let mut url = url.clone();
    let root = root.map(|root| (ROOT_KEYS[0], root.to_string_lossy()));
    url.query_pairs_mut().clear().extend_pairs(others).append_pair(MODE_KEYS[0], mode).extend_pairs(root);
    Ok(url)
}

fn tls_settings<'a>(mode: Option<&'a str>, root: Option<&'a Path>) -> std::result::Result<TlsSettings<'a>, String> {
    match (mode, root) {
        (None | Some("verify-full"), Some(root)) if root == Path::new("system") => {
            Ok(("verify-full", Some(Path::new(NO_FURTHER_ROOTS))))
        }
        (Some(mode), Some(root)) if root == Path::new("system") => {
            Err(format!("sslrootcert=system needs sslmode=verify-full, and cannot be used with sslmode={mode}"))
        }
        (Some(mode @ ("require" | "verify-ca" | "verify-full")), Some(root)) => {
            read_roots(root)?;
            Ok((if mode == "require" { "verify-ca" } else { mode }, Some(root)))
        }
        // Anyone can get a certificate from a public authority, so it proves nothing unless the name is checked.
        (Some("verify-ca"), None) => {
            Err("sslmode=verify-ca needs sslrootcert; for a public authority use sslmode=verify-full".into())
        }
        (Some(mode @ ("disable" | "prefer" | "require" | "verify-full")), _) => Ok((mode, None)),
        // The driver treats `allow` as `disable`, and so could not reach a server that requires TLS.
        (None | Some("allow"), _) => Ok(("prefer", None)),
        (Some(mode), _) => {
            Err(format!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full, not {mode:?}"))
        }
    }
}

fn read_roots(root: &Path) -> std::result::Result<RootCertStore, String> {
    let (given, shown) = (root.as_os_str().as_encoded_bytes(), root.display());
    // The driver also accepts the certificate itself in place of a path.
    let pem = if given.trim_ascii_start().starts_with(b"-----BEGIN") {
        given.to_vec()
    } else {
        std::fs::read(root).map_err(|error| format!("cannot read sslrootcert {shown}: {error}"))?
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
    if roots.is_empty() { Err(format!("sslrootcert {shown} holds no certificate in PEM format")) } else { Ok(roots) }
}

/// Refuses a server whose certificate does not come from an authority in `sslrootcert`.
///
/// The driver would also accept a certificate from any of the system's authorities, and cannot be told not to.
pub(super) async fn check_authority(url: &Url) -> Result<()> {
    let url = driver_url(url)?;
    let root = url.query_pairs().find(|(key, root)| key == ROOT_KEYS[0] && root != NO_FURTHER_ROOTS);
    let Some((_, root)) = root else { return Ok(()) };
    let roots = read_roots(Path::new(&*root)).map_err(Error::Setup)?;
    let server: PgConnectOptions = url.as_str().parse()?;
    if server.get_socket().is_some() || server.get_host().starts_with('/') {
        return Ok(());
    }
    match timeout(HANDSHAKE_TIMEOUT, handshake(&server, roots)).await.map_err(|_| Error::TimedOut)? {
        Err(error) if !is_wrong_name(&error) => Err(sqlx::Error::Io(error).into()),
        _ => Ok(()),
    }
}

async fn handshake(server: &PgConnectOptions, roots: RootCertStore) -> io::Result<()> {
    let host = server.get_host().trim_matches(['[', ']']);
    let mut stream = TcpStream::connect((host, server.get_port())).await?;
    stream.write_all(&SSL_REQUEST).await?;
    // The driver names the cause when a server has no TLS.
    if stream.read_u8().await? != b'S' {
        return Ok(());
    }
    #[expect(deprecated, reason = "the database driver brings ring, and a second provider only slows the build")]
    let config = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    let connector = TlsConnector::from(Arc::new(config.with_root_certificates(roots).with_no_client_auth()));
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let _ = connector.connect(name, stream).await?.shutdown().await;
    Ok(())
}

/// Returns whether only the host name was wrong, which rustls checks after the authority. Whether the name matters
/// depends on `sslmode`, which the driver applies.
fn is_wrong_name(error: &io::Error) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(certificate_error(error), Some(NotValidForName | NotValidForNameContext { .. }))
}
