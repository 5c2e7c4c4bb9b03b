//! The forecaster: an LSTM over the recent slots, combined with features of the longer history.

mod cpu;
mod offload;

use std::cell::OnceCell;

use anyhow::Result;
use preheat_planner::{Example, FEATURES, Forecast, HORIZONS, Inputs, QUANTILES, SEQUENCE_STEPS, SEQUENCE_WIDTH};
use rayon::prelude::*;
use tch::nn::{self, OptimizerConfig, RNN};
use tch::{Device, Kind, Reduction, Tensor};

use self::cpu::CpuNetwork;
pub(crate) use self::offload::Offload;
use crate::tensors::{self, Weights, matrix, to_vec};

const HIDDEN_UNITS: i64 = 32;
const FEATURE_UNITS: i64 = 192;
const JOINT_UNITS: i64 = 96;
const FIRST_HORIZON: usize = 1 + QUANTILES.len();
const OUTPUTS: usize = FIRST_HORIZON + HORIZONS.len();
/// The weight in the loss of each horizon, compared with the forecast slot.
const HORIZON_WEIGHT: f32 = 0.3;
/// This many inputs go through libtorch at once. Each thread gathers `UPLOAD_CHUNK` of them and copies them to the
/// device, because one thread cannot gather them as fast as a GPU computes.
const BATCH: usize = 65_536;
const UPLOAD_CHUNK: usize = 2048;
/// No forecast exceeds about a billion calls, whatever the weights.
const MAX_LOG_CALLS: f32 = 21.0;

pub(crate) struct Lstm {
    weights: Weights,
    /// It is made for the first forecast after each change of the weights.
    on_cpu: OnceCell<CpuNetwork>,
    /// Whether the LSTM layer is used. If not, the same network runs on the features alone.
    pub(crate) is_recurrent: bool,
    /// Whether the outputs for the horizons have been trained. Model format 1 did not have them.
    pub(crate) forecasts_later: bool,
    device: Device,
    recurrent: nn::LSTM,
    features: nn::Linear,
    joint: nn::Linear,
    output: nn::Linear,
    optimiser: nn::Optimizer,
}

impl Lstm {
    pub(crate) fn new(device: Device) -> Result<Self> {
        let store = nn::VarStore::new(device);
        let root = store.root() / "lstm";
        let linear = |name: &str, from: i64, to: i64| nn::linear(&root / name, from, to, Default::default());
        // On a GPU this moves the weights into one block, which autograd must not see.
        let recurrent = || nn::lstm(&root / "recurrent", SEQUENCE_WIDTH as i64, HIDDEN_UNITS, Default::default());
        Ok(Self {
            is_recurrent: true,
            forecasts_later: true,
            device,
            recurrent: tch::no_grad(recurrent),
            features: linear("features", FEATURES as i64, FEATURE_UNITS),
            joint: linear("joint", HIDDEN_UNITS + FEATURE_UNITS, JOINT_UNITS),
            output: linear("output", JOINT_UNITS, OUTPUTS as i64),
            optimiser: nn::Adam::default().build(&store, 0.0)?,
            weights: tensors::weights(&store),
            on_cpu: OnceCell::new(),
        })
    }

    pub(crate) fn weights(&self) -> &Weights {
        &self.weights
    }

    /// Moves each weight by `share` of the distance to the weight of the same name in `toward`.
    pub(crate) fn blend(&mut self, toward: &Weights, share: f64) {
        tensors::blend(&self.weights, toward, share);
        self.on_cpu.take();
    }

    /// Copies the sequences and the features to the device. Do not call this under `no_grad`: while the thread waits for
    /// the others, it may take on other work, such as another replay's training.
    fn upload(&self, inputs: &[&Inputs]) -> (Tensor, Tensor) {
        let device = self.device;
        let upload = |chunk: &[&Inputs]| {
            let sequence = matrix(chunk.iter().map(|inputs| inputs.sequence), device);
            (sequence, matrix(chunk.iter().map(|inputs| inputs.features), device))
        };
        let (sequences, features): (Vec<_>, Vec<_>) = inputs.par_chunks(UPLOAD_CHUNK).map(upload).unzip();
        (Tensor::cat(&sequences, 0), Tensor::cat(&features, 0))
    }

    /// Returns, for each input, the logit of any call, the quantiles of the log call count relative to the input's
    /// scale, and the logit of the next call in each horizon.
    fn forward(&self, (sequence, features): (Tensor, Tensor)) -> Tensor {
        let memory = if self.is_recurrent {
            let (_, state) = self.recurrent.seq(&sequence.view([-1, SEQUENCE_STEPS as i64, SEQUENCE_WIDTH as i64]));
            state.h().squeeze_dim(0)
        } else {
            Tensor::zeros([features.size()[0], HIDDEN_UNITS], (Kind::Float, self.device))
        };
        let features = features.apply(&self.features).relu();
        Tensor::cat(&[memory, features], 1).apply(&self.joint).relu().apply(&self.output)
    }

