//! The `replay` command. Both programs have it: `preheat` hands over when a policy needs the networks.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use preheat_core::{PolicySpec, Span, Time};
use preheat_scaler::{Device, Models};

use crate::report::{PolicyResult, Report};
use crate::{Replay, ReplayModel, Trace, progress_bar};

/// Makes fresh networks on a device, from a weights file or the shipped ones, with a seed.
pub type ModelLoader = fn(Device, Option<&Path>, u64) -> Result<Box<dyn Models>>;

/// The arguments of `preheat replay`.
#[derive(Args, Debug)]
pub struct ReplayArgs {
    /// Azure Functions 2019 files: a folder, an archive or one file, plain or compressed
    trace: PathBuf,
    /// hprl-cas, forecast, kpa[:delay=D] or keep-alive[:idle=D]; repeat it to compare several
    #[arg(long = "policy", value_name = "P", value_parser = named_policy)]
    #[arg(default_values = ["hprl-cas", "kpa:delay=5m", "keep-alive:idle=10m"])]
    policies: Vec<(String, PolicySpec)>,
    /// Replay and learn from what comes before this, but do not count it
    #[arg(long, default_value = "0s", value_name = "DURATION")]
    score_from: Span,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Write calls.csv and instances.csv of a single policy into this folder
    #[arg(long, value_name = "DIR")]
    export: Option<PathBuf>,
    /// Where the networks run: auto, cpu or cuda
    #[arg(long, default_value = "auto")]
    device: Device,
    /// Start from weights made by `preheat train` in place of the shipped ones
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    #[command(flatten)]
    model: ReplayModel,
}

impl ReplayArgs {
    /// Whether any of the policies needs the networks.
    pub fn needs_models(&self) -> bool {
        self.policies.iter().any(|(_, policy)| policy.is_planned())
    }

    /// Replays each policy, with progress on standard error and only the results on standard output.
    pub fn run(&self, load_models: ModelLoader) -> Result<()> {
        ensure!(self.export.is_none() || self.policies.len() == 1, "--export needs exactly one --policy");
        ensure!(self.weights.is_none() || self.needs_models(), "--weights is only for hprl-cas and forecast");
        let trace = Trace::read(&self.trace)?;
        let (score_from, length) = (Time::ZERO + self.score_from, trace.end() - Time::ZERO);
        ensure!(score_from < trace.end(), "--score-from {} leaves nothing of a trace of {length}", self.score_from);
        self.mention_assumptions(&trace);

        let mut policies = Vec::new();
        for (name, policy) in &self.policies {
            let load = || load_models(self.device, self.weights.as_deref(), self.model.seed);
            let models = policy.is_planned().then(load).transpose()?;
            let progress = progress_bar(name, trace.minutes.into())?;
            let replay =
                Replay { trace: &trace, model: &self.model, score_from, export: self.export.as_deref(), progress };
            policies.push(PolicyResult { policy: name.clone(), figures: replay.run(*policy, models)? });
        }

        let report = Report {
            functions: trace.functions.len(),
            seed: self.model.seed,
            scored_from_seconds: self.score_from.as_secs_f64(),
            scored_until_seconds: length.as_secs_f64(),
            policies,
        };
        let text = if self.json { serde_json::to_string_pretty(&report)? } else { report.to_text() };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }

    fn mention_assumptions(&self, trace: &Trace) {
        let all = trace.functions.len();
        let no_duration = trace.functions.iter().filter(|function| function.durations.is_empty()).count();
        let no_memory = trace.functions.iter().filter(|function| function.memory_mb.is_none()).count();
        if no_duration > 0 {
            eprintln!("{no_duration} of {all} functions have no duration in the trace: taking {}", self.model.duration);
        }
        if no_memory > 0 {
            eprintln!("{no_memory} of {all} functions have no memory in the trace: taking {} MB", self.model.memory_mb);
        }
    }
}

fn named_policy(text: &str) -> Result<(String, PolicySpec), String> {
    Ok((text.to_owned(), text.parse()?))
}
