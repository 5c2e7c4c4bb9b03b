//! Explains one decision of the scaler in words.

use std::fmt;

use preheat_core::{Demand, Duration, Time, dollars, plural};
use preheat_planner::{Decision, Limit, Summary, Verdict};
use serde::Serialize;
use utoipa::ToSchema;

use super::Inspector;
use crate::error::{Error, Result};

/// How the scaler chose the number of warm instances.
#[derive(Serialize, ToSchema)]
pub struct Explanation {
    function: String,
    slot_start: String,
    summary: String,
    #[schema(value_type = Vec<Vec<String>>)]
    lines: [(&'static str, String); 7],
    notes: Vec<String>,
    #[schema(value_type = Object)]
    decision: Decision,
    demand: Option<ObservedDemand>,
}

#[derive(Serialize, ToSchema)]
struct ObservedDemand {
    calls: u32,
    peak: u32,
    late_calls: u32,
    warm: u32,
    parked: u32,
}

impl Inspector {
    /// Explains the decision for the slot that contains `at`.
    pub async fn explain(&self, name: &str, at: Time) -> Result<Explanation> {
        let Some(stored) = self.store.decision_at(name, at).await? else {
            let functions = self.store.functions().await?;
            let exists = functions.iter().any(|function| *function.name == *name);
            if let Some(qualified) = functions.iter().find(|one| !exists && one.name.starts_with(&format!("{name}."))) {
                return Err(Error::Missing(format!("there is no function {name:?}, but there is {}", qualified.name)));
            }
            let cause = format!(
                "there is no decision for {name} at or before {}; run `preheat status` to see why",
                at.floor(Duration::SECOND)
            );
            return Err(if exists { Error::Missing(cause) } else { Error::no_function(name) });
        };
        let decision: Decision = serde_json::from_str(&stored.detail).map_err(preheat_storage::Error::from)?;
        // A repeated decision of zero instances is not stored, but its slot still has demand.
        let (start, length) = (at.floor(self.slots.length), self.slots.length);
        let slot = self.store.demand_of(name, self.slots, start, 1).await?.into_iter().find(|slot| slot.start == start);
        let demand = slot.and_then(|mut slot| {
            Some(slot.functions.pop().unwrap_or_default().1).filter(|demand| !demand.is_gap(slot.covered))
        });

        let parked = if decision.parked > 0 { format!(" and {} parked", decision.parked) } else { String::new() };
        let outcome = match decision.verdict {
            Verdict::TooLittleHistory => "keep-alive applied, because there was too little history".into(),
            Verdict::LosingToKeepAlive => "keep-alive applied, because it would recently have cost less".into(),
            _ if decision.shadow => {
                format!("the plan would have been {} warm{parked}, but shadow mode changes nothing", decision.warm)
            }
            _ => format!("the plan was {} warm{parked}", decision.warm),
        };
        let mut notes = self.describe_missing_history(decision.missing);
        notes.extend(super::describe_target(&decision));
        let habit = self.store.summary::<Summary>(name).await?.and_then(|summary| summary.habit(&self.time_zone));
        notes.extend(habit.map(|habit| format!("{name} is {habit} ({}).", self.time_zone)));
        notes.extend((stored.slot_start < start).then(|| {
            format!(
                "this decision was made for {}. Repeated decisions of zero are not stored, and a scaler that \
                is stopped or off makes no decisions.",
                stored.slot_start
            )
        }));
        Ok(Explanation {
            function: name.into(),
            slot_start: start.to_string(),
            summary: format!("In the {length} from {start}, {outcome}."),
            lines: self.lines(&decision, demand),
            notes,
            decision,
            demand: demand.map(|seen| ObservedDemand {
                calls: seen.arrivals,
                peak: seen.peak,
                late_calls: seen.late,
                warm: seen.warm,
                parked: seen.parked,
            }),
        })
    }

    fn lines(&self, decision: &Decision, demand: Option<Demand>) -> [(&'static str, String); 7] {
        let (&Decision { baseline, forecast, .. }, instances) = (decision, decision.instances());
        let demand = demand.map_or("not watched".into(), |Demand { arrivals, peak, late, warm, parked, .. }| {
            let seen_by_gateway =
                if self.is_sidecar { String::new() } else { format!(", at most {peak} at once, {late} late") };
            let parked = if parked > 0 { format!(", and {parked} parked") } else { String::new() };
            format!("{}{seen_by_gateway}; {} at the end{parked}", plural(arrivals, "call"), plural(warm, "instance"))
        });
        let ([low, median, high, _], percent) = (forecast.calls, 100.0 * forecast.chance);
        let wanted = decision.wanted.unwrap_or(instances);
        let correction = match i64::from(wanted) - i64::from(baseline) {
            0 => "none".into(),
            change => format!("{change:+} by the DQN"),
        };
        let limit = match decision.limit {
            None => "none".into(),
            Some(Limit::Min) => "`min` raised the count".into(),
            Some(Limit::Max) => "the count was at `max`".into(),
            Some(Limit::Held) => "an earlier count was held, since it will probably be needed again soon".into(),
            Some(Limit::Budget) => {
                format!("the warm budget allowed {instances} of {wanted}; the rest saved more on other functions")
            }
        };
        let [late, plan, keep_alive] =
            [decision.late_price, decision.plan_score, decision.keep_alive_score].map(dollars);
        let model = decision.model.map_or("the starting weights".into(), |id| format!("checkpoint {id}"));
        [
            ("Demand", demand),
            (
                "Forecast",
                format!(
                    "a {percent:.1}% chance of any call; if so, about {median:.0} (80% range: {low:.0} to {high:.0})"
                ),
            ),
            ("Baseline", format!("{baseline}, with a late call priced at ${late}")),
            ("Correction", correction),
            ("Limit", limit),
            ("Scorecard", format!("recent idle time and late calls cost ${plan} (keep-alive: ${keep_alive})")),
            ("Model", format!("{model}, plus later learning unless it is pinned")),
        ]
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.function, self.summary)?;
        self.lines.iter().try_for_each(|(label, text)| write!(f, "\n{label:<12}{text}"))?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{:<12}{note}", "Note"))
    }
}
