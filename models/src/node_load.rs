//! The placer's LSTM, which forecasts how much the load of one resource on one node will rise.

use std::f32::consts::TAU;

use anyhow::Result;
use parking_lot::Mutex;
use preheat_placement::{HORIZON, LoadForecaster, WINDOW, Window};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use tch::nn::{self, OptimizerConfig, RNN};
use tch::{Device, Reduction, Tensor};

use crate::device::use_one_thread;
use crate::tensors::{self, Weights, matrix, to_vec};

const HIDDEN_UNITS: i64 = 16;
/// The factor that loads are scaled by. They change by hundredths, and the network works best with values near 1.
const SCALE: f64 = 10.0;
const PRETRAIN_STEPS: u32 = 400;
const PRETRAIN_BATCH: usize = 64;
const PRETRAIN_RATE: f64 = 0.01;
const ONLINE_RATE: f64 = 0.001;
/// The fewest examples in a training step. A smaller batch would fit the noise.
const MIN_BATCH: usize = 32;

/// The network and its pending examples. It always runs on the CPU, because it is too small to gain from a GPU.
struct NodeLoad {
    weights: Weights,
    recurrent: nn::LSTM,
    output: nn::Linear,
    optimiser: nn::Optimizer,
    examples: Vec<(Window, f32)>,
}

/// Returns a forecaster that is pre-trained on synthetic loads and keeps learning from real ones. Pre-training happens
/// once per process and takes under a second.
pub fn load_node_forecaster() -> Result<Box<dyn LoadForecaster>> {
    static PRETRAINED: Mutex<Option<Weights>> = Mutex::new(None);
    let mut pretrained = PRETRAINED.lock();
    let pretrained = match &mut *pretrained {
        Some(weights) => weights,
        vacant => vacant.insert(pretrain()?),
    };
    let network = NodeLoad::new()?;
    tensors::blend(&network.weights, pretrained, 1.0);
    Ok(Box::new(network))
}

fn pretrain() -> Result<Weights> {
    let (mut network, random) = (NodeLoad::new()?, &mut Pcg64Mcg::seed_from_u64(0));
    tensors::randomise(&network.weights, random);
    for step in 0..PRETRAIN_STEPS {
        network.examples = (0..PRETRAIN_BATCH).map(|_| synthetic_example(random)).collect();
        network.step(PRETRAIN_RATE * (1.0 - f64::from(step) / f64::from(PRETRAIN_STEPS)));
    }
    Ok(tensors::snapshot(&network.weights))
}

/// Generates a synthetic example from a wave, a ramp, a jump and noise, each of which may be absent.
fn synthetic_example(random: &mut Pcg64Mcg) -> (Window, f32) {
    let mut size = |max: f32, chance: f64| random.random_range(-max..max) * f32::from(random.random_bool(chance));
    let (wave, slope, jump, noise) = (size(0.3, 0.5), size(0.05, 0.4), size(0.4, 0.2), size(0.08, 0.8));
    let (period, phase) = (random.random_range(8.0..120.0), random.random::<f32>());
    let jumps_at = random.random_range(0..WINDOW + HORIZON);
    let loads: [f32; WINDOW + HORIZON] = std::array::from_fn(|step| {
        let smooth = wave * (TAU * (step as f32 / period + phase)).sin() + slope * step as f32;
        smooth + jump * f32::from(step >= jumps_at) + noise * random.random_range(-1.0..1.0)
    });
    let now = loads[WINDOW - 1];
    (std::array::from_fn(|step| loads[step] - now), loads[WINDOW + HORIZON - 1] - now)
}

impl NodeLoad {
    fn new() -> Result<Self> {
        let store = nn::VarStore::new(Device::Cpu);
        Ok(Self {
            recurrent: nn::lstm(store.root() / "recurrent", 1, HIDDEN_UNITS, Default::default()),
            output: nn::linear(store.root() / "output", HIDDEN_UNITS, 1, Default::default()),
            optimiser: nn::Adam::default().build(&store, 0.0)?,
            weights: tensors::weights(&store),
            examples: Vec::new(),
        })
    }

    /// Returns the predicted rises, multiplied by `SCALE`.
    fn forward(&self, windows: impl Iterator<Item = Window>) -> Tensor {
        use_one_thread();
        let (_, state) = self.recurrent.seq(&(matrix(windows, Device::Cpu) * SCALE).unsqueeze(2));
        state.h().squeeze_dim(0).apply(&self.output)
    }

    fn step(&mut self, rate: f64) {
        let examples = std::mem::take(&mut self.examples);
        let rises = matrix(examples.iter().map(|example| [example.1]), Device::Cpu) * SCALE;
        let loss = self.forward(examples.iter().map(|example| example.0)).smooth_l1_loss(&rises, Reduction::Mean, 1.0);
        tensors::optimiser_step(&mut self.optimiser, &loss, rate);
    }
}

impl LoadForecaster for NodeLoad {
    fn predict(&mut self, windows: &[Window]) -> Vec<f32> {
        let rises = |chunk: &[Window]| tch::no_grad(|| to_vec(&(self.forward(chunk.iter().copied()) / SCALE)));
        windows.chunks(1000).flat_map(rises).collect()
    }

    fn learn(&mut self, examples: &[(Window, f32)]) {
        self.examples.extend(examples);
        if self.examples.len() >= MIN_BATCH {
            self.step(ONLINE_RATE);
        }
    }
}

#[test]
fn forecasts_continue_a_ramp_and_hold_a_steady_load_until_retrained() {
    let mut forecaster = load_node_forecaster().unwrap();
    let ramp: Window = std::array::from_fn(|step| 0.03 * (step as f32 - 11.0));
    let rises = forecaster.predict(&[ramp, [0.0; WINDOW]]);
    assert!((0.06..0.12).contains(&rises[0]) && rises[1].abs() < 0.01, "{rises:?}");
    (0..200).for_each(|_| forecaster.learn(&[(ramp, -0.05); MIN_BATCH]));
    assert!(forecaster.predict(&[ramp])[0] < 0.0);
}
