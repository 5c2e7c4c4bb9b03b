//! The arguments of `preheat place simulate`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, value_parser};
use preheat_common::progress_bar;
use preheat_core::Duration;
use preheat_placement::ContainerId;
use preheat_traces::tasks::TaskTrace;
use rayon::prelude::*;

use super::schedulers::Spec;
use super::summary::{PolicyResult, Summary};
use super::training::{self, LoadForecasterLoader, TrainedPolicy};
use super::world::{Scenario, World};
use super::{engine, papers, traced};
use crate::flags::named_policy;
use crate::html;

const DEFAULT_POLICIES: [&str; 8] =
    ["f-q-lito", "q-lito", "spread", "binpack", "best-fit", "first-fit", "random", "deeprm"];
const DEFAULT_SEEDS: u32 = 5;

/// What to simulate.
#[derive(Args)]
pub struct SimulateArgs {
    /// A Google 2011 or Alibaba 2018 cluster trace, or a folder from `replay --export` [default: synthetic jobs]
    #[arg(long, value_name = "PATH")]
    trace: Option<PathBuf>,
    /// How much of the trace to run, from its start
    #[arg(long, default_value = "2h", value_name = "DURATION")]
    window: Duration,
    /// The number of nodes
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=100_000), value_name = "N")]
    nodes: u32,
    /// The number of synthetic jobs [default: 120 per node, but at least 12,000 and at most 60,000]
    #[arg(long, conflicts_with = "trace", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=traced::MAX_JOBS as i64))]
    jobs: Option<u32>,
    /// The approximate share of the cluster's capacity that the jobs request. A trace is sampled down to this load
    #[arg(long, default_value_t = 0.5, value_name = "SHARE")]
    load: f64,
    /// A disturbance to add to the run
    #[arg(long, ignore_case = true)]
    scenario: Option<Scenario>,
    /// A policy to run, such as spread or f-q-lito:energy=0. Repeat the option to compare several [default: all]
    #[arg(long = "policy", value_parser = named_policy::<Spec>, value_name = "POLICY")]
    policies: Vec<(String, Spec)>,
    /// The first seed [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// The number of seeds to run [default: 5, or 1 with --seed]
    #[arg(long, value_parser = value_parser!(u32).range(1..=100), value_name = "N")]
    seeds: Option<u32>,
    /// The number of episodes for which learning policies are first trained, on separate jobs
    #[arg(long, default_value_t = training::EPISODES, value_parser = value_parser!(u32).range(0..=1000), value_name = "N")]
    episodes: u32,
    /// Also measure the reward after each episode of training
    #[arg(long)]
    convergence: bool,
    /// Instead of comparing policies, explain where the first policy places this job (numbered from 0)
    #[arg(long, value_name = "JOB", conflicts_with_all = ["report", "convergence", "seeds"])]
    explain: Option<u32>,
    /// Write an HTML report with plots
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[arg(long, hide = true)]
    save_table: Option<PathBuf>,
}

impl SimulateArgs {
    /// Whether any of the policies needs the LSTM.
    pub fn needs_models(&self) -> bool {
        self.all_policies().iter().any(|(_, spec)| matches!(spec, Spec::Lito(lito) if lito.settings.lstm))
    }

