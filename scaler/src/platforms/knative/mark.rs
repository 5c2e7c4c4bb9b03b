//! Writes the scaler's floor into a revision's annotations, together with a mark that records how to undo it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Annotations;
use super::installation::ScalingSettings;

pub(super) const MIN_SCALE: &str = "autoscaling.knative.dev/min-scale";
const BURST_CAPACITY: &str = "autoscaling.knative.dev/target-burst-capacity";
/// The mark uses Knative's own prefix, since any other annotation would reach the pod template and restart the pods.
const MARK: &str = "autoscaling.knative.dev/preheat";

/// A record of the floor that the scaler has set. Later releases must be able to undo it, so new fields need defaults.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Mark {
    /// The Preheat installation that set the floor.
    pub(super) by: String,
    pub(super) floor: u32,
    /// The user's values of the annotations that the scaler has changed.
    own: BTreeMap<String, Option<String>>,
}

impl Mark {
    pub(super) fn from_annotations(annotations: &Annotations) -> Option<Self> {
        serde_json::from_str(annotations.get(MARK)?).ok()
    }

    fn ours(&self, key: &str) -> String {
        if key == MIN_SCALE { self.floor.to_string() } else { "-1".into() }
    }
}

/// Returns the annotations as they would be without the scaler's changes. A value that has been changed since the
/// scaler set it counts as the user's.
pub(super) fn user_annotations(annotations: &Annotations) -> Annotations {
    let (mark, mut user_annotations) = (Mark::from_annotations(annotations).unwrap_or_default(), annotations.clone());
    user_annotations.remove(MARK);
    for key in [MIN_SCALE, BURST_CAPACITY].into_iter().filter(|key| annotations.get(*key) == Some(&mark.ours(key))) {
        match mark.own.get(key) {
            Some(Some(own)) => user_annotations.insert(key.into(), own.clone()),
            Some(None) => user_annotations.remove(key),
            None => None,
        };
    }
    user_annotations
}

/// Returns the merge patch that sets this floor in the annotations, or `None` if nothing needs to change.
///
/// After a restart, Knative's autoscaler ignores the floor of a sleeping revision until it has a sample for that
/// revision. With `nudge`, the patch makes the activator report for the revision, which provides the sample.
pub(super) fn patch(
    annotations: &Annotations,
    cluster: &Annotations,
    by: &str,
    floor: u32,
    nudge: bool,
) -> Option<Value> {
    let mut wanted = user_annotations(annotations);
    let scaling = ScalingSettings { annotations: &wanted, cluster };
    let mut mark = Mark { by: by.into(), floor: floor.min(scaling.highest_floor()), own: BTreeMap::new() };
    if mark.floor > scaling.min() {
        for key in [MIN_SCALE].into_iter().chain(nudge.then_some(BURST_CAPACITY)) {
            mark.own.insert(key.into(), wanted.insert(key.into(), mark.ours(key)));
        }
        wanted.insert(MARK.into(), json!(mark).to_string());
    }
    let changed = [MIN_SCALE, BURST_CAPACITY, MARK].into_iter().filter(|key| wanted.get(*key) != annotations.get(*key));
    Some(Map::from_iter(changed.map(|key| (key.into(), json!(wanted.get(key))))))
        .filter(|patch| !patch.is_empty())
        .map(Value::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn given(pairs: &[(&str, &str)]) -> Annotations {
        pairs.iter().map(|(key, value)| (format!("autoscaling.knative.dev/{key}"), value.to_string())).collect()
    }

    fn with_floor(annotations: &Annotations, cluster: &Annotations, floor: u32, nudge: bool) -> Annotations {
        let mut patched = annotations.clone();
        for (key, value) in patch(annotations, cluster, "us", floor, nudge).iter().flat_map(Value::as_object).flatten()
        {
            patched.remove(key);
            patched.extend(value.as_str().map(|value| (key.clone(), value.to_owned())));
        }
        assert_eq!(patch(&patched, cluster, "us", floor, nudge), None);
        patched
    }

    #[test]
    fn a_floor_stays_within_the_users_bounds_and_is_undone_exactly() {
        let for_all = Annotations::from([("min-scale".into(), "3".into())]);
        for (own, cluster, set) in [
            (given(&[]), given(&[]), Some("3")),
            (given(&[("min-scale", "1"), ("target-burst-capacity", "50")]), given(&[]), Some("3")),
            (given(&[("min-scale", "4")]), given(&[]), Some("4")),
            (given(&[("minScale", "4")]), given(&[]), None),
            (given(&[]), for_all, None),
            (given(&[("max-scale", "2")]), given(&[]), Some("2")),
            (given(&[("max-scale", "0"), ("activation-scale", "2")]), given(&[]), Some("2")),
        ] {
            let raised = with_floor(&with_floor(&own, &cluster, 9, true), &cluster, 3, false);
            assert_eq!(
                (raised.get(MIN_SCALE).map(String::as_str), raised.get(BURST_CAPACITY)),
                (set, own.get(BURST_CAPACITY))
            );
            assert_eq!(with_floor(&raised, &cluster, 0, false), own);
        }
    }

    #[test]
    fn a_min_scale_that_the_user_sets_while_a_floor_is_in_place_is_kept() {
        let mut raised = with_floor(&given(&[]), &given(&[]), 3, false);
        raised.insert(MIN_SCALE.into(), "2".into());
        assert_eq!(
            with_floor(&with_floor(&raised, &given(&[]), 5, false), &given(&[]), 0, false),
            given(&[("min-scale", "2")])
        );
    }
}
