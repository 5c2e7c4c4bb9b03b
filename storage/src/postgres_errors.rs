//! Explains the Postgres errors that only a change of configuration can fix.

use std::io;

use tokio_rustls::rustls::{self, CertificateError};

pub(crate) const NEEDS_PREPARED_STATEMENTS: &str = "a pooler in front of it shares its connections without keeping prepared \
    statements apart; use PgBouncer 1.21 or later with max_prepared_statements above 0, or pool_mode = session";

/// Returns the cause and the remedy of an error that only a change to the server, the pooler or the URL can fix.
pub(crate) fn explain(error: &sqlx::Error) -> Option<String> {
    match error {
        sqlx::Error::Database(refusal) => match (&*refusal.code()?, refusal.message()) {
            // These codes mean that a prepared statement already exists, or does not exist.
            ("42P05" | "26000", _) => Some(NEEDS_PREPARED_STATEMENTS.into()),
            // PgBouncer gives all its own errors this one code.
            ("08P01", message) if message.contains("extra_float_digits") => Some(format!(
                "{message}; PgBouncer needs ignore_startup_parameters = extra_float_digits, and in transaction mode \
                also version 1.21 or later with max_prepared_statements above 0"
            )),
            ("08P01", message) if message.contains("authentication failed") || message.contains("no such") => {
                Some(message.into())
            }
            _ => None,
        },
        sqlx::Error::Io(error) => explain_tls(error),
        _ => None,
    }
}

/// If the error is a rejected certificate, returns the reason and what to change.
fn explain_tls(error: &io::Error) -> Option<String> {
    let problem = certificate_error(error)?;
    // These two of webpki's errors have no variant of their own in rustls.
    let text = problem.to_string();
    let cause = if text.contains("UnsupportedCertVersion") {
        "it uses X.509 version 1; issue a version 3 certificate with a subjectAltName"
    } else if text.contains("CaUsedAsEndEntity") {
        "it is a CA certificate; issue one with basicConstraints=CA:FALSE"
    } else if matches!(problem, CertificateError::UnknownIssuer | CertificateError::BadSignature) {
        "it is not signed by an authority in sslrootcert"
    } else {
        &text
    };
    Some(format!("the server's certificate was refused: {cause}"))
}

pub(crate) fn certificate_error(error: &io::Error) -> Option<&CertificateError> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(problem) => Some(problem),
        _ => None,
    }
}
