//! Chooses where the networks run.

use anyhow::{Result, anyhow, bail};
use parking_lot::Mutex;
use preheat_planner::Device;
use tch::{Kind, TchError, Tensor};

/// Resolves the user's choice of device for work that is large enough to gain from a GPU, and logs the result.
pub(crate) fn choose(wanted: Device) -> Result<tch::Device> {
    let (device, description) = match (wanted, (wanted != Device::Cpu).then(find_gpu)) {
        (_, None) => (tch::Device::Cpu, "cpu".to_owned()),
        (_, Some(Ok(gpu))) => (gpu, "cuda".to_owned()),
        (Device::Cuda, Some(Err(cause))) => bail!("the device is set to cuda, but {cause}"),
        (_, Some(Err(cause))) => (tch::Device::Cpu, format!("cpu, as {cause}")),
    };
    announce(&description);
    Ok(device)
}

/// Logs where the networks run, unless that is what was logged last. A replay loads them once for each policy.
pub(crate) fn announce(description: &str) {
    static LAST: Mutex<String> = Mutex::new(String::new());
    if std::mem::replace(&mut *LAST.lock(), description.into()) != description {
        tracing::info!("device: {description}");
    }
}

/// The first GPU that libtorch can compute on, or why there is none.
pub fn find_gpu() -> Result<tch::Device> {
    let mut cause = anyhow!("{}", why_no_gpu());
    let count = if tch::Cuda::is_available() { tch::Cuda::device_count().max(1) } else { 0 };
    for gpu in (0..count as usize).map(tch::Device::Cuda) {
        let Err(error) = compute_on(gpu) else { return Ok(gpu) };
        // Keep only the first line. The rest is libtorch's debugging advice and a stack trace.
        let error = error.to_string();
        let first_line = error.trim_start_matches("Internal torch error: ").lines().next().unwrap_or_default();
        cause = anyhow!("libtorch cannot compute on the GPU: {first_line:.300}");
    }
    Err(cause)
}

/// Runs a small computation. CUDA also lists GPUs that libtorch has no kernels for or whose memory is full, and only
/// using one reveals that.
fn compute_on(device: tch::Device) -> Result<(), TchError> {
    let ones = Tensor::f_ones([8, 8], (Kind::Float, device))?;
    // Reading the result waits for the kernels, whose errors are reported asynchronously.
    ones.f_matmul(&ones)?.f_tanh()?.f_sum(Kind::Float)?.f_double_value(&[]).map(drop)
}

/// Limits libtorch to one thread. The networks are too small to gain from more, and sums split among threads would make
/// results depend on the number of cores. The setting is per thread, so every pass must call this.
pub(crate) fn use_one_thread() {
    tch::set_num_threads(1);
}

fn why_no_gpu() -> &'static str {
    if tch::utils::has_cudart() {
        "no usable GPU was found"
    } else {
        "this build has the CPU libtorch (`make build` uses the CUDA libtorch on a machine with a GPU)"
    }
}
