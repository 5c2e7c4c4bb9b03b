//! The corrector: a double DQN with a softly updated target network.
//!
//! Q(s, a) is the reward that the forecast expects, plus what the network has learnt: the errors of the forecast and of
//! the pool model, and the value of the next slot. An untrained network keeps the baseline.

use anyhow::Result;
use preheat_planner::{ACTIONS, MAX_CORRECTION, STATE_SIZE, State, Transition};
use tch::nn::{self, OptimizerConfig};
use tch::{Device, Kind, Tensor};

use crate::tensors::{self, Weights, matrix, to_vec};

const UNITS: i64 = 64;
const DISCOUNT: f64 = 0.9;
const TARGET_UPDATE: f64 = 0.01;
/// The gain that a correction must promise, in units of the cost of one idle instance for one slot. A Q-value sums
/// about ten slots, so a smaller gain is probably noise.
const MIN_ADVANTAGE: f32 = 2.0;
const FORBIDDEN: f32 = -1e6;

pub(crate) struct Dqn {
    pub(crate) online: Network,
    pub(crate) target: Network,
    optimiser: nn::Optimizer,
    device: Device,
}

pub(crate) struct Network {
    pub(crate) weights: Weights,
    layers: [nn::Linear; 3],
}

impl Network {
    fn new(store: &nn::VarStore, name: &str) -> Self {
        let root = store.root() / name;
        let shapes = [("first", STATE_SIZE as i64, UNITS), ("second", UNITS, UNITS), ("output", UNITS, ACTIONS as i64)];
        let layers = shapes.map(|(name, from, to)| nn::linear(&root / name, from, to, Default::default()));
        Self { layers, weights: tensors::weights(store) }
    }

    fn values(&self, states: &States) -> Tensor {
        let [first, second, output] = &self.layers;
        states.features.apply(first).relu().apply(second).relu().apply(output) + &states.expected
    }
}

struct States {
    features: Tensor,
    expected: Tensor,
    /// Zero for an allowed action, and `FORBIDDEN` for any other.
    penalty: Tensor,
}

impl States {
    fn new(states: &[&State], device: Device) -> Self {
        let penalty = |state: &&State| state.allowed.map(|allowed| if allowed { 0.0 } else { FORBIDDEN });
        Self {
            features: matrix(states.iter().map(|state| state.features), device),
            expected: matrix(states.iter().map(|state| state.expected), device),
            penalty: matrix(states.iter().map(penalty), device),
        }
    }
}

impl Dqn {
    pub(crate) fn new(device: Device, name: &str) -> Result<Self> {
        let store = nn::VarStore::new(device);
        let online = Network::new(&store, name);
        let optimiser = nn::Adam::default().build(&store, 0.0)?;
        Ok(Self { online, target: Network::new(&nn::VarStore::new(device), name), optimiser, device })
    }

    /// Zeroes the output layer's weights, so that the Q-values equal the rewards that the forecast expects.
    pub(crate) fn clear_output(&mut self) {
        let _ = tch::no_grad(|| self.online.layers[2].ws.zero_());
        self.reset_target();
    }

    pub(crate) fn reset_target(&self) {
        tensors::blend(&self.target.weights, &self.online.weights, 1.0);
    }

    pub(crate) fn correct(&self, states: &[&State]) -> Vec<usize> {
        if states.is_empty() {
            return Vec::new();
        }
        let states = States::new(states, self.device);
        let values = tch::no_grad(|| to_vec(&(self.online.values(&states) + &states.penalty)));
        let keep = MAX_CORRECTION as usize;
        let choose = |values: &[f32]| {
            let better = (0..ACTIONS).filter(|&action| values[action] > values[keep] + MIN_ADVANTAGE);
            better.max_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap_or(keep)
        };
        values.chunks_exact(ACTIONS).map(choose).collect()
    }

    /// Takes one training step on the squared Bellman error of every allowed action.
    ///
    /// The Huber loss is not used, because it would discount the rare bursts that an extra instance is kept for.
    pub(crate) fn train(&mut self, batch: &[&Transition], learning_rate: f64) -> f64 {
        let states = States::new(&batch.iter().map(|transition| &transition.state).collect::<Vec<_>>(), self.device);
        let next = States::new(&batch.iter().flat_map(|transition| &transition.next).collect::<Vec<_>>(), self.device);
        let targets = tch::no_grad(|| {
            let best = (self.online.values(&next) + &next.penalty).argmax(1, true);
            let future = self.target.values(&next).gather(1, &best, false).view([-1, ACTIONS as i64]);
            matrix(batch.iter().map(|transition| transition.rewards), self.device) + future * DISCOUNT
        });
        // Clearly bad actions have the largest errors and matter least, so they get less weight.
        let relevance = states.penalty.eq(0.0).to_kind(Kind::Float) / (states.expected.square() + 1.0);
        let loss = ((self.online.values(&states) - targets).square() * relevance).mean(Kind::Float);
        let loss = tensors::optimiser_step(&mut self.optimiser, &loss, learning_rate);
        tensors::blend(&self.target.weights, &self.online.weights, TARGET_UPDATE);
        loss
    }
}
