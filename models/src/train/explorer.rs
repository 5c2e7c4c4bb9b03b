//! Collects the DQN's training data by replaying traces.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use preheat_bench::{Replay, ReplayModel};
use preheat_common::progress_bar;
use preheat_core::{Duration, PolicySpec};
use preheat_planner::{
    ACTIONS, Corrector, Example, Forecast, Forecaster, Inputs, LEARNT_SHARE, Models, State, Transition,
};
use preheat_traces::Trace;
use rand::RngExt;

use crate::networks::Networks;

/// The share of corrections that are random, so that the DQN also sees the states that its own errors lead to.
const EPSILON: f64 = 0.03;

/// Replays a trace under networks that do not learn, and returns about `wanted` of the transitions.
pub(super) fn explore(
    networks: Networks,
    policy: PolicySpec,
    trace: &Trace,
    model: &ReplayModel,
    wanted: usize,
) -> Result<Vec<Transition>> {
    let kept_share =
        (wanted as f64 / (trace.functions.len() as f64 * f64::from(trace.minutes) * LEARNT_SHARE)).min(1.0);
    let kept = Arc::default();
    let explorer = Explorer { networks, kept_share, kept: Arc::clone(&kept) };
    let replay = Replay { progress: progress_bar("Replaying", 0)?, ..Replay::new(trace, model) };
    replay.run(policy, Some(Box::new(explorer)))?;
    Ok(std::mem::take(&mut kept.lock().unwrap_or_else(PoisonError::into_inner)))
}

struct Explorer {
    networks: Networks,
    kept_share: f64,
    kept: Arc<Mutex<Vec<Transition>>>,
}

impl Forecaster for Explorer {
    fn forecast(&mut self, inputs: &[&Inputs]) -> Vec<Forecast> {
        self.networks.forecast(inputs)
    }

    fn learn(&mut self, _: Vec<Example>) {}
}

impl Corrector for Explorer {
    fn correct(&mut self, states: &[&State]) -> Vec<usize> {
        let greedy = self.networks.correct(states);
        let random = &mut self.networks.random;
        let vary = |greedy: usize| if random.random_bool(EPSILON) { random.random_range(0..ACTIONS) } else { greedy };
        greedy.into_iter().map(vary).collect()
    }

    fn learn(&mut self, transitions: Vec<Transition>) {
        let sample = transitions.into_iter().filter(|_| self.networks.random.random_bool(self.kept_share));
        self.kept.lock().unwrap_or_else(PoisonError::into_inner).extend(sample);
    }
}

impl Models for Explorer {
    fn trained_slot_length(&self) -> Duration {
        self.networks.trained_slot_length()
    }

    fn checkpoint(&self) -> Result<Vec<u8>> {
        self.networks.checkpoint()
    }

    fn restore(&mut self, checkpoint: &[u8]) -> Result<()> {
        self.networks.restore(checkpoint)
    }
}
