//! The `replay` command. Both programs have it, and `preheat` hands over to `preheat-ml` if a policy needs the
//! networks.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use preheat_common::progress_bar;
use preheat_core::{Duration, PolicySpec, Time};
use preheat_planner::{Device, ModelChoice, Models};
use preheat_traces::{Trace, TraceOptions};
use rayon::prelude::*;
use url::Url;

use crate::flags::named_policy;
use crate::html;
use crate::report::{self, Report};
use crate::summary::{PolicyResult, Summary};
use crate::{Outcome, Replay, ReplayModel, assumptions, live, sweep};

/// The report draws the first policy's curve through these values of `warm_target`.
const CURVE_TARGETS: [&str; 4] = ["95%", "98%", "99.5%", "99.9%"];

/// A function that creates fresh networks.
pub type ModelLoader = fn(&ModelChoice) -> Result<Box<dyn Models>>;

/// The arguments of `preheat replay`.
#[derive(Args, Debug)]
pub struct ReplayArgs {
    /// The trace to replay: Azure Functions files or a log of calls (as a folder, an archive or a file), a Preheat
    /// database, or the URL of a Prometheus server. Use TRACE@8d or TRACE@1d..8d to replay part of it
    trace: PathBuf,
    #[arg(long = "policy", value_name = "P", value_parser = named_policy::<PolicySpec>, help = policy_help())]
    #[arg(default_values = ["hprl-cas", "kpa:delay=5m", "keep-alive:idle=10m"])]
    policies: Vec<(String, PolicySpec)>,
    /// Also replay the rival policies, each with a range of settings. KEDA and OpenFaaS are among them if a --policy
    /// names them
    #[arg(long, conflicts_with = "export")]
    sweep: bool,
    /// Start scoring this far into the trace. Earlier calls are replayed and learnt from, but not counted
    #[arg(long, default_value = "0s", value_name = "DURATION")]
    score_from: Duration,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    /// Write an HTML report that compares the first policy with always-on, a timer, Knative, --schedule and every rival
    /// of --sweep
    #[arg(long, value_name = "FILE.html", conflicts_with = "export")]
    report: Option<PathBuf>,
    /// Write calls.csv, instances.csv and, with --park, parked.csv for a single policy into this folder
    #[arg(long, value_name = "DIR", conflicts_with = "nodes")]
    export: Option<PathBuf>,
    /// Also send the calls, sped up, to the gateway at this URL. `preheat trace config` prints a config for that
    /// gateway
    #[arg(long, value_name = "URL", value_parser = live::gateway_url)]
    #[arg(conflicts_with_all = ["export", "report", "sweep", "schedule", "park", "memory_limit_mb", "nodes"])]
    live: Option<Url>,
    /// How many times faster than the trace a live run goes [default: 60]
    #[arg(long, value_name = "N", value_parser = live::speed, requires = "live")]
    speed: Option<u32>,
    /// Where the networks run: auto, cpu or cuda
    #[arg(long, default_value = "auto")]
    device: Device,
    /// Start from weights made by `preheat train` instead of the shipped ones
    #[arg(long, value_name = "FILE")]
    weights: Option<PathBuf>,
    #[command(flatten)]
    trace_options: TraceOptions,
    #[command(flatten)]
    model: ReplayModel,
}

impl ReplayArgs {
    /// Whether any of the policies needs the networks.
    pub fn needs_models(&self) -> bool {
        self.policies.iter().any(|(_, policy)| policy.needs_scaler())
    }

