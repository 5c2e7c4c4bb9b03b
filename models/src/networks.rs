//! The LSTM and the DQN as the scaler uses them, for inference and online learning.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use preheat_core::Duration;
use preheat_planner::{
    Corrector, Device, Example, Forecast, Forecaster, Inputs, ModelChoice, Models, State, Transition,
};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::checkpoint::ModelInfo;
use crate::dqn::Dqn;
use crate::lstm::{Lstm, Offload};
use crate::replay_buffer::ReplayBuffer;
use crate::tensors::{self, Weights};
use crate::{checkpoint, device};

const SHIPPED_WEIGHTS: &[u8] = include_bytes!("../weights.safetensors");
const MAX_WEIGHTS_BYTES: u64 = 16 << 20;
const KEPT_EXAMPLES: usize = 32_768;
const KEPT_TRANSITIONS: usize = 16_384;
const LSTM_LEARNING_RATE: f64 = 1.5e-4;
const DQN_LEARNING_RATE: f64 = 1e-4;
/// Each training step moves the weights this fraction of the way back to the starting weights. This limits catastrophic
/// forgetting, so that a new function with different traffic still gets good forecasts.
const DECAY_TO_INITIAL: f64 = 2e-4;
/// Each training step moves the weights that forecast this fraction of the way to the learner's.
const AVERAGING_SHARE: f64 = 0.05;

/// Loads the networks from a weights file, or from the shipped weights if no file is given.
pub fn load(choice: &ModelChoice) -> Result<Box<dyn Models>> {
    let is_auto = choice.device == Device::Auto;
    let device = device::choose(if is_auto { Device::Cpu } else { choice.device })?;
    let mut networks = Networks::from_weights(device, choice.weights.as_deref(), choice.seed)?;
    if is_auto {
        networks.offload = Offload::Untried;
    }
    if choice.without_forecast {
        networks.swap_dqns();
    }
    Ok(Box::new(networks))
}

pub(crate) struct Networks {
    /// The network that forecasts. Its weights are a moving average of the learner's, which removes most of the noise
    /// of single training steps. That noise would make pools grow and shrink for no reason.
    pub(crate) lstm: Lstm,
    offload: Offload,
    /// The copy of the forecaster that takes the steps of online learning.
    learner: Lstm,
    pub(crate) dqn: Dqn,
    /// The weights hold two DQNs: one that corrects a forecast, and one for the `dqn` policy, which has no forecast.
    /// This is the one that is not in use. [`ModelChoice::without_forecast`] swaps them.
    inactive_dqn: Dqn,
    pub(crate) random: Pcg64Mcg,
    /// The CRC-32 of the file of starting weights. `None` means the shipped weights.
    pub(crate) origin: Option<u32>,
    trained_slot_length: Duration,
    initial_weights: Weights,
    examples: ReplayBuffer<Example>,
    transitions: ReplayBuffer<Transition>,
    /// The DQN's random generator. It is separate so that the forecasts are the same with and without the DQN.
    dqn_random: Pcg64Mcg,
}

impl Networks {
    pub(crate) fn untrained(device: tch::Device, seed: u64) -> Result<Self> {
        device::use_one_thread();
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let lstm = Lstm::new(device)?;
        tensors::randomise(lstm.weights(), &mut random);
        let mut learner = Lstm::new(device)?;
        learner.blend(lstm.weights(), 1.0);
        let mut dqn = |name: &str| -> Result<Dqn> {
            let mut dqn = Dqn::new(device, name)?;
            tensors::randomise(&dqn.online.weights, &mut random);
            dqn.clear_output();
            Ok(dqn)
        };
        let mut networks = Self {
            lstm,
            offload: Offload::Off,
            learner,
            dqn: dqn("dqn")?,
            inactive_dqn: dqn("lone_dqn")?,
            dqn_random: Pcg64Mcg::from_rng(&mut random),
            random,
            origin: None,
            trained_slot_length: Duration::MINUTE,
            initial_weights: Weights::new(),
            examples: ReplayBuffer::new(KEPT_EXAMPLES),
            transitions: ReplayBuffer::new(KEPT_TRANSITIONS),
        };
        networks.initial_weights = tensors::snapshot(&networks.weights());
        Ok(networks)
    }

