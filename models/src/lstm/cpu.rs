//! The forecaster's forward pass on a CPU, one function at a time.
//!
//! A small installation forecasts only a few functions at once. libtorch then spends several times as long on preparing
//! its operations as on computing them, which would dominate a replay. Training, and all work on a GPU, use libtorch.

use multiversion::multiversion;
use preheat_planner::{Inputs, SEQUENCE_WIDTH};
use tch::Tensor;

use super::{FEATURE_UNITS, HIDDEN_UNITS, JOINT_UNITS, OUTPUTS};
use crate::tensors::{Weights, to_vec};

const HIDDEN: usize = HIDDEN_UNITS as usize;
/// A layer computes this many outputs at once, which is as many as fit in the registers.
const BLOCK: usize = 32;

/// A copy of the forecaster's weights.
pub(super) struct CpuNetwork {
    gates: Linear,
    features: Linear,
    joint: Linear,
    output: Linear,
}

impl CpuNetwork {
    pub(super) fn new(weights: &Weights) -> Self {
        let get = |name: &str| weights[&format!("lstm.{name}")].detach();
        let linear = |name: &str| Linear::new(&get(&format!("{name}.weight")), &get(&format!("{name}.bias")));
        let gates = Linear::new(
            &Tensor::cat(&[get("recurrent.weight_ih_l0"), get("recurrent.weight_hh_l0")], 1),
            &(get("recurrent.bias_ih_l0") + get("recurrent.bias_hh_l0")),
        );
        Self { gates, features: linear("features"), joint: linear("joint"), output: linear("output") }
    }

    pub(super) fn forward(&self, inputs: &Inputs, is_recurrent: bool) -> [f32; OUTPUTS] {
        let mut both = [0.0; HIDDEN + FEATURE_UNITS as usize];
        if is_recurrent {
            both[..HIDDEN].copy_from_slice(&self.last_hidden_state(&inputs.sequence));
        }
        both[HIDDEN..].copy_from_slice(&relu::<{ FEATURE_UNITS as usize }>(self.features.apply(&inputs.features)));
        self.output.apply(&relu::<{ JOINT_UNITS as usize }>(self.joint.apply(&both)))
    }

    fn last_hidden_state(&self, sequence: &[f32]) -> [f32; HIDDEN] {
        let (mut hidden, mut cell) = ([0.0; HIDDEN], [0.0; HIDDEN]);
        let mut both = [0.0; SEQUENCE_WIDTH + HIDDEN];
        for step in sequence.chunks_exact(SEQUENCE_WIDTH) {
            both[..SEQUENCE_WIDTH].copy_from_slice(step);
            both[SEQUENCE_WIDTH..].copy_from_slice(&hidden);
            apply_gates(&self.gates.apply(&both), &mut cell, &mut hidden);
        }
        hidden
    }
}

/// For each block of outputs, the biases and then the weights of each input.
struct Linear(Vec<Vec<Row>>);

/// It is aligned so that no load crosses a cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Row([f32; BLOCK]);

impl Linear {
    fn new(weight: &Tensor, bias: &Tensor) -> Self {
        let block = |outputs: &Tensor| {
            let padded = outputs.tr().constant_pad_nd([0, BLOCK as i64 - outputs.size()[0]]);
            to_vec(&padded).as_chunks().0.iter().copied().map(Row).collect()
        };
        Self(Tensor::cat(&[&bias.unsqueeze(1), weight], 1).split(BLOCK as i64, 0).iter().map(block).collect())
    }

    fn apply<const N: usize>(&self, inputs: &[f32]) -> [f32; N] {
        let mut outputs = [0.0; N];
        for (outputs, block) in outputs.chunks_mut(BLOCK).zip(&self.0) {
            outputs.copy_from_slice(&weighted_sums(block, inputs)[..outputs.len()]);
        }
        outputs
    }
}

// Wider registers change no result, because each output is summed in the same order.
#[multiversion(targets("x86_64+avx2"))]
fn weighted_sums(block: &[Row], inputs: &[f32]) -> [f32; BLOCK] {
    let mut sums = block[0].0;
    for (&input, weights) in inputs.iter().zip(&block[1..]) {
        for (sum, weight) in sums.iter_mut().zip(&weights.0) {
            *sum += weight * input;
        }
    }
    sums
}

#[multiversion(targets("x86_64+avx2"))]
fn apply_gates(gates: &[f32; 4 * HIDDEN], cell: &mut [f32; HIDDEN], hidden: &mut [f32; HIDDEN]) {
    for unit in 0..HIDDEN {
        // libtorch's order of the gates is input, forget, candidate and output.
        let gate = |index: usize| gates[index * HIDDEN + unit];
        cell[unit] = sigmoid(gate(1)) * cell[unit] + sigmoid(gate(0)) * tanh(gate(2));
        hidden[unit] = sigmoid(gate(3)) * tanh(cell[unit]);
    }
}

fn relu<const N: usize>(values: [f32; N]) -> [f32; N] {
    values.map(|value| value.max(0.0))
}

#[inline(always)]
fn sigmoid(value: f32) -> f32 {
    0.5 + 0.5 * tanh(0.5 * value)
}

/// Unlike the standard library's, this can be vectorised. It takes a Padé approximation at an eighth of the value, and
/// doubles the angle three times. The error is below 1e-6.
#[inline(always)]
fn tanh(value: f32) -> f32 {
    let eighth = value.clamp(-9.0, 9.0) / 8.0;
    let square = eighth * eighth;
    let mut sinh = eighth * (1.0 + square * (1.0 / 9.0 + square * (1.0 / 945.0)));
    let mut cosh = 1.0 + square * (4.0 / 9.0 + square * (1.0 / 63.0));
    for _ in 0..3 {
        (sinh, cosh) = (2.0 * sinh * cosh, sinh * sinh + cosh * cosh);
    }
    sinh / cosh
}

#[test]
fn tanh_is_close_to_the_standard_librarys() {
    for value in (-20_000..20_000).map(|step| step as f32 / 1000.0) {
        assert!((tanh(value) - value.tanh()).abs() < 1e-6, "{value}");
    }
}