    /// Runs each policy, with progress on standard error and only the results on standard output.
    pub fn run(&self, loader: LoadForecasterLoader) -> Result<()> {
        ensure!((0.01..=2.0).contains(&self.load), "--load is a share from 0.01 to 2, not {}", self.load);
        ensure!(
            (Duration::MINUTE..=Duration::DAY * 31).contains(&self.window),
            "--window must be from 1m to 31d, not {}",
            self.window
        );
        self.report.as_deref().map(html::check_path).transpose()?;
        let trace = self.trace.as_deref().map(|path| TaskTrace::read(path, self.window)).transpose()?;
        let count = self.seeds.unwrap_or(if self.seed.is_some() { 1 } else { DEFAULT_SEEDS });
        let seeds = Vec::from_iter((0..u64::from(count)).map(|later| u64::from(self.seed.unwrap_or(0)) + later));
        if let Some(job) = self.explain {
            return self.explain(job, &self.world(trace.as_ref(), seeds[0])?, seeds[0], loader);
        }

        let worlds = seeds.iter().map(|seed| self.world(trace.as_ref(), *seed)).collect::<Result<Vec<_>>>()?;
        let policies = self.all_policies();
        let progress = progress_bar("simulating", (policies.len() * (1 + seeds.len())) as u64)?;
        let outcomes = policies.par_iter().map(|(_, spec)| {
            let trained = TrainedPolicy::new(*spec, self.episodes, loader)?;
            if let (Some(path), TrainedPolicy::Lito(_, tables)) = (&self.save_table, &trained) {
                std::fs::write(path, tables[0].to_json() + "\n")?;
            }
            progress.inc(1);
            let runs = worlds.par_iter().zip(&seeds).map(|(world, seed)| {
                let figures = engine::run(world, &mut *trained.scheduler(*seed, loader)?);
                progress.inc(1);
                Ok(figures)
            });
            let rewards = match spec {
                Spec::Lito(lito) if self.convergence => training::learning_curve(*lito, self.episodes, loader)?,
                _ => Vec::new(),
            };
            Ok((runs.collect::<Result<_>>()?, rewards))
        });
        let (outcomes, mut results) = (outcomes.collect::<Result<Vec<_>>>()?, Vec::new());
        drop(progress);
        for ((name, _), (runs, rewards)) in policies.into_iter().zip(outcomes) {
            results.push(PolicyResult::new(name, runs, results.first(), rewards));
        }

        let summary = Summary {
            nodes: self.nodes as usize,
            jobs: worlds.iter().map(|world| world.jobs.len() as u64).sum::<u64>() / u64::from(count),
            load: worlds.iter().map(World::load).sum::<f64>() / f64::from(count),
            seeds,
            policies: results,
        };
        let text = if self.json { serde_json::to_string_pretty(&summary)? } else { summary.to_text() };
        let printed = writeln!(std::io::stdout(), "{text}");
        if let Some(path) = &self.report {
            html::save(path, super::page::page(&summary))?;
            eprintln!("Wrote {}", path.display());
        }
        Ok(printed?)
    }

    fn all_policies(&self) -> Vec<(String, Spec)> {
        let defaults = DEFAULT_POLICIES.into_iter().filter(|_| self.policies.is_empty()).flat_map(named_policy::<Spec>);
        self.policies.iter().cloned().chain(defaults).collect()
    }

    fn world(&self, trace: Option<&TaskTrace>, seed: u64) -> Result<World> {
        let (nodes, jobs) = (self.nodes as usize, self.jobs.unwrap_or((120 * self.nodes).clamp(12_000, 60_000)));
        match trace {
            Some(trace) => traced::world(trace, nodes, self.load, self.scenario, seed),
            None => Ok(papers::world(nodes, jobs as usize, self.load, self.scenario, seed)),
        }
    }

    fn explain(&self, number: u32, world: &World, seed: u64, loader: LoadForecasterLoader) -> Result<()> {
        let job =
            world.jobs.get(number as usize).with_context(|| format!("there are only {} jobs", world.jobs.len()))?;
        let TrainedPolicy::Lito(spec, tables) = TrainedPolicy::new(self.all_policies()[0].1, self.episodes, loader)?
        else {
            bail!("--explain needs f-q-lito or q-lito as the first policy")
        };
        let mut lito = training::lito(spec, tables, seed, loader)?;
        lito.watched = Some((ContainerId(number.into()), None));
        engine::run(world, &mut lito);
        let cause = if job.is_forbidden() { "its image is not allowed" } else { "no node could take it in time" };
        let explanation = lito.watched.and_then(|watched| watched.1);
        let explanation = explanation.with_context(|| format!("job {number} was not placed: {cause}"))?;
        let text = if self.json { serde_json::to_string_pretty(&explanation)? } else { explanation.to_string() };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}
