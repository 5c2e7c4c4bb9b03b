//! The platforms that floors are set on. Each describes its services to the registry, and carries out what it finds there.

pub(crate) mod keda;
pub(crate) mod knative;
pub(crate) mod openfaas;

use std::collections::BTreeMap;

use preheat_cluster::PREFIX;

/// A service's own word on whether we may act on it.
const OPT_IN_LABEL: &str = "com.preheat.enabled";

fn our_settings(annotations: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, &String)> {
    annotations.iter().filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?, text)))
}
