//! The platforms that floors are set on. Each reports its services to the registry, and applies the floors that the
//! registry returns.

mod custom_resource;
pub(crate) mod keda;
pub(crate) mod knative;
pub(crate) mod openfaas;

use std::collections::BTreeMap;

use preheat_cluster::PREFIX;

/// The label with which a service opts in to or out of being managed.
const OPT_IN_LABEL: &str = "com.preheat.enabled";

fn preheat_settings(annotations: &BTreeMap<String, String>) -> impl Iterator<Item = (&str, &String)> {
    annotations.iter().filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?, text)))
}

/// Parses a finite number above zero.
fn number(text: Option<&str>) -> Option<f64> {
    text?.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0)
}
