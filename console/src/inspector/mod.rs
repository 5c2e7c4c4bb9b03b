//! Reports on the functions and the scaler from the database, for both the command line and the dashboard.

mod explanation;
mod models;
mod status;
mod timeline;
mod wakefulness;
mod week;

use preheat_core::{Slots, TimeZone, dollars, plural};
use preheat_planner::{Decision, Limit, MissingHistory, TargetStatus, Verdict};
use preheat_scaler::RuntimeSettings;
use preheat_storage::Store;

pub use self::explanation::Explanation;
pub use self::models::{Checkpoint, Checkpoints};
pub use self::status::Status;
pub(crate) use self::status::{Overview, Row};
pub(crate) use self::timeline::Timeline;
pub(crate) use self::wakefulness::DescribedWake;
pub use self::wakefulness::WakeExplanation;
pub(crate) use self::week::Week;

/// A reader of one installation's database.
#[derive(Clone)]
pub struct Inspector {
    /// The database.
    pub store: Store,
    /// The length of a slot.
    pub slots: Slots,
    /// The time zone in which a function's habit is described.
    pub time_zone: TimeZone,
    /// The price of an idle instance, in dollars for each GB-second.
    pub idle_price: f64,
    /// Whether demand comes from Prometheus, and not from a gateway.
    pub is_sidecar: bool,
    /// The global mode and the warm budget.
    pub controls: RuntimeSettings,
}

impl Inspector {
    fn reporter(&self) -> &'static str {
        if self.is_sidecar { "sidecar" } else { "gateway" }
    }

    /// Describes what a function's history lacks before it can be pre-warmed, and any recent gaps in it.
    fn describe_missing_history(&self, missing: MissingHistory) -> Vec<String> {
        let (length, reporter) = (self.slots.length, self.reporter());
        let seconds = (length * u64::from(missing.slots.max(missing.active_slots))).as_secs_f64();
        let wait = if seconds < 60.0 { plural(seconds, "second") } else { plural((seconds / 60.0).round(), "minute") };
        let calls = format!("calls come in {} of {length}", plural(missing.active_slots, "more period"));
        let needs = match (missing.slots, missing.active_slots) {
            (0, 0) => None,
            (_, 0) => Some(format!("Pre-warming starts in about {wait}.")),
            (0, _) => Some(format!("Pre-warming starts once {calls}.")),
            _ => Some(format!("Pre-warming starts in about {wait}, if {calls}.")),
        };
        let (gap_time, recent) = (length * u64::from(missing.gap_slots), length * MissingHistory::RECENT_SLOTS as u64);
        let gaps = format!("No {reporter} watched {gap_time} of the last {recent}, so demand in that time is unknown.");
        needs.into_iter().chain((missing.gap_slots > 0).then_some(gaps)).collect()
    }
}

/// Says how a function has done against its `warm_target`, what that has cost, and why the target is missed if it is.
fn describe_target(decision: &Decision) -> Option<String> {
    let TargetStatus { target, warm_share, idle_usd_per_month, is_at_ceiling } = decision.target?;
    // A share that varies around the target is not a miss, so a tenth more late calls than allowed still counts as met.
    let verdict = match (decision.limit, decision.verdict) {
        _ if 1.0 - warm_share <= target.late_share() * 1.1 => "is met",
        (Some(Limit::Max), _) => "cannot be met, because `max` allows too few instances",
        (Some(Limit::Budget), _) => "cannot be met, because the warm budget allows too few instances",
        (_, Verdict::TooLittleHistory) => "is not met yet, because there is too little history",
        _ if is_at_ceiling => "cannot be met, because calls come in bursts that no forecast shows; raise `min`",
        _ => "is not met yet, so the price of a late call is rising",
    };
    Some(format!(
        "`warm_target` of {target} {verdict}. \
        Lately {:.2}% of calls were not late, for about ${} a month in idle time.",
        100.0 * warm_share,
        dollars(idle_usd_per_month)
    ))
}

fn table<const COLUMNS: usize>(headings: [&str; COLUMNS]) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN);
    table.set_header(headings);
    table
}

#[test]
fn a_missed_target_is_given_its_cause() {
    let described = |warm_share: f64, is_at_ceiling: bool, limit: Option<&str>| {
        let decision = serde_json::json!({
            "verdict": "forecast", "warm": 1, "baseline": 1, "forecast": { "chance": 1, "calls": [1, 1, 1, 1] },
            "late_price": 1, "plan_score": 0, "keep_alive_score": 0, "limit": limit,
            "target": {
                "target": "99%", "warm_share": warm_share, "idle_usd_per_month": 2.5, "is_at_ceiling": is_at_ceiling,
            },
        });
        describe_target(&serde_json::from_value(decision).unwrap()).unwrap()
    };
    let met =
        "`warm_target` of 99% is met. Lately 99.20% of calls were not late, for about $2.50 a month in idle time.";
    assert_eq!(described(0.992, false, Some("max")), met);
    assert!(described(0.9, false, Some("max")).contains("cannot be met, because `max`"));
    assert!(described(0.9, true, None).contains("raise `min`"));
    assert!(described(0.9, false, None).contains("is not met yet"));
}
