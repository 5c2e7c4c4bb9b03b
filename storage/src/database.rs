//! The location of the database.

use std::fmt;
use std::path::{Path, PathBuf};

use url::Url;

/// A SQLite file or a Postgres server. `Display` and `Debug` leave out the password.
#[derive(Clone, PartialEq, Eq)]
pub enum Database {
    /// An absolute path.
    Sqlite(PathBuf),
    /// A `postgres://` URL.
    Postgres(Url),
}

impl Database {
    /// Parses `sqlite://PATH` or `postgres://…`. A relative path is resolved against the absolute folder `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self, String> {
        const EXPECTED: &str = r#"expected "sqlite://PATH" or "postgres://USER:PASSWORD@HOST/NAME""#;
        let (scheme, rest) = text.trim().split_once(':').ok_or(EXPECTED)?;
        match scheme.to_ascii_lowercase().as_str() {
            "sqlite" => {
                let path = rest.strip_prefix("//").unwrap_or(rest);
                match path.strip_suffix("?mode=rwc").unwrap_or(path) {
                    "" | ":memory:" => {
                        Err("expected the path of a file, which the gateway and the scaler share".into())
                    }
                    path if path.contains('?') => Err("expected a path with no options after it".into()),
                    path => Ok(Self::Sqlite(base.join(path))),
                }
            }
            "postgres" | "postgresql" => {
                Url::parse(text.trim()).map(Self::Postgres).map_err(|cause| format!("{EXPECTED} ({cause})"))
            }
            _ => Err(EXPECTED.into()),
        }
    }

    /// Returns the full URL, including the password, in the form that [`parse`](Self::parse) accepts.
    pub fn expose(&self) -> String {
        match self {
            Self::Sqlite(_) => self.to_string(),
            Self::Postgres(url) => url.to_string(),
        }
    }

    /// Returns the path of a SQLite database, or `None` for Postgres.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Sqlite(path) => Some(path),
            Self::Postgres(_) => None,
        }
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
            Self::Postgres(url) => {
                let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                write!(f, "postgres://{}{port}{}", url.host_str().unwrap_or_default(), url.path())
            }
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(text: &str) -> Result<String, String> {
        Database::parse(text, Path::new("/etc/preheat")).map(|database| database.to_string())
    }

    #[test]
    fn relative_paths_start_at_the_base() {
        assert_eq!(shown("sqlite://data/a.db").unwrap(), "sqlite:///etc/preheat/data/a.db");
        assert_eq!(shown("SQLite:///var/a.db?mode=rwc").unwrap(), "sqlite:///var/a.db");
    }

    #[test]
    fn passwords_are_never_shown() {
        assert_eq!(shown("postgres://me:secret@db:5433/x?password=secret").unwrap(), "postgres://db:5433/x");
        for invalid in ["mysql://me:secret@db/x", "postgres://me:secret@db:port/x"] {
            assert!(!shown(invalid).unwrap_err().contains("secret"));
        }
    }
}
