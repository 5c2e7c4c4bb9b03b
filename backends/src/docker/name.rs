//! The name of an image.

use std::str::FromStr;

use preheat_core::quoted;
use serde::Deserialize;

const MAX_LENGTH: usize = 400;
const DEFAULT_REGISTRY: &str = "docker.io";

/// An image name of the form `[REGISTRY/]NAME[:TAG][@DIGEST]`. It is validated because it becomes part of a path in the
/// engine's API. The default is empty, and exists only so that `Image` can derive `Default`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, derive_more::Display)]
#[serde(try_from = "String")]
pub struct ImageName(String);

impl ImageName {
    pub(super) fn as_str(&self) -> &str {
        &self.0
    }

    pub(super) fn registry(&self) -> &str {
        let first = self.0.split_once('/').map(|(first, _)| first);
        first.filter(|host| host.contains(['.', ':']) || *host == "localhost").unwrap_or(DEFAULT_REGISTRY)
    }

    /// Returns the name with `:latest` added if it has no tag. Without a tag, the engine would pull every tag.
    pub(super) fn tagged(&self) -> String {
        let has_tag = self.0.rsplit('/').next().is_some_and(|last| last.contains(':'));
        if has_tag { self.0.clone() } else { format!("{self}:latest") }
    }
}

impl FromStr for ImageName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@".contains(c))
        };
        if text.len() <= MAX_LENGTH && text.split('/').all(is_part) {
            Ok(Self(text.to_owned()))
        } else {
            Err(format!(r#"expected the name of an image, such as "team/app:1.2", found {}"#, quoted(text)))
        }
    }
}

impl TryFrom<String> for ImageName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[test]
fn names_are_split_as_docker_splits_them() {
    for (text, registry, tagged) in [
        ("team/app", DEFAULT_REGISTRY, "team/app:latest"),
        ("localhost:5000/app", "localhost:5000", "localhost:5000/app:latest"),
        ("images.example/a/b@sha256:00", "images.example", "images.example/a/b@sha256:00"),
    ] {
        let name: ImageName = text.parse().unwrap();
        assert_eq!((name.registry(), &*name.tagged()), (registry, tagged));
    }
    for text in ["", "../containers/x", "a/../b", "a?b", "a b", "/a"] {
        assert!(text.parse::<ImageName>().is_err(), "{text}");
    }
}
