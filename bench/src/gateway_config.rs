//! Formats a trace's functions for a gateway's config file.

use std::hash::Hasher;

use preheat_core::{Prices, Settings, check_name};
use preheat_traces::hasher;

/// Returns the name unchanged if a gateway accepts it. Otherwise returns a sanitised prefix and a hash of the full
/// name.
pub(crate) fn name(in_trace: &str) -> String {
    if check_name(in_trace).is_ok() {
        return in_trace.to_owned();
    }
    let beginning: String =
        in_trace.chars().take(24).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    format!("{beginning}-{:012x}", hasher(in_trace).finish() & 0xffff_ffff_ffff)
}

/// Formats the keys that all functions of a replay share.
pub(crate) fn defaults(settings: &Settings) -> String {
    let Settings { policy, min, idle, slo, warm_target, late_cost, start_cost, .. } = settings;
    let mut keys = format!("policy = \"{policy}\"\nmin = {min}\nidle = \"{idle}\"\nslo = \"{slo}\"\n");
    keys.extend(warm_target.map(|target| format!("warm_target = \"{target}\"\n")));
    keys.extend(late_cost.map(|cost| format!("late_cost = {cost:?}\n")));
    keys.extend((*start_cost > 0.0).then(|| format!("start_cost = {start_cost:?}\n")));
    keys.extend(settings.park.is_on().then(|| format!("park = true\nparked_idle = \"{}\"\n", settings.parked_idle)));
    keys
}

/// Formats the price keys of the `[scaler]` table.
pub(crate) fn prices(prices: Prices) -> String {
    format!("idle_price = {:?}\nbusy_price = {:?}\n", prices.idle, prices.busy)
}

/// Formats a function's table. The caller may append more keys.
pub(crate) fn function(in_trace: &str, settings: &Settings, max: u32) -> String {
    let (concurrency, memory_mb) = (settings.concurrency, settings.nominal_memory_mb());
    let max = max.max(settings.min).clamp(1, Settings::MAX_INSTANCES);
    format!("\n[functions.{}]\nconcurrency = {concurrency}\nmemory_mb = {memory_mb}\nmax = {max}\n", name(in_trace))
}