    /// Replays each policy, with progress on standard error and only the results on standard output.
    pub fn run(&self, load_models: ModelLoader) -> Result<()> {
        ensure!(self.export.is_none() || self.policies.len() == 1, "--export needs exactly one --policy");
        ensure!(
            self.weights.is_none() || self.needs_models(),
            "--weights is only for hprl-cas, forecast, lstm, dqn and the policies with +floor"
        );
        let speed = self.live.as_ref().map_or(1, |_| self.speed.unwrap_or(live::DEFAULT_SPEED));
        let model = ReplayModel { speed, ..self.model.clone() };
        model.defaults.check()?;
        self.report.as_deref().map(html::check_path).transpose()?;
        let mut notes = Vec::new();
        let trace = Trace::read_with_notes(&self.trace, &self.trace_options, &mut notes)?;
        let (score_from, length) = (Time::ZERO + self.score_from, trace.end() - Time::ZERO);
        ensure!(score_from < trace.end(), "--score-from {} leaves nothing of a trace of {length}", self.score_from);
        let policies = self.all_policies();
        policies.iter().try_for_each(|(_, policy)| model.check(&trace, *policy))?;
        notes.extend(assumptions::about_the_trace(&trace, &model));
        notes.iter().for_each(|note| eprintln!("{note}"));

        let (marks, details) = if self.report.is_some() {
            (report::marks(&trace, score_from), report::details(&trace, score_from))
        } else {
            Default::default()
        };
        let replay = Replay { score_from, export: self.export.as_deref(), ..Replay::new(&trace, &model) };
        let (mut results, mut compared) = (Vec::new(), Vec::<Outcome>::new());
        for (name, policy) in policies {
            let models = self.models(policy, load_models)?;
            let is_compared = compared.len() < 2;
            let (marks, details) =
                if is_compared { (marks.as_slice(), details.as_slice()) } else { Default::default() };
            let outcome = Replay { marks, details, progress: progress_bar(&name, 0)?, ..replay }.run(policy, models)?;
            results.push(PolicyResult { policy: name, spec: Some(policy), warm_target: None, figures: outcome.total });
            compared.extend(is_compared.then_some(outcome));
        }
        if self.report.is_some() && self.policies[0].1.needs_scaler() {
            results.extend(self.curve(&replay, load_models)?);
        }
        if let Some(url) = &self.live {
            let figures = live::play(url, &replay)?;
            results.push(PolicyResult { policy: "live".into(), spec: None, warm_target: None, figures });
        }

        let summary = Summary {
            functions: trace.functions.len(),
            seed: model.seed,
            scored_from_seconds: self.score_from.as_secs_f64(),
            scored_until_seconds: length.as_secs_f64(),
            period: trace.describe_period(Time::ZERO + self.score_from, trace.end()),
            verdict: self.sweeps().then(|| sweep::verdict(&results)),
            policies: results,
        };
        let text = if self.json { serde_json::to_string_pretty(&summary)? } else { summary.to_text() };
        self.export.iter().for_each(|folder| eprintln!("Wrote {}", folder.display()));
        let printed = writeln!(std::io::stdout(), "{text}");
        if let (Some(path), [ours, baseline]) = (&self.report, compared.as_slice()) {
            notes.extend(assumptions::about_the_model(&trace, &model));
            let best = sweep::best(&summary.policies);
            // Only the first two outcomes are kept, because each holds figures for every function. If another policy
            // did best, it is replayed again.
            let again = best.filter(|best| *best >= compared.len()).and_then(|best| summary.policies[best].spec);
            let again = again.map(|policy| replay.run(policy, self.models(policy, load_models)?)).transpose()?;
            let best = best.and_then(|best| Some((best, compared.get(best).or(again.as_ref())?)));
            let report = Report {
                trace: &trace,
                model: &model,
                summary: &summary,
                outcomes: [ours, baseline],
                details: &details,
                best,
                assumptions: &notes,
            };
            html::save(path, report.page())?;
            eprintln!("{}\nWrote {}", report.sentence(), path.display());
        }
        Ok(printed?)
    }

    /// Replays the first policy at each of the [`CURVE_TARGETS`], side by side.
    fn curve(&self, replay: &Replay<'_>, load: ModelLoader) -> Result<Vec<PolicyResult>> {
        let (name, policy) = &self.policies[0];
        let progress = progress_bar(&format!("{name} at other targets"), CURVE_TARGETS.len() as u64)?;
        let at_target = |target: &&str| {
            let mut model = replay.model.clone();
            model.defaults.0.set_from_text("warm_target", target).map_err(anyhow::Error::msg)?;
            let replay = Replay { score_from: replay.score_from, ..Replay::new(replay.trace, &model) };
            let figures = replay.run(*policy, self.models(*policy, load)?)?.total;
            progress.inc(1);
            let warm_target = model.defaults.warm_target;
            Ok(PolicyResult { policy: format!("{name} at {target}"), spec: Some(*policy), warm_target, figures })
        };
        CURVE_TARGETS.par_iter().map(at_target).collect()
    }

    /// Returns fresh networks if the policy needs them.
    fn models(&self, policy: PolicySpec, load: ModelLoader) -> Result<Option<Box<dyn Models>>> {
        let (device, weights) = (self.device, self.weights.clone());
        let choice =
            ModelChoice { device, weights, seed: self.model.seed, without_forecast: policy == PolicySpec::DQN };
        policy.needs_scaler().then(|| load(&choice)).transpose()
    }

    fn sweeps(&self) -> bool {
        self.sweep || self.report.is_some()
    }

    fn all_policies(&self) -> Vec<(String, PolicySpec)> {
        let mut policies = self.policies.clone();
        let given = Vec::from_iter(policies.iter().map(|(_, policy)| *policy));
        let swept = sweep::rivals(&given).into_iter().filter(|_| self.sweeps());
        let has_schedule = !self.model.schedule.is_empty() && self.export.is_none();
        for rival in swept.chain(has_schedule.then_some(PolicySpec::SCHEDULE)) {
            if policies.iter().all(|(_, listed)| *listed != rival) {
                policies.push((rival.to_string(), rival));
            }
        }
        policies
    }
}

fn policy_help() -> String {
    let names = Vec::from_iter(PolicySpec::all().map(PolicySpec::name)).join(", ");
    format!("The policy to replay, with any options after a colon. Repeat this to compare several. One of: {names}")
}
