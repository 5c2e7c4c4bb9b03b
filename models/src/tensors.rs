//! Between rows of numbers and tensors, and between whole sets of weights.

use std::collections::BTreeMap;

use rand::RngExt;
use rand_pcg::Pcg64Mcg;
use tch::{Device, Kind, Tensor, nn};

/// Weights by name. The map is ordered, so sums over it and files made from it are repeatable.
pub(crate) type Weights = BTreeMap<String, Tensor>;

/// One tensor row for each array, moved to the device in a single copy.
pub(crate) fn matrix<const N: usize>(rows: impl Iterator<Item = [f32; N]>, device: Device) -> Tensor {
    let rows: Vec<[f32; N]> = rows.collect();
    Tensor::from_slice(rows.as_flattened()).view([-1, N as i64]).to_device(device)
}

pub(crate) fn numbers(tensor: &Tensor) -> Vec<f32> {
    let tensor = tensor.to_device(Device::Cpu).to_kind(Kind::Float).contiguous();
    let mut numbers = vec![0.0; tensor.numel()];
    tensor.copy_data(&mut numbers, tensor.numel());
    numbers
}

/// Handles to a store's own tensors.
pub(crate) fn weights(store: &nn::VarStore) -> Weights {
    store.variables().into_iter().collect()
}

pub(crate) fn snapshot(weights: &Weights) -> Weights {
    tch::no_grad(|| weights.iter().map(|(name, tensor)| (name.clone(), tensor.copy())).collect())
}

/// Moves each weight this share of the way to its namesake.
pub(crate) fn pull(weights: &Weights, toward: &Weights, share: f64) {
    tch::no_grad(|| {
        for (name, weight) in weights {
            let _ = weight.shallow_clone().lerp_(&toward[name].to_device(weight.device()), share);
        }
    });
}

/// Starting weights from our own generator: libtorch's is global, so two networks would disturb each other.
pub(crate) fn randomise(weights: &Weights, random: &mut Pcg64Mcg) {
    for weight in weights.values() {
        let bound = if let [_, inputs] = weight.size()[..] { (1.5 / inputs as f32).sqrt() } else { 0.0 };
        let values: Vec<f32> = (0..weight.numel()).map(|_| random.random_range(-1.0..1.0) * bound).collect();
        tch::no_grad(|| weight.shallow_clone().copy_(&Tensor::from_slice(&values).view_as(weight)));
    }
}

/// One optimiser step, unless the loss is not a number: a single bad batch would ruin the weights for good.
pub(crate) fn descend(optimiser: &mut nn::Optimizer, loss: &Tensor) -> f64 {
    let value = loss.double_value(&[]);
    if value.is_finite() {
        optimiser.backward_step_clip(loss, 1.0);
    }
    value
}
