//! The hosts, and paths on them, that lead to a function.

use serde::Deserialize;

/// A host name in lower case, such as `shop.example` or `*.shop.example`, and perhaps a path on it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
#[display("{name}{path}")]
pub struct HostName {
    pub(crate) name: String,
    /// The path that the function is mounted under, without a slash at its end. It is empty for the whole host.
    pub(crate) path: String,
}

impl HostName {
    /// The name, without any path.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns a concrete name that matches this one, with `www` in place of a wildcard.
    pub(crate) fn example(&self) -> String {
        self.name.replace('*', "www")
    }
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (name, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        let (name, path) = (name.trim_end_matches('.').to_ascii_lowercase(), path.trim_end_matches('/').to_owned());
        let is_made_of = |part: &str, marks: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let is_segment = |segment: &str| is_made_of(segment, "-_.~") && segment != "." && segment != "..";
        if !name.strip_prefix("*.").unwrap_or(&name).split('.').all(|label| is_made_of(label, "-_")) {
            let examples = r#""shop.example", "*.example" or "shop.example/blog""#;
            Err(format!("expected a host name with no port, such as {examples}, found {text:?}"))
        } else if !path.split('/').skip(1).all(is_segment) {
            Err(format!("expected a path of letters, digits, `-`, `_`, `.` and `~`, found {text:?}"))
        } else {
            Ok(Self { name, path })
        }
    }
}
