//! Helpers that convert between arrays and tensors, and that copy and update sets of weights.

use std::collections::BTreeMap;

use rand::RngExt;
use rand_pcg::Pcg64Mcg;
use tch::{Device, Kind, Tensor, nn};

/// Weights by name. The map is ordered, so sums over it and files made from it are repeatable.
pub(crate) type Weights = BTreeMap<String, Tensor>;

/// Builds a tensor with one row for each array, and moves it to the device in a single copy.
pub(crate) fn matrix<const N: usize>(rows: impl Iterator<Item = [f32; N]>, device: Device) -> Tensor {
    let rows: Vec<[f32; N]> = rows.collect();
    Tensor::from_slice(rows.as_flattened()).view([-1, N as i64]).to_device(device)
}

pub(crate) fn to_vec(tensor: &Tensor) -> Vec<f32> {
    let tensor = tensor.to_device(Device::Cpu).to_kind(Kind::Float).contiguous();
    let mut values = vec![0.0; tensor.numel()];
    tensor.copy_data(&mut values, tensor.numel());
    values
}

/// Returns handles to the store's tensors, not copies.
pub(crate) fn weights(store: &nn::VarStore) -> Weights {
    store.variables().into_iter().collect()
}

pub(crate) fn snapshot(weights: &Weights) -> Weights {
    tch::no_grad(|| weights.iter().map(|(name, tensor)| (name.clone(), tensor.copy())).collect())
}

/// Moves each weight by `share` of the distance to the weight of the same name in `toward`.
pub(crate) fn blend(weights: &Weights, toward: &Weights, share: f64) {
    tch::no_grad(|| {
        for (name, weight) in weights {
            let _ = weight.shallow_clone().lerp_(&toward[name].to_device(weight.device()), share);
        }
    });
}

/// Initialises weights from the given generator. The one in libtorch is global, so two networks would affect each
/// other.
pub(crate) fn randomise(weights: &Weights, random: &mut Pcg64Mcg) {
    for weight in weights.values() {
        let bound = if let [_, inputs] = weight.size()[..] { (1.5 / inputs as f32).sqrt() } else { 0.0 };
        let values: Vec<f32> = (0..weight.numel()).map(|_| random.random_range(-1.0..1.0) * bound).collect();
        tch::no_grad(|| weight.shallow_clone().copy_(&Tensor::from_slice(&values).view_as(weight)));
    }
}

/// Takes one optimiser step, unless the loss is not finite: a single bad batch would ruin the weights permanently.
pub(crate) fn optimiser_step(optimiser: &mut nn::Optimizer, loss: &Tensor, learning_rate: f64) -> f64 {
    optimiser.set_lr(learning_rate);
    let value = loss.double_value(&[]);
    if value.is_finite() {
        optimiser.backward_step_clip(loss, 1.0);
    }
    value
}
