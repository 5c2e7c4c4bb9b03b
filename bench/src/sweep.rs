//! Sweeps the rival policies over a range of settings, so that no rival is judged by its defaults alone.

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

/// These are swept only if a policy of their platform is replayed. The first setting is the platform's default.
const PLATFORM_RIVALS: [(&str, &[&str]); 2] = [
    ("keda", &["", "cooldown=1m,delay=0s", "cooldown=2m,delay=2m", "cooldown=10m", "cooldown=30m", "cooldown=1h"]),
    ("openfaas", &["", "zero=1m", "zero=5m", "zero=15m", "zero=1h"]),
];

fn with_settings(rivals: &[(&str, &[&str])]) -> Vec<PolicySpec> {
    let texts = rivals.iter().flat_map(|(name, all)| all.iter().map(move |settings| format!("{name}:{settings}")));
    texts.filter_map(|text| text.parse().ok()).collect()
}

/// Returns the rivals of the `given` policies. If only one is given, a report's details compare it with the first rival.
pub(crate) fn rivals(given: &[PolicySpec]) -> Vec<PolicySpec> {
    let mut rivals = with_settings(&PLATFORM_RIVALS);
    rivals.retain(|rival| given.iter().any(|policy| policy.platform() == rival.platform()));
    rivals.extend(with_settings(&[("kpa", &["delay=5m"]), ("always-on", &[""])]));
    // This is the sidecar as shadow mode estimates it.
    rivals
        .extend(given.iter().filter(|policy| policy.platform_timing().is_some()).map(|policy| policy.without_delay()));
    rivals.extend(with_settings(&RIVALS));
    rivals
}

/// Whether `one` did at least as well as `other` on both cost and late calls.
fn is_as_good(one: &PolicyResult, other: &PolicyResult) -> bool {
    one.figures.cost_usd <= other.figures.cost_usd && one.figures.late_calls <= other.figures.late_calls
}

/// Returns a sentence that names the policies that did at least as well as the first on both cost and late calls.
pub(crate) fn verdict(results: &[PolicyResult]) -> String {
    let Some((first, others)) = results.split_first() else { return String::new() };
    let others = others.iter().filter(|other| other.spec != Some(PolicySpec::ORACLE) && other.warm_target.is_none());
    let as_good =
        Vec::from_iter(others.clone().filter(|other| is_as_good(other, first)).map(|other| other.policy.as_str()));
    match as_good.as_slice() {
        [] => format!(
            "None of the {} rivals did as well as {} on both cost and late calls.",
            others.count(),
            first.policy
        ),
        names => format!(
            "These did as well as {} or better on both cost and late calls: {}.",
            first.policy,
            names.join("; ")
        ),
    }
}

/// Returns the index of the policy to recommend, or `None` if no call was scored.
///
/// The candidates are the policies that the user can run: the platform's if a sidecar was replayed, and otherwise a
/// gateway's. Among the candidates that no other beats on both cost and late calls, the one with the lowest
/// [`total_usd`](crate::Figures::total_usd) wins. A tie goes to the earlier policy.
pub(crate) fn best(results: &[PolicyResult]) -> Option<usize> {
    let platform = sidecar_platform(results);
    let can_run =
        |policy: PolicySpec| if platform.is_some() { policy.platform() == platform } else { policy.runs_live() };
    let candidates = results.iter().enumerate().filter(|(_, result)| {
        result.figures.calls > 0 && result.warm_target.is_none() && result.spec.is_some_and(can_run)
    });
    let is_beaten =
        |one: &PolicyResult| candidates.clone().any(|(_, other)| is_as_good(other, one) && !is_as_good(one, other));
    let unbeaten = candidates.clone().filter(|(_, result)| !is_beaten(result));
    unbeaten.min_by(|a, b| a.1.figures.total_usd().total_cmp(&b.1.figures.total_usd())).map(|(index, _)| index)
}

/// Returns the platform of the first sidecar that was replayed, if any was.
pub(crate) fn sidecar_platform(results: &[PolicyResult]) -> Option<&'static str> {
    results.iter().filter_map(|result| result.spec).find(|policy| policy.platform_timing().is_some())?.platform()
}

#[test]
fn every_swept_setting_is_a_policy() {
    for rivals in [RIVALS.as_slice(), &PLATFORM_RIVALS] {
        assert_eq!(with_settings(rivals).len(), rivals.iter().map(|(_, all)| all.len()).sum::<usize>());
    }
}
