//! The rivals over the range of their settings, so that none is judged by a default alone.

use preheat_core::PolicySpec;

use crate::summary::PolicyResult;

const RIVALS: [(&str, &[&str]); 8] = [
    (
        "kpa",
        &[
            "",
            "delay=1m",
            "delay=2m",
            "delay=5m",
            "delay=10m",
            "delay=30m",
            "delay=1h",
            "target=30%",
            "target=50%",
            "delay=1m,target=50%",
            "delay=5m,target=30%",
            "delay=5m,target=50%",
            "delay=5m,target=100%",
            "delay=30m,target=100%",
            "window=6s",
            "delay=1m,window=6s",
            "delay=5m,window=6s",
        ],
    ),
    (
        "keep-alive",
        &["idle=15s", "idle=30s", "idle=1m", "idle=2m", "idle=5m", "idle=10m", "idle=20m", "idle=1h", "idle=4h"],
    ),
    ("histogram", &["", "range=10m", "range=1h", "tail=90%", "tail=100%", "head=0%,tail=100%", "head=1%,margin=30%"]),
    ("hpa", &["", "target=50%", "target=30%", "calls=0.7"]),
    ("hpaqt", &[""]),
    ("augmented-q-threshold", &[""]),
    ("q-threshold", &[""]),
    ("oracle", &[""]),
];

pub(crate) fn rivals() -> impl Iterator<Item = PolicySpec> {
    let with_settings =
        RIVALS.iter().flat_map(|(name, all)| all.iter().map(move |settings| format!("{name}:{settings}")));
    with_settings.filter_map(|text| text.parse().ok())
}

/// In words, which policies were at once as cheap and as seldom late as the first.
pub(crate) fn verdict(results: &[PolicyResult]) -> String {
    let Some((first, others)) = results.split_first() else { return String::new() };
    let others = others.iter().filter(|other| other.spec != Some(PolicySpec::Oracle));
    let is_as_good = |other: &&PolicyResult| {
        other.figures.cost_usd <= first.figures.cost_usd && other.figures.late_calls <= first.figures.late_calls
    };
    let as_good: Vec<&str> = others.clone().filter(is_as_good).map(|other| other.policy.as_str()).collect();
    match as_good.as_slice() {
        [] => format!("None of {} rivals is at once as cheap and as seldom late as {}.", others.count(), first.policy),
        names => format!("At once as cheap and as seldom late as {}: {}.", first.policy, names.join("; ")),
    }
}

#[test]
fn every_swept_setting_is_a_policy() {
    assert_eq!(rivals().count(), RIVALS.iter().map(|(_, all)| all.len()).sum::<usize>());
}