    pub(crate) fn forecast(&self, inputs: &[&Inputs]) -> Vec<Forecast> {
        if self.device.is_cuda() {
            return self.forecast_in_batches(inputs);
        }
        let network = self.on_cpu.get_or_init(|| CpuNetwork::new(&self.weights));
        let forecast =
            |inputs: &&Inputs| decode(&network.forward(inputs, self.is_recurrent), inputs, self.forecasts_later);
        inputs.iter().map(forecast).collect()
    }

    /// Forecasts with libtorch. The outputs stay on the device until the last batch is done, and come back in one copy.
    pub(crate) fn forecast_in_batches(&self, inputs: &[&Inputs]) -> Vec<Forecast> {
        if inputs.is_empty() {
            return Vec::new();
        }
        let uploads = inputs.chunks(BATCH).map(|batch| self.upload(batch));
        let outputs = Vec::from_iter(uploads.map(|batch| tch::no_grad(|| self.forward(batch))));
        let (outputs, forecasts_later) = (to_vec(&Tensor::cat(&outputs, 0)), self.forecasts_later);
        let rows = outputs.par_chunks_exact(OUTPUTS).zip(inputs).with_min_len(UPLOAD_CHUNK);
        rows.map(|(output, inputs)| decode(output, inputs, forecasts_later)).collect()
    }

    /// Takes the weights and the shape of another forecaster, which may be on another device.
    pub(crate) fn copy_from(&mut self, other: &Self) {
        self.blend(&other.weights, 1.0);
        (self.is_recurrent, self.forecasts_later) = (other.is_recurrent, other.forecasts_later);
    }

    /// Takes one training step on the cross-entropy of each chance whose outcome is known, plus the pinball loss of the
    /// quantiles in active slots.
    pub(crate) fn train(&mut self, batch: &[&Example], learning_rate: f64) -> f64 {
        let inputs = Vec::from_iter(batch.iter().map(|example| example.inputs.expand()));
        let output = self.forward(self.upload(&Vec::from_iter(&inputs)));
        let active = matrix(batch.iter().map(|example| [f32::from(example.outcome.is_some())]), self.device);
        let actual = matrix(batch.iter().map(|example| [example.outcome.unwrap_or(0.0)]), self.device);
        let quantiles = matrix([QUANTILES].into_iter(), self.device);

        let chance_loss =
            output.narrow(1, 0, 1).binary_cross_entropy_with_logits::<Tensor>(&active, None, None, Reduction::Mean);
        let error = actual - output.narrow(1, 1, QUANTILES.len() as i64);
        let pinball = (&error * &quantiles).maximum(&(&error * (&quantiles - 1.0)));
        // Without this weighting the tail quantiles, which determine a pool's size, would barely be trained.
        let balance = (&quantiles * (1.0_f64 - &quantiles)).rsqrt();
        let later = |value: fn(Option<bool>) -> f32| {
            matrix(batch.iter().map(|example| example.wait.outcomes().map(value)), self.device)
        };
        let came = later(|outcome| f32::from(outcome == Some(true)));
        let weights = later(|outcome| f32::from(outcome.is_some()) * HORIZON_WEIGHT * HORIZONS.len() as f32);
        let later_loss = (output.narrow(1, FIRST_HORIZON as i64, HORIZONS.len() as i64))
            .binary_cross_entropy_with_logits(&came, Some(&weights), None, Reduction::Mean);
        let loss = chance_loss + later_loss + (pinball * balance * active).mean(Kind::Float);
        self.on_cpu.take();
        tensors::optimiser_step(&mut self.optimiser, &loss, learning_rate)
    }
}

/// Turns the network's outputs for one input into a forecast.
fn decode(output: &[f32], inputs: &Inputs, forecasts_later: bool) -> Forecast {
    let mut calls: [f32; QUANTILES.len()] =
        std::array::from_fn(|index| (output[1 + index] + inputs.scale).clamp(0.0, MAX_LOG_CALLS).exp());
    calls.sort_unstable_by(f32::total_cmp);
    let chance = |index: usize| 1.0 / (1.0 + (-output[index]).exp());
    let later = forecasts_later.then(|| std::array::from_fn(|index| chance(FIRST_HORIZON + index)));
    Forecast { chance: chance(0), calls, later }
}

#[test]
fn the_forward_pass_on_a_cpu_agrees_with_libtorch() -> Result<()> {
    use rand::{RngExt, SeedableRng};

    let (mut lstm, mut random) = (Lstm::new(Device::Cpu)?, rand_pcg::Pcg64Mcg::seed_from_u64(0));
    for (is_recurrent, size) in [(true, 1.0), (true, 300.0), (false, 1.0)] {
        lstm.is_recurrent = is_recurrent;
        let mut draw = |_| random.random_range(-size..size);
        let inputs =
            Inputs { sequence: std::array::from_fn(&mut draw), features: std::array::from_fn(&mut draw), scale: 0.0 };
        let outputs = CpuNetwork::new(&lstm.weights).forward(&inputs, is_recurrent);
        for (ours, theirs) in outputs.into_iter().zip(to_vec(&lstm.forward(lstm.upload(&[&inputs])))) {
            assert!((ours - theirs).abs() < 1e-4 * size, "{ours} and {theirs}");
        }
    }
    Ok(())
}
