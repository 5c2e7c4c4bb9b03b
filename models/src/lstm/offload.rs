//! What `device = "auto"` does in the scaler and in a replay: it moves large batches of forecasts to a GPU.
//!
//! Small batches and online learning stay on the CPU, where they take less time than the copies to a GPU would. A small
//! installation thus never touches the GPU, whose memory its own models may need.

use std::time::Instant;

use anyhow::{Result, ensure};
use preheat_planner::{Forecast, Inputs};

use super::Lstm;
use crate::device;

/// One core forecasts fewer functions than this in about 20 ms, so there is little to gain.
const MIN_BATCH: usize = 2000;

/// A copy of the forecaster on a GPU.
pub(crate) enum Offload {
    /// No batch has been large enough yet.
    Untried,
    On(Box<Lstm>),
    Off,
}

impl Offload {
    pub(crate) fn forecast(&mut self, lstm: &Lstm, inputs: &[&Inputs]) -> Vec<Forecast> {
        if inputs.len() < MIN_BATCH {
            return lstm.forecast(inputs);
        }
        if let Self::Untried = self {
            let found = device::find_gpu().and_then(|gpu| copy_if_faster(lstm, gpu, inputs));
            match &found {
                Ok(_) => device::announce(&format!("cuda, for batches of {MIN_BATCH} functions or more")),
                Err(cause) => device::announce(&format!("cpu, as {cause}")),
            }
            *self = found.map_or(Self::Off, Self::On);
        }
        let Self::On(copy) = self else { return lstm.forecast(inputs) };
        copy.copy_from(lstm);
        copy.forecast_in_batches(inputs)
    }
}

/// Copies the forecaster to a device, and times both on these inputs.
fn copy_if_faster(lstm: &Lstm, device: tch::Device, inputs: &[&Inputs]) -> Result<Box<Lstm>> {
    let mut copy = Box::new(Lstm::new(device)?);
    // The first pass on a GPU also loads its kernels.
    copy.forecast_in_batches(inputs);
    let began = Instant::now();
    lstm.forecast(inputs);
    let on_cpu = began.elapsed();
    copy.copy_from(lstm);
    copy.forecast_in_batches(inputs);
    ensure!(began.elapsed() - on_cpu < on_cpu, "the GPU was no faster for {} functions", inputs.len());
    Ok(copy)
}

#[test]
fn only_a_large_batch_looks_for_a_gpu_and_a_copy_follows_the_weights() -> Result<()> {
    let lstm = Lstm::new(tch::Device::Cpu)?;
    let inputs = Inputs { sequence: [0.5; _], features: [-0.25; _], scale: 1.0 };
    let (inputs, mut offload) = (vec![&inputs; 3 * MIN_BATCH], Offload::Untried);
    let expected = offload.forecast(&lstm, &inputs[..MIN_BATCH - 1])[0];
    assert!(matches!(offload, Offload::Untried));
    offload.forecast(&lstm, &inputs[..MIN_BATCH]);
    assert!(!matches!(offload, Offload::Untried));

    // The copy begins with other random weights.
    let forecasts = Offload::On(Box::new(Lstm::new(tch::Device::Cpu)?)).forecast(&lstm, &inputs);
    assert_eq!(forecasts.len(), inputs.len());
    assert!(forecasts.iter().all(|forecast| (forecast.chance - expected.chance).abs() < 1e-5));
    Ok(())
}