    pub(crate) fn from_weights(device: tch::Device, path: Option<&Path>, seed: u64) -> Result<Self> {
        let mut networks = Self::untrained(device, seed)?;
        let mut read = || {
            let bytes = path.map(read_weights).transpose()?;
            networks.origin = bytes.as_deref().map(crc32fast::hash);
            checkpoint::decode(bytes.as_deref().unwrap_or(SHIPPED_WEIGHTS), &networks.weights())
                .map(|stored| networks.load_checkpoint(stored))
        };
        read().with_context(|| {
            format!("cannot use the weights in {}", path.unwrap_or("the shipped file".as_ref()).display())
        })?;
        networks.initial_weights = tensors::snapshot(&networks.weights());
        Ok(networks)
    }

    pub(crate) fn swap_dqns(&mut self) {
        std::mem::swap(&mut self.dqn, &mut self.inactive_dqn);
    }

    fn weights(&self) -> Weights {
        let all = self.lstm.weights().iter().chain(&self.dqn.online.weights).chain(&self.inactive_dqn.online.weights);
        all.map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect()
    }

    fn load_checkpoint(&mut self, (weights, info): (Weights, ModelInfo)) {
        self.lstm.blend(&weights, 1.0);
        self.learner.blend(&weights, 1.0);
        tensors::blend(&self.dqn.online.weights, &weights, 1.0);
        tensors::blend(&self.inactive_dqn.online.weights, &weights, 1.0);
        self.dqn.reset_target();
        self.inactive_dqn.reset_target();
        self.trained_slot_length = info.slot;
        (self.lstm.is_recurrent, self.lstm.forecasts_later) = (info.recurrent, info.forecasts_later);
        self.learner.is_recurrent = info.recurrent;
    }
}

fn read_weights(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_WEIGHTS_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Forecaster for Networks {
    fn forecast(&mut self, inputs: &[&Inputs]) -> Vec<Forecast> {
        device::use_one_thread();
        self.offload.forecast(&self.lstm, inputs)
    }

    fn learn(&mut self, examples: Vec<Example>) {
        if self.examples.push_and_check_due(examples) {
            device::use_one_thread();
            self.learner.train(&self.examples.batch(&mut self.random), LSTM_LEARNING_RATE);
            self.learner.blend(&self.initial_weights, DECAY_TO_INITIAL);
            self.lstm.blend(self.learner.weights(), AVERAGING_SHARE);
        }
    }
}

impl Corrector for Networks {
    fn correct(&mut self, states: &[&State]) -> Vec<usize> {
        self.dqn.correct(states)
    }

    fn learn(&mut self, transitions: Vec<Transition>) {
        if self.transitions.push_and_check_due(transitions) {
            self.dqn.train(&self.transitions.batch(&mut self.dqn_random), DQN_LEARNING_RATE);
            tensors::blend(&self.dqn.online.weights, &self.initial_weights, DECAY_TO_INITIAL);
        }
    }
}

impl Models for Networks {
    fn trained_slot_length(&self) -> Duration {
        self.trained_slot_length
    }

    fn checkpoint(&self) -> Result<Vec<u8>> {
        let (recurrent, forecasts_later) = (self.lstm.is_recurrent, self.lstm.forecasts_later);
        let info = ModelInfo { slot: self.trained_slot_length, recurrent, forecasts_later, origin: self.origin };
        checkpoint::encode(&self.weights(), info)
    }

    fn supersedes(&self, bytes: &[u8]) -> bool {
        self.origin.is_none() && checkpoint::is_from_earlier_shipped_weights(bytes)
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        let stored = checkpoint::decode(bytes, &self.weights())?;
        ensure!(
            stored.1.origin == self.origin,
            "it was trained from different starting weights than `[scaler] weights` now names"
        );
        self.load_checkpoint(stored);
        // Clear the replay buffers, because after a rollback they hold the samples that made the networks worse.
        self.examples.clear();
        self.transitions.clear();
        Ok(())
    }
}
