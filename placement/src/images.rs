//! The allowlist of images. An XOR filter rejects nearly all other images, and the exact list confirms each hit.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use xorf::{Filter, Xor16};

use crate::stable_hash;

/// An XOR filter is immutable, so it is rebuilt when more than this many changes have accumulated.
const MAX_CHANGES: usize = 64;

/// The images that containers may run. A name without a tag or a digest allows every version.
#[derive(Clone)]
pub struct AllowedImages {
    built: Arc<(Xor16, BTreeSet<String>)>,
    /// The names that were added (`true`) or removed (`false`) since the filter was built.
    changes: BTreeMap<String, bool>,
}

impl AllowedImages {
    /// Creates a list that allows only `names`.
    pub fn new(names: BTreeSet<String>) -> Self {
        let keys = Vec::from_iter(BTreeSet::from_iter(names.iter().map(|name| stable_hash(name))));
        Self { built: Arc::new((Xor16::from(&keys), names)), changes: BTreeMap::new() }
    }

    /// Replaces the whole list with `names`.
    pub fn replace(&mut self, names: BTreeSet<String>) {
        let changed = names.symmetric_difference(&self.built.1).take(MAX_CHANGES + 1);
        self.changes = changed.map(|name| (name.clone(), names.contains(name))).collect();
        if self.changes.len() > MAX_CHANGES {
            *self = Self::new(names);
        }
    }

    /// Whether a container may run `image`.
    pub fn allows(&self, image: &str) -> bool {
        let (tagged, digest) = image.split_at(image.find('@').unwrap_or(image.len()));
        // A colon before the last slash is a registry's port.
        let repository = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(tagged, |parts| parts.0);
        // If the image has a digest, its tag has no effect on what runs.
        self.lists(image)
            || self.lists(repository)
            || (!digest.is_empty() && self.lists(&[repository, digest].concat()))
    }

    fn lists(&self, name: &str) -> bool {
        let (filter, names) = &*self.built;
        self.changes.get(name).copied().unwrap_or_else(|| filter.contains(&stable_hash(name)) && names.contains(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbered(numbers: std::ops::Range<u32>) -> BTreeSet<String> {
        numbers.map(|number| format!("app-{number}")).collect()
    }

    #[test]
    fn a_false_positive_of_the_filter_admits_nothing() {
        let images = AllowedImages::new(numbered(0..1000));
        let mut others = (0..).map(|number| format!("other-{number}"));
        let false_positive = others.find(|name| images.built.0.contains(&stable_hash(name))).unwrap();
        assert!(!images.allows(&false_positive) && images.allows("app-7"));
    }

    #[test]
    fn changes_apply_before_and_after_the_filter_is_rebuilt() {
        let mut images = AllowedImages::new(BTreeSet::new());
        for range in [0..0, 0..10, 5..12, 8..500, 9..501, 0..0] {
            images.replace(numbered(range.clone()));
            assert!((0..600).all(|number| images.allows(&format!("app-{number}")) == range.contains(&number)));
        }
    }

    #[test]
    fn a_bare_name_allows_every_version_and_a_version_only_itself() {
        let images =
            AllowedImages::new(["host:5000/any", "one:1", "pinned@sha256:aa", "host"].map(String::from).into());
        for image in ["host:5000/any:2", "host:5000/any@sha256:bb", "one:1", "pinned:9@sha256:aa"] {
            assert!(images.allows(image), "{image}");
        }
        for image in ["host:5000/other", "one", "one:2", "one:1@sha256:bb", "pinned", "pinned@sha256:bb", ""] {
            assert!(!images.allows(image), "{image}");
        }
    }
}
