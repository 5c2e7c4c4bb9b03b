//! The `accuracy` command, which compares the forecast's error with that of simpler forecasts over the same minutes.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;
use comfy_table::{CellAlignment, Table, presets};
use preheat_bench::clock_of;
use preheat_common::progress_bar;
use preheat_core::Duration;
use preheat_planner::{Device, Forecast, Inputs, QUANTILES};
use preheat_traces::{Trace, TraceOptions};
use rand::{RngExt, SeedableRng};
use rand_distr::{Binomial, Distribution};
use rand_pcg::Pcg64Mcg;
use serde::Serialize;

use crate::device;
use crate::networks::Networks;
use crate::train::{Member, Moment, Series};

/// Larger traces are sampled down to about this many forecasts.
const MAX_FORECASTS: f64 = 1e6;
/// The share of the previous minute that the scaler has seen when it plans, given the default start time.
const OPEN_SHARE: f64 = 0.7;
const DAY: usize = 1440;

/// The arguments of `preheat accuracy`.
#[derive(Args, Debug)]
pub struct AccuracyArgs {
    /// The trace, in any format that `replay` reads
    trace: PathBuf,
    /// Score only the minutes after this offset into the trace
    #[arg(long, default_value = "0s", value_name = "DURATION")]
    score_from: Duration,
    /// A weights file from `preheat train` to compare with the shipped weights (can be repeated)
    #[arg(long, value_name = "FILE")]
    weights: Vec<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Where the networks run: auto, cpu or cuda
    #[arg(long, default_value = "auto")]
    device: Device,
    #[command(flatten)]
    trace_options: TraceOptions,
}

/// One forecaster's errors, averaged over its forecasts.
#[derive(Default, Serialize)]
struct Errors {
    forecaster: String,
    forecasts: u64,
    /// The Brier score of the predicted chance of any call.
    brier: f64,
    /// The absolute error of the median, in calls.
    absolute: f64,
    /// The pinball loss of the quantiles, on the logarithm of the call count, over the minutes that had calls.
    pinball: f64,
    #[serde(skip)]
    active: u64,
}

impl Errors {
    fn add(&mut self, forecast: Forecast, calls: u32) {
        let (actual, median) = (f64::from(calls), if forecast.chance < 0.5 { 0.0 } else { forecast.calls[1] });
        self.forecasts += 1;
        self.brier += ((f64::from(forecast.chance) - actual.min(1.0)).powi(2) - self.brier) / self.forecasts as f64;
        self.absolute += ((f64::from(median) - actual).abs() - self.absolute) / self.forecasts as f64;
        if calls > 0 {
            let misses =
                QUANTILES.iter().zip(forecast.calls).map(|(q, n)| (f64::from(*q), (actual / f64::from(n)).ln()));
            let loss: f64 = misses.map(|(quantile, miss)| (quantile * miss).max((quantile - 1.0) * miss)).sum();
            self.active += 1;
            self.pinball += (loss / QUANTILES.len() as f64 - self.pinball) / self.active as f64;
        }
    }
}

impl AccuracyArgs {
    /// Scores the forecasters and prints the results. The networks do not learn during the run.
    pub fn run(&self) -> Result<()> {
        let device = device::choose(self.device)?;
        let files = || std::iter::once(None).chain(self.weights.iter().map(|path| Some(path.as_path())));
        let networks: Vec<_> = files().map(|file| Networks::from_weights(device, file, 0)).collect::<Result<_>>()?;
        let names = files().map(|file| file.map_or("shipped weights".to_owned(), |file| file.display().to_string()));
        let names = ["last value", "same time yesterday"].map(String::from).into_iter().chain(names);
        let mut rows: Vec<Errors> = names.map(|forecaster| Errors { forecaster, ..Errors::default() }).collect();

        let trace = Trace::read(&self.trace, &self.trace_options)?;
        let from = self.score_from.ratio(Duration::MINUTE) as usize;
        let scored = trace.functions.len() * (trace.minutes as usize).saturating_sub(from);
        let (share, mut random) = ((MAX_FORECASTS / scored as f64).min(1.0), Pcg64Mcg::seed_from_u64(0));
        let progress = progress_bar("Forecasting", trace.functions.len() as u64)?;
        let all = Vec::from_iter(trace.functions.iter().filter_map(|f| Series::of(&trace, f)).map(Arc::new));
        for member in progress.wrap_iter(Member::fleet(&all, &clock_of(&trace)).iter()) {
            let Series { levels, first, .. } = &*member.series;
            let slots = from.max(first + 1)..levels.len();
            let slots: Vec<_> = slots.filter(|&slot| levels[slot].is_known() && random.random_bool(share)).collect();
            let inputs: Vec<_> = slots.iter().map(|&slot| inputs(member, slot, &mut random)).collect::<Result<_>>()?;

            let earlier = |slot: usize, lag: usize| slot.checked_sub(lag).map_or(0, |slot| levels[slot].calls());
            for &slot in &slots {
                rows[0].add(Forecast::certain(earlier(slot, 1)), levels[slot].calls());
                if from >= DAY {
                    rows[1].add(Forecast::certain(earlier(slot, DAY)), levels[slot].calls());
                }
            }
            for (networks, row) in networks.iter().zip(&mut rows[2..]) {
                let forecasts = networks.lstm.forecast(&inputs.iter().map(Box::as_ref).collect::<Vec<_>>());
                forecasts.into_iter().zip(&slots).for_each(|(forecast, &slot)| row.add(forecast, levels[slot].calls()));
            }
        }
        drop(progress);
        rows.retain(|row| row.forecasts > 0);
        ensure!(!rows.is_empty(), "--score-from {} leaves no minute that follows a call", self.score_from);

        let json = || serde_json::to_string_pretty(&serde_json::json!({ "forecasters": rows }));
        Ok(writeln!(std::io::stdout(), "{}", if self.json { json()? } else { to_text(&rows, from >= DAY) })?)
    }
}

fn inputs(member: &Member, slot: usize, random: &mut Pcg64Mcg) -> Result<Box<Inputs>> {
    let (Series { levels, first, .. }, open) = (&*member.series, slot - 1);
    let open_calls = Binomial::new(levels[open].calls().into(), OPEN_SHARE)?.sample(random) as u32;
    let moment = Moment {
        since: *first,
        fleet_since: 0,
        open,
        open_calls,
        open_share: OPEN_SHARE,
        horizon: 1,
        has_calendar: true,
    };
    Ok(member.inputs(&moment, &levels[*first..open]))
}

fn to_text(rows: &[Errors], has_yesterday: bool) -> String {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Forecaster", "Any call (Brier)", "Calls (mean absolute)", "Quantiles (pinball)"]);
    for Errors { forecaster, brier, absolute, pinball, .. } in rows {
        table.add_row([forecaster.clone(), format!("{brier:.5}"), format!("{absolute:.4}"), format!("{pinball:.5}")]);
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let note =
        if has_yesterday { "" } else { "\nTo compare with the same time yesterday, use --score-from 1d or later." };
    format!("Errors in {} one-minute forecasts; lower is better\n\n{table}{note}", rows[0].forecasts)
}
