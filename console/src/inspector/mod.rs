//! Reports on the functions and the scaler from the database, for both the command line and the dashboard.

mod explanation;
mod models;
mod status;
mod timeline;

use preheat_core::{Slots, plural};
use preheat_planner::MissingHistory;
use preheat_scaler::RuntimeSettings;
use preheat_storage::Store;

pub use self::explanation::Explanation;
pub use self::models::{Checkpoint, Checkpoints};
pub use self::status::Status;
pub(crate) use self::status::{Overview, Row};
pub(crate) use self::timeline::Timeline;

/// A reader of one installation's database.
#[derive(Clone)]
pub struct Inspector {
    /// The database.
    pub store: Store,
    /// The length of a slot.
    pub slots: Slots,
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

fn table<const COLUMNS: usize>(headings: [&str; COLUMNS]) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN);
    table.set_header(headings);
    table
}
