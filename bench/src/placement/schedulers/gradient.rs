//! A baseline modelled on DeepRM: a network with one hidden layer gives each node a probability, and REINFORCE trains
//! it.

use std::collections::HashMap;

use preheat_placement::{Container, ContainerId, NodeId, Placer, Power};
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::{Scheduler, possible_nodes};

const INPUTS: usize = 12;
const HIDDEN: usize = 20;
/// The policy sees a sample of at most this many nodes, just as DeepRM sees only some of the jobs.
const MAX_NODES: usize = 100;
const BATCH: usize = 64;
const RATE: f32 = 0.01;
/// A late job costs as much as a job that draws this multiple of `DEFAULT_WATTS_PER_CORE`.
const LATE_COST: f32 = 2.0;
const DEFAULT_WATTS_PER_CORE: f32 = 12.0;

type Inputs = [f32; INPUTS];
/// One row of weights for each input, followed by the output layer's weights.
type Weights = [[f32; HIDDEN]; INPUTS + 1];
const ZERO: Weights = [[0.0; HIDDEN]; INPUTS + 1];

#[derive(Clone)]
pub(in crate::placement) struct Gradient {
    /// Whether the policy samples nodes and learns. Otherwise it always picks the most likely node.
    pub(in crate::placement) is_training: bool,
    weights: Weights,
    /// RMSProp's moving average of the squared gradients.
    mean_squares: Weights,
    /// The gradient of the log-probability of each choice whose job has not ended yet.
    gradients: HashMap<ContainerId, Weights>,
    batch: Vec<(Weights, f32)>,
    random: Pcg64Mcg,
}

impl Gradient {
    pub(in crate::placement) fn new(seed: u64) -> Self {
        let mut random = Pcg64Mcg::seed_from_u64(seed);
        let weights = ZERO.map(|row| row.map(|_| random.random_range(-0.3..0.3)));
        Self { is_training: true, weights, mean_squares: ZERO, gradients: HashMap::new(), batch: Vec::new(), random }
    }

    /// Returns the hidden layer's activations and the logit.
    fn forward(&self, inputs: &Inputs) -> ([f32; HIDDEN], f32) {
        let mut hidden = [0.0; HIDDEN];
        for (input, row) in inputs.iter().zip(&self.weights) {
            hidden.iter_mut().zip(row).for_each(|(sum, weight)| *sum += input * weight);
        }
        let hidden = hidden.map(|sum| sum.max(0.0));
        (hidden, hidden.iter().zip(self.weights[INPUTS]).map(|(unit, weight)| unit * weight).sum())
    }

    fn descend(&mut self) {
        let baseline = self.batch.iter().map(|(_, reward)| reward).sum::<f32>() / self.batch.len() as f32;
        for (row, unit) in (0..=INPUTS).flat_map(|row| (0..HIDDEN).map(move |unit| (row, unit))) {
            let slope: f32 =
                self.batch.iter().map(|(gradient, reward)| gradient[row][unit] * (reward - baseline)).sum();
            let mean_square = &mut self.mean_squares[row][unit];
            *mean_square = 0.9 * *mean_square + 0.1 * slope * slope;
            self.weights[row][unit] += RATE * slope / (mean_square.sqrt() + 1e-6);
        }
        self.batch.clear();
    }
}

impl Scheduler for Gradient {
    fn choose(&mut self, placer: &mut Placer, container: &Container, _: Option<NodeId>) -> Option<NodeId> {
        let nodes = possible_nodes(placer, container).sample(&mut self.random, MAX_NODES);
        let inputs = inputs(placer, container, &nodes);
        let passes = Vec::from_iter(inputs.iter().map(|inputs| self.forward(inputs)));
        let likeliest = (0..nodes.len()).max_by(|one, other| passes[*one].1.total_cmp(&passes[*other].1))?;
        if !self.is_training {
            return Some(nodes[likeliest]);
        }
        let odds = Vec::from_iter(passes.iter().map(|pass| (pass.1 - passes[likeliest].1).exp()));
        let total: f32 = odds.iter().sum();
        let mut left = total * self.random.random::<f32>();
        let is_drawn = |odds: &f32| {
            left -= odds;
            left <= 0.0
        };
        let drawn = odds.iter().position(is_drawn).unwrap_or(likeliest);

        let mut gradient = ZERO;
        for (place, (inputs, (hidden, _))) in inputs.iter().zip(&passes).enumerate() {
            let slope = f32::from(place == drawn) - odds[place] / total;
            let back: [f32; HIDDEN] =
                std::array::from_fn(|unit| slope * self.weights[INPUTS][unit] * f32::from(hidden[unit] > 0.0));
            for (row, input) in gradient.iter_mut().zip(inputs) {
                row.iter_mut().zip(back).for_each(|(sum, back)| *sum += input * back);
            }
            gradient[INPUTS].iter_mut().zip(hidden).for_each(|(sum, unit)| *sum += slope * unit);
        }
        self.gradients.insert(container.id, gradient);
        Some(nodes[drawn])
    }

    fn ended(&mut self, job: ContainerId, is_late: bool, watts_per_core: f32) {
        let reward = -LATE_COST * f32::from(is_late) - (watts_per_core / DEFAULT_WATTS_PER_CORE).min(LATE_COST + 1.0);
        self.batch.extend(self.gradients.remove(&job).map(|gradient| (gradient, reward)));
        if self.batch.len() == BATCH {
            self.descend();
        }
    }
}

fn inputs(placer: &Placer, container: &Container, nodes: &[NodeId]) -> Vec<Inputs> {
    let infos = placer.state.nodes();
    let per_core = |node: NodeId, Power { peak, .. }| peak / infos[node].node.capacity[0].max(1) as f32;
    let mean_per_core =
        nodes.iter().map(|node| per_core(*node, infos[*node].node.power)).sum::<f32>() / nodes.len() as f32;
    let of = |node: &NodeId| {
        let info = &infos[*node];
        let [cpu, memory, bandwidth, io] = info.node.shares(info.requested_with(container).map(|sum| sum as f32));
        let [used_cpu, _, used_bandwidth, used_io] = placer.load(*node);
        let (size, urgency) = (info.node.fill(container.request, 1), container.qos.priority());
        let (is_empty, relative_power) =
            (f32::from(info.highest_qos.is_none()), per_core(*node, info.node.power) / mean_per_core - 1.0);
        [1.0, cpu, memory, bandwidth, io, used_cpu, used_bandwidth, used_io, size, urgency, is_empty, relative_power]
    };
    nodes.iter().map(of).collect()
}
