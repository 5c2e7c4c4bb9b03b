//! Trains the policies that learn, on made-up jobs whose seeds no scored run can have.

use std::sync::Arc;

use anyhow::Result;
use preheat_placement::{Table, Tuning};

use super::schedulers::{Gradient, Lito, LitoSpec, Rule, Ruled, Scheduler, Spec};
use super::world::World;
use super::{LoadForecasterLoader, engine, papers};

/// A scored run's seed has 32 bits.
const FIRST_SEED: u64 = 1 << 40;
const TEST_SEED: u64 = 1 << 41;
/// About ten minutes of them.
const JOBS_PER_EPISODE: usize = 2000;
const JOBS_PER_TEST: usize = 6000;
/// The papers' ε is 0.95·exp(−λ·episode). Their episode is one job, so this λ is far above theirs.
const FIRST_EPSILON: f32 = 0.95;
const EPSILON_DECAY: f32 = 0.2;

/// A policy, with what it has learnt.
pub(super) enum Trained {
    Lito(LitoSpec, Vec<Arc<Table>>),
    Gradient(Box<Gradient>),
    Ruled(Rule),
}

impl Trained {
    pub(super) fn new(spec: Spec, episodes: u32, load: LoadForecasterLoader) -> Result<Self> {
        Ok(match spec {
            Spec::Lito(lito) => {
                let episodes = if lito.tuning.learned > 0.0 { episodes } else { 0 };
                let tables = (0..episodes).try_fold(untaught(), |tables, episode| train(lito, tables, episode, load));
                Self::Lito(lito, tables?)
            }
            Spec::Gradient => {
                let mut gradient = Box::new(Gradient::new(FIRST_SEED));
                (0..episodes).for_each(|episode| _ = engine::run(&episode_world(episode), &mut *gradient));
                gradient.is_training = false;
                Self::Gradient(gradient)
            }
            Spec::Ruled(rule) => Self::Ruled(rule),
        })
    }

    /// Ours goes on learning in the run, as it does in a cluster.
    pub(super) fn scheduler(&self, seed: u64, load: LoadForecasterLoader) -> Result<Box<dyn Scheduler>> {
        Ok(match self {
            Self::Lito(spec, tables) => Box::new(lito(*spec, tables.clone(), seed, load)?),
            Self::Gradient(gradient) => gradient.clone(),
            Self::Ruled(rule) => Box::new(Ruled::new(*rule, seed)),
        })
    }
}

pub(super) fn lito(spec: LitoSpec, tables: Vec<Arc<Table>>, seed: u64, load: LoadForecasterLoader) -> Result<Lito> {
    Ok(Lito::new(spec, tables, spec.tuning.lstm.then(load).transpose()?, seed))
}

/// The reward on other jobs, without exploring or learning: at first, and after each episode.
pub(super) fn learning_curve(spec: LitoSpec, episodes: u32, load: LoadForecasterLoader) -> Result<Vec<f64>> {
    let (world, mut tables) = (papers::world(papers::NODES, JOBS_PER_TEST, 0.5, None, TEST_SEED), untaught());
    let reward = |episode: u32| {
        if episode > 0 {
            tables = train(spec, std::mem::take(&mut tables), episode - 1, load)?;
        }
        let mut frozen = lito(spec, tables.clone(), TEST_SEED, load)?;
        frozen.is_frozen = true;
        engine::run(&world, &mut frozen);
        Ok(frozen.reward())
    };
    (0..=episodes).map(reward).collect()
}

fn untaught() -> Vec<Arc<Table>> {
    vec![Arc::default()]
}

fn train(spec: LitoSpec, tables: Vec<Arc<Table>>, episode: u32, load: LoadForecasterLoader) -> Result<Vec<Arc<Table>>> {
    let tuning = Tuning { explore: FIRST_EPSILON * (-EPSILON_DECAY * episode as f32).exp(), ..spec.tuning };
    let mut learning = lito(LitoSpec { tuning, ..spec }, tables, FIRST_SEED + u64::from(episode), load)?;
    engine::run(&episode_world(episode), &mut learning);
    Ok(learning.tables)
}

fn episode_world(episode: u32) -> World {
    papers::world(papers::NODES, JOBS_PER_EPISODE, 0.5, None, FIRST_SEED + u64::from(episode))
}
