//! Trains the learning policies on synthetic jobs, with seeds that no scored run can use.

use std::sync::Arc;

use anyhow::Result;
use preheat_placement::{LoadForecaster, PlacerSettings, Table};

use super::schedulers::{Gradient, Lito, LitoSpec, Rule, RuleBased, Scheduler, Spec};
use super::world::World;
use super::{engine, papers};

pub(super) const EPISODES: u32 = 30;
/// Scored runs take 32-bit seeds, so the seeds for training start well above those.
const FIRST_SEED: u64 = 1 << 40;
const TEST_SEED: u64 = 1 << 41;
/// This many jobs arrive in about ten minutes.
const JOBS_PER_EPISODE: usize = 2000;
const JOBS_PER_TEST: usize = 6000;
/// The papers' ε is 0.95·exp(−λ·episode). Their episode is one job, so this λ is far above theirs.
const FIRST_EPSILON: f32 = 0.95;
const EPSILON_DECAY: f32 = 0.2;

/// A function that creates a fresh LSTM, which has not been trained on the current run.
pub type LoadForecasterLoader = fn() -> Result<Box<dyn LoadForecaster>>;

/// A policy together with what it has learned.
pub(super) enum TrainedPolicy {
    Lito(LitoSpec, Vec<Arc<Table>>),
    Gradient(Box<Gradient>),
    RuleBased(Rule),
}

impl TrainedPolicy {
    pub(super) fn new(spec: Spec, episodes: u32, loader: LoadForecasterLoader) -> Result<Self> {
        Ok(match spec {
            Spec::Lito(lito) => {
                let episodes = if lito.settings.learned > 0.0 { episodes } else { 0 };
                let tables =
                    (0..episodes).try_fold(empty_tables(), |tables, episode| train(lito, tables, episode, loader));
                Self::Lito(lito, tables?)
            }
            Spec::Gradient => {
                let mut gradient = Box::new(Gradient::new(FIRST_SEED));
                (0..episodes).for_each(|episode| _ = engine::run(&episode_world(episode), &mut *gradient));
                gradient.is_training = false;
                Self::Gradient(gradient)
            }
            Spec::RuleBased(rule) => Self::RuleBased(rule),
        })
    }

    /// Creates the scheduler for a scored run. Q-LiTO keeps learning during the run, as it does in a real cluster.
    pub(super) fn scheduler(&self, seed: u64, loader: LoadForecasterLoader) -> Result<Box<dyn Scheduler>> {
        Ok(match self {
            Self::Lito(spec, tables) => Box::new(lito(*spec, tables.clone(), seed, loader)?),
            Self::Gradient(gradient) => gradient.clone(),
            Self::RuleBased(rule) => Box::new(RuleBased::new(*rule, seed)),
        })
    }
}

pub(super) fn lito(spec: LitoSpec, tables: Vec<Arc<Table>>, seed: u64, loader: LoadForecasterLoader) -> Result<Lito> {
    Ok(Lito::new(spec, tables, spec.settings.lstm.then(loader).transpose()?, seed))
}

/// Measures the reward on separate test jobs, with the table frozen, before training and after each episode.
pub(super) fn learning_curve(spec: LitoSpec, episodes: u32, loader: LoadForecasterLoader) -> Result<Vec<f64>> {
    let (world, mut tables) = (papers::world(papers::NODES, JOBS_PER_TEST, 0.5, None, TEST_SEED), empty_tables());
    let reward = |episode: u32| {
        if episode > 0 {
            tables = train(spec, std::mem::take(&mut tables), episode - 1, loader)?;
        }
        let mut frozen = lito(spec, tables.clone(), TEST_SEED, loader)?;
        frozen.is_frozen = true;
        engine::run(&world, &mut frozen);
        Ok(frozen.reward())
    };
    (0..=episodes).map(reward).collect()
}

fn empty_tables() -> Vec<Arc<Table>> {
    vec![Arc::default()]
}

fn train(
    spec: LitoSpec,
    tables: Vec<Arc<Table>>,
    episode: u32,
    loader: LoadForecasterLoader,
) -> Result<Vec<Arc<Table>>> {
    let settings = PlacerSettings { explore: FIRST_EPSILON * (-EPSILON_DECAY * episode as f32).exp(), ..spec.settings };
    let mut learning = lito(LitoSpec { settings, ..spec }, tables, FIRST_SEED + u64::from(episode), loader)?;
    engine::run(&episode_world(episode), &mut learning);
    Ok(learning.tables)
}

fn episode_world(episode: u32) -> World {
    papers::world(papers::NODES, JOBS_PER_EPISODE, 0.5, None, FIRST_SEED + u64::from(episode))
}
