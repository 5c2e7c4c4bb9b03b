//! `preheat explain`: one decision of the scaler, in words.

use std::io::{Write, stdout};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::Args;
use jiff::Timestamp;
use preheat_core::{Demand, Span, Time};
use preheat_scaler::{Decision, Limit, Verdict};
use serde_json::json;

use crate::config::Config;
use crate::{ConfigFile, status};

#[derive(Args)]
pub(crate) struct ExplainArgs {
    /// The function
    name: String,
    /// Such as 2026-01-31T12:00:00Z, or 10m for so long ago [default: now]
    #[arg(long, value_parser = moment, value_name = "TIME")]
    at: Option<Time>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    file: ConfigFile,
}

fn moment(text: &str) -> Result<Time, &'static str> {
    let absolute =
        text.trim().parse::<Timestamp>().map(|time| Time::from_micros(time.as_microsecond().max(0).unsigned_abs()));
    let ago =
        || text.trim().trim_end_matches("ago").trim().parse::<Span>().map(|span| Time::from(SystemTime::now()) - span);
    absolute
        .or_else(|_| ago())
        .map_err(|_| "expected a time with its offset, such as 2026-01-31T12:00:00Z, or a span such as 10m")
}

fn written(time: Time) -> String {
    Timestamp::from_microsecond(time.as_micros().cast_signed()).unwrap_or_default().to_string()
}

impl ExplainArgs {
    #[tokio::main(flavor = "current_thread")]
    pub(crate) async fn run(self) -> Result<()> {
        let (config, name) = (Config::read(&self.file.config)?, self.name.as_str());
        let (store, at) = (status::open(&config)?, self.at.unwrap_or(SystemTime::now().into()));
        let stored = store.decision_at(name, at).await.with_context(|| format!("cannot read {}", store.database()))?;
        if stored.is_none() {
            let is_known = store.functions().await?.iter().any(|function| *function.name == *name);
            ensure!(is_known, "there is no function {name:?}; `preheat status` lists them");
        }
        let stored = stored.with_context(|| {
            format!(
                "there is no decision for {name} by {}; `preheat status` says how it stands",
                written(at.floor(Span::SECOND))
            )
        })?;
        let (decision, start): (Decision, _) = (serde_json::from_str(&stored.detail)?, stored.slot_start);
        let slot = store.demand(config.slots, start, 1).await?.into_iter().find(|slot| slot.start == start);
        let own = |functions: Vec<(_, Demand)>| {
            functions.into_iter().find(|one| one.0 == stored.function).unwrap_or_default().1
        };
        let demand = slot.map(|slot| own(slot.functions));

        let text = if self.json {
            let demand = demand.map(
                |seen| json!({ "calls": seen.arrivals, "peak": seen.peak, "late_calls": seen.late, "warm": seen.warm }),
            );
            let all = json!({ "function": name, "slot_start": written(start), "decision": decision, "demand": demand });
            serde_json::to_string_pretty(&all)?
        } else {
            let mut text = format!(
                "{name}, in the {} from {}: {}",
                config.slots.length,
                written(start),
                describe(&decision, demand)
            );
            text += &status::describe_missing(
                name,
                decision.missing,
                if config.is_sidecar() { "sidecar" } else { "gateway" },
            );
            if at >= start + config.slots.length {
                text += "\nThat is the last decision by then. Repeats of a zero are not stored, and a scaler that is away makes none.";
            }
            text
        };
        Ok(writeln!(stdout(), "{text}")?)
    }
}

fn describe(decision: &Decision, demand: Option<Demand>) -> String {
    let Decision { verdict, warm, baseline, forecast, late_price, plan_score, keep_alive_score, .. } = decision;
    let outcome = match verdict {
        Verdict::Forecast | Verdict::Corrected => format!("the plan was {warm} warm."),
        Verdict::TooLittleHistory => "keep-alive applied, as there was too little history.".into(),
        Verdict::LosingToKeepAlive => "keep-alive applied, as it would have cost less lately.".into(),
    };
    let demand = demand.map_or("not watched".into(), |Demand { arrivals, peak, late, warm, .. }| {
        format!("{arrivals} call(s), at most {peak} at once, {late} late; {warm} instance(s) at the end")
    });
    let [low, median, high, _] = forecast.calls;
    let correction = match i64::from(*warm) - i64::from(*baseline) {
        0 => "none".into(),
        change => format!("{change:+} by the DQN"),
    };
    let limit = match decision.limit {
        None => "none",
        Some(Limit::Min) => "`min` raised the count",
        Some(Limit::Max) => "the count was at `max`",
        Some(Limit::Held) => "an earlier count was held, so that the pool does not go back and forth",
    };
    let model = decision.model.map_or("the starting weights".into(), |id| format!("checkpoint {id}"));
    format!(
        "{outcome}\n\n\
        Demand      {demand}\n\
        Forecast    a {:.1}% chance of any call, and then about {median:.0} ({low:.0} to {high:.0} in four cases of five)\n\
        Baseline    {baseline}, with a late call priced at ${late_price:.6}\n\
        Correction  {correction}\n\
        Limit       {limit}\n\
        Scorecard   lately ${plan_score:.6} in idle time and lateness, against ${keep_alive_score:.6} for keep-alive\n\
        Model       {model}, with what was learnt since",
        100.0 * forecast.chance
    )
}
