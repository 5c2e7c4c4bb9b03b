//! The LSTM and the DQN as the scaler uses them, for inference and online learning.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use preheat_core::Duration;
use preheat_planner::{Corrector, Example, Forecast, Forecaster, Inputs, ModelChoice, Models, State, Transition};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::checkpoint::ModelInfo;
use crate::dqn::Dqn;
use crate::lstm::Lstm;
use crate::replay_buffer::ReplayBuffer;
use crate::tensors::{self, Weights};
use crate::{checkpoint, device};

const SHIPPED: &[u8] = include_bytes!("../weights.safetensors");
const MAX_FILE: u64 = 16 << 20;
const LSTM_RATE: f64 = 1e-4;
const DQN_RATE: f64 = 1e-4;
/// The share by which each training step pulls the weights back to the starting weights. Otherwise months of one kind
/// of traffic would erase what a function of another kind needs on its first day.
const ANCHOR: f64 = 1e-3;

/// Loads the networks from a weights file, or from the shipped weights if no file is given.
pub fn load(choice: &ModelChoice) -> Result<Box<dyn Models>> {
    let mut networks = Networks::from_weights(device::choose(choice.device)?, choice.weights.as_deref(), choice.seed)?;
    if choice.without_forecast {
        networks.swap_dqns();
    }
    Ok(Box::new(networks))
}

pub(crate) struct Networks {
    pub(crate) lstm: Lstm,
    pub(crate) dqn: Dqn,
    /// The DQN that is not in use. This is usually the one for the `dqn` policy, which is given no forecast.
    other_dqn: Dqn,
    pub(crate) random: Pcg64Mcg,
    pub(crate) origin: Option<u32>,
    calendar_slot: Duration,
    anchor: Weights,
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
        tensors::randomise(&lstm.weights, &mut random);
        let mut dqn = |name: &str| -> Result<Dqn> {
            let mut dqn = Dqn::new(device, name)?;
            tensors::randomise(&dqn.online.weights, &mut random);
            dqn.clear_output();
            Ok(dqn)
        };
        let mut networks = Self {
            lstm,
            dqn: dqn("dqn")?,
            other_dqn: dqn("lone_dqn")?,
            dqn_random: Pcg64Mcg::from_rng(&mut random),
            random,
            origin: None,
            calendar_slot: Duration::MINUTE,
            anchor: Weights::new(),
            examples: ReplayBuffer::new(),
            transitions: ReplayBuffer::new(),
        };
        networks.anchor = tensors::snapshot(&networks.weights());
        Ok(networks)
    }

    pub(crate) fn from_weights(device: tch::Device, path: Option<&Path>, seed: u64) -> Result<Self> {
        let mut networks = Self::untrained(device, seed)?;
        let mut read = || {
            let bytes = path.map(read_weights).transpose()?;
            networks.origin = bytes.as_deref().map(crc32fast::hash);
            checkpoint::decode(bytes.as_deref().unwrap_or(SHIPPED), &networks.weights())
                .map(|stored| networks.set(stored))
        };
        read().with_context(|| {
            format!("cannot use the weights in {}", path.unwrap_or("this program".as_ref()).display())
        })?;
        networks.anchor = tensors::snapshot(&networks.weights());
        Ok(networks)
    }

    pub(crate) fn swap_dqns(&mut self) {
        std::mem::swap(&mut self.dqn, &mut self.other_dqn);
    }

    fn weights(&self) -> Weights {
        let all = self.lstm.weights.iter().chain(&self.dqn.online.weights).chain(&self.other_dqn.online.weights);
        all.map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect()
    }

    fn set(&mut self, (weights, info): (Weights, ModelInfo)) {
        tensors::blend(&self.weights(), &weights, 1.0);
        self.dqn.reset_target();
        self.other_dqn.reset_target();
        (self.calendar_slot, self.lstm.reads_sequence) = (info.slot, info.recurrent);
    }
}

fn read_weights(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Forecaster for Networks {
    fn forecast(&mut self, inputs: &[&Inputs]) -> Vec<Forecast> {
        device::use_one_thread();
        self.lstm.forecast(inputs)
    }

    fn learn(&mut self, examples: Vec<Example>) {
        if self.examples.push(examples) {
            device::use_one_thread();
            self.lstm.train(&self.examples.batch(&mut self.random), LSTM_RATE);
            tensors::blend(&self.lstm.weights, &self.anchor, ANCHOR);
        }
    }
}

impl Corrector for Networks {
    fn correct(&mut self, states: &[&State]) -> Vec<usize> {
        self.dqn.correct(states)
    }

    fn learn(&mut self, transitions: Vec<Transition>) {
        if self.transitions.push(transitions) {
            self.dqn.train(&self.transitions.batch(&mut self.dqn_random), DQN_RATE);
            tensors::blend(&self.dqn.online.weights, &self.anchor, ANCHOR);
        }
    }
}

impl Models for Networks {
    fn calendar_slot(&self) -> Duration {
        self.calendar_slot
    }

    fn checkpoint(&self) -> Result<Vec<u8>> {
        let info = ModelInfo { slot: self.calendar_slot, recurrent: self.lstm.reads_sequence, origin: self.origin };
        checkpoint::encode(&self.weights(), info)
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        let stored = checkpoint::decode(bytes, &self.weights())?;
        ensure!(
            stored.1.origin == self.origin,
            "it was learnt from other weights than those now set in `[scaler] weights`"
        );
        self.set(stored);
        // Clear the replay buffers, because after a rollback they hold the samples that made the networks worse.
        self.examples.clear();
        self.transitions.clear();
        Ok(())
    }
}
