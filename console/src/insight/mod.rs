//! What the database says of the functions and the scaler, for the command line and the dashboard alike.

mod explanation;
mod models;
mod status;
mod timeline;

use preheat_core::Slots;
use preheat_planner::Missing;
use preheat_scaler::Controls;
use preheat_storage::Store;

pub use self::explanation::Explanation;
pub use self::models::{Checkpoint, Checkpoints};
pub use self::status::Status;
pub(crate) use self::status::{Overview, Row};
pub(crate) use self::timeline::Timeline;

/// A reader of one installation's database.
#[derive(Clone)]
pub struct Insight {
    /// The database.
    pub store: Store,
    /// Those that demand is counted in.
    pub slots: Slots,
    /// Whether demand comes from Prometheus, and not from a gateway.
    pub is_sidecar: bool,
    /// The mode and the budget.
    pub controls: Controls,
}

impl Insight {
    fn reporter(&self) -> &'static str {
        if self.is_sidecar { "sidecar" } else { "gateway" }
    }

    /// What a history lacks, in sentences.
    fn lacks(&self, missing: Missing) -> Vec<String> {
        let wanted = [(missing.slots, "of history"), (missing.active_slots, "with calls")].into_iter();
        let wanted =
            Vec::from_iter(wanted.filter(|(slots, _)| *slots > 0).map(|(n, kind)| format!("{n} more slot(s) {kind}")));
        let (unwatched, recent, reporter) = (missing.unwatched_slots, Missing::RECENT_SLOTS, self.reporter());
        let gaps = format!("no {reporter} watched {unwatched} of the last {recent} slots, which count as unknown.");
        let needs = (!wanted.is_empty()).then(|| format!("pre-warming needs {}.", wanted.join(" and ")));
        needs.into_iter().chain((unwatched > 0).then_some(gaps)).collect()
    }
}

fn table<const COLUMNS: usize>(headings: [&str; COLUMNS]) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::ASCII_MARKDOWN);
    table.set_header(headings);
    table
}
