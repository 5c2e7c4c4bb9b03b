//! Why a management request is refused.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use preheat_core::quoted;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Why a request is refused, with the cause.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub enum Error {
    /// The request is invalid.
    Invalid(String),
    /// The request names something that does not exist.
    Missing(String),
    /// The request conflicts with something that exists.
    Conflict(String),
    /// A service that the request needs is unavailable.
    Unavailable(String),
}

impl Error {
    pub(crate) fn no_function(name: &str) -> Self {
        Self::Missing(format!("there is no function {}", quoted(name)))
    }
}

impl From<preheat_storage::Error> for Error {
    fn from(error: preheat_storage::Error) -> Self {
        Self::Unavailable(format!("cannot use the database: {error}"))
    }
}

impl From<preheat_cluster::Error> for Error {
    fn from(error: preheat_cluster::Error) -> Self {
        match error.status {
            Some(400 | 413 | 422) => Self::Invalid(format!("Kubernetes rejected the request: {error}")),
            Some(409) => Self::Conflict(error.to_string()),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Missing(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, format!("{self}\n")).into_response()
    }
}

#[test]
fn a_long_name_is_cut_and_escaped() {
    let message = Error::no_function(&format!("\n{}", "é".repeat(1000))).to_string();
    assert_eq!(message, format!("there is no function \"\\n{}\"", "é".repeat(79)));
}
