//! Chooses where the networks run.

use std::sync::Once;

use anyhow::{Result, bail};
use preheat_scaler::Device;

/// Resolves the user's choice, and says once which device it took.
pub(crate) fn choose(wanted: Device) -> Result<tch::Device> {
    let device = match (wanted, tch::Cuda::is_available()) {
        (Device::Auto | Device::Cuda, true) => tch::Device::Cuda(0),
        (Device::Cuda, false) => bail!("the device is set to cuda, but {}", why_no_gpu()),
        _ => tch::Device::Cpu,
    };
    static ANNOUNCE: Once = Once::new();
    ANNOUNCE.call_once(|| match (device, wanted) {
        (tch::Device::Cpu, Device::Auto) => tracing::info!("device: cpu, as {}", why_no_gpu()),
        (tch::Device::Cpu, _) => tracing::info!("device: cpu"),
        _ => tracing::info!("device: cuda"),
    });
    Ok(device)
}

/// How many GPUs can be used, or why none can.
pub fn find_gpus() -> Result<i64> {
    if tch::Cuda::is_available() { Ok(tch::Cuda::device_count()) } else { bail!("{}", why_no_gpu()) }
}

/// The networks are too small to gain from more threads, and sums split among threads would make
/// results depend on the number of cores. The setting is per thread, so each pass makes it.
pub(crate) fn use_one_thread() {
    tch::set_num_threads(1);
}

fn why_no_gpu() -> &'static str {
    if tch::utils::has_cudart() {
        "no usable GPU was found"
    } else {
        "this build has the CPU libtorch (`make build` takes the CUDA one where there is a GPU)"
    }
}
