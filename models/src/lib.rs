//! The neural networks that implement the scaler's and the placer's traits. This is the only crate that links libtorch.

mod accuracy;
mod agreement;
mod checkpoint;
mod device;
mod dqn;
mod lstm;
mod networks;
mod node_load;
mod replay_buffer;
mod tensors;
mod train;

pub use accuracy::AccuracyArgs;
pub use agreement::{DevicesArgs, compare_devices};
pub use device::find_gpu;
pub use networks::load;
pub use node_load::load_node_forecaster;
pub use train::TrainArgs;
