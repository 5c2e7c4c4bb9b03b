//! A trace's functions as a gateway's config file has them.

use std::hash::Hasher;

use preheat_core::{Prices, Settings, check_name};
use preheat_traces::hasher;

/// The name itself if a gateway takes it. Otherwise its beginning, made safe, and a hash of all of it.
pub(crate) fn name(in_trace: &str) -> String {
    if check_name(in_trace).is_ok() {
        return in_trace.to_owned();
    }
    let beginning: String =
        in_trace.chars().take(24).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
    format!("{beginning}-{:012x}", hasher(in_trace).finish() & 0xffff_ffff_ffff)
}

/// The keys that all functions of a replay share.
pub(crate) fn defaults(settings: &Settings) -> String {
    let Settings { policy, min, idle, slo, late_cost, start_cost, .. } = settings;
    let mut keys = format!("policy = \"{policy}\"\nmin = {min}\nidle = \"{idle}\"\nslo = \"{slo}\"\n");
    keys.extend(late_cost.map(|cost| format!("late_cost = {cost:?}\n")));
    keys.extend((*start_cost > 0.0).then(|| format!("start_cost = {start_cost:?}\n")));
    keys
}

/// For the `[scaler]` table.
pub(crate) fn prices(prices: Prices) -> String {
    format!("idle_price = {:?}\nbusy_price = {:?}\n", prices.idle, prices.busy)
}

/// A function's table, which more keys may follow.
pub(crate) fn function(in_trace: &str, settings: &Settings, max: u32) -> String {
    let Settings { concurrency, memory_mb, .. } = settings;
    let max = max.max(settings.min).clamp(1, Settings::MAX_INSTANCES);
    format!("\n[functions.{}]\nconcurrency = {concurrency}\nmemory_mb = {memory_mb}\nmax = {max}\n", name(in_trace))
}
