//! Both networks as the scaler uses them: answering, and learning online.

use std::path::Path;

use anyhow::{Context, Result};
use preheat_core::Span;
use preheat_scaler::{Corrector, Device, Example, Forecast, Forecaster, Inputs, Models, State, Transition};
use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::dqn::Dqn;
use crate::lstm::Lstm;
use crate::memory::Memory;
use crate::tensors::{self, Weights};
use crate::{checkpoint, device};

const SHIPPED: &[u8] = include_bytes!("../weights.safetensors");
const REMEMBERED_SAMPLES: usize = 50_000;
const BATCH: usize = 256;
const LSTM_RATE: f64 = 1e-4;
const DQN_RATE: f64 = 1e-4;
/// Each step drifts this far back to the starting weights. Months of one kind of traffic would
/// otherwise wipe out what a function of another kind needs on its first day.
const ANCHOR: f64 = 1e-3;

/// The networks with the weights in a file, or with the shipped ones. `seed` fixes all further learning.
pub fn load(device: Device, weights: Option<&Path>, seed: u64) -> Result<Box<dyn Models>> {
    let mut networks = Networks::untrained(device::choose(device)?, seed)?;
    match weights {
        None => networks.restore(SHIPPED)?,
        Some(path) => (std::fs::read(path).map_err(Into::into).and_then(|bytes| networks.restore(&bytes)))
            .with_context(|| format!("cannot use the weights in {}", path.display()))?,
    }
    networks.anchor = tensors::snapshot(&networks.weights());
    Ok(Box::new(networks))
}

pub(crate) struct Networks {
    pub(crate) lstm: Lstm,
    pub(crate) dqn: Dqn,
    pub(crate) random: Pcg64Mcg,
    calendar_slot: Span,
    anchor: Weights,
    examples: Memory<Example>,
    transitions: Memory<Transition>,
    /// Apart from the forecaster's, so that the forecasts are the same with and without the DQN.
    dqn_random: Pcg64Mcg,
}

impl Networks {
    pub(crate) fn untrained(device: tch::Device, seed: u64) -> Result<Self> {
        device::use_one_thread();
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let (lstm, mut dqn) = (Lstm::new(device)?, Dqn::new(device)?);
        tensors::randomise(&lstm.weights, &mut random);
        tensors::randomise(&dqn.online.weights, &mut random);
        dqn.clear_output();
        let mut networks = Self {
            lstm,
            dqn,
            dqn_random: Pcg64Mcg::from_rng(&mut random),
            random,
            calendar_slot: Span::MINUTE,
            anchor: Weights::new(),
            examples: Memory::new(REMEMBERED_SAMPLES, 4 * BATCH),
            transitions: Memory::new(REMEMBERED_SAMPLES, BATCH),
        };
        networks.anchor = tensors::snapshot(&networks.weights());
        Ok(networks)
    }

    fn weights(&self) -> Weights {
        let both = self.lstm.weights.iter().chain(&self.dqn.online.weights);
        both.map(|(name, tensor)| (name.clone(), tensor.shallow_clone())).collect()
    }
}

impl Forecaster for Networks {
    fn forecast(&mut self, inputs: &[&Inputs]) -> Vec<Forecast> {
        device::use_one_thread();
        self.lstm.forecast(inputs)
    }

    fn learn(&mut self, examples: Vec<Example>) {
        if self.examples.remember(examples) {
            device::use_one_thread();
            self.lstm.train(&self.examples.batch(BATCH, &mut self.random), LSTM_RATE);
            tensors::pull(&self.lstm.weights, &self.anchor, ANCHOR);
        }
    }
}

impl Corrector for Networks {
    fn correct(&mut self, states: &[&State]) -> Vec<usize> {
        self.dqn.correct(states)
    }

    fn learn(&mut self, transitions: Vec<Transition>) {
        if self.transitions.remember(transitions) {
            self.dqn.train(&self.transitions.batch(BATCH, &mut self.dqn_random), DQN_RATE);
            tensors::pull(&self.dqn.online.weights, &self.anchor, ANCHOR);
        }
    }
}

impl Models for Networks {
    fn calendar_slot(&self) -> Span {
        self.calendar_slot
    }

    fn checkpoint(&self) -> Result<Vec<u8>> {
        checkpoint::encode(&self.weights(), self.calendar_slot)
    }

    fn restore(&mut self, bytes: &[u8]) -> Result<()> {
        let (stored, calendar_slot) = checkpoint::decode(bytes, &self.weights())?;
        tensors::pull(&self.weights(), &stored, 1.0);
        self.dqn.reset_target();
        self.calendar_slot = calendar_slot;
        Ok(())
    }
}
